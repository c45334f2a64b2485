"""Where in a fleet a request could run at all, in order of preference, and at what price."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import NamedTuple
from weakref import WeakValueDictionary

from podyard.base.errors import Code, PodyardError, either, suggestion
from podyard.base.money import Price
from podyard.base.units import MIB, format_size
from podyard.domain.assignment import host_matches
from podyard.hardware.catalogue import WHOLE, Gpu
from podyard.hardware.names import ANY, NONE, Ask
from podyard.hardware.plans import Work, does_not_fit, fits
from podyard.messages.events import JobSubmitted
from podyard.messages.tasks import Function, Kernel
from podyard_scheduler.intake import sizing
from podyard_scheduler.placement.gangs import Gang, Within
from podyard_scheduler.placement.masks import mask_of
from podyard_scheduler.placement.partition import Layout, Partition
from podyard_scheduler.placement.room import Need
from podyard_scheduler.placement.workforce import Exclusion

_MAX_REMEMBERED = 4096
_NO_REAL_CARDS = (
    "A kernel job computes on the processor, so it is never given a real card. "
    "Ask for `--gpu none`, or for a simulated type."
)


class Allotment(NamedTuple):
    """A booking or an instance group: devices that an org has already, for its own jobs alone."""

    name: str
    machine: str


def place_of(partition: Partition, allotment: str | None = None) -> str:
    """The name of a stock."""
    return f"{allotment}@{partition.name}" if allotment else partition.name


class Demand(NamedTuple):
    """The parts of a job that decide where it may run."""

    org: str
    asks: tuple[Ask, ...]
    zone: str | None = None
    within: Within = None
    cpu_milli: int | None = None
    memory_mib: int | None = None
    kernel: Work | None = None
    """None for a job so small that any device holds it, so that most jobs' demands are equal."""
    unranked: bool = False
    allotment: Allotment | None = None
    whole_host_in: tuple[str, ...] = ()
    """For a group's instance, the blocks or sub-blocks that it may be in."""
    min_memory_mib: int = 1
    regions: tuple[str, ...] = ()
    is_a_kernel: bool = False
    preemptible: bool = False

    @classmethod
    def of(cls, job: JobSubmitted, allotment: Allotment | None = None) -> "Demand":
        request, operands, kernel = job.request, job.operands, None
        if operands and operands.device_bytes > MIB and isinstance(request.task, Kernel):
            kernel = request.task.work(operands.shapes)
        return cls(
            job.org,
            job.asks,
            request.zone and request.zone.strip().lower(),
            request.within,
            None if request.cpu is None else round(request.cpu * 1000),
            request.memory_mib,
            kernel,
            job.unranked,
            allotment,
            job.instance.hosts if job.instance else (),
            (isinstance(request.task, Function) and request.task.min_memory_mib) or 1,
            request.task.regions if isinstance(request.task, Function) else (),
            isinstance(request.task, Kernel),
            request.preemptible,
        )


@dataclass(frozen=True, slots=True)
class Offer:
    """One way to meet a demand: `need` on one host of a partition, or on each host of a gang."""

    ask: Ask
    partition: Partition
    place: str
    device: Gpu | None
    need: Need
    gang: Gang | None
    price: Price
    exclusion: Exclusion | None = None

    @property
    def hosts(self) -> int:
        return self.gang.hosts if self.gang else 1

    @property
    def device_bytes(self) -> int:
        """What each device's part of a kernel must fit in."""
        if self.device is None:
            return self.need.memory_mib * MIB
        return self.device.share_bytes(self.ask.milli)


Tiers = tuple[tuple[Offer, ...], ...]


class Choices:
    """Offers, best tier first; within a tier the best fit wins. Equal offers are one object."""

    def __init__(self, tiers: Tiers) -> None:
        self.tiers = tiers
        self.offers = [offer for tier in tiers for offer in tier]
        self.places = frozenset(offer.place for offer in self.offers)
        self.prices = list(dict.fromkeys(offer.price for offer in self.offers))
        self.gpu = self.offers[0].ask.gpu


