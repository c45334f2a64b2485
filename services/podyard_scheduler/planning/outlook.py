"""Why a queued job waits, and when it is expected to start. No decision reads any of this."""

from collections.abc import Mapping
from typing import NamedTuple

from podyard.base.units import Instant
from podyard.domain.lifecycle import JobRecord
from podyard.messages.reasons import ReasonCode
from podyard_scheduler.admission.credit import DEFAULT_LIMIT_S
from podyard_scheduler.admission.quota_words import describe
from podyard_scheduler.budget import Budget, Stopwatch
from podyard_scheduler.placement.host import PRESENT
from podyard_scheduler.placement.stock import Obstacle
from podyard_scheduler.planning.forecast import Forecast, forecast
from podyard_scheduler.planning.planner import Planner
from podyard_scheduler.planning.queue import Ticket
from podyard_scheduler.state import SchedulerState, group_name
from podyard_scheduler.views import reasons
from podyard_scheduler.views.reasons import Reason

_FORECAST_S = 0.1
"""The most processor time for one forecast."""
_CHEAP_FORECAST_S = 0.01
_STALE_COSTS = 20
"""A forecast that was not cheap is used for so many times its cost even if the queue has changed,
which keeps tenants who poll a long queue to a twentieth of the scheduler's time."""


class _Known(NamedTuple):
    forecast: Forecast
    made_at: Instant
    passes: int


class Outlook:
    def __init__(
        self,
        state: SchedulerState,
        tickets: Mapping[str, Ticket],
        planner: Planner,
        spare: Planner,
        stopwatch: Stopwatch,
    ) -> None:
        self._state, self._tickets, self._stopwatch = state, tickets, stopwatch
        self._planner, self._spare = planner, spare
        self._allowances, self._heads = planner.fitter.allowances, planner.queue.heads
        self._forecasts: dict[str, _Known] = {}
        self.passes = 0
        self.now: Instant = PRESENT
        """As of the last pass."""

    def forget(self) -> None:
        self._forecasts = {}

    # Why

    def reason(self, job: JobRecord) -> Reason:
        if (ticket := self._tickets.get(job.id)) is None or self.now == PRESENT:
            return reasons.JUST_SUBMITTED
        if job.id in self._planner_of(ticket).clearings:
            return reasons.PREEMPTING
        fleet = self._state.roster.require_fleet()
        if breach := self._allowances.breach(ticket, self.now):
            sentence = f"Waiting on a quota: {describe(breach, fleet.currency)}"
            return Reason(ReasonCode.QUOTA, sentence)
        seat = job.submitted.instance
        short = self._state.short.get(group_name(job.org, seat.group)) if seat else None
        if short and short.reason and self.hour_to_pay(job):
            return Reason(ReasonCode.CREDIT, short.reason)
        if (obstacle := self._obstacle(ticket)) is None:
            return reasons.JUST_SUBMITTED
        credit = self._state.credit[job.org]
        code, sentence = reasons.explain(obstacle, job.submitted, ticket, credit, fleet)
        if obstacle.is_contention and self._has_barred_cards(ticket):
            sentence += " Some such cards are out of service."
        return Reason(code, sentence + self._standing(ticket, obstacle))

    def hour_to_pay(self, job: JobRecord) -> int:
        """What an hour of a queued job costs, in ticks, if it is credit that it waits for."""
        if (ticket := self._tickets.get(job.id)) is None:
            return 0
        if (obstacle := self._obstacle(ticket)) is None or not obstacle.is_credit:
            return 0
        return min(price.ticks_for(DEFAULT_LIMIT_S) for price in ticket.choices.prices)

    def _obstacle(self, ticket: Ticket) -> Obstacle | None:
        planner = self._planner_of(ticket)
        if head := self._heads.get(ticket.id):
            return head.obstacle
        if ticket.id in planner.clearings or ticket.id in planner.shelved:
            return None
        team = planner.queue.team_of(ticket)
        if team.line.obstacle:
            return team.line.obstacle
        if (lack := self._allowances.lack_of_credit(ticket)) is not None:
            return lack
        if team.obstacle is Obstacle.BOOKED and not self._state.bookings:
            return Obstacle.PROMISED  # To a job for which preemptible ones are leaving.
        if team.obstacle is None or team.obstacle.is_own:  # It was not this job that was tried.
            return Obstacle.PROMISED if self.now > ticket.queued_at else None
        return team.obstacle

    def _standing(self, ticket: Ticket, obstacle: Obstacle) -> str:
        if ticket.id in self._heads:
            return " It is next in line."
        wanted = any(head.place in ticket.choices.places for head in self._heads.values())
        if wanted and obstacle in (Obstacle.FULL, Obstacle.SCATTERED):
            return " Another job is ahead of it."
        return ""

    def _has_barred_cards(self, ticket: Ticket) -> bool:
        real = (offer for offer in ticket.choices.offers if offer.partition.terms.physical)
        stocks = (self._planner.stocks[offer.partition.name] for offer in real)
        return any(host.barred for stock in stocks for host in stock.hosts.values())

    def _planner_of(self, ticket: Ticket) -> Planner:
        return self._spare if ticket.preemptible else self._planner

    # When

    def promised_start(self, job: JobRecord) -> Instant | None:
        if clearing := self._planner.clearings.get(job.id):
            return clearing.ready_by
        head = self._heads.get(job.id)
        return head.start if head else None

    def expected_start(self, job: JobRecord, now: Instant, request: Budget) -> Instant | None:
        """Once the request has spent its budget, only forecasts that are made already are used."""
        ticket = self._tickets.get(job.id)
        if ticket is None or job.id in self._heads or job.id in self._planner.clearings:
            return self.promised_start(job)
        if ticket.preemptible or self._allowances.breach(ticket, now):
            return None
        places = ticket.choices.places
        known = self._forecasts.get(min(places))
        usable = known and places <= known.forecast.places and not self._is_stale(known, now)
        if not (usable or request.is_spent):
            known = self._forecast(ticket, now)
        start = known.forecast.starts.get(job.id) if known else None
        return None if start is None else max(start, now)

    def _is_stale(self, known: _Known, now: Instant) -> bool:
        cost_s = known.forecast.cost_s
        worth_keeping = cost_s > _CHEAP_FORECAST_S and now <= known.made_at + _STALE_COSTS * cost_s
        return known.passes != self.passes and not worth_keeping

    def _forecast(self, ticket: Ticket, now: Instant) -> _Known:
        budget = Budget(self._stopwatch, _FORECAST_S)
        made = forecast(self._planner, self._state, ticket.choices, now, budget)
        known = _Known(made, now, self.passes)
        stocks = self._planner.stocks
        self._forecasts = {place: old for place, old in self._forecasts.items() if place in stocks}
        self._forecasts |= dict.fromkeys(made.places, known)
        return known
