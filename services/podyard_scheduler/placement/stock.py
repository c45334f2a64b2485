"""The hosts of one partition, indexed for two questions: where does a job fit now, and when will
it first fit?

A host that is out of service is *withheld*. It is in no index, but its jobs and bookings are kept
up to date, so it can come back without a look at any other host.
"""

import heapq
from bisect import bisect_left, insort
from collections.abc import Callable, Hashable, Iterable, Iterator
from enum import IntEnum
from functools import partial
from itertools import chain, groupby
from operator import itemgetter
from typing import NamedTuple

from podyard.base.units import Instant
from podyard.domain.abilities import Abilities
from podyard.messages.facts import SPANS
from podyard_scheduler.budget import UNLIMITED, Budget
from podyard_scheduler.placement.calendar import Claim, SlidingWindow
from podyard_scheduler.placement.gangs import Gang, choose
from podyard_scheduler.placement.host import NEVER, PRESENT, Host, Preemptible
from podyard_scheduler.placement.masks import bits, mask_of
from podyard_scheduler.placement.partition import Domain, Partition
from podyard_scheduler.placement.ranking import Changes, Ranking
from podyard_scheduler.placement.room import Need, Room, Seat
from podyard_scheduler.placement.shares import Packing, Vacancy
from podyard_scheduler.placement.workforce import Exclusion, Workforce

_MAX_RANKINGS = 512
_MAX_COMPARED = 1000
"""A booking gets the best of the first so many hosts that have room for it."""


class Obstacle(IntEnum):
    """Why a job does not start. Of several places, the one where it came closest is reported."""

    BALANCE = 0
    """Its org could not pay for it even with nothing held."""
    HOLDS = 1
    ORG_QUOTA = 2
    USER_QUOTA = 3
    DOWN = 4
    UNABLE = 5
    """Enough hosts are in service, but their workers could not run it."""
    EARLY = 6
    FULL = 7
    SCATTERED = 8
    BOOKED = 9
    PROMISED = 10

    @property
    def is_own(self) -> bool:
        """It lies with the job's org or user, and says nothing of the hosts."""
        return self < Obstacle.DOWN

    @property
    def is_quota(self) -> bool:
        return self in (Obstacle.ORG_QUOTA, Obstacle.USER_QUOTA)

    @property
    def is_credit(self) -> bool:
        return self in (Obstacle.BALANCE, Obstacle.HOLDS)

    @property
    def is_contention(self) -> bool:
        """Other jobs or bookings are in the way. Those end, so a start can be promised."""
        return self in (Obstacle.FULL, Obstacle.SCATTERED, Obstacle.BOOKED, Obstacle.PROMISED)


class Fit(NamedTuple):
    cost: tuple[float, ...]
    seats: list[tuple[Host, Seat]]


class Promise(NamedTuple):
    """Room kept on these hosts for the head of the queue. Any devices will do, if enough."""

    place: str
    """The name of the stock."""
    start: Instant
    end: Instant
    need: Need
    hosts: int


