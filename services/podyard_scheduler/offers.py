"""Where in a fleet a request could run at all, in order of preference, and at what price."""

from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from podyard.errors import Code, PodyardError, either, suggestion
from podyard.hardware.catalogue import WHOLE, Gpu, Machine
from podyard.hardware.fleet import Block, Fleet
from podyard.hardware.names import ANY, NONE, Ask
from podyard.hardware.plans import Work, fits, require_fit
from podyard.messages.events import JobSubmitted
from podyard.messages.tasks import Kernel
from podyard.money import Price
from podyard.units import MIB, format_size

_MAX_REMEMBERED = 4096


class Demand(NamedTuple):
    """The parts of a job that decide where it may run."""

    org: str
    asks: tuple[Ask, ...]
    zone: str | None
    cpu_milli: int | None
    memory_mib: int | None
    kernel: Work | None
    """None for a job so small that any device holds it, so that most jobs' demands are equal."""

    @classmethod
    def of(cls, job: JobSubmitted) -> "Demand":
        request, operands, kernel = job.request, job.operands, None
        if operands and operands.device_bytes > MIB and isinstance(request.task, Kernel):
            kernel = request.task.work(operands.shapes)
        return cls(
            job.org,
            job.asks,
            request.zone and request.zone.strip().lower(),
            round(request.cpu * 1000) if request.cpu else None,
            request.memory_mib,
            kernel,
        )


@dataclass(frozen=True)
class Offer:
    """One way to meet a demand: an instance of this size on any host of this block."""

    ask: Ask
    block: Block
    device: Gpu | None
    cpu_milli: int
    memory_mib: int
    price: Price

    @property
    def device_bytes(self) -> int:
        """What each device's part of a kernel must fit in."""
        if self.device is None:
            return self.memory_mib * MIB
        return self.device.memory_bytes * self.ask.milli // WHOLE


Tiers = tuple[tuple[Offer, ...], ...]
"""Offers, best first. Within a tier the best fit wins."""


class Offers:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._remembered: dict[Demand, Tiers] = {}

    def find(self, demand: Demand) -> Tiers:
        """Raises if there are none, with the reason of the block that came closest."""
        if demand not in self._remembered:
            if len(self._remembered) >= _MAX_REMEMBERED:
                self._remembered.clear()
            self._remembered[demand] = self._search(demand)
        return self._remembered[demand]

    def _search(self, demand: Demand) -> Tiers:
        tiers: list[tuple[Offer, ...]] = []
        refusals = []
        for ask in self._resolve(demand.asks):
            try:
                offers = sorted(self._offers(ask, demand), key=lambda offer: offer.block.order)
                tiers += [tuple(tier) for _, tier in groupby(offers, lambda o: o.block.order)]
            except PodyardError as refusal:
                refusals.append(refusal)
        if tiers:
            return tuple(tiers)
        if not refusals:
            raise _never("This fleet has no whole NVIDIA GPU for `any` to choose.")
        # Of several choices, the last is the one that the user would have settled for.
        raise refusals[-1]

    def _resolve(self, asks: tuple[Ask, ...]) -> list[Ask]:
        """Spell `any` out as every type of NVIDIA GPU, cheapest first."""
        gpus, prices = self._fleet.gpus, self._fleet.prices
        cards = [gpu for gpu in gpus if gpus[gpu].family == "nvidia" and gpu in prices]
        cards.sort(key=lambda gpu: prices[gpu].cents_per_hour)
        spelled = ([Ask(gpu, a.count) for gpu in cards] if a.gpu == ANY else [a] for a in asks)
        return list(dict.fromkeys(ask for choices in spelled for ask in choices))

    def _offers(self, ask: Ask, demand: Demand) -> list[Offer]:
        """Filter the blocks step by step. The step that leaves none gives the reason."""
        fleet, machine_of = self._fleet, self._machine
        visible = [block for block in fleet.blocks if block.open_to(demand.org)]

        blocks = [block for block in visible if (machine_of(block).gpu or NONE) == ask.gpu]
        if not blocks:
            have = either(
                sorted({machine_of(block).gpu or NONE for block in visible}) or ["nothing"]
            )
            raise _never(f"This fleet has no {ask.gpu!r} for {demand.org}. It offers {have}.")

        if zone := demand.zone:
            zones = sorted({block.zone for block in blocks})
            if not (blocks := [block for block in blocks if block.zone == zone]):
                hint = suggestion(zone, zones) if zone not in {b.zone for b in visible} else ""
                raise _never(f"There is no {ask.gpu} in {zone!r}, only in {either(zones)}.{hint}")

        if not (sized := [block for block in blocks if _takes(block, machine_of(block), ask)]):
            raise _never(_why_no_size(ask, [(block, machine_of(block)) for block in blocks]))

        offers = [self._offer(ask, block, demand) for block in sized]
        offers = [offer for offer in offers if _within(offer, machine_of(offer.block))]
        if not offers:
            most = max(
                map(machine_of, sized), key=lambda machine: (machine.cpus, machine.memory_mib)
            )
            raise _never(
                f"No host for {ask} has that many cores and that much memory. The largest has "
                f"{most.cpus} cores and {format_size(most.memory_mib * MIB)}."
            )

        if kernel := demand.kernel:
            require_fit(kernel, ask, max(offer.device_bytes for offer in offers))
            offers = [offer for offer in offers if fits(kernel, ask, offer.device_bytes)]
        return offers

    def _machine(self, block: Block) -> Machine:
        return self._fleet.machines[block.machine]

    def _offer(self, ask: Ask, block: Block, demand: Demand) -> Offer:
        """Unless the job says otherwise, it gets cores and memory in proportion to its devices."""
        machine = self._machine(block)
        if ask.gpu == NONE:
            cpu_milli = demand.cpu_milli or 1000
            part, whole = cpu_milli, machine.cpus * 1000
            price = self._fleet.prices[NONE].times(-(-cpu_milli // 1000))
        else:
            part, whole = ask.count * ask.milli, machine.gpus * machine.milli
            cpu_milli = demand.cpu_milli or machine.cpus * 1000 * part // whole
            price = self._fleet.device_price(ask.gpu, ask.milli).times(ask.count)
        memory_mib = demand.memory_mib or max(1, machine.memory_mib * part // whole)
        if block.reservation:  # Paid for by contract.
            price = price.times(0)
        return Offer(ask, block, self._fleet.gpus.get(ask.gpu), cpu_milli, memory_mib, price)


def _takes(block: Block, machine: Machine, ask: Ask) -> bool:
    if ask.milli != machine.milli and not (block.shares and ask.milli < machine.milli):
        return False
    return ask.count <= machine.gpus and ask.count in (block.job_gpus or (ask.count,))


def _within(offer: Offer, machine: Machine) -> bool:
    return offer.cpu_milli <= machine.cpus * 1000 and offer.memory_mib <= machine.memory_mib


def _why_no_size(ask: Ask, blocks: list[tuple[Block, Machine]]) -> str:
    if ask.milli < WHOLE:
        return f"No block splits its {ask.gpu} cards into {ask}. Ask for a whole one."
    counts = {
        count
        for block, machine in blocks
        for count in range(1, machine.gpus + 1)
        if _takes(block, machine, Ask(ask.gpu, count))
    }
    if not counts:
        return f"This fleet has only fractions of {ask.gpu} cards."
    return f"{ask} does not fit one host. A job may have {either(sorted(counts))} of {ask.gpu}."


def _never(message: str) -> PodyardError:
    return PodyardError(Code.NEVER_FITS, message)
