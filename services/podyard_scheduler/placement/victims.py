"""Which preemptible jobs must leave, for another to have room.

On one host, the jobs that free most go first and, of those alike, the newest. The last to go is the
smallest that will do, and any whose room turns out not to be needed stays. Hosts are ranked by the
fewest that it could take, so a search looks at a few of them however many there are.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from itertools import accumulate, chain
from typing import NamedTuple

from podyard.base.units import Instant
from podyard_scheduler.placement.gangs import Gang
from podyard_scheduler.placement.host import WHEN_ASKED, Host, Preemptible
from podyard_scheduler.placement.masks import bits
from podyard_scheduler.placement.room import Need, Room, Seat
from podyard_scheduler.placement.stock import Fit, Stock
from podyard_scheduler.placement.workforce import Exclusion

_AGES = 1e11
"""A time divided by this is far below one victim, so it only breaks ties."""


class Wanted(NamedTuple):
    need: Need
    gang: Gang | None
    exclusion: Exclusion | None
    start: Instant
    end: Instant
    passed_since: Instant | None = None
    """For a job that is preemptible itself: only those that have passed it since give way."""


class Clearance(NamedTuple):
    cost: float
    seats: list[tuple[Host, Seat]]
    victims: dict[str, Host]
    """Each with one of its hosts. Those that are leaving anyway cost nothing."""


def may_clear(stock: Stock, need: Need, gang: Gang | None) -> bool:
    """Whether preempting might make room for a job, if it were short enough."""
    return any(True for _ in _cheapest(stock, need, gang, False))


def clear(stock: Stock, wanted: Wanted, also_on: int = 0) -> Clearance | None:
    """`also_on` are hosts on which other jobs will have reached their limits by its start."""
    hosts = chain(
        ((0.0, stock.hosts[index]) for index in bits(also_on) if index in stock.hosts),
        _cheapest(stock, wanted.need, wanted.gang, wanted.passed_since is not None),
    )
    if wanted.gang:
        return _clear_whole_hosts(stock, wanted, stock.narrow(wanted.gang, wanted.exclusion), hosts)
    best, barred = None, stock.workforce.barred(wanted.exclusion)
    may_go = partial(_may_go, passed_since=wanted.passed_since)
    for least_cost, host in hosts:
        if best and math.ceil(best.cost) <= math.ceil(least_cost):
            break
        if barred >> host.index & 1:
            continue
        if wanted.passed_since is not None and _at_least(host, wanted.need, may_go) is None:
            continue
        free = host.room_during(wanted.start, wanted.end)
        seats_in = partial(
            stock.seats_in, host, need=wanted.need, start=wanted.start, end=wanted.end
        )
        found = _clear_one(host, wanted.need, wanted.start, free, may_go, seats_in)
        if found and (best is None or found.cost < best.cost):
            best = found
    return best


def _may_go(job: Preemptible, passed_since: Instant | None) -> bool:
    return (
        passed_since is None or job.leaving or (job.out_of_turn and job.placed_at >= passed_since)
    )


def _cost(jobs: Iterable[Preemptible]) -> float:
    asked = [job for job in jobs if not job.leaving]
    return len(asked) - min((job.placed_at for job in asked), default=0) / _AGES


def _cheapest(
    stock: Stock, need: Need, gang: Gang | None, out_of_turn: bool
) -> Iterable[tuple[float, Host]]:
    """The hosts with preemptible jobs, by the least that it could cost."""
    may_go = partial(_may_go, passed_since=WHEN_ASKED if out_of_turn else None)

    def of_all(host: Host) -> float | None:
        jobs = host.preemptible.values()
        if not jobs or len(jobs) < len(host.occupants) or not all(map(may_go, jobs)):
            return None
        asked = [job for job in jobs if not job.leaving]
        return _cost(asked) - sum(1 - 1 / job.hosts for job in asked) * 0.9

    def of_some(host: Host) -> float | None:
        if (count := _at_least(host, need, may_go)) is None:
            return None
        newest = max(job.placed_at for job in host.preemptible.values())
        return count and count - newest / _AGES

    if gang:
        return stock.ranking(("whole hosts", out_of_turn), of_all)
    return stock.ranking((need, out_of_turn), of_some)


def _at_least(host: Host, need: Need, may_go: Callable[[Preemptible], bool]) -> int | None:
    """A bound on how many victims it takes, in one look at each job. None if all would not do."""
    room, asked = host.room.copy(), []
    for name, job in host.preemptible.items():
        if job.leaving:
            room.give(host.occupants[name][1])
        elif may_go(job):
            asked.append(host.occupants[name][1])
    for seat in host.cleared_for.values():
        room.take(seat)
    if room.holds(need):
        return 0 if host.preemptible else None
    counts = [
        _fewest([seat.cpu_milli for seat in asked], need.cpu_milli - room.cpu_milli),
        _fewest([seat.memory_mib for seat in asked], need.memory_mib - room.memory_mib),
    ]
    if not room.holds(need._replace(cpu_milli=room.cpu_milli, memory_mib=room.memory_mib)):
        counts.append(_for_devices(need, room, asked))
    return None if None in counts else max(filter(None, counts))


def _for_devices(need: Need, room: Room, asked: list[Seat]) -> int | None:
    wholes, shares = [], defaultdict[int, list[int]](list)
    for seat in asked:
        if seat.share:
            shares[seat.devices].append(seat.share)
        else:
            wholes.append(seat.devices.bit_count())
    wanted = need.share or room.size
    per_card = sorted(
        count
        for card, parts in shares.items()
        if (count := _fewest(parts, wanted - room.left(card))) is not None
    )
    lacking = max(need.devices - room.whole.bit_count(), 1)
    if (count := _fewest(wholes, lacking)) is not None:
        return count
    lacking -= sum(wholes)
    return len(wholes) + sum(per_card[:lacking]) if len(per_card) >= lacking else None


def _fewest(sizes: list[int], total: int) -> int | None:
    sums = enumerate(accumulate(sorted(sizes, reverse=True)), 1)
    return next((count for count, reached in sums if reached >= total), None)


def _clear_whole_hosts(
    stock: Stock, wanted: Wanted, gang: Gang, cheapest: Iterable[tuple[float, Host]]
) -> Clearance | None:
    """Takes in more and more of the cheapest hosts, until the gang fits on them."""
    vacant = stock.vacant
    for _, host in cheapest:
        if not all(_may_go(job, wanted.passed_since) for job in host.preemptible.values()):
            continue
        vacant |= 1 << host.index
        if (vacant & stock.reach(host, gang)).bit_count() < gang.hosts:
            continue
        fit = stock.fit_gang(wanted.need, gang, vacant, wanted.start, wanted.end)
        if isinstance(fit, Fit):
            victims = {job: each for each, _ in fit.seats for job in each.preemptible}
            cost = _cost(each.preemptible[job] for job, each in victims.items())
            return Clearance(cost, fit.seats, victims)
    return None


def _clear_one(
    host: Host,
    need: Need,
    start: Instant,
    free: Room,
    may_go: Callable[[Preemptible], bool],
    seats_in: Callable[[Room], list[Seat]],
) -> Clearance | None:
    """`free` is the room that it would have with no preemptible job on the host."""
    if not seats_in(free):
        return None
    jobs = host.preemptible
    seats = {job: host.occupants[job][1] for job in jobs if not jobs[job].leaving}
    room = host.room_at(start)
    room.cpu_milli, room.memory_mib = free.cpu_milli, free.memory_mib
    for seat in seats.values():
        room.take(seat)

    def seat_now() -> Seat | None:
        left = room.copy()
        left.narrow(free)
        return next(iter(seats_in(left)), None)

    def is_enough(job: str) -> bool:
        room.give(seats[job])
        enough = seat_now() is not None
        room.take(seats[job])
        return enough

    helps = _how_much_each_helps(seats, need, room)
    waiting = sorted(
        (job for job in seats if may_go(jobs[job])),
        key=lambda job: (helps[job], seats[job].share and seats[job].devices, jobs[job].placed_at),
    )
    asked: list[str] = []
    while not seat_now():
        if not waiting:
            return None
        job = waiting[-1]
        if is_enough(job):
            job = min(filter(is_enough, waiting), key=lambda j: (helps[j], -jobs[j].placed_at))
        waiting.remove(job)
        asked.append(job)
        room.give(seats[job])
    for job in sorted(asked[:-1], key=lambda job: jobs[job].placed_at):
        room.take(seats[job])
        if seat_now():
            asked.remove(job)
        else:
            room.give(seats[job])
    found = seat_now()
    assert found
    victims = [*asked, *(job for job in jobs if jobs[job].leaving)]
    return Clearance(_cost(jobs[j] for j in asked), [(host, found)], dict.fromkeys(victims, host))


def _how_much_each_helps(
    seats: dict[str, Seat], need: Need, room: Room
) -> dict[str, tuple[float, float]]:
    """In devices, and then in the cores and memory that are lacking."""
    sharers = Counter(seat.devices for seat in seats.values() if seat.share)
    lacks_devices = not room.holds(need._replace(cpu_milli=0, memory_mib=0))
    cpu_lack, memory_lack = need.cpu_milli - room.cpu_milli, need.memory_mib - room.memory_mib

    def devices(seat: Seat) -> float:
        if not seat.share:
            return seat.devices.bit_count()
        return seat.share / room.size if need.share else 1 / sharers[seat.devices]

    def part(has: int, lack: int) -> float:
        return has / lack if lack > 0 else 0

    return {
        job: (
            devices(seat) * lacks_devices,
            part(seat.cpu_milli, cpu_lack) + part(seat.memory_mib, memory_lack),
        )
        for job, seat in seats.items()
    }
