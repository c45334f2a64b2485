"""The pass over the preemptible jobs, which comes after all others have had their turn.

They take any room that is free, whatever their limits, and get no promise. So that small ones do
not keep a large one out for ever, those that pass the first in line start *out of turn*, and give
way to it once that makes room. It then starts in its turn, and no preemptible job can displace it.
That is why preemption never goes in a circle.
"""

from collections.abc import Iterator, Set

from podyard.base.units import Instant
from podyard_scheduler.intake.offers import Offer
from podyard_scheduler.placement.stock import Obstacle, Stock
from podyard_scheduler.planning.decisions import Decision, Start
from podyard_scheduler.planning.fitting import NOWHERE, Verdict
from podyard_scheduler.planning.planner import Planner
from podyard_scheduler.planning.queue import Ticket


class SparePlanner(Planner):
    _awaited: set[str]
    """The stocks for which a job was first in line, in this pass."""

    def _lead(self, now: Instant) -> Iterator[Decision]:
        self._awaited = set()
        return super()._lead(now)

    def _put_first_in_line(
        self, ticket: Ticket, obstacle: Obstacle, now: Instant, claimed: set[str]
    ) -> Iterator[Decision]:
        if obstacle.is_contention:
            claimed |= ticket.choices.places
            self._awaited = claimed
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
