"""A job's states, in one table, and the one fold of its events."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from podyard.base.units import Instant
from podyard.messages import events as ev
from podyard.messages.facts import LIVE, Checkpoint, Grant, Materials, Report, Signed, State
from podyard.messages.reasons import ReasonCode

# What may befall a job in each state. A pair that is not here is a race that some writer lost, and
# changes nothing.
TRANSITIONS: dict[State, frozenset[type[ev.Event]]] = {
    State.QUEUED: frozenset(
        {ev.JobReleased, ev.JobBumped, ev.JobPromised, ev.JobPlaced, ev.ArrayCut, ev.JobWithdrawn}
    ),
    State.STARTING: frozenset({ev.AttemptStarted, ev.AttemptClosed}),
    State.RUNNING: frozenset({ev.AttemptClosed}),
}

_MOVES = frozenset().union(*TRANSITIONS.values())
_REMEMBERED_EXTENSIONS = 8
_MAY_SETTLE = frozenset({ev.JobWithdrawn, ev.JobCharged, ev.JobCertified, ev.JobFaulted})


class Attempt(Struct, omit_defaults=True):
    """One try at running a job."""

    number: int
    grant: Grant
    placed_at: Instant = 0.0
    held: bool = False
    refused: bool = False
    nonce: str | None = None
    evidence: dict[str, Signed] = {}
    admitted: bool = False
    rejection: str | None = None
    recall: str | None = None
    """Why the scheduler wants its hosts back."""
    out_of_turn: bool = False
    preempted: bool = False
    extended: bool = False
    started_at: Instant | None = None
    rendezvous: tuple[str, int] | None = None
    halt: ev.GangHalted | None = None
    peer_reports: dict[str, Report] = {}
    report: Report | None = None
    """The lead worker's."""
    dropped_report: Report | None = None
    """One that came, but does not stand. Its files are kept no longer than the job's others."""
    certificate: Signed | None = None
    closed: ev.AttemptClosed | None = None
    ended_at: Instant | None = None
    charge_ticks: int | None = None
    """In all, once it is settled."""
    certified: bool = False
    stood_s: float = 0.0
    """How long a group's instance had run at its worker's last word."""
    closed_s: int = 0
    """The part of that which it owes for, however it ends."""
    drawn_ticks: int = 0
    """What billing has taken from its hold for that part."""
    checkpoint_folder: str | None = None
    entered: bool = False
    abandoned_by: dict[str, bool] = {}
    """Its workers that are no longer waited for, each with whether it is known to have ended."""

    def has_worker(self, worker: str) -> bool:
        instances = self.grant.instances
        return instances[0].worker == worker or any(each.worker == worker for each in instances)

    def billed_s(self, report: Report | None) -> int:
        """What it pays for in all, if it ends with this report or with none."""
        return max(self.closed_s, report.billed_s(self.grant) if report else 0)

    @property
    def settled(self) -> bool:
        if self.closed is None or self.charge_ticks is None:
            return False
        return self.certified or not self.closed.ran


class JobRecord(Struct, omit_defaults=True):
    """All that the journal has said of a job."""

    id: str
    org: str
    submitted: ev.JobSubmitted
    submitted_at: Instant
    number: int
    """Its place among all the jobs that the yard ever took."""
    state: State = State.QUEUED
    reason: str | None = None
    code: ReasonCode | None = None
    stop_reason: str | None = None
    ended_at: Instant | None = None
    attempts: list[Attempt] = []
    faulted_in: tuple[str, ...] = ()
    """The services whose own code has failed on it."""
    has_objects: bool = False
    """A worker has put a file of it in the object store."""
    checkpoint: Checkpoint | None = None
    """What its next attempt would start from."""
    kept: bool = False
    released_at: Instant | None = None
    turn: int | None = None
    """If it awaited others: when it was let into the queue, and its number as of then."""
    bumped_at: Instant | None = None
    extensions: tuple[ev.JobExtended, ...] = ()
    """The last few."""
    cut: ev.ArrayCut | None = None

    @property
    def is_held(self) -> bool:
        return bool(self.submitted.awaits) and self.released_at is None

    @property
    def admitted_at(self) -> Instant:
        return self.submitted_at if self.released_at is None else self.released_at

    @property
    def limit_s(self) -> int | None:
        """What its owner has asked for, if anything."""
        return self.extensions[-1].limit_s if self.extensions else self.submitted.request.limit_s

    @property
    def settled(self) -> bool:
        """Nothing more will ever be said of it."""
        if self.state in LIVE:
            return False
        if "attestation" in self.faulted_in:  # No certificate will come.
            return all(attempt.charge_ticks is not None for attempt in self.attempts)
        return all(attempt.settled for attempt in self.attempts)

    def ref(self, attempt: Attempt) -> tuple[str, str, int]:
        """The first three fields of every event about the attempt."""
        return self.id, self.org, attempt.number

    def waiver(self, attempt: Attempt) -> str:
        """What the org is let off if the yard cuts the attempt short, as a clause."""
        if self.submitted.request.task.endless and attempt.grant.price.cents_per_hour:
            return "the time since it was last renewed is free"
        return "this attempt is free"


