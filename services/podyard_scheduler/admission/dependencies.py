"""Holds a job out of the queue until those that it comes after have ended.

A job can name only jobs that exist already, so there is never a cycle.
"""

from collections import defaultdict
from collections.abc import Iterator

from podyard.base.errors import PodyardError, both
from podyard.base.units import Instant
from podyard.domain.faults import Blame
from podyard.domain.lifecycle import JobRecord
from podyard.messages import events as ev
from podyard.messages.facts import LIVE, Materials, State
from podyard.messages.reasons import ReasonCode
from podyard.messages.tasks import Input, Program
from podyard_scheduler.admission.arrays import Arrays
from podyard_scheduler.attempts.stopping import stop
from podyard_scheduler.intake.programs import MaterialsReader, check_listing
from podyard_scheduler.stage import Stage, on_job
from podyard_scheduler.state import SchedulerState
from podyard_scheduler.views.listing import Listing

_NAMED = 3


class Dependencies(Stage):
    def __init__(
        self, state: SchedulerState, arrays: Arrays, listing: Listing, reader: MaterialsReader
    ) -> None:
        self._arrays, self._listing, self._reader = arrays, listing, reader
        self._unmet: dict[str, dict[str, bool]] = {}
        self._waiters: defaultdict[str, dict[str, JobRecord]] = defaultdict(dict)
        self._to_look_at: dict[tuple[str, str], JobRecord] = {}
        """By the job that waits, and the one that it awaits."""
        for job in state.jobs.live.values():
            self._hold(job)

    @property
    def has_work(self) -> bool:
        return bool(self._to_look_at)

    def reason(self, job: JobRecord) -> str:
        unmet = self._unmet.get(job.id) or job.submitted.awaits
        names = [*unmet][:_NAMED]
        if len(unmet) > _NAMED:
            names.append(f"{len(unmet) - _NAMED:,} more")
        return f"Waiting for {both(names)} to {'succeed' if all(unmet.values()) else 'end'}."

    def reader_of(self, array: str) -> str | None:
        """A job that is to have the outputs of all the array's jobs, once that has ended."""
        waiters = self._waiters.get(array, {}).values()
        return next((w.id for w in waiters if Input(job=array) in _late_inputs(w).values()), None)

    @on_job(ev.JobSubmitted)
    def _hold(self, job: JobRecord, *_: object) -> None:
        if job.is_held and job.state in LIVE and not job.cut:
            self._unmet[job.id] = dict(job.submitted.awaits)
            for awaited in job.submitted.awaits:
                self._waiters[awaited][job.id] = self._to_look_at[job.id, awaited] = job

    @on_job(ev.JobReleased, ev.JobWithdrawn, ev.ArrayCut)
    def _let_go(self, job: JobRecord, *_: object) -> None:
        if self._unmet.pop(job.id, None) is not None:
            for awaited in job.submitted.awaits:
                self._to_look_at.pop((job.id, awaited), None)
                del self._waiters[awaited][job.id]
                if not self._waiters[awaited]:
                    del self._waiters[awaited]

    @on_job(ev.AttemptClosed, ev.JobWithdrawn, ev.ArrayCut)
    def _tell_waiters(self, job: JobRecord, *_: object) -> None:
        if not self._waiters or (job.state in LIVE and not job.cut):
            return
        changed = [job.id]
        if job.submitted.is_array:
            changed += (each for each in self._waiters if each.startswith(f"{job.id}_"))
        elif job.submitted.array and job.state != State.SUCCEEDED:
            changed.append(job.submitted.array)
        for awaited in changed:
            for waiter in self._waiters.get(awaited, {}).values():
                self._to_look_at[waiter.id, awaited] = waiter

    def decide(self, now: Instant) -> Iterator[ev.Event]:
        while self._to_look_at:
            for key, job in list(self._to_look_at.items()):
                if key in self._to_look_at and not job.faulted_in:
                    with Blame(job):
                        yield from self._look(job, key[1])
                self._to_look_at.pop(key, None)

    def _look(self, job: JobRecord, awaited: str) -> Iterator[ev.Event]:
        unmet, state = self._unmet[job.id], self._listing.state_of(job.org, awaited)
        if job.submitted.awaits[awaited] and (why := self._why_it_cannot_succeed(awaited, state)):
            yield from _fail(job, f"It was to run after {awaited} had succeeded, but {why}.")
        elif state not in LIVE:
            yield from self._fix_inputs(job, awaited)
            unmet.pop(awaited, None)
            if not unmet and job.id in self._unmet:
                yield ev.JobReleased(job.id, job.org)

    def _why_it_cannot_succeed(self, awaited: str, state: State) -> str | None:
        if state not in LIVE:
            return None if state == State.SUCCEEDED else f"that ended as {state}"
        array = self._arrays.get(awaited)
        return "not all of that array's jobs will" if array and not array.may_succeed else None

    def _fix_inputs(self, job: JobRecord, ended: str) -> Iterator[ev.Event]:
        if late := {name: each for name, each in _late_inputs(job).items() if each.job == ended}:
            try:
                inputs, bundles = self._reader.read_inputs(late, job.org, job.submitted.awaits)
                check_listing((job.submitted.materials or Materials()).inputs | inputs)
            except PodyardError as refusal:
                yield from _fail(job, refusal.message)
            else:
                yield ev.InputsFixed(job.id, job.org, inputs, bundles)


def _late_inputs(job: JobRecord) -> dict[str, Input]:
    task, had = job.submitted.request.task, job.submitted.materials
    if not (had and isinstance(task, Program)):
        return {}
    return {name: each for name, each in task.inputs.items() if name not in had.inputs}


def _fail(job: JobRecord, reason: str) -> Iterator[ev.Event]:
    return stop(job, reason, State.FAILED, code=ReasonCode.DEPENDENCY_FAILED)
