"""When and where: keeps the plan in step with the journal, and makes a pass when one is due."""

from collections.abc import Iterator

from podyard.base.units import Instant
from podyard.domain.lifecycle import JobRecord
from podyard.domain.roster import ABOUT_THE_ROSTER
from podyard.messages import events as ev
from podyard_scheduler.admission.quotas import Quotas
from podyard_scheduler.admission.stage import MOVES_CREDIT
from podyard_scheduler.budget import Stopwatch
from podyard_scheduler.intake.offers import Offers
from podyard_scheduler.placement.host import NEVER
from podyard_scheduler.placement.partition import Layout
from podyard_scheduler.planning.dispatch import Dispatcher
from podyard_scheduler.planning.mix import Mix
from podyard_scheduler.planning.policies import Policy
from podyard_scheduler.stage import Stage, on, on_job
from podyard_scheduler.state import SchedulerState

MOVES_A_JOB = (
    ev.JobSubmitted,
    ev.JobReleased,
    ev.JobBumped,
    ev.JobExtended,
    ev.JobPromised,
    ev.JobPlaced,
    ev.AttemptStarted,
    ev.StopRequested,
    ev.AttemptRecalled,
    ev.AttemptPreempted,
    ev.LimitExtended,
    ev.AttemptClosed,
    ev.JobWithdrawn,
)
"""The events that change a job's place in the queue, or on its hosts."""


class Planning(Stage):
    def __init__(
        self, state: SchedulerState, quotas: Quotas, policy: type[Policy], stopwatch: Stopwatch
    ) -> None:
        self._quotas = quotas
        self._state, self._policy, self._stopwatch = state, policy, stopwatch
        self._market: tuple[Offers, Mix] | None = None
        self.built: Dispatcher | None = None
        """The plan, unless it is yet to be built from the state."""
        self.passes = 0
        self._pass_due = True
        self._due, self._month_ends = NEVER, NEVER

    @property
    def due(self) -> Instant:
        return min(self._due, self._month_ends)

    @property
    def plan(self) -> Dispatcher:
        if self.built is None:
            fleet = self._state.roster.require_fleet()
            if self._market is None or self._market[0].layout.fleet is not fleet:
                layout = Layout(fleet)
                self._market = Offers(layout), Mix(layout)
            offers, mix = self._market
            self.built = Dispatcher(
                self._state, offers, mix, self._quotas, self._policy, self._stopwatch
            )
        return self.built

    @on(*MOVES_CREDIT)
    def ask_for_a_pass(self, *_: object) -> None:
        self._pass_due = True

    @on(ev.QuotaSet, ev.BookingEnded, ev.BookingRefunded, ev.ChargeRefunded)
    def _reconsider(self, *_: object) -> None:
        self._pass_due = True
        if self.built:
            self.built.reconsider()

    @on(ev.QuotaSet)
    def _follow_quota(self, event: ev.QuotaSet, at: Instant) -> None:
        if self.built:
            self.built.follow_quota(event.org)

    @on_job(ev.JobCharged)
    def _ease(self, job: JobRecord, *_: object) -> None:
        if self.built and self._state.quotas:
            self.built.ease(job.org, job.submitted.user)

    @on(ev.BookingMoved, ev.JobFaulted)  # A failure may have left the plan half changed.
    def rewind(self, *_: object) -> None:
        self.built, self._pass_due = None, True

    @on(*ABOUT_THE_ROSTER)
    def _follow_hosts(self, event: ev.Event, at: Instant) -> None:
        if self.built and not self.built.follow_roster(event):
            self.built = None
        self._pass_due = True

    @on_job(ev.JobPromised, ev.JobPlaced, ev.JobWithdrawn)
    def _follow_heads(self, job: JobRecord, event: ev.JobEvent, at: Instant) -> None:
        if type(event) is ev.JobPromised and event.start is not None:
            self._state.heads[job.id] = None
        else:
            self._state.heads.pop(job.id, None)

    @on_job(*MOVES_A_JOB)
    def _follow_job(self, job: JobRecord, event: ev.JobEvent, at: Instant) -> None:
        self._pass_due = True
        if self.built:
            self.built.follow(job, event)

    def decide(self, now: Instant) -> Iterator[ev.Event]:
        if now >= self._month_ends:
            self._reconsider()
        if self._pass_due or now >= self._due:
            yield from self.plan.serve(now)
            self._pass_due, self._due = False, self.plan.next_due(now)
            self._month_ends = self._quotas.month(now).end if self._state.quotas else NEVER
            self.passes += 1
