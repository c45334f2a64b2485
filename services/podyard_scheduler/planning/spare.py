"""The pass over the preemptible jobs, which comes after all others have had their turn.

They take any room that is free, whatever their limits, and get no promise. So that small ones do
not keep a large one out for ever, those that pass the first in line start *out of turn*, and give
way to it once that makes room. It then starts in its turn, and no preemptible job can displace it.
That is why preemption never goes in a circle.

Who is first in line changes with the orgs' and users' standing. But a job that has waited a day
stays first once it is, or others could go on starting in their turn and it would never have room.
"""

from collections.abc import Iterator, Set

from podyard.base.units import Instant
from podyard_scheduler.intake.offers import Offer
from podyard_scheduler.placement.stock import Obstacle, Stock
from podyard_scheduler.planning.decisions import Decision, Start
from podyard_scheduler.planning.fitting import NOWHERE, Fitter, Verdict
from podyard_scheduler.planning.planner import Planner
from podyard_scheduler.planning.policies import DAY_S, Policy
from podyard_scheduler.planning.queue import Head, Queue, Ticket


class SparePlanner(Planner):
    def __init__(self, queue: Queue, policy: type[Policy], fitter: Fitter) -> None:
        super().__init__(queue, policy, fitter)
        self.policy = policy(queue, preemptible=True)
        self._awaited: set[str] = set()
        """The stocks for which a job was first in line, in this pass."""
        self._staying_first: dict[Ticket, None] = {}

    def leave(self, ticket: Ticket) -> None:
        self._staying_first.pop(ticket, None)
        super().leave(ticket)

    def _lead(self, now: Instant) -> Iterator[Decision]:
        self._awaited = set()
        staying, self._staying_first = self._staying_first, {}
        for ticket in staying:
            if any(self.queue.lanes_above(ticket)):
                continue
            if isinstance(verdict := self._try(ticket, now), Obstacle):
                self.queue.team_of(ticket).obstacle = verdict
                yield from self._put_first_in_line(ticket, verdict, now, self._awaited)
            else:
                yield from self._act_on(verdict, now)
        yield from super()._lead(now)

    def _claimed(self, but: Head | None = None) -> set[str]:
        return self._awaited

    def _put_first_in_line(
        self, ticket: Ticket, obstacle: Obstacle, now: Instant, claimed: set[str]
    ) -> Iterator[Decision]:
        if obstacle.is_contention:
            if now - ticket.since > DAY_S and not ticket.choices.places <= claimed:
                self._staying_first[ticket] = None
            claimed |= ticket.choices.places
        return iter(())

    def _try(self, ticket: Ticket, now: Instant, avoid: Set[str] = NOWHERE) -> Verdict:
        return super()._try(ticket, now, self._awaited)

    def _try_a_gap(self, ticket: Ticket, now: Instant) -> Verdict:
        verdict = self.fitter.start(ticket, now)
        if isinstance(verdict, Start) and verdict.offer.place in self._awaited:
            return verdict._replace(out_of_turn=True)
        return verdict

    def _may_clear(self, stock: Stock, offer: Offer) -> bool:
        """Only the first in line displaces others."""
        return False