class Stock:
    def __init__(self, partition: Partition, hosts: Iterable[Host] = ()) -> None:
        self.partition = partition
        self.hosts: dict[int, Host] = {}
        """Those for sale."""
        self.withheld: dict[int, Host] = {}
        self.workforce = Workforce()
        self._for_sale = 0
        self.promise: Promise | None = None
        self.opens: Instant = PRESENT
        self.closes: Instant = NEVER
        """A booking's stock is for sale only in its window."""
        self.vacant = 0
        """The hosts on which nothing runs."""
        self._booked: dict[Host, None] = {}
        self._changes = Changes[Host]()
        self._vacancies = Changes[Vacancy]()
        self._vacancy_of: dict[Host, Vacancy] = {}
        self._alike: dict[Vacancy, dict[Host, None]] = {}
        self._emptiness: list[tuple[int, Domain]] = []
        """The sub-blocks that have vacant hosts, by how many."""
        self._packing: Packing | None = None
        self._cheapest: dict[Need, Ranking[Vacancy]] = {}
        self._rankings: dict[Hashable, Ranking[Host]] = {}
        self.preemptible = 0
        """How many seats such jobs have."""
        for host in hosts:
            self.add(host)

    def copy(self, budget: Budget) -> "Stock":
        """Of the hosts for sale."""
        copy = Stock(self.partition)
        for host in self.hosts.values():
            budget.check()
            copy.add(host.copy())
        copy.opens, copy.closes = self.opens, self.closes
        return copy

    @property
    def version(self) -> int:
        return self._changes.count

    def find(self, index: int) -> Host | None:
        """A host, for sale or withheld."""
        return self.hosts.get(index) or self.withheld.get(index)

    # Changing

    def add(self, host: Host, *, for_sale: bool = True) -> None:
        self.workforce.add(host)
        if not for_sale:
            self.withheld[host.index] = host
            return
        self.hosts[host.index] = host
        self._for_sale |= 1 << host.index
        if host.bookings:
            self._booked[host] = None
        self._file(host)

    def remove(self, host: Host) -> None:
        self.workforce.remove(host)
        if self.withheld.pop(host.index, None):
            return
        self._unfile(host)
        del self.hosts[host.index]
        self._for_sale ^= 1 << host.index
        self._booked.pop(host, None)
        self._changes.drop(host)
        self._mark_vacant(host, False)

    def restate(self, host: Host, abilities: Abilities | None, *, for_sale: bool) -> None:
        """Take note of a host's worker, and of whether it is in service."""
        if abilities != host.abilities or for_sale != (host.index in self.hosts):
            self.remove(host)
            host.abilities = abilities
            self.add(host, for_sale=for_sale)

    def bar(self, host: Host, devices: int) -> None:
        """Take these of a host's devices out of service, and put the others back."""
        if devices != host.barred:
            self._unfile(host)
            host.barred = devices
            host.seat_the_barred()
            self._file(host)

    def occupy(
        self, host: Host, job: str, seat: Seat, end: Instant, preemptible: Preemptible | None = None
    ) -> None:
        """Seat a job, or change the end of one that is seated."""
        if preemptible:
            self.preemptible += job not in host.preemptible
            host.preemptible[job] = preemptible
        if job in host.occupants:
            host.occupants[job] = end, seat
            self._touch(host)
            return
        self._unfile(host)
        host.occupants[job] = end, seat
        host.take(seat)
        self._file(host)

    def release(self, host: Host, job: str) -> None:
        if job in host.occupants:
            self._unfile(host)
            self.preemptible -= host.preemptible.pop(job, None) is not None
            host.give(host.occupants.pop(job)[1])
            self._file(host)

    def book(self, host: Host, booking: str, claim: Claim) -> None:
        host.bookings.book(booking, claim)
        if host.index in self.hosts:
            self._booked[host] = None
        self._touch(host)

    def unbook(self, host: Host, booking: str) -> None:
        host.bookings.cancel(booking)
        if not host.bookings:
            self._booked.pop(host, None)
        self._touch(host)

    def _touch(self, host: Host) -> None:
        if host.index in self.hosts:
            self._changes.touch(host)

    def _file(self, host: Host) -> None:
        if host.index in self.withheld:
            return
        vacancy = self._vacancy_of[host] = Vacancy.of(host.room)
        if vacancy not in self._alike:
            self._alike[vacancy] = {}
            self._vacancies.touch(vacancy)
        self._alike[vacancy][host] = None
        self._changes.touch(host)
        self._mark_vacant(host, not host.occupants)

    def _unfile(self, host: Host) -> None:
        if host.index in self.withheld:
            return
        vacancy = self._vacancy_of.pop(host)
        del self._alike[vacancy][host]
        if not self._alike[vacancy]:
            del self._alike[vacancy]
            self._vacancies.drop(vacancy)

    def _mark_vacant(self, host: Host, vacant: bool) -> None:
        if self.vacant >> host.index & 1 == vacant:
            return
        domain = self.partition.sub_block_of[host.index]
        count = (self.vacant & domain.mask).bit_count()
        self.vacant ^= 1 << host.index
        if count:
            del self._emptiness[bisect_left(self._emptiness, (count, domain))]
        if count := count + (1 if vacant else -1):
            insort(self._emptiness, (count, domain))

    # Whose workers can run a job

    def has_able_hosts(self, hosts: int, exclusion: Exclusion) -> bool:
        """Whether enough of them are for sale, busy or not."""
        able = self._for_sale & ~self.workforce.barred(exclusion)
        return able.bit_count() >= (1 if exclusion.lead_only else hosts)

    def could_ever_run(self, gang: Gang | None, exclusion: Exclusion | None) -> bool:
        """Whether its workers would do, if all were up and every host idle and in service."""
        if not (barred := self.workforce.barred(exclusion)):
            return True
        if not self.workforce.known_hosts & ~barred:
            return False
        if gang is None:
            return True
        hosts = self._for_sale | mask_of(list(self.withheld))
        return bool(choose(self.partition, self.narrow(gang, exclusion), hosts))

    def narrow(self, gang: Gang, exclusion: Exclusion | None) -> Gang:
        if exclusion is None:
            return gang
        able = ~self.workforce.barred(exclusion)
        if exclusion.lead_only:
            return gang._replace(leads=able)
        return gang._replace(among=gang.among & able)

    # Now

    def has_room(self, need: Need, gang: Gang | None, packing: Packing) -> bool:
        """Whether a job might fit if it were short enough."""
        if gang:
            return (self.vacant & gang.among).bit_count() >= gang.hosts
        return next(iter(self._by_cost(need, packing)), None) is not None

    def fit(
        self,
        need: Need,
        gang: Gang | None,
        end: Instant,
        packing: Packing,
        exclusion: Exclusion | None = None,
    ) -> Fit | Obstacle:
        """The best place for a job that would start now and last until `end`."""
        if gang:
            return self.fit_gang(need, self.narrow(gang, exclusion), self.vacant, PRESENT, end)
        obstacle, barred = Obstacle.FULL, self.workforce.barred(exclusion)
        for cost, vacancy in self._by_cost(need, packing):
            for host in self._in_order(self._alike[vacancy], barred):
                seats = self._seats(host, need, PRESENT, end)
                if isinstance(seats, Obstacle):
                    obstacle = max(obstacle, seats)
                    continue
                if need.share and len(seats) > 1:
                    left = host.room.left
                    seats.sort(key=lambda seat: packing.cost(need, vacancy, left(seat.devices)))
                return Fit((0, cost), [(host, seats[0])])
        return obstacle

    def _by_cost(self, need: Need, packing: Packing) -> Ranking[Vacancy]:
        if packing is not self._packing or len(self._cheapest) > _MAX_RANKINGS:
            self._packing, self._cheapest = packing, {}
        if need not in self._cheapest:
            self._cheapest[need] = Ranking(self._vacancies, partial(packing.least_cost, need))
        return self._cheapest[need]

    def _in_order(self, alike: dict[Host, None], barred: int) -> Iterable[Host]:
        if len(alike) > 1 and not next(iter(alike)).occupants:
            return self._vacant_in_order(self.vacant & ~barred if barred else self.vacant)
        return (host for host in alike if not barred >> host.index & 1) if barred else alike

    def _vacant_in_order(self, vacant: int) -> Iterator[Host]:
        """First the hosts whose loss would leave the most domains, or large slices, whole."""
        if not vacant:
            return
        if torus := self.partition.torus:
            best = choose(self.partition, Gang(1, shape=torus.host), vacant)
            yield self.hosts[best.bit_length() - 1]
        for _, domain in self._emptiness:
            free = vacant & domain.mask
            while free:
                yield self.hosts[(free & -free).bit_length() - 1]
                free &= free - 1

    # In any window

    def _seats(self, host: Host, need: Need, start: Instant, end: Instant) -> list[Seat] | Obstacle:
        """The ways to meet a need on a host that keep its bookings, and the promise."""
        booked = host.bookings and host.bookings.overlaps(start, end)
        room = host.room_during(start, end) if booked or start > PRESENT else host.room
        seats = self.seats_in(host, room, need, start, end)
        if seats:
            return seats
        if room.holds(need):
            return Obstacle.PROMISED
        return Obstacle.BOOKED if booked else Obstacle.FULL

    def seats_in(
        self, host: Host, room: Room, need: Need, start: Instant, end: Instant
    ) -> list[Seat]:
        """The ways to meet a need out of some of a host's room that keep the promise."""
        promise = self.promise
        if not (promise and self._promised(start, end) >> host.index & 1):
            return list(room.seats(need))
        kept, seats = host.room_during(promise.start, promise.end), []
        for seat in room.seats(need, spare=kept.whole):
            rest = kept.copy()
            rest.take(seat)
            if rest.holds(promise.need):
                seats.append(seat)
        return seats

    def _promised(self, start: Instant, end: Instant) -> int:
        promise = self.promise
        return promise.hosts if promise and promise.start < end and start < promise.end else 0

    def fit_gang(
        self, need: Need, gang: Gang, vacant: int, start: Instant, end: Instant
    ) -> Fit | Obstacle:
        if (vacant & gang.among).bit_count() < gang.hosts or not vacant & gang.leads:
            return Obstacle.FULL
        booked_hosts = [host.index for host in self._booked if host.bookings.overlaps(start, end)]
        unbooked = vacant & ~mask_of(booked_hosts) if booked_hosts else vacant
        free = unbooked & ~self._promised(start, end)
        # A later start is best put on hosts that are busy anyway, and a short job on those that
        # are kept for later: either way, the others stay free for jobs of any length.
        prefer = ~self.vacant if start > PRESENT else self._promised(PRESENT, NEVER)
        if not (hosts := bits(choose(self.partition, gang, free, prefer))):
            if unbooked != free and choose(self.partition, gang, unbooked):
                return Obstacle.PROMISED
            booked = unbooked != vacant and choose(self.partition, gang, vacant)
            return Obstacle.BOOKED if booked else Obstacle.SCATTERED
        seat = Seat((1 << need.devices) - 1, need.share, need.cpu_milli, need.memory_mib)
        cost = SPANS.index(self.partition.span(hosts)), gang.hosts, free.bit_count()
        lead = next(index for index in hosts if gang.leads >> index & 1)
        hosts.remove(lead)
        hosts.insert(0, lead)
        return Fit(cost, [(self.hosts[index], seat) for index in hosts])

    # Later

    def earliest(
        self,
        need: Need,
        gang: Gang | None,
        after: Instant,
        length_s: float,
        budget: Budget = UNLIMITED,
        exclusion: Exclusion | None = None,
    ) -> tuple[Instant, Fit] | None:
        """The first time from `after` at which a job is sure to fit, if limits are kept."""
        if gang:
            return self._earliest_gang(need, self.narrow(gang, exclusion), after, length_s, budget)
        best: tuple[Instant, Fit] | None = None
        barred = self.workforce.barred(exclusion)
        for ready, host in self._by_time(need):
            if barred >> host.index & 1:
                continue
            ready = max(ready, after)
            if best and ready >= best[0]:
                break
            clash = PRESENT
            for start in chain([ready], self._later_ends(host, ready)):
                if best and start >= best[0]:
                    break
                if start <= clash:
                    continue
                seats = self._seats(host, need, start, start + length_s)
                if not isinstance(seats, Obstacle):
                    best = start, Fit((), [(host, seats[0])])
                    break
                if host.bookings:
                    budget.check()
                    clash = host.last_clash(need, start, start + length_s) or clash
        return best

    def fit_later(
        self, need: Need, gang: Gang | None, start: Instant, length_s: float
    ) -> Fit | None:
        """The best place for a booking. On one host, that is where least is left to spare."""
        fits: list[Fit] = []
        end = start + length_s
        if gang:
            gone = (host for at, host in self._by_time(None) if at <= start)
            vacant = self.vacant | mask_of([host.index for host in gone])
            fit = self.fit_gang(need, gang, vacant, start, end)
            return fit if isinstance(fit, Fit) else None
        for host in self._unlike_hosts(start, end):
            if len(fits) == _MAX_COMPARED:
                break
            if not isinstance(seats := self._seats(host, need, start, end), Obstacle):
                room = host.room_during(start, end)
                seat = min(seats, key=lambda seat: room.left(seat.devices))
                cost = 0, room.left(seat.devices), room.whole.bit_count()
                fits.append(Fit(cost, [(host, seat)]))
        return min(fits, key=itemgetter(0), default=None)

    def _unlike_hosts(self, start: Instant, end: Instant) -> Iterator[Host]:
        """Every host that is taken in any way, and the first of the rest, which are all alike."""
        promised, found_one = self._promised(start, end), False
        for host in map(self.hosts.__getitem__, sorted(self.hosts)):
            if host.occupants or host.bookings or (promised and promised >> host.index & 1):
                yield host
            elif not found_one:
                found_one = True
                yield host

    def _by_time(self, need: Need | None) -> Ranking[Host]:
        """Hosts by when they will hold a need; without one, busy hosts by when they fall vacant."""
        return self.ranking(need, partial(Host.ready_at, need=need) if need else Host.vacant_at)

    def ranking(self, name: Hashable, value: Callable[[Host], float | None]) -> Ranking[Host]:
        """The hosts for sale by a value, which is kept up to date under that name."""
        if len(self._rankings) > _MAX_RANKINGS:
            self._rankings = {}
        if name not in self._rankings:
            self._rankings[name] = Ranking(self._changes, value)
        return self._rankings[name]

    def _later_ends(self, host: Host, after: Instant) -> Iterator[Instant]:
        ends = {end for end, _ in host.occupants.values()}
        ends.update(host.bookings.ends_after(after) if host.bookings else ())
        if self.promise:
            ends.add(self.promise.end)
        yield from sorted(end for end in ends if after < end < NEVER)

    def _earliest_gang(
        self, need: Need, gang: Gang, after: Instant, length_s: float, budget: Budget
    ) -> tuple[Instant, Fit] | None:
        if len(self.hosts) < gang.hosts:
            return None
        ends = {claim.end for host in self._booked for claim in host.bookings.values()} - {NEVER}
        ends.update([after, self.promise.end] if self.promise else [after])
        moments: Iterator[tuple[Instant, Host | None]] = heapq.merge(
            ((end, None) for end in sorted(ends)), self._by_time(None), key=itemgetter(0)
        )
        vacant = self.vacant
        window = SlidingWindow({host.index: host.bookings for host in self._booked})
        for start, changes in groupby(moments, lambda moment: max(moment[0], after)):
            worth_a_try = False
            for _, host in changes:
                if host:
                    vacant |= 1 << host.index
                    near = vacant & self.reach(host, gang)
                worth_a_try = worth_a_try or not host or near.bit_count() >= gang.hosts
            if not worth_a_try:
                continue
            budget.check()
            end = start + length_s
            free = vacant & ~window.booked(start, end) & ~self._promised(start, end)
            if not self._booked or choose(self.partition, gang, free):
                fit = self.fit_gang(need, gang, vacant, start, end)
                if isinstance(fit, Fit):
                    return start, fit
        return None

    def reach(self, host: Host, gang: Gang) -> int:
        """The hosts that could be in one gang with this one."""
        if gang.within == "sub-block":
            return self.partition.sub_block_of[host.index].mask
        return self.partition.block_of[host.index].mask if gang.within else -1