class Jobs(Struct):
    """The jobs that are not yet settled, oldest first."""

    live: dict[str, JobRecord] = {}
    count: int = 0

    def apply(self, event: ev.JobEvent, at: Instant) -> JobRecord | None:
        """Fold an event, and return the job if that changed it. A settled job leaves `live`."""
        if type(event) is ev.JobSubmitted:
            self.count += 1
            new = self.live[event.job] = JobRecord(event.job, event.org, event, at, self.count)
            new.checkpoint = event.materials.checkpoint if event.materials else None
            return new
        job = self.live.get(event.job)
        if job is None or not _fold(job, event, at):
            return None
        if type(event) is ev.JobReleased:
            job.turn = self.count = self.count + 1
        if type(event) in _MAY_SETTLE and job.settled:
            del self.live[event.job]
        return job


def _fold(job: JobRecord, event: ev.JobEvent, at: Instant) -> bool:
    kind = type(event)
    if kind in _MOVES and kind not in TRANSITIONS.get(job.state, ()):
        return False
    if isinstance(event, ev.AttemptEvent) and kind is not ev.JobPlaced:
        if not 0 < event.attempt <= len(job.attempts):
            return False
        attempt = job.attempts[event.attempt - 1]
        step = (_ONCE_CLOSED if attempt.closed else _WHILE_OPEN).get(kind)
        return step is not None and step(job, attempt, event, at) is not False
    match event:
        case ev.JobPlaced():
            job.attempts.append(
                Attempt(event.attempt, event.grant, at, out_of_turn=event.out_of_turn)
            )
            job.state, job.reason, job.code = State.STARTING, None, None
        case ev.JobWithdrawn():
            job.state, job.reason, job.code = event.state, event.reason, event.code
            job.ended_at = at
        case ev.StopRequested():
            job.stop_reason = event.reason
        case ev.JobReleased():
            job.released_at = at
        case ev.InputsFixed():
            _add_inputs(job, event)
        case ev.JobBumped():
            job.bumped_at = at
        case ev.JobExtended():
            job.extensions = (*job.extensions, event)[-_REMEMBERED_EXTENSIONS:]
        case ev.ArrayCut():
            job.cut = job.cut or event
        case ev.FilesKept():
            job.kept = True
        case ev.JobFaulted():
            job.faulted_in += (event.service,)
        case _:
            return kind is ev.JobPromised
    return True


def _add_inputs(job: JobRecord, event: ev.InputsFixed) -> None:
    had = job.submitted.materials or Materials()
    has = replace(had, inputs=had.inputs | event.inputs, bundles=had.bundles | event.bundles)
    job.submitted = replace(job.submitted, materials=has)


# Each step folds one event about an attempt, and returns False if that changes nothing.

_Step = Callable[[JobRecord, Attempt, Any, Instant], bool | None]


def _note(field: str, value_of: Callable[[Any], object] = lambda _: True) -> _Step:
    return lambda _, attempt, event, __: setattr(attempt, field, value_of(event))


def _reset(_: JobRecord, attempt: Attempt, event: ev.InstancesReset, __: Instant) -> bool:
    if event.worker in attempt.evidence or not attempt.has_worker(event.worker):
        return False
    attempt.evidence[event.worker] = event.evidence
    return True


def _start(job: JobRecord, attempt: Attempt, event: ev.AttemptStarted, at: Instant) -> None:
    job.state, attempt.started_at, attempt.rendezvous = State.RUNNING, at, event.rendezvous
    if event.checkpoint_folder:
        attempt.checkpoint_folder = event.checkpoint_folder
        job.checkpoint = Checkpoint(folder=event.checkpoint_folder)


