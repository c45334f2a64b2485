"""The journal's attempts, bookings and groups, laid on the fleet's hosts.

A booking or a group has stocks of its own, whose hosts have just the devices that it was given. Its
jobs are placed there as any job is placed, and the fleet's own stocks never see them.
"""

from bisect import insort
from collections.abc import Iterable, Iterator
from itertools import takewhile

from podyard.base.units import Instant
from podyard.domain.abilities import Abilities
from podyard.domain.lifecycle import JobRecord
from podyard.domain.roster import Roster
from podyard.hardware.catalogue import WHOLE, Machine
from podyard.messages.facts import Grant, Instance, State
from podyard_scheduler.intake.offers import Offer, place_of
from podyard_scheduler.placement.calendar import Claim
from podyard_scheduler.placement.host import NEVER, WHEN_ASKED, Host, Preemptible
from podyard_scheduler.placement.masks import bits, mask_of
from podyard_scheduler.placement.partition import Layout, Partition
from podyard_scheduler.placement.room import Room, Seat
from podyard_scheduler.placement.stock import Fit, Stock
from podyard_scheduler.state import BookingRecord, allotment_name, group_name


class Timeline:
    def __init__(self, layout: Layout, roster: Roster) -> None:
        self.layout, self._roster = layout, roster
        self.stocks = {partition.name: Stock(partition) for partition in layout.partitions}
        self.assignment = roster.assignment()
        self._workers: dict[str, tuple[str, str]] = {}
        """The worker and incarnation of each host that is for sale."""
        self._card_holders: dict[str, dict[str, tuple[str, int]]] = {}
        """For each real card in use: the jobs, each with the host and device it was granted as."""
        self._bookings: dict[str, BookingRecord] = {}
        self._unopened: list[tuple[Instant, int, BookingRecord]] = []
        for name, (partition, index) in layout.where.items():
            host = Host(index, _empty(partition.machine), abilities=self._read_worker(name))
            self.stocks[partition.name].add(host, for_sale=self.sells(name))
            self._bar(self.stocks[partition.name], host, name)

    def reassign(self) -> list[str]:
        """Take the roster's assignment, and say which hosts it gives another worker, or none."""
        before, after = self.assignment, self._roster.assignment()
        self.assignment = after
        return [name for name in self.layout.where if before.get(name) != after.get(name)]

    def refresh(self, names: Iterable[str]) -> bool:
        """Bring some hosts into line with the roster, in the fleet's stocks and in those lent.

        Says whether a partition has gained or lost a kind of worker, as told by its abilities.
        """
        changed: dict[Partition, dict[int, Abilities | None]] = {}
        for name in names:
            if where := self.layout.where.get(name):
                changed.setdefault(where[0], {})[where[1]] = self._read_worker(name)
        workforces = [self.stocks[partition.name].workforce for partition in changed]
        before = [set(workforce.abilities) for workforce in workforces]
        bookings: set[str] = set()
        for stock in self.stocks.values():
            if abilities := changed.get(stock.partition):
                indexes = abilities.keys()
                for index in sorted(indexes & stock.hosts.keys() | indexes & stock.withheld.keys()):
                    host = stock.hosts.get(index) or stock.withheld[index]
                    name = stock.partition.hosts[index]
                    stock.restate(host, abilities[index], for_sale=self.sells(name))
                    self._bar(stock, host, name)
                    bookings.update(host.bookings.keys() - host.cleared_for.keys())
        self._await_opening(bookings)
        return before != [workforce.abilities for workforce in workforces]

    def _read_worker(self, host: str) -> Abilities | None:
        """Note whether the roster lets a host be sold, and say what its worker can do."""
        roster = self._roster
        self._workers.pop(host, None)
        if (name := self.assignment.get(host)) is None:
            return None
        worker = roster.workers[name]
        set_aside = host in roster.quarantined or host in roster.drained or roster.shortfall(host)
        if worker.incarnation and worker.takes_work and not set_aside:
            self._workers[host] = name, worker.incarnation
        return roster.abilities_of(name)

    def _bar(self, stock: Stock, host: Host, name: str) -> None:
        """A card is also barred while a job has it under another name, as after a new fleet."""
        if stock.partition.terms.physical:
            barred = list(self._roster.cards_out(name))
            for device, uuid in enumerate(self._roster.slots.get(name, ())):
                places = self._card_holders.get(uuid or "", {}).values()
                barred += [device] * any(place != (name, device) for place in places)
            stock.bar(host, mask_of(barred))

    def _follow_cards(self, job: str, grant: Grant, *, holds: bool) -> None:
        slots, renamed = self._roster.slots, set[str]()
        for instance in grant.instances:
            for device, uuid in zip(instance.devices, instance.cards, strict=True):
                if holds:
                    self._card_holders.setdefault(uuid, {})[job] = instance.host, device
                else:
                    self._card_holders.get(uuid, {}).pop(job, None)
                if slots.get(instance.host, [])[device : device + 1] != [uuid]:
                    renamed.add(uuid)
        if renamed:
            self.refresh(host for host, cards in slots.items() if not renamed.isdisjoint(cards))

    def _await_opening(self, bookings: set[str]) -> None:
        """A host that comes back may still have a job on it from before its booking."""
        if bookings:
            for name in bookings.difference(booking.id for _, _, booking in self._unopened):
                booking = self._bookings[name]
                insort(self._unopened, (booking.start, booking.number, booking))

    def grant(self, offer: Offer, fit: Fit, limit_s: int, *, cut_short: bool = False) -> Grant:
        """What the journal records of a fit."""
        fleet, partition, ask = self.layout.fleet, offer.partition, offer.ask
        instances = []
        for host, seat in fit.seats:
            name, devices = partition.hosts[host.index], tuple(bits(seat.devices))
            (worker, incarnation), slots = self._workers[name], self._roster.slots.get(name)
            instances.append(
                Instance(
                    host=name,
                    worker=worker,
                    incarnation=incarnation,
                    devices=devices,
                    cpu_milli=seat.cpu_milli,
                    memory_mib=seat.memory_mib,
                    milli=ask.milli,
                    cards=tuple(slots[at] or "" for at in devices) if slots else (),
                )
            )
        hosts, closes = [host.index for host, _ in fit.seats], self.stocks[offer.place].closes
        place = None
        if partition.torus and ask.shape:
            place = partition.torus.describe(ask.shape, hosts, instances[0].devices[0])
        return Grant(
            ask=ask,
            device=offer.device,
            instance_type=partition.terms.machine,
            zone=partition.terms.zone,
            instances=tuple(instances),
            price=offer.price,
            currency=fleet.currency,
            tax=fleet.tax,
            limit_s=limit_s,
            cut_short=cut_short,
            span=partition.span(hosts),
            slice=place,
            ends_by=closes if closes < NEVER else None,
            physical=partition.terms.physical,
        )

    def sells(self, host: str) -> bool:
        return host in self._workers

    def follow(self, job: JobRecord) -> None:
        """Bring the hosts into line with the job's last attempt."""
        attempt, member = job.attempts[-1], job.submitted.instance
        grant = attempt.grant
        end = (attempt.started_at or attempt.placed_at) + grant.limit_s
        end = NEVER if job.submitted.request.task.endless else min(end, grant.ends_by or NEVER)
        preemptible = None
        if grant.preemptible:
            leaving = bool(attempt.preempted or attempt.recall or job.stop_reason)
            hosts = len(grant.instances)
            preemptible = Preemptible(attempt.placed_at, attempt.out_of_turn, leaving, hosts)
            end = WHEN_ASKED
        for stock, host, instance in self._hosts(grant, allotment_name(job.submitted)):
            if attempt.closed:
                stock.release(host, job.id)
            else:
                seat = _seat(instance, stock.partition.machine)
                stock.occupy(host, job.id, seat, end, preemptible)
        if grant.physical:
            self._follow_cards(job.id, grant, holds=not attempt.closed)
        if member:
            group = group_name(job.org, member.group)
            for stock, host, _ in list(self._hosts(grant, group)):
                stock.remove(host)
            if job.state == State.RUNNING and not (job.stop_reason or attempt.recall):
                self._lend(grant, group)

    def hosts_of(self, job: JobRecord) -> list[tuple[Stock, Host]]:
        """Those of its open attempt."""
        hosts = self._hosts(job.attempts[-1].grant, allotment_name(job.submitted))
        return [(stock, host) for stock, host, _ in hosts if job.id in host.occupants]

    def in_the_way_of_bookings(self, by: Instant) -> dict[str, str]:
        """The preemptible jobs that are yet to be told to leave, each with the booking."""
        return {
            job: booking.id
            for _, _, booking in takewhile(lambda each: each[0] <= by, self._unopened)
            if not booking.stopped
            for _, host, _ in self._hosts(booking.grant)
            if host.preemptible
            for job in host.in_the_way_of(booking.id)
            if not host.preemptible[job].leaving
        }

    def next_opening(self, after: Instant) -> Instant:
        return next((start for start, _, _ in self._unopened if start > after), NEVER)

    def book(self, booking: BookingRecord) -> None:
        self._bookings[booking.id] = booking
        for stock, host, instance in self._hosts(booking.grant):
            seat = _seat(instance, stock.partition.machine)
            stock.book(host, booking.id, Claim(booking.start, booking.end, seat))
        if stock_of_its_own := self._lend(booking.grant, booking.id):
            stock_of_its_own.opens, stock_of_its_own.closes = booking.start, booking.end
            insort(self._unopened, (booking.start, booking.number, booking))

    def unbook(self, booking: BookingRecord) -> None:
        self._bookings.pop(booking.id, None)
        for stock, host, _ in self._hosts(booking.grant):
            stock.unbook(host, booking.id)
        self._unopened = [each for each in self._unopened if each[-1] is not booking]
        self.dissolve(booking.id)

    def dissolve(self, allotment: str) -> None:
        for partition in self.layout.partitions:
            self.stocks.pop(place_of(partition, allotment), None)

    def open_bookings(self, now: Instant) -> None:
        """A booking's jobs wait for any job or booking before it that is slow to leave."""
        at = 0
        while at < len(self._unopened) and self._unopened[at][0] <= now:
            booking = self._unopened[at][-1]
            clear = all(
                host.has_cleared(booking.id)
                for _, host, instance in self._hosts(booking.grant)
                if self.sells(instance.host)
            )
            for stock, _, _ in self._hosts(booking.grant, booking.id):
                stock.opens = booking.start if clear else now + 1
            if clear:
                del self._unopened[at]
            else:
                at += 1

    def _lend(self, grant: Grant, allotment: str) -> Stock | None:
        lent = None
        for stock, host, instance in self._hosts(grant):
            partition = stock.partition
            place, seat = place_of(partition, allotment), _seat(instance, partition.machine)
            lent = self.stocks.get(place) or self.stocks.setdefault(place, Stock(partition))
            room = Room(partition.machine.milli, seat.devices, {}, seat.cpu_milli, seat.memory_mib)
            if 0 < seat.share < room.size:
                room.whole, room.split = 0, {seat.devices: seat.share}
            part = Host(host.index, room, abilities=host.abilities)
            lent.add(part, for_sale=self.sells(instance.host))
            self._bar(lent, part, instance.host)
        return lent

    def _hosts(
        self, grant: Grant, allotment: str | None = None
    ) -> Iterator[tuple[Stock, Host, Instance]]:
        """A grant's hosts, for sale or withheld. A new fleet file may have removed some."""
        for instance in grant.instances:
            if where := self.layout.where.get(instance.host):
                stock = self.stocks.get(place_of(where[0], allotment))
                if stock and (host := stock.find(where[1])):
                    yield stock, host, instance


def _empty(machine: Machine) -> Room:
    return Room(machine.milli, (1 << machine.gpus) - 1, {}, machine.cpus * 1000, machine.memory_mib)


def _seat(instance: Instance, machine: Machine) -> Seat:
    devices = mask_of(instance.devices) & (1 << machine.gpus) - 1  # The host may have shrunk.
    share = instance.milli % WHOLE if devices else 0
    return Seat(devices, share, instance.cpu_milli, instance.memory_mib)
