"""The order in which queued jobs are looked at. Where they go is the same under every policy."""

import math
from collections.abc import Mapping
from itertools import islice
from typing import ClassVar

from podyard.base.units import Instant
from podyard_scheduler.planning.queue import Due, Lane, Queue, Team, Ticket

DAY_S = 86400
_PATIENCE = 0.35
_DUE_LIMITS = 8
_DEPTH = 32
"""How many of a lane's oldest jobs are looked at, beside its shortest."""

Rank = tuple[float, ...]
"""Less goes first."""


class Policy:
    """First come, first served: no job passes another that wants the same hosts."""

    backfills: ClassVar[bool] = False
    has_priorities: ClassVar[bool] = False
    """Otherwise it does not tell users apart either."""

    def __init__(self, queue: Queue, *, preemptible: bool = False) -> None:
        self._queue, self._usage, self._preemptible = queue, queue.usage, preemptible

    def leader(self, lane: Lane, now: Instant) -> tuple[Rank, Ticket]:
        """The lane's claim to the head of the queue."""
        ticket = lane.oldest
        return (ticket.number,), ticket

    def filler(self, lane: Lane, under_s: float, now: Instant) -> tuple[Rank, Ticket]:
        """Its claim to a gap. At least one of its jobs is shorter than `under_s`."""
        ticket = next(ticket for _, ticket in lane.by_age if ticket.length_s < under_s)
        return (ticket.number,), ticket

    def best_fillers(self, teams: list[Team], now: Instant) -> list[Rank] | None:
        """For each team, a rank that none of its claims to a gap can beat, if that is cheap."""
        return None


class Easy(Policy):
    """Lifka's EASY: as above, but a job may pass, in its turn, if that does not delay the head."""

    backfills = True


class FairShare(Policy):
    """The org that has used least goes first, in it the user who has, and of that user's jobs those
    of the highest priority. Jobs that the operator has bumped go before them all.

    These head the queue as they fall due: a few times their limit after they arrive, or after the
    patience if that is less. So only a short job passes another, and adds little to its wait. They
    fill gaps by shortest limit, but by age once they have waited out the patience.

    The patience is a fraction of the longest wait that the type of device has seen, so it suits
    a fleet whose jobs take seconds as well as one whose jobs take days. For preemptible jobs it
    is a day, since a long one gets on in the gaps while short ones pass it.

    A job that would outlast the whole backlog falls due early, or the fleet would later stand idle
    around it.
    """

    backfills = has_priorities = True

    def leader(self, lane: Lane, now: Instant) -> tuple[Rank, Ticket]:
        ticket = lane.oldest
        # However much it has used, an org that has waited a day without heading the queue does.
        last_turn = self._usage.last_promise(ticket.org, ticket.gpu)
        had_a_turn = max(last_turn, ticket.since) >= now - DAY_S
        bump, *standing = self._standing(lane, now)
        due, number, ticket = self._first_due(lane, now)
        return (bump, had_a_turn, *standing, due, number), ticket

    def filler(self, lane: Lane, under_s: float, now: Instant) -> tuple[Rank, Ticket]:
        standing, overdue_before = self._standing(lane, now), now - self._patience_s(lane)
        for _, ticket in islice(lane.by_age, _DEPTH):
            if ticket.since >= overdue_before:
                break
            if ticket.length_s < under_s:
                return (*standing, 0, ticket.number), ticket
        ticket = lane.shortest
        return (*standing, ticket.length_s, ticket.number), ticket

    def best_fillers(self, teams: list[Team], now: Instant) -> list[Rank]:
        keys = [(team.org, team.line.choices.gpu) for team in teams]
        weights = {key: self._usage.weight(*key, now) for key in set(keys)}
        return [
            (-math.inf if team.bumped else 0, weights[key])
            for team, key in zip(teams, keys, strict=True)
        ]

    def _first_due(self, lane: Lane, now: Instant) -> Due:
        patience_s = self._patience_s(lane)
        if lane.first_due and lane.first_due[0] == patience_s:
            first = lane.first_due[1]
        else:
            first = self._find_first_due(lane, patience_s, now)
            if lane.by_age[-1][-1].since < now:
                lane.first_due = patience_s, first
        if self._would_outlast_the_backlog(longest := lane.longest, now):
            early = longest.since - _DUE_LIMITS * longest.length_s
            return min(first, (early, longest.number, longest))
        return first

    def _find_first_due(self, lane: Lane, patience_s: float, now: Instant) -> Due:
        shortest = lane.shortest
        least_s = min(_DUE_LIMITS * shortest.length_s, patience_s)
        # Jobs sent together go as they would if sent one by one.
        due = shortest.since + least_s if shortest.since < now else math.inf
        first = due, shortest.number, shortest
        for number, ticket in islice(lane.by_age, _DEPTH):
            since = ticket.since
            if since + least_s > due:
                break
            if since >= now:  # It has just arrived, and so have all after it.
                first = min(first, (math.inf, number, ticket))
                break
            own = since + min(_DUE_LIMITS * ticket.length_s, patience_s)
            if own < due or (own == due and number < first[1]):
                first, due = (own, number, ticket), own
        return first

    def _would_outlast_the_backlog(self, ticket: Ticket, now: Instant) -> bool:
        """Only a job of over a day counts, once it has waited for as long as it may run."""
        if not DAY_S < ticket.length_s < now - ticket.since:
            return False
        gpu = ticket.choices.gpu
        partitions = {offer.partition for offer in ticket.choices.offers if offer.ask.gpu == gpu}
        milli = sum(len(each.hosts) * each.machine.gpus * each.machine.milli for each in partitions)
        return self._queue.backlog_milli_s[gpu] < ticket.length_s * milli

    def _standing(self, lane: Lane, now: Instant) -> Rank:
        team, queue = lane.member.team, self._queue
        bump = -lane.priority if team.bumped else 0
        weight = self._usage.weight(team.org, team.line.choices.gpu, now)
        return bump, weight, queue.arrival[team.org], *queue.rank(lane.member), -lane.priority

    def _patience_s(self, lane: Lane) -> float:
        if self._preemptible:
            return DAY_S
        longest_s = self._usage.longest_wait_s.get(lane.member.team.line.choices.gpu, 0)
        return min(_PATIENCE * longest_s, DAY_S)


POLICIES: Mapping[str, type[Policy]] = {"default": FairShare, "fcfs": Policy, "easy": Easy}
