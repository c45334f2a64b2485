"""The part of the audit that checks whose turn it was: chains, arrays, retries, preemption, quotas
of devices, and who may stop or extend a job."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from podyard.base.indexes import Indexes, parse_indexes, split_task_id
from podyard.hardware.catalogue import WHOLE
from podyard.messages import events as ev
from podyard.messages.facts import LIVE, Outcome, State
from podyard.messages.quotas import ALL_TYPES, DEFAULT_USER

Require = Callable[[object, ev.Event, str], bool]


@dataclass(slots=True)
class _Job:
    submitted: ev.JobSubmitted
    held: bool
    placed: ev.JobPlaced | None = None
    limit_s: int = 0
    preempted: bool = False
    stopped: bool = False
    failures: int = 0


@dataclass(slots=True)
class _Array:
    indexes: Indexes
    submitted: set[int] = field(default_factory=set)
    live: int = 0
    placed: int = 0
    succeeded: int = 0
    cut: bool = False


class TurnsAudit:
    def __init__(self, require: Require) -> None:
        self._require = require
        self._jobs: dict[str, _Job] = {}
        self._arrays: dict[str, _Array] = {}
        """These two have those that have not ended."""
        self._succeeded: dict[str, bool] = {}
        """Every job that has ended."""
        self._members: set[tuple[str, str]] = set()
        """Users who are no admins, and never were."""
        self._admins: set[tuple[str, str]] = set()
        self._caps: dict[tuple[str, str], dict[str, int | None]] = {}
        self._milli = Counter[tuple[str, str, str]]()
        """By org, user or nothing, and type."""

    def apply(self, event: ev.Event) -> None:
        match event:
            case ev.JobSubmitted():
                self._submit(event)
            case ev.JobEvent() if job := self._jobs.get(event.job):
                self._about(job, event)
            case ev.UserAdded():
                users = self._admins if event.role == "admin" else self._members
                users.add((event.org, event.user))
                self._members -= self._admins
            case ev.QuotaSet():
                self._caps[event.org, event.holder] = event.caps.devices

    def _submit(self, event: ev.JobSubmitted) -> None:
        self._jobs[event.job] = _Job(event, held=bool(event.awaits))
        if event.request.array is not None:
            self._arrays[event.job] = _Array(parse_indexes(event.request.array))
        if event.array is None or event.index is None:
            return
        array = self._arrays.get(event.array)
        self._require(array and not array.cut, event, "is of an array that takes no more jobs")
        if array:
            new = event.index in array.indexes and event.index not in array.submitted
            self._require(new, event, "has an index that is taken, or is not its array's")
            array.submitted.add(event.index)
            array.live += 1

    def _about(self, job: _Job, event: ev.JobEvent) -> None:
        match event:
            case ev.JobPlaced():
                self._place(job, event)
            case ev.AttemptClosed():
                self._close(job, event)
            case ev.JobReleased():
                for awaited, must_succeed in job.submitted.awaits.items():
                    met = self._has_ended(awaited) and (
                        not must_succeed or self._succeeded.get(awaited)
                    )
                    self._require(met, event, f"was released in spite of {awaited}")
                job.held = False
            case ev.JobPromised():
                self._require(not job.held, event, "got a promise while it awaited another job")
            case ev.AttemptPreempted():
                self._preempt(job, event)
            case ev.LimitExtended():
                self._require(event.limit_s > job.limit_s, event, "had its limit shortened")
                job.limit_s = event.limit_s
            case ev.JobExtended():
                self._check_owner(job, event, event.user)
            case ev.ArrayCut():
                self._arrays[event.job].cut = True
            case ev.StopRequested():
                self._check_owner(job, event, event.user)
                job.stopped = True
            case ev.JobWithdrawn():
                self._check_owner(job, event, event.user)
                self._end(job, event, event.state)

    def _has_ended(self, job: str) -> bool:
        """An array that is cut ends the jobs that it has yet to submit."""
        if job in self._succeeded or job in self._jobs or not (parts := split_task_id(job)):
            return job in self._succeeded
        return parts[0] in self._succeeded or self._arrays[parts[0]].cut

    def _check_owner(self, job: _Job, event: ev.JobEvent, user: str | None) -> None:
        may = user == job.submitted.user or (event.org, user) not in self._members
        self._require(may, event, f"was changed by {user}, who is neither its owner nor an admin")

    def _place(self, job: _Job, event: ev.JobPlaced) -> None:
        submitted = job.submitted
        self._require(not job.held, event, "was placed while it awaited another job")
        self._require(not submitted.is_array, event, "is an array, and was placed")
        as_asked = event.grant.preemptible == submitted.request.preemptible
        self._require(as_asked, event, "is preemptible or not against its request")
        job.placed, job.limit_s, job.preempted = event, event.grant.limit_s, False
        if array := self._arrays.get(submitted.array or ""):
            array.placed += 1
            within = array.placed <= (array.indexes.at_once or array.placed)
            self._require(within, event, "is one more of its array than may run at once")
            whole = self._jobs[submitted.array or ""]
            self._require(not whole.held, event, "was placed while its array awaited a job")
        for key in self._count(job, +1):
            org, user, gpu = key
            default = self._caps.get((org, DEFAULT_USER), {}) if user else {}
            most = (default | self._caps.get((org, user), {})).get(gpu)
            within = most is None or self._milli[key] <= most * WHOLE
            self._require(within, event, f"passes the quota of {user or org}")

    def _count(self, job: _Job, sign: int) -> list[tuple[str, str, str]]:
        submitted, request = job.submitted, job.submitted.request
        if not job.placed or request.preemptible or request.booking or request.group:
            return []
        ask = job.placed.grant.ask
        users, gpus = (submitted.user, ""), (ask.gpu, ALL_TYPES) if ask.count else ()
        keys = [(submitted.org, user, gpu) for user in users for gpu in gpus]
        for key in keys:
            self._milli[key] += sign * ask.count * ask.milli
        return keys

    def _preempt(self, job: _Job, event: ev.AttemptPreempted) -> None:
        placed = job.placed
        self._require(placed and placed.grant.preemptible, event, "is no preemptible job that runs")
        self._require(not job.preempted, event, "was preempted twice")
        other = self._jobs.get(event.wanted_by)
        if placed and other and other.submitted.request.preemptible:
            self._require(placed.out_of_turn, event, "ran in its turn, and gave way to its like")
        job.preempted = True

    def _close(self, job: _Job, event: ev.AttemptClosed) -> None:
        if not job.placed or job.placed.attempt != event.attempt:
            return
        again = event.state == State.QUEUED
        if event.outcome == Outcome.PREEMPTED:
            self._require(job.preempted, event, "gave way without being asked to")
            self._require(again or job.stopped, event, "was preempted, and does not run again")
        elif event.outcome == Outcome.FAILED and again:
            job.failures += 1
            within = job.failures <= job.submitted.request.retries
            self._require(within, event, "was retried more often than it asked")
        self._count(job, -1)
        job.placed = None
        if array := self._arrays.get(job.submitted.array or ""):
            array.placed -= 1
        if event.state not in LIVE:
            self._end(job, event, event.state)

    def _end(self, job: _Job, event: ev.JobEvent, state: State) -> None:
        del self._jobs[event.job]
        self._succeeded[event.job] = succeeded = state == State.SUCCEEDED
        if array := self._arrays.get(job.submitted.array or ""):
            array.live -= 1
            array.succeeded += succeeded
        if (array := self._arrays.pop(event.job, None)) and state != State.LOST:
            size = len(array.indexes)
            whole = not array.live and (array.cut or len(array.submitted) == size)
            self._require(whole, event, "ended before its jobs had")
            true = array.cut or succeeded == (array.succeeded == size)
            self._require(true, event, f"ended as {state}, against what its jobs did")
