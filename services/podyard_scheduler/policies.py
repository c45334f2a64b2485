"""The order in which queued jobs are looked at. Where they go is the same under every policy."""

import math
from collections.abc import Mapping
from itertools import islice
from typing import ClassVar

from podyard.units import Instant
from podyard_scheduler.queue import Lane, Queue, Ticket
from podyard_scheduler.usage import Usage

DAY_S = 86400
_PATIENCE = 0.3
_DEPTH = 32
"""How many of a lane's overdue jobs are looked at for a gap."""

Rank = tuple[float, ...]
"""Less goes first."""


class Policy:
    """First come, first served: no job passes another that wants the same hosts."""

    backfills: ClassVar[bool] = False
    has_priorities: ClassVar[bool] = False

    def __init__(self, queue: Queue, usage: Usage) -> None:
        self._queue, self._usage = queue, usage

    def leader(self, lane: Lane, now: Instant) -> tuple[Rank, Ticket]:
        """The lane's claim to the head of the queue."""
        ticket = lane.oldest
        return (ticket.number,), ticket

    def filler(self, lane: Lane, under_s: float, now: Instant) -> tuple[Rank, Ticket]:
        """Its claim to a gap. At least one of its jobs is shorter than `under_s`."""
        ticket = next(ticket for _, ticket in lane.by_age if ticket.length_s < under_s)
        return (ticket.number,), ticket


class Easy(Policy):
    """Lifka's EASY: as above, but a job may pass, in its turn, if that does not delay the head."""

    backfills = True


class FairShare(Policy):
    """The org that has used least goes first, and of its jobs those of the highest priority. Of
    these, overdue ones go by age. The rest head the queue by least device time, and fill gaps by
    shortest limit.

    A job is overdue after 0.3 of the longest wait that its type of device has seen, or a day.
    So passing it can add only a fraction to the worst wait, whether a fleet's jobs take seconds or
    days.
    """

    backfills = has_priorities = True

    def leader(self, lane: Lane, now: Instant) -> tuple[Rank, Ticket]:
        ticket = lane.oldest
        # However much it has used, an org that has waited a day without heading the queue does.
        last_turn = self._usage.promised_at.get((lane.org, ticket.gpu), ticket.since)
        standing = max(last_turn, ticket.since) >= now - DAY_S, *self._standing(lane, now)
        if ticket.since < self._overdue_before(lane, now):
            return (*standing, 0, ticket.number), ticket
        if ticket.since >= now:  # Jobs sent together go as they would if sent one by one.
            return (*standing, math.inf, ticket.number), ticket
        ticket, ask = lane.shortest, lane.line.choices.offers[0].ask
        return (*standing, ticket.length_s * max(ask.count, 1) * ask.milli, ticket.number), ticket

    def filler(self, lane: Lane, under_s: float, now: Instant) -> tuple[Rank, Ticket]:
        standing, overdue_before = self._standing(lane, now), self._overdue_before(lane, now)
        for _, ticket in islice(lane.by_age, _DEPTH):
            if ticket.since >= overdue_before:
                break
            if ticket.length_s < under_s:
                return (*standing, 0, ticket.number), ticket
        ticket = lane.shortest
        return (*standing, ticket.length_s, ticket.number), ticket

    def _standing(self, lane: Lane, now: Instant) -> Rank:
        weight = self._usage.weight(lane.org, lane.line.choices.gpu, now)
        return weight, self._queue.arrival[lane.org], -lane.priority

    def _overdue_before(self, lane: Lane, now: Instant) -> Instant:
        longest_s = self._usage.longest_wait_s.get(lane.line.choices.gpu, 0)
        return now - min(_PATIENCE * longest_s, DAY_S)


POLICIES: Mapping[str, type[Policy]] = {"default": FairShare, "fcfs": Policy, "easy": Easy}
