"""Folds each org's and user's recent use, by which fair shares order the queue."""

from podyard.base.units import Instant
from podyard.domain.lifecycle import JobRecord
from podyard.messages import events as ev
from podyard_scheduler.admission.quotas import Quotas
from podyard_scheduler.admission.usage import counts_as_use
from podyard_scheduler.stage import Stage, on_job
from podyard_scheduler.state import SchedulerState


class Shares(Stage):
    def __init__(self, state: SchedulerState, quotas: Quotas) -> None:
        self._usage_of, self._quotas = state.usage_of, quotas

    @on_job(ev.JobPlaced)
    def _begin(self, job: JobRecord, event: ev.JobPlaced, at: Instant) -> None:
        """Time that a dependency or a quota cost it says nothing of how busy the fleet is."""
        if counts_as_use(job.submitted):
            since = max(job.admitted_at, self._quotas.free_since(job, at))
            waited_s = at - since if event.attempt == 1 else 0
            usage = self._usage_of(job.submitted)
            usage.begin(job.org, job.submitted.user, event.grant.ask, waited_s, at)

    @on_job(ev.AttemptClosed)
    def _end(self, job: JobRecord, event: ev.AttemptClosed, at: Instant) -> None:
        if counts_as_use(job.submitted):
            ask = job.attempts[-1].grant.ask
            self._usage_of(job.submitted).end(job.org, job.submitted.user, ask, at)

    @on_job(ev.JobPromised)
    def _note_promise(self, job: JobRecord, event: ev.JobPromised, at: Instant) -> None:
        if event.start is not None:
            self._usage_of(job.submitted).promise(job.org, job.submitted.asks[0].gpu, at)