def _save(job: JobRecord, _: Attempt, event: ev.CheckpointSaved, __: Instant) -> None:
    job.checkpoint = Checkpoint(file=event.file)


def _adopt(_: JobRecord, attempt: Attempt, event: ev.AttemptAdopted, __: Instant) -> None:
    instances = tuple(
        replace(each, incarnation=event.incarnation) if each.worker == event.worker else each
        for each in attempt.grant.instances
    )
    attempt.grant = replace(attempt.grant, instances=instances)
    attempt.abandoned_by.pop(event.worker, None)


def _abandon(_: JobRecord, attempt: Attempt, event: ev.AttemptAbandoned, __: Instant) -> None:
    attempt.abandoned_by[event.worker] = event.has_ended


def _extend(job: JobRecord, attempt: Attempt, event: ev.LimitExtended, _: Instant) -> None:
    attempt.grant = attempt.grant.extended_to(event.limit_s, job.submitted.request.task)
    attempt.extended = True


def _stand(_: JobRecord, attempt: Attempt, event: ev.InstanceStood, __: Instant) -> bool:
    if event.worker != attempt.grant.lead:
        return False
    attempt.stood_s = event.run_s
    return True


def _store(job: JobRecord, _: Attempt, __: ev.OutputStored, ___: Instant) -> None:
    job.has_objects = True


def _end(job: JobRecord, attempt: Attempt, event: ev.AttemptEnded, __: Instant) -> bool:
    if event.worker == attempt.grant.lead:
        if attempt.report:
            return False
        attempt.report, attempt.certificate = event.report, event.certificate
        if attempt.checkpoint_folder:
            size = event.report.checkpoint_bytes
            folder = attempt.checkpoint_folder
            job.checkpoint = None if size is None else Checkpoint(folder, folder_bytes=size)
    elif attempt.has_worker(event.worker):
        attempt.peer_reports.setdefault(event.worker, event.report)
    else:
        return False
    return True


def _close(job: JobRecord, attempt: Attempt, event: ev.AttemptClosed, at: Instant) -> None:
    if not event.reported:
        attempt.dropped_report, attempt.report, attempt.certificate = attempt.report, None, None
    if not event.ran:
        attempt.started_at = None
    attempt.closed = event
    attempt.ended_at = attempt.report.ended_at if attempt.report else at
    job.state, job.reason, job.code = event.state, event.reason, event.code
    job.ended_at = None if job.state in LIVE else attempt.ended_at


def _draw(_: JobRecord, attempt: Attempt, event: ev.StretchCharged, __: Instant) -> None:
    attempt.drawn_ticks += event.ticks


def _charge(_: JobRecord, attempt: Attempt, event: ev.JobCharged, __: Instant) -> bool:
    if attempt.charge_ticks is not None:
        return False
    attempt.charge_ticks = attempt.drawn_ticks + event.ticks
    return True


def _certify(_: JobRecord, attempt: Attempt, event: ev.JobCertified, __: Instant) -> bool:
    if attempt.certified:
        return False
    attempt.certified, attempt.certificate = True, event.certificate or attempt.certificate
    return True


_WHILE_OPEN: dict[type[ev.Event], _Step] = {
    ev.CreditHeld: _note("held"),
    ev.CreditRefused: _note("refused"),
    ev.ChallengeIssued: _note("nonce", attrgetter("nonce")),
    ev.InstancesReset: _reset,
    ev.AttemptAdmitted: _note("admitted"),
    ev.AttemptRejected: _note("rejection", attrgetter("reason")),
    ev.AttemptStarted: _start,
    ev.AttemptRecalled: _note("recall", attrgetter("reason")),
    ev.AttemptPreempted: _note("preempted"),
    ev.GangHalted: _note("halt", lambda event: event),
    ev.LimitExtended: _extend,
    ev.InstanceStood: _stand,
    ev.StretchClosed: _note("closed_s", attrgetter("through_s")),
    ev.StretchCharged: _draw,
    ev.OutputStored: _store,
    ev.CheckpointSaved: _save,
    ev.AttemptEntered: _note("entered"),
    ev.AttemptAdopted: _adopt,
    ev.AttemptAbandoned: _abandon,
    ev.AttemptEnded: _end,
    ev.AttemptClosed: _close,
}
_ONCE_CLOSED: dict[type[ev.Event], _Step] = {
    ev.StretchCharged: _draw,  # Billing had not yet seen the close.
    ev.JobCharged: _charge,
    ev.JobCertified: _certify,
}
