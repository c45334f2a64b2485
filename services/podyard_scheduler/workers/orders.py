"""Tells each worker of its own attempts, and of nothing else."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import msgspec

from podyard.base.units import MIB, Instant
from podyard.domain.lifecycle import Attempt, JobRecord
from podyard.messages import events as ev
from podyard.messages.facts import Outcome
from podyard.messages.work import (
    MAX_REASON,
    Assignment,
    AttemptId,
    EncodedOrders,
    Ending,
    Order,
    Rules,
    orders_for,
)
from podyard_scheduler.stage import Stage, on, on_job
from podyard_scheduler.state import SchedulerState
from podyard_scheduler.storage.remains import checkpoint_folder

_MESSAGE_BYTES = MIB
"""A message takes no more orders past this."""

_PREEMPTED = Ending(Outcome.PREEMPTED, "It was preempted, as its devices were wanted.")

_encode = msgspec.json.Encoder().encode

Shift = tuple[str, str]
"""A worker, and its incarnation."""


@dataclass(slots=True)
class _Line:
    """What one worker has been told in this term, and is yet to be."""

    sent: int = 0
    sent_by_last_tick: int = 0
    overdue: int = 0
    """It should have heard this many messages by now."""
    may_start_again: bool = True
    """Once a tick, as what it says may have crossed the new start."""
    whole: bool = True
    rules: bool = True
    assigned: set[AttemptId] = field(default_factory=set)
    changed: dict[str, JobRecord] = field(default_factory=dict)
    closed: list[AttemptId] = field(default_factory=list)


class Ordering(Stage):
    def __init__(self, state: SchedulerState, room_bytes: Callable[[JobRecord], int]) -> None:
        self._roster, self._room_bytes = state.roster, room_bytes
        self._open: defaultdict[Shift, dict[str, JobRecord]] = defaultdict(dict)
        self._shifts_of: dict[str, list[Shift]] = {}
        self._lines: dict[Shift, _Line] = {}
        """There are none until this process leads."""
        self._with_news: dict[Shift, _Line] = {}
        self._term = 0
        for job in state.jobs.live.values():
            if job.attempts and not job.attempts[-1].closed:
                self._assign(job)

    def has_attempts(self, worker: str, incarnation: str) -> bool:
        return bool(self._open.get((worker, incarnation)))

    def shifts(self) -> list[Shift]:
        """Those that have open attempts, whether or not they are still there."""
        return list(self._open)

    def jobs_of(self, shift: Shift) -> list[JobRecord]:
        return list(self._open.get(shift, {}).values())

    def check_heard(self, worker: str, incarnation: str, heard: tuple[int, int]) -> None:
        """A worker that has missed anything is told everything again."""
        line = self._lines.get((worker, incarnation))
        if line and line.may_start_again and (heard[0] != self._term or heard[1] < line.overdue):
            line.whole = line.rules = True
            line.may_start_again = False
            self._with_news[worker, incarnation] = line

    def tick(self) -> None:
        for line in self._lines.values():
            line.overdue, line.sent_by_last_tick = line.sent_by_last_tick, line.sent
            line.may_start_again = True

    # Folding

    @on(ev.WorkerJoined, ev.WorkerLost, ev.WorkerRemoved)
    def _follow_worker(
        self, event: ev.WorkerJoined | ev.WorkerLost | ev.WorkerRemoved, at: Instant
    ) -> None:
        for shift in [shift for shift in self._lines if shift[0] == event.worker]:
            if not self._roster.is_alive(*shift):
                del self._lines[shift]
                self._with_news.pop(shift, None)
        joined = (event.worker, event.incarnation) if type(event) is ev.WorkerJoined else None
        if self._term and joined and joined not in self._lines:
            self._open_line(joined)

    @on(ev.FleetDeclared)
    def _change_rules(self, *_: object) -> None:
        for line in self._lines.values():
            line.rules = True
        self._with_news |= self._lines

    @on_job(ev.JobPlaced)
    def _assign(self, job: JobRecord, *_: object) -> None:
        instances = job.attempts[-1].grant.instances
        shifts = self._shifts_of[job.id] = list({(i.worker, i.incarnation) for i in instances})
        for shift in shifts:
            self._open[shift][job.id] = job

    @on_job(ev.AttemptAdopted)
    def _assign_anew(self, job: JobRecord, *_: object) -> None:
        """Its new shift has only just joined, and is about to be told everything."""
        for shift in self._shifts_of[job.id]:
            self._unassign(shift, job)
        self._assign(job)

    def _unassign(self, shift: Shift, job: JobRecord) -> None:
        del self._open[shift][job.id]
        if not self._open[shift]:
            del self._open[shift]

    @on_job(
        ev.ChallengeIssued,
        ev.AttemptEntered,
        ev.AttemptStarted,
        ev.StopRequested,
        ev.AttemptRecalled,
        ev.AttemptPreempted,
        ev.GangHalted,
        ev.LimitExtended,
        ev.InstanceStood,
        ev.StretchClosed,
    )
    def _tell_all(self, job: JobRecord, *_: object) -> None:
        for shift in self._shifts_of.get(job.id, ()):
            self._tell(shift, job)

    @on_job(ev.CreditHeld, ev.AttemptAdmitted)
    def _tell_of_admission(self, job: JobRecord, *_: object) -> None:
        if job.attempts[-1].held and job.attempts[-1].admitted:
            self._tell_all(job)

    @on_job(ev.AttemptEnded)
    def _tell_of_report(self, job: JobRecord, event: ev.AttemptEnded, at: Instant) -> None:
        """The lead's own report closes the attempt."""
        attempt = job.attempts[-1]
        if event.worker != attempt.grant.lead:
            told = {event.worker, attempt.grant.lead if _peers_are_done(job, attempt) else None}
            for shift in self._shifts_of[job.id]:
                if shift[0] in told:
                    self._tell(shift, job)

    @on_job(ev.AttemptClosed)
    def _close(self, job: JobRecord, event: ev.AttemptClosed, at: Instant) -> None:
        attempt_id = job.id, event.attempt
        for shift in self._shifts_of.pop(job.id):
            self._unassign(shift, job)
            if line := self._lines.get(shift):
                line.changed.pop(job.id, None)
                if attempt_id in line.assigned:
                    line.assigned.remove(attempt_id)
                    line.closed.append(attempt_id)
                    self._with_news[shift] = line

    def _tell(self, shift: Shift, job: JobRecord) -> None:
        if line := self._lines.get(shift):
            line.changed[job.id] = job
            self._with_news[shift] = line

    def _open_line(self, shift: Shift) -> None:
        self._lines[shift] = self._with_news[shift] = _Line()

    # Sending

    def take(self, term: int) -> list[tuple[str, bytes]]:
        """Subjects and messages. A process that does not lead has no term, and sends none."""
        if term != self._term:
            self._term = term
            for name, worker in self._roster.workers.items():
                if worker.incarnation:
                    self._open_line((name, worker.incarnation))
        if not self._with_news:
            return []
        with_news, self._with_news = self._with_news, {}
        return [
            (orders_for(*shift), _encode(message))
            for shift, line in with_news.items()
            for message in self._messages(shift, line)
        ]

    def _messages(self, shift: Shift, line: _Line) -> Iterator[EncodedOrders]:
        message = EncodedOrders(term=self._term, number=line.sent + 1, closed=line.closed)
        jobs, line.changed, line.closed = line.changed, {}, []
        if line.whole:
            jobs = self._open.get(shift, {})
            message.present = [(job.id, len(job.attempts)) for job in jobs.values()]
            line.assigned, line.overdue, line.sent_by_last_tick = set(), 0, 0
        if line.rules and (fleet := self._roster.fleet):
            message.rules = Rules.of(fleet)
        line.whole = line.rules = False
        size = 0
        for job in jobs.values():
            order = _encode(self._order(shift[0], job, line))
            if size and size + len(order) > _MESSAGE_BYTES:
                line.sent += 1
                yield message
                message, size = EncodedOrders(term=self._term, number=line.sent + 1), 0
            message.orders.append(msgspec.Raw(order))
            size += len(order)
        line.sent += 1
        yield message

    def _order(self, worker: str, job: JobRecord, line: _Line) -> Order:
        attempt = job.attempts[-1]
        order = Order(
            job.id,
            attempt.number,
            nonce=attempt.nonce,
            admitted=attempt.admitted and attempt.held,
            started_at=attempt.started_at,
            halt=halt_of(job, attempt),
            entered=attempt.entered,
        )
        if (job.id, attempt.number) not in line.assigned:
            line.assigned.add((job.id, attempt.number))
            order.assignment = self._assignment(job, attempt)
            if attempt.started_at is not None and worker == attempt.grant.lead:
                order.evidence = attempt.evidence  # It may have restarted since it gave its own.
        if attempt.extended:
            order.limit_s = attempt.grant.limit_s
        if job.submitted.request.task.endless:
            order.stood_s, order.closed_s = attempt.stood_s, attempt.closed_s
        if len(self._shifts_of[job.id]) > 1:
            order.rendezvous, order.reported = attempt.rendezvous, worker in attempt.peer_reports
            if worker == attempt.grant.lead and attempt.started_at is not None:
                order.evidence = attempt.evidence
                order.reports = attempt.peer_reports if _peers_are_done(job, attempt) else {}
        return order

    def _assignment(self, job: JobRecord, attempt: Attempt) -> Assignment:
        if job.submitted.materials is None:
            return Assignment(job.submitted, job.submitted_at, attempt.grant)
        folder = attempt.checkpoint_folder
        if attempt.started_at is None:
            ranks = attempt.grant.ranks_of(job.submitted.request.task)
            if all(map(self._roster.sees_the_root, {each.worker for each in ranks})):
                folder = _next_checkpoint_folder(job)
        return Assignment(
            job=job.submitted,
            submitted_at=job.submitted_at,
            grant=attempt.grant,
            checkpoint=job.checkpoint,
            checkpoint_folder=folder,
            room_bytes=self._room_bytes(job),
        )


def _next_checkpoint_folder(job: JobRecord) -> str:
    """The last one, unless an attempt that may yet be running has used it. Then it is copied."""
    last = job.checkpoint and job.checkpoint.folder
    users = [each for each in job.attempts if each.checkpoint_folder == last]
    if last and users and all(each.report for each in users):
        return last
    return checkpoint_folder(job.id, len(job.attempts))


def halt_of(job: JobRecord, attempt: Attempt) -> Ending | None:
    """Why the attempt's workers must end it, if they must."""
    if halt := attempt.halt:
        return Ending(halt.outcome, halt.reason, halt.exit_code)
    if attempt.recall:  # It came before any stop.
        return Ending(Outcome.INTERRUPTED, attempt.recall)
    if attempt.preempted:
        return _PREEMPTED
    return Ending(Outcome.STOPPED, job.stop_reason[:MAX_REASON]) if job.stop_reason else None


def _peers_are_done(job: JobRecord, attempt: Attempt) -> bool:
    ranks = attempt.grant.ranks_of(job.submitted.request.task)
    return {each.worker for each in ranks} - {attempt.grant.lead} <= attempt.peer_reports.keys()
