"""An array is one record, from which its jobs are submitted a few at a time, as they start."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import msgspec
from msgspec.structs import replace

from podyard.base.indexes import Indexes, parse_indexes, split_task_id, task_id
from podyard.base.units import GIB, MIB, Instant, format_size
from podyard.domain.faults import Blame
from podyard.domain.lifecycle import JobRecord
from podyard.messages import events as ev
from podyard.messages.facts import LIVE, State
from podyard.messages.reasons import ReasonCode
from podyard.messages.tasks import Program
from podyard_scheduler.attempts.stopping import stop
from podyard_scheduler.stage import Settled, Stage, on_job
from podyard_scheduler.state import ArrayRecord, SchedulerState
from podyard_scheduler.storage.catalogue import Storage

AHEAD = 64
"""So many of an array's jobs are in the queue at once."""
_AHEAD_BYTES = MIB
_FEW = 2
"""Or fewer: if their requests are larger than that together, or their org's queue is full."""
MAX_BYTES = 2 * GIB
"""Each job's event repeats the request, and the list of its inputs' files."""


@dataclass(slots=True, eq=False)
class Array:
    job: JobRecord
    record: ArrayRecord
    indexes: Indexes
    unsettled: dict[str, State] = field(default_factory=dict)
    counts: Counter[State] = field(default_factory=Counter)
    """Of those."""
    template: ev.JobSubmitted | None = None
    job_bytes: int = 0

    @property
    def rest(self) -> int:
        """How many of its jobs are yet to be submitted."""
        return len(self.indexes) - self.record.submitted

    @property
    def rest_state(self) -> State:
        if self.job.state not in LIVE:
            return self.job.state
        return self.job.cut.state if self.job.cut else State.QUEUED

    @property
    def state(self) -> State:
        has_begun = self.job.state in LIVE and self.record.started_at is not None
        return State.RUNNING if has_begun else self.job.state

    @property
    def states(self) -> dict[State, int]:
        counts = self.counts + Counter(self.record.settled) + Counter({self.rest_state: self.rest})
        return {state: counts[state] for state in State if counts[state]}

    @property
    def may_succeed(self) -> bool:
        return not self.job.cut and self.states.keys() <= LIVE | {State.SUCCEEDED}

    def wants_more(self, ahead: int) -> bool:
        counts, at_once = self.counts, self.indexes.at_once
        ahead = max(min(ahead, _AHEAD_BYTES // self.job_bytes), _FEW)
        if counts[State.QUEUED] >= ahead or not self.rest or self.job.cut or self.job.is_held:
            return False
        return at_once is None or sum(counts[state] for state in LIVE) < at_once

    def awaits_its_turn(self, index: int) -> bool:
        record = self.record
        if not self.rest or index not in self.indexes or index in record.early:
            return False
        return index >= self.indexes[record.place]

    def submission(self, index: int) -> ev.JobSubmitted:
        if self.template is None:
            job = self.job
            request = replace(
                job.submitted.request,
                array=None,
                completes=None,
                key=None,
                after=(),
                after_any=(),
                limit_s=job.limit_s,
            )
            self.template = replace(job.submitted, request=request, awaits={}, array=job.id)
        return replace(self.template, job=task_id(self.job.id, index), index=index)


class Arrays(Stage):
    def __init__(self, state: SchedulerState, storage: Storage) -> None:
        self._storage = storage
        self._records, self._live, self._roster = state.arrays, state.jobs.live, state.roster
        self._unsettled = Counter[str]()
        """Of all its arrays' jobs, by org."""
        self._arrays: dict[str, Array] = {}
        self._to_look_at: dict[str, Array] = {}
        for job in self._live.values():
            if job.submitted.is_array:
                self._open(job)
            self._follow(job)

    @property
    def has_work(self) -> bool:
        return bool(self._to_look_at)

    def get(self, job_id: str | None) -> Array | None:
        return self._arrays.get(job_id) if job_id else None

    def submit_early(self, org: str, job_id: str) -> ev.JobSubmitted | None:
        """What makes a job real before its turn, if it is one that is yet to have that."""
        if not (parts := split_task_id(job_id)) or not (array := self.get(parts[0])):
            return None
        is_to_come = array.job.org == org and not array.job.cut and array.awaits_its_turn(parts[1])
        return array.submission(parts[1]) if is_to_come else None

    # Folding

    @on_job(ev.JobSubmitted)
    def _take(self, job: JobRecord, event: ev.JobSubmitted, at: Instant) -> None:
        if event.is_array:
            self._records[job.id] = ArrayRecord()
            self._open(job)
        elif (array := self.get(event.array)) and event.index is not None:
            record, indexes = array.record, array.indexes
            record.submitted += 1
            record.early.add(event.index)
            while record.place < len(indexes) and (index := indexes[record.place]) in record.early:
                record.early.remove(index)
                record.place += 1
            self._follow(job)

    def _open(self, job: JobRecord) -> None:
        indexes = parse_indexes(job.submitted.request.array or "")
        self._arrays[job.id] = Array(job, self._records[job.id], indexes)
        self._change(job)

    @on_job(ev.JobPlaced, ev.AttemptStarted, ev.AttemptClosed, ev.JobWithdrawn)
    def _move(self, job: JobRecord, event: ev.JobEvent, at: Instant) -> None:
        if array := self._follow(job):
            if type(event) is ev.JobPlaced and array.record.started_at is None:
                array.record.started_at = at
            elif type(event) is ev.JobWithdrawn and job.limit_s == array.job.limit_s:
                array.record.refusal = array.record.refusal or _refusal(array, event)

    def _follow(self, job: JobRecord) -> Array | None:
        if array := self.get(job.submitted.array):
            if before := array.unsettled.get(job.id):
                array.counts[before] -= 1
            else:
                self._unsettled[job.org] += 1
            array.unsettled[job.id] = job.state
            array.counts[job.state] += 1
            self._to_look_at[array.job.id] = array
        return array

    @on_job(ev.JobReleased, ev.JobExtended, ev.ArrayCut, ev.StopRequested)
    def _change(self, job: JobRecord, *_: object) -> None:
        if array := self.get(job.id):
            array.template, self._to_look_at[job.id] = None, array
            array.job_bytes = len(msgspec.json.encode(array.submission(0)))

    @on_job(Settled)
    def _count(self, job: JobRecord, *_: object) -> None:
        if not (array := self.get(job.submitted.array)):
            return
        record = array.record
        array.counts[array.unsettled.pop(job.id)] -= 1
        self._unsettled[job.org] -= 1
        record.settled[job.state] = record.settled.get(job.state, 0) + 1
        for attempt in job.attempts:
            record.billed_s += attempt.closed.billed_s if attempt.closed else 0
            record.charge_ticks += attempt.charge_ticks or 0
            record.uncertified |= attempt.started_at is not None and not attempt.certified
        self._to_look_at[array.job.id] = array

    def forget(self, job: JobRecord) -> None:
        """Once it has settled, and its last view is made."""
        if array := self._arrays.pop(job.id, None):
            self._unsettled[job.org] -= len(array.unsettled)
            del self._records[job.id]
            self._to_look_at.pop(job.id, None)

    # Deciding

    def decide(self, now: Instant) -> Iterator[ev.Event]:
        while self._to_look_at:
            array = next(iter(self._to_look_at.values()))
            if not array.job.faulted_in:
                with Blame(array.job):
                    yield from self._tend(array)
            self._to_look_at.pop(array.job.id, None)

    def refill(self, placed: ev.JobPlaced) -> Iterator[ev.Event]:
        """Within a pass, so that an array stands in the queue as all its jobs would."""
        if self._arrays and (array := self.get(self._live[placed.job].submitted.array)):
            yield from self._submit_more(array)

    def _tend(self, array: Array) -> Iterator[ev.Event]:
        job, refusal = array.job, array.record.refusal or _too_large(array)
        if refusal and array.rest and not job.cut:
            yield refusal
        if job.stop_reason:
            for each, state in list(array.unsettled.items()):
                if state in LIVE:
                    yield from stop(self._live[each], job.stop_reason)
        yield from self._submit_more(array)
        if not array.unsettled and (job.cut or not array.rest):
            yield _ending(array)

    def _submit_more(self, array: Array) -> Iterator[ev.Event]:
        is_full = self._unsettled[array.job.org] >= self._roster.limits.queued_jobs
        while array.wants_more(_FEW if is_full else AHEAD):
            yield self._resuming(array.submission(array.indexes[array.record.place]))

    def _resuming(self, job: ev.JobSubmitted) -> ev.JobSubmitted:
        """If its array resumes another, it starts from what the job of its index there has left."""
        task, materials = job.request.task, job.materials
        if not (isinstance(task, Program) and task.resume and materials) or materials.checkpoint:
            return job
        earlier = task_id(task.resume, job.index or 0)
        checkpoint = self._storage.checkpoint_left_by(job.org, earlier)
        request = replace(job.request, task=replace(task, resume=earlier if checkpoint else None))
        return replace(job, request=request, materials=replace(materials, checkpoint=checkpoint))


def _refusal(array: Array, withdrawn: ev.JobWithdrawn) -> ev.ArrayCut | None:
    """What the queue refuses to one job, it would refuse to the rest, which are like it."""
    if withdrawn.state != State.OUT_OF_CREDIT and withdrawn.code != ReasonCode.NEVER_FITS:
        return None
    job = array.job
    return ev.ArrayCut(job.id, job.org, withdrawn.state, withdrawn.reason, withdrawn.code)


def _too_large(array: Array) -> ev.ArrayCut | None:
    if array.job_bytes * len(array.indexes) <= MAX_BYTES:
        return None
    reason = (
        f"Each of its jobs takes {format_size(array.job_bytes)} to describe, and together they may "
        f"take {format_size(MAX_BYTES)}. Put the files of its inputs in a volume, or split it."
    )
    return ev.ArrayCut(array.job.id, array.job.org, State.FAILED, reason, ReasonCode.NEVER_FITS)


def _ending(array: Array) -> ev.JobWithdrawn:
    job, size = array.job, len(array.indexes)
    if cut := job.cut:
        return ev.JobWithdrawn(job.id, job.org, cut.state, cut.reason, cut.code)
    if not (others := size - array.states.get(State.SUCCEEDED, 0)):
        return ev.JobWithdrawn(job.id, job.org, State.SUCCEEDED, "")
    reason = f"{others:,} of its {size:,} job{'s' * (size > 1)} did not succeed."
    return ev.JobWithdrawn(job.id, job.org, State.FAILED, reason)