class _DoesNotFit(Exception):
    """Its remedy takes milliseconds to work out, so only the one that is shown is."""

    def __init__(self, refusal: Callable[[], PodyardError]) -> None:
        self.refusal = refusal


class Offers:
    def __init__(self, layout: Layout) -> None:
        self.layout, self._fleet = layout, layout.fleet
        self._has_real = any(block.physical for block in layout.fleet.blocks)
        self._remembered: dict[Demand, Choices] = {}
        self._interned = WeakValueDictionary[Tiers, Choices]()

    def find(self, demand: Demand) -> Choices:
        """Raises if there are none, with the reason of the partition that came closest."""
        if (choices := self._remembered.get(demand)) is None:
            if len(self._remembered) >= _MAX_REMEMBERED:
                self._remembered.clear()
            tiers = self._instances(demand) if demand.whole_host_in else self._search(demand)
            choices = self._remembered[demand] = self.intern(tiers)
        return choices

    def intern(self, tiers: Tiers) -> Choices:
        """The one object for these offers, by which the queue knows their line."""
        return self._interned.setdefault(tiers, Choices(tiers))

    def _search(self, demand: Demand) -> Tiers:
        """A count that a host of any allowed type can hold is never split, whatever the type.

        Otherwise the cards that a command sees would depend on which type happened to be free.
        """
        preferences = self._preferences(demand)
        unsplit = {
            ask.count: ask
            for equals in preferences
            for ask in equals
            if self._has_host_for(ask, demand)
        }
        tiers: list[tuple[Offer, ...]] = []
        refusals: dict[Ask, PodyardError | _DoesNotFit] = {}
        passed_over: list[Offer] = []
        for equals in preferences:
            offers = []
            for ask in equals:
                try:
                    found = self._offers(ask, demand)
                except (PodyardError, _DoesNotFit) as refusal:
                    refusals[ask] = refusal
                    continue
                if found[0].hosts > 1 and ask.count in unsplit and not ask.shape:
                    passed_over += found
                else:
                    offers += found
            tiers += _by_order(offers)
        if tiers:
            return tuple(tiers)
        if passed_over:
            gang = passed_over[0]
            on_one_host = unsplit[gang.ask.count]
            why_not = _worded(refusals[on_one_host])
            raise PodyardError(
                why_not.code,
                f"{gang.ask.count} cards go on one host if they can, as {on_one_host} does. "
                f"{why_not.message} For a gang of {gang.hosts} hosts, ask for {gang.ask} alone.",
            )
        if not refusals and demand.is_a_kernel and self._has_real:
            raise _never(_NO_REAL_CARDS)
        if not refusals:
            raise _never("This fleet has no whole NVIDIA GPU for `any` to choose.")
        if self._has_real and (last := demand.asks[-1]).gpu == ANY:
            why_not = _worded(next(iter(refusals.values())))
            raise PodyardError(
                why_not.code, f"No type of card will do for {last}. {why_not.message}"
            )
        # Of several choices, the last is the one that the user would have settled for.
        raise _worded(list(refusals.values())[-1])

    def _preferences(self, demand: Demand) -> list[list[Ask]]:
        """The asks, best first, with `any` spelled out."""
        ranks: dict[Ask, tuple[int, ...]] = {}
        for at, ask in enumerate(demand.asks):
            for merit, gpu in self._any_cards(demand) if ask.gpu == ANY else [((), ask.gpu)]:
                rank = () if demand.unranked else (at, *merit)
                ranks.setdefault(Ask(gpu, ask.count, ask.milli, ask.shape), rank)
        return [list(equals) for _, equals in groupby(ranks, ranks.get)]

    def _any_cards(self, demand: Demand) -> list[tuple[tuple[int, ...], str]]:
        """Every NVIDIA GPU, cheapest first. Among real ones of one price, the largest first."""
        gpus, prices = self._fleet.gpus, self._fleet.prices
        names = [name for name in gpus if gpus[name].family == "nvidia" and name in prices]
        if not self._has_real:
            return sorted(((prices[name].cents_per_hour,), name) for name in names)
        usable = self._of_the_right_nature(self._in_its_zone(demand), demand)
        return sorted(
            ((prices[name].cents_per_hour, -gpus[name].memory_bytes), name)
            for name in {each.machine.gpu for each in usable}.intersection(names)
            if name
        )

    def _visible(self, demand: Demand) -> list[Partition]:
        visible = [each for each in self.layout.partitions if each.terms.open_to(demand.org)]
        if demand.allotment:
            return [each for each in visible if each.terms.machine == demand.allotment.machine]
        return visible

    def _in_its_zone(self, demand: Demand) -> list[Partition]:
        """Or all that it may use, if it names none that has cards."""
        visible = [each for each in self._visible(demand) if each.machine.gpu]
        return [each for each in visible if each.terms.zone == demand.zone] or visible

    def _of_the_right_nature(self, found: list[Partition], demand: Demand) -> list[Partition]:
        """A program that could have a real card is never given a simulated one in its place."""
        if demand.is_a_kernel:
            return [each for each in found if not each.terms.physical]
        if demand.allotment:  # It has its hosts already.
            return found
        return [each for each in found if each.terms.physical] or found

    def _has_host_for(self, ask: Ask, demand: Demand) -> bool:
        """Whether a host has that many cards. A TPU slice has the hosts that its shape gives."""
        machines = (each.machine for each in self._visible(demand))
        return not ask.shape and any(
            machine.gpu == ask.gpu and machine.gpus >= ask.count for machine in machines
        )

    def _offers(self, ask: Ask, demand: Demand) -> list[Offer]:
        """Filter the partitions step by step. The step that leaves none gives the reason."""
        allotment, visible = demand.allotment, self._visible(demand)
        found = [
            each
            for each in visible
            if (each.machine.gpu or NONE) == ask.gpu
            or (ask.gpu == NONE and (each.terms.cpu_jobs or allotment))
        ]
        if not found:
            have = either(sorted({each.machine.gpu or NONE for each in visible}) or ["nothing"])
            raise _never(f"This fleet has no {ask.gpu!r} for {demand.org}. It offers {have}.")
        host_gpus = max(each.machine.gpus for each in found)

        if zone := demand.zone:
            zones = sorted({each.terms.zone for each in found})
            if not (found := [each for each in found if each.terms.zone == zone]):
                known = zone in {each.terms.zone for each in visible}
                hint = "" if known else suggestion(zone, zones)
                raise _never(f"There is no {ask.gpu} in {zone!r}, only in {either(zones)}.{hint}")
        if demand.regions:
            zones = sorted({each.terms.zone for each in found})
            starts = tuple(f"{region.strip().lower()}-" for region in demand.regions)
            if not (found := [each for each in found if f"{each.terms.zone}-".startswith(starts)]):
                wanted = either(map(repr, demand.regions))
                raise _never(f"There is no {ask.gpu} in {wanted}, only in {either(zones)}.")

        if ask.gpu != NONE and self._has_real:
            if not (found := self._of_the_right_nature(found, demand)):
                raise _never(_NO_REAL_CARDS)
            if found[0].terms.physical:
                host_gpus = max(each.machine.gpus for each in found)

        rules = sizing.Rules(host_gpus, demand.within, any_count=allotment is not None)
        sized = [(each, hosts) for each in found if (hosts := rules.hosts_for(ask, each))]
        if not sized:
            raise _never(rules.why_not(ask, found))

        offers = [self._offer(ask, partition, hosts, demand) for partition, hosts in sized]
        if not (offers := [offer for offer in offers if _has_cores_and_memory(offer)]):
            most = max((each.machine.cpus, each.machine.memory_mib) for each, _ in sized)
            raise _never(
                f"No host for {ask} has that many cores and that much memory. The largest has "
                f"{most[0]} cores and {format_size(most[1] * MIB)}."
            )

        if kernel := demand.kernel:
            most_bytes = max(offer.device_bytes for offer in offers)
            if not (offers := [each for each in offers if fits(kernel, ask, each.device_bytes)]):
                raise _DoesNotFit(partial(does_not_fit, kernel, ask, most_bytes))
        return offers

    def _offer(self, ask: Ask, partition: Partition, hosts: int, demand: Demand) -> Offer:
        """Unless the job says otherwise, it gets cores and memory in proportion to its devices."""
        machine, devices, cpu_milli = partition.machine, ask.count // hosts, demand.cpu_milli
        if ask.gpu == NONE:
            part, whole = 1000 if cpu_milli is None else cpu_milli, machine.cpus * 1000
        else:
            part, whole = devices * ask.milli, machine.gpus * machine.milli
        if cpu_milli is None:
            cpu_milli = machine.cpus * 1000 * part // whole
        memory_mib = demand.memory_mib
        if memory_mib is None:
            memory_mib = max(demand.min_memory_mib, machine.memory_mib * part // whole)
        need = Need(devices, ask.milli % WHOLE, cpu_milli, memory_mib, aligned=bool(ask.shape))
        whole_hosts = hosts > 1 or (ask.shape and devices == machine.gpus)
        gang = Gang(hosts, demand.within, ask.shape) if whole_hosts else None

        place = place_of(partition, demand.allotment and demand.allotment.name)
        price = (
            Price(0)
            if demand.allotment
            else self._price(ask, partition, cpu_milli, demand.preemptible)
        )
        return Offer(ask, partition, place, self._fleet.gpus.get(ask.gpu), need, gang, price)

    def _price(self, ask: Ask, partition: Partition, cpu_milli: int, preemptible: bool) -> Price:
        if ask.gpu == NONE:
            price = self._fleet.price(NONE, preemptible=preemptible).times(-(-cpu_milli // 1000))
        else:
            price = self._fleet.device_price(ask.gpu, ask.milli, preemptible=preemptible).times(
                ask.count
            )
        return price.times(0) if partition.terms.reservation else price  # Paid for by contract.

    def _instances(self, demand: Demand) -> Tiers:
        offers = []
        for partition in self.layout.partitions:
            machine, ask = partition.machine, sizing.whole_host(partition)
            if ask not in demand.asks or not partition.terms.open_to(demand.org):
                continue
            among = mask_of(
                [
                    index
                    for index, host in enumerate(partition.hosts)
                    if any(host_matches(host, glob) for glob in demand.whole_host_in)
                ]
            )
            if among:
                need = Need(
                    machine.gpus, ask.milli % WHOLE, machine.cpus * 1000, machine.memory_mib
                )
                gang, device = Gang(1, None, ask.shape, among), self._fleet.gpus.get(ask.gpu)
                price = self._price(ask, partition, need.cpu_milli, preemptible=False)
                offers.append(Offer(ask, partition, partition.name, device, need, gang, price))
        if not offers:
            raise _never(f"This fleet has no {either(demand.whole_host_in)} for {demand.org}.")
        return tuple(_by_order(offers))


def _worded(refusal: PodyardError | _DoesNotFit) -> PodyardError:
    return refusal.refusal() if isinstance(refusal, _DoesNotFit) else refusal


def _by_order(offers: Iterable[Offer]) -> list[tuple[Offer, ...]]:
    def order(offer: Offer) -> int:
        return offer.partition.terms.order

    return [tuple(tier) for _, tier in groupby(sorted(offers, key=order), order)]


def _has_cores_and_memory(offer: Offer) -> bool:
    machine, need = offer.partition.machine, offer.need
    return need.cpu_milli <= machine.cpus * 1000 and need.memory_mib <= machine.memory_mib


def _never(message: str) -> PodyardError:
    return PodyardError(Code.NEVER_FITS, message)
