"""What is free on each host, and the best fit for an offer."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from podyard.hardware.catalogue import WHOLE
from podyard.messages.facts import Instance
from podyard.roster import Roster
from podyard_scheduler.offers import Offer


@dataclass(eq=False, slots=True)
class Host:
    name: str
    block: str
    worker: str
    incarnation: str
    free_milli: list[int]
    """Of each device."""
    free_cpu_milli: int
    free_memory_mib: int

    @property
    def whole(self) -> int:
        return self.free_milli.count(WHOLE)


@dataclass(slots=True)
class Fit:
    left_over: int
    """What the host would still have free of what was asked for. Less is a better fit."""
    host: Host
    devices: tuple[int, ...]


class Hosts:
    """The hosts that may be sold: those whose worker is up, and that are not in quarantine."""

    def __init__(self, roster: Roster, occupied: Iterable[Instance]) -> None:
        fleet, assignment = roster.require_fleet(), roster.assignment()
        self._by_name: dict[str, Host] = {}
        # For each block, its hosts by how many whole devices they have free.
        self._shelves: dict[str, list[dict[Host, None]]] = {}
        for block in fleet.blocks:
            machine = fleet.machines[block.machine]
            shelves = self._shelves[block.name] = [{} for _ in range(machine.gpus + 1)]
            for name in block.host_names():
                worker = roster.workers.get(assignment.get(name, ""))
                if (
                    worker
                    and worker.incarnation
                    and not (worker.leaving or name in roster.quarantined)
                ):
                    devices = [machine.milli] * machine.gpus
                    free = devices, machine.cpus * 1000, machine.memory_mib
                    host = Host(name, block.name, assignment[name], worker.incarnation, *free)
                    self._by_name[name] = host
                    shelves[host.whole][host] = None
        for instance in occupied:
            self.take(instance)

    def in_block(self, block: str) -> Iterator[Host]:
        for shelf in self._shelves[block]:
            yield from shelf

    def take(self, instance: Instance) -> None:
        self._change(instance, -1)

    def give_back(self, instance: Instance) -> None:
        self._change(instance, +1)

    def best_fit(self, offer: Offer) -> Fit | None:
        ask = offer.ask
        if ask.count and ask.milli == WHOLE:
            for shelf in self._shelves[offer.block.name][ask.count :]:
                if host := next((host for host in shelf if _has_room(host, offer)), None):
                    free = [at for at, milli in enumerate(host.free_milli) if milli == WHOLE]
                    return Fit((len(free) - ask.count) * WHOLE, host, tuple(free[: ask.count]))
            return None
        fits = (
            fit
            for host in self.in_block(offer.block.name)
            if _has_room(host, offer)
            for fit in _parts(host, offer)
        )
        return min(fits, key=lambda fit: fit.left_over, default=None)

    def _change(self, instance: Instance, sign: int) -> None:
        if (host := self._by_name.get(instance.host)) is None:
            return
        shelves = self._shelves[host.block]
        del shelves[host.whole][host]
        for device in instance.devices:
            if device < len(host.free_milli):  # A new fleet file may have shrunk the host.
                host.free_milli[device] += sign * instance.milli
        host.free_cpu_milli += sign * instance.cpu_milli
        host.free_memory_mib += sign * instance.memory_mib
        shelves[host.whole][host] = None


def _has_room(host: Host, offer: Offer) -> bool:
    return host.free_cpu_milli >= offer.cpu_milli and host.free_memory_mib >= offer.memory_mib


def _parts(host: Host, offer: Offer) -> Iterator[Fit]:
    """The ways to give a share of one card, or cores alone."""
    if not offer.ask.count:
        yield Fit(host.free_cpu_milli - offer.cpu_milli, host, ())
        return
    for device, milli in enumerate(host.free_milli):
        if milli >= offer.ask.milli:
            yield Fit(milli - offer.ask.milli, host, (device,))
