"""The fold of what exists: the fleet, its workers, and which hosts may be sold."""

from collections.abc import Mapping, Sequence
from functools import cached_property

from msgspec import Struct

from podyard.base.errors import Code, PodyardError
from podyard.config.fleet import Fleet, Limits
from podyard.domain import real_hosts
from podyard.domain.abilities import ROOT, Abilities
from podyard.domain.assignment import HostIndex, assign
from podyard.domain.real_hosts import Promised, Slots
from podyard.messages import events as ev
from podyard.messages.facts import Enrolment
from podyard.messages.hardware import Duty, Inventory


class Worker(Struct):
    enrolment: Enrolment | None = None
    incarnation: str | None = None
    """None until it joins, and once it is lost."""
    leaving: bool = False
    memory_bytes: int | None = None
    no_sandbox: str | None = None

    software: str | None = None
    root_mark: str | None = None
    folders: tuple[str, ...] = ()
    architecture: str | None = None
    no_containers: str | None = None
    inventory: Inventory | None = None
    """Of its real machine, once this incarnation has reported it."""

    @property
    def takes_work(self) -> bool:
        """One that the yard's upgrade has left behind only finishes what it has."""
        is_current = self.enrolment is None or self.software in (None, self.enrolment.software)
        return self.incarnation is not None and not self.leaving and is_current


