"""When queued jobs are expected to start: the planner itself, run ahead on a copy, as if every job
took its whole limit, no other arrived, and no quota that is not yet reached were."""

import heapq
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import count

from podyard.base.units import Instant
from podyard.domain.lifecycle import JobRecord
from podyard.hardware.names import Ask
from podyard_scheduler.admission.credit import Credit
from podyard_scheduler.admission.usage import counts_as_use
from podyard_scheduler.budget import Budget, OutOfTime
from podyard_scheduler.intake.offers import Choices
from podyard_scheduler.placement.host import BARRED, NEVER
from podyard_scheduler.placement.stock import Stock
from podyard_scheduler.planning.allowances import Allowances
from podyard_scheduler.planning.decisions import Promised, Start
from podyard_scheduler.planning.fitting import Fitter
from podyard_scheduler.planning.planner import Planner
from podyard_scheduler.planning.queue import Queue, Team
from podyard_scheduler.state import SchedulerState

HORIZON = 500
"""How many starts are foreseen, among the jobs that compete for the same hosts."""

_MAX_PASSES = 4 * HORIZON
_RICH = Credit(balance_ticks=2**126)


@dataclass(frozen=True)
class Forecast:
    places: frozenset[str]
    starts: dict[str, Instant]
    cost_s: float
    """The processor time that it took."""


def forecast(
    planner: Planner, state: SchedulerState, choices: Choices, now: Instant, budget: Budget
) -> Forecast:
    """For the jobs with these choices and all that compete with them, as far as the budget goes."""
    places = _contested(planner, choices)
    starts: dict[str, Instant] = {}
    with suppress(OutOfTime):
        for job, start in _run_ahead(planner, state, places, now, budget):
            starts[job] = start
    return Forecast(places, starts, budget.spent_s)


def _run_ahead(
    planner: Planner, state: SchedulerState, places: frozenset[str], now: Instant, budget: Budget
) -> Iterator[tuple[str, Instant]]:
    def may_start(team: Team) -> bool:
        short = team.obstacle is not None and team.obstacle.is_own and not team.line.obstacle
        return team.line.choices.places <= places and not short

    stocks = {
        place: planner.stocks[place].copy(budget) for place in places if place in planner.stocks
    }
    heads = [h for h in planner.queue.heads.values() if h.ticket.choices.places <= places]
    usage = state.usage.copy()
    queue = planner.queue.copy(usage, may_start, heads, HORIZON)
    fitter = Fitter(stocks, planner.fitter.mix, Allowances(lambda _: _RICH), grace_s=0)
    twin = Planner(queue, type(planner.policy), fitter)

    future, started = _Future(stocks, queue, state.jobs.live, budget), 0
    for _ in range(_MAX_PASSES):
        if started >= HORIZON or not (queue.lines or queue.heads):
            return
        for decision in twin.serve(now):
            budget.check()
            ticket = decision.ticket
            if isinstance(decision, Promised):
                twin.promise(ticket, decision.start)
                usage.promise(ticket.org, ticket.gpu, now)
                continue
            twin.leave(ticket)
            if isinstance(decision, Start):
                yield ticket.id, now
                started += 1
                future.run(decision, now)
        if (then := future.advance(now)) is None:
            return
        now = then


def _contested(planner: Planner, choices: Choices) -> frozenset[str]:
    queue, places = planner.queue, choices.places
    others = {each.places for each in queue.lines}
    others |= {head.ticket.choices.places for head in queue.heads.values()}
    while near := {each for each in others if not each.isdisjoint(places)}:
        places, others = places.union(*near), others - near
    return places


class _Future:
    """What will happen to the stocks, in order."""

    def __init__(
        self, stocks: dict[str, Stock], queue: Queue, jobs: dict[str, JobRecord], budget: Budget
    ) -> None:
        self._budget = budget
        self._stocks, self._queue, self._jobs, self._serial = stocks, queue, jobs, count()
        self._due: list[tuple[Instant, int, Callable[[], None]]] = []
        ends: dict[str, Instant] = {}
        for stock in stocks.values():
            self._at(stock.opens, lambda: None)
            for host in stock.hosts.values():
                for job, (end, _) in host.occupants.items():
                    if job != BARRED:
                        self._at(end, partial(stock.release, host, job))
                        ends[job] = end
                for booking, claim in host.bookings.items():
                    self._at(claim.end, partial(stock.unbook, host, booking))
        for job, end in ends.items():
            submitted, grant = jobs[job].submitted, jobs[job].attempts[-1].grant
            if counts_as_use(submitted) and not grant.preemptible:
                self._at(end, partial(self._end_use, submitted.org, submitted.user, grant.ask, end))

    def run(self, start: Start, now: Instant) -> None:
        ticket, stock = start.ticket, self._stocks[start.offer.place]
        end = NEVER if ticket.endless else now + start.limit_s
        for host, seat in start.fit.seats:
            stock.occupy(host, ticket.id, seat, end)
            self._at(end, partial(stock.release, host, ticket.id))
        if counts_as_use(self._jobs[ticket.id].submitted):
            org, user, ask = ticket.org, ticket.user, start.offer.ask
            self._queue.usage.begin(org, user, ask, now - ticket.since, now)
            self._queue.rerank(org, user)
            self._at(end, partial(self._end_use, org, user, ask, end))

    def advance(self, now: Instant) -> Instant | None:
        """Let the next moment come, and say which it is."""
        if not self._due:
            return None
        now = max(now, self._due[0][0])
        while self._due and self._due[0][0] <= now:
            self._budget.check()
            heapq.heappop(self._due)[-1]()
        return now

    def _end_use(self, org: str, user: str, ask: Ask, end: Instant) -> None:
        self._queue.usage.end(org, user, ask, end)
        self._queue.rerank(org, user)

    def _at(self, moment: Instant, action: Callable[[], None]) -> None:
        self._budget.check()
        if moment < NEVER:
            heapq.heappush(self._due, (moment, next(self._serial), action))
