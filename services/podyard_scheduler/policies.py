"""The order in which queued jobs are looked at. Where they go is the same under every policy."""

from collections.abc import Mapping
from typing import ClassVar

from podyard.units import Instant
from podyard_scheduler.queue import Lane, Queue, Ticket
from podyard_scheduler.usage import Usage

PATIENCE_S = 86400
"""A job that has waited this long is overdue."""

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
    """The org that has used least goes first, and of its jobs the one with the highest priority,
    then an overdue one, then the one that takes least. Gaps go to the shortest."""

    backfills = has_priorities = True

    def leader(self, lane: Lane, now: Instant) -> tuple[Rank, Ticket]:
        use, ticket = self._usage.of(lane.org, lane.line.choices.gpu), lane.oldest
        org = use.weight(now), self._queue.arrival[lane.org], -lane.priority
        if ticket.since < now - PATIENCE_S:
            # However much it has used, an org with overdue jobs heads the queue once in a while.
            last_turn = self._usage.promised_at.get((lane.org, ticket.gpu), ticket.since)
            return (last_turn >= now - PATIENCE_S, *org, 0, ticket.number), ticket
        ticket, ask = lane.shortest, lane.line.choices.offers[0].ask
        return (True, *org, ticket.length_s * max(ask.count, 1) * ask.milli, ticket.number), ticket

    def filler(self, lane: Lane, under_s: float, now: Instant) -> tuple[Rank, Ticket]:
        weight, ticket = self._usage.of(lane.org, lane.line.choices.gpu).weight(now), lane.shortest
        org = weight, self._queue.arrival[lane.org], -lane.priority
        return (*org, ticket.length_s, ticket.number), ticket


POLICIES: Mapping[str, type[Policy]] = {"default": FairShare, "fcfs": Policy, "easy": Easy}