class Roster(Struct, dict=True):
    """Change it only with `apply`, which keeps its cached properties true."""

    fleet: Fleet | None = None
    workers: dict[str, Worker] = {}
    quarantined: dict[str, str] = {}
    """Hosts that failed attestation, each with why."""
    drained: dict[str, bool] = {}
    """Hosts that the operator has drained, each with whether by force."""
    revoked: list[str] = []
    """The keys of removed workers, which the bus must refuse for ever."""
    root_mark: str | None = None
    """None if the yard has nowhere for volumes."""
    slots: dict[str, Slots] = {}
    """By real host."""
    withdrawn: dict[str, str] = {}
    """Real cards that have had a fault, each with which."""
    drain_reasons: dict[str, str] = {}
    """By host, where the operator gave one."""

    @property
    def limits(self) -> Limits:
        return self.fleet.limits if self.fleet else Limits()

    def require_fleet(self) -> Fleet:
        if self.fleet is None:
            raise PodyardError(Code.UNAVAILABLE, "The yard is starting, and has no fleet yet.")
        return self.fleet

    def apply(self, event: ev.Event) -> bool:
        """Fold an event, and say whether it was about what exists."""
        if type(event) not in ABOUT_THE_ROSTER:
            return False
        match event:
            case ev.FleetDeclared():
                self.fleet = event.fleet
                self._forget("hosts", "real", "_assignment", "_hosts_by_worker")
                self._fill_all_slots()
            case ev.WorkerEnrolled():
                self._worker(event.worker).enrolment = event.enrolment
                self._forget("_assignment", "_hosts_by_worker")
                self._fill_all_slots()
            case ev.WorkerRemoved():
                gone = self.workers.pop(event.worker, Worker()).enrolment
                if gone and gone.bus_key:
                    self.revoked.append(gone.bus_key)
                self._forget("_assignment", "_hosts_by_worker")
                self._fill_all_slots()
            case ev.WorkerJoined():
                worker = self._worker(event.worker)
                if worker.incarnation != event.incarnation:
                    worker.inventory = None
                worker.incarnation, worker.leaving = event.incarnation, False
                worker.memory_bytes, worker.no_sandbox = event.memory_bytes, event.no_sandbox
                worker.software = event.software
                worker.architecture, worker.no_containers = event.architecture, event.no_containers
                worker.root_mark, worker.folders = event.root_mark, event.folders
            case ev.HardwareReported(inventory=inventory):
                self._worker(event.worker).inventory = inventory
                self._withdraw(event.worker, inventory)  # So that no spare hides a fault.
                self._fill_slots(event.worker)
                self._withdraw(event.worker, inventory)
            case ev.VolumeRootMarked():
                self.root_mark = event.mark
            case ev.WorkerLeaving() if self.is_alive(event.worker, event.incarnation):
                self.workers[event.worker].leaving = True
            case ev.WorkerLost() if self.is_alive(event.worker, event.incarnation):
                self.workers[event.worker].incarnation = None
            case ev.AttemptRejected():
                self.quarantined |= dict.fromkeys(event.hosts, event.reason)
            case ev.HostsDrained():
                self.drained |= dict.fromkeys(event.hosts, event.force)
                if event.reason:
                    self.drain_reasons |= dict.fromkeys(event.hosts, event.reason)
            case ev.HostsResumed():
                for host in event.hosts:
                    self.drained.pop(host, None)
                    self.drain_reasons.pop(host, None)
                    self.quarantined.pop(host, None)
                    for uuid in filter(None, self.slots.get(host, ())):
                        self.withdrawn.pop(uuid, None)
                    if host in self.slots:
                        self._fill_slots(self._assignment[host])
        return True

    def why_drained(self, host: str) -> str:
        if not (reason := self.drain_reasons.get(host)):
            return "The operator drained it."
        return f"The operator drained it: {reason}{'' if reason[-1] in '.!?' else '.'}"

    def is_alive(self, worker: str, incarnation: str) -> bool:
        return worker in self.workers and self.workers[worker].incarnation == incarnation

    def sees_the_root(self, worker: str) -> bool:
        known = self.workers.get(worker)
        return known is not None and known.root_mark == self.root_mark is not None

    def abilities_of(self, name: str) -> Abilities | None:
        """As of when it last joined. None if it never has."""
        if not (worker := self.workers[name]).memory_bytes:
            return None
        folders = (*worker.folders, ROOT) if self.sees_the_root(name) else worker.folders
        containers = None if worker.no_containers else worker.architecture
        return Abilities(worker.memory_bytes, not worker.no_sandbox, frozenset(folders), containers)

    def architectures(self) -> list[str]:
        return sorted({each.architecture for each in self.workers.values() if each.architecture})

    def enrolments(self) -> dict[str, Enrolment]:
        return {name: w.enrolment for name, w in sorted(self.workers.items()) if w.enrolment}

    @cached_property
    def hosts(self) -> HostIndex:
        return HostIndex(self.fleet)

    def assignment(self) -> Mapping[str, str]:
        """The worker of each host that has one, whether or not it is up. A change of workers
        makes a new mapping, and leaves this one as it is."""
        return self._assignment

    def hosts_of(self, worker: str) -> Sequence[str]:
        return self._hosts_by_worker.get(worker, ())

    @cached_property
    def _assignment(self) -> dict[str, str]:
        return assign(self.hosts, self.enrolments())

    @cached_property
    def _hosts_by_worker(self) -> dict[str, list[str]]:
        hosts: dict[str, list[str]] = {}
        for host, worker in self._assignment.items():
            hosts.setdefault(worker, []).append(host)
        return hosts

    # Real hosts

    @cached_property
    def real(self) -> dict[str, Promised]:
        return real_hosts.promises(self.fleet)

    def duty_of(self, worker: str) -> Duty | None:
        if not self._real_hosts_of(worker):
            return None
        cards = self._cards_of(worker)
        return Duty(tuple(cards), tuple(uuid for uuid in cards if uuid in self.withdrawn))

    def shortfall(self, host: str) -> str | None:
        """Why a real host is not sold at all, apart from its worker's being down."""
        if host not in self.real:
            return None
        if (worker := self._assignment.get(host)) is None:
            add = f"podyard admin worker add NAME --serves {self.hosts.machine_of[host]}"
            return f"No worker serves it. Add one: `{add}`."
        if (inventory := self.workers[worker].inventory) is None:
            return f"Its worker, {worker}, is yet to report what it has."
        slots = self.slots.get(host, [])
        return real_hosts.shortfall(host, self._real_hosts_of(worker), slots, inventory)

    def cards_out(self, host: str) -> dict[int, str]:
        """The devices of a host that are not sold, each with its card and why."""
        if not (slots := self.slots.get(host)):
            return {}
        worker = self.workers.get(self._assignment.get(host, ""), Worker())
        cards = worker.inventory.cards if worker.inventory else ()
        causes = {card.uuid: f"is not sold. {card.hindrance}" for card in cards if card.hindrance}
        for uuid in filter(None, slots):
            if fault := self.withdrawn.get(uuid):
                causes[uuid] = f"is withdrawn. {fault} Then `podyard admin resume {host}`."
        return {at: f"{uuid} {causes[uuid]}" for at, uuid in enumerate(slots) if uuid in causes}

    def trouble(self, host: str) -> str | None:
        """For the operator: what of a real host is not sold, and why."""
        worker = self._assignment.get(host)
        if host in self.real and worker and not self.workers[worker].incarnation:
            return f"Its worker, {worker}, is not running."
        return self.shortfall(host) or " ".join(self.cards_out(host).values()) or None

    def _real_hosts_of(self, worker: str) -> dict[str, Promised]:
        return self._real_hosts_by_worker.get(worker, {})

    @cached_property
    def _real_hosts_by_worker(self) -> dict[str, dict[str, Promised]]:
        hosts: dict[str, dict[str, Promised]] = {}
        for host, promised in self.real.items():
            if worker := self._assignment.get(host):
                hosts.setdefault(worker, {})[host] = promised
        return hosts

    def _cards_of(self, worker: str) -> list[str]:
        hosts = self._real_hosts_of(worker)
        return [uuid for host in hosts for uuid in self.slots.get(host, ()) if uuid]

    def _withdraw(self, worker: str, inventory: Inventory) -> None:
        faults = {card.uuid: card.fault for card in inventory.cards if card.fault}
        self.withdrawn |= {uuid: faults[uuid] for uuid in self._cards_of(worker) if uuid in faults}

    def _fill_all_slots(self) -> None:
        self._forget("_real_hosts_by_worker")
        served = self._real_hosts_by_worker
        self.slots = {
            h: self.slots[h] for hosts in served.values() for h in hosts if h in self.slots
        }
        for worker in served:
            self._fill_slots(worker)

    def _fill_slots(self, worker: str) -> None:
        if inventory := self.workers[worker].inventory:
            hosts = self._real_hosts_of(worker)
            others = (slots for host, slots in self.slots.items() if host not in hosts)
            elsewhere = {uuid for slots in others for uuid in slots if uuid}
            self.slots |= real_hosts.fill_slots(
                hosts, self.slots, inventory, self.withdrawn, elsewhere
            )

    def _forget(self, *cached: str) -> None:
        for name in cached:
            self.__dict__.pop(name, None)

    def _worker(self, name: str) -> Worker:
        return self.workers.setdefault(name, Worker())


ABOUT_THE_ROSTER: frozenset[type[ev.Event]] = frozenset(
    {
        ev.FleetDeclared,
        ev.WorkerEnrolled,
        ev.WorkerRemoved,
        ev.WorkerJoined,
        ev.WorkerLeaving,
        ev.WorkerLost,
        ev.HardwareReported,
        ev.AttemptRejected,
        ev.HostsDrained,
        ev.HostsResumed,
        ev.VolumeRootMarked,
    }
)
