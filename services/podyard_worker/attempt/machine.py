"""One attempt on one worker, as a pure machine: events in, steps and words out.

Where an attempt spans workers, each resets and prepares its own hosts, and the scheduler starts it
once all are ready. The lead reports last, for them all. A worker that restarts makes a new machine
for each attempt that it still has, and that one resumes.
"""

from collections.abc import Callable
from enum import StrEnum, auto
from typing import Any, NamedTuple

import msgspec

from podyard.base.clock import STALL_S
from podyard.base.units import Instant, format_duration
from podyard.certificates.signing import EVIDENCE_TYPE, STATEMENT_TYPE, Signer
from podyard.certificates.statement import statement
from podyard.domain.lifecycle import Attempt, JobRecord
from podyard.messages import work
from podyard.messages.facts import (
    Bundle,
    Evidence,
    File,
    Gap,
    Grant,
    HostEvidence,
    Outcome,
    Report,
    Setting,
    Signed,
    Usage,
)
from podyard.messages.work import BOOKING_IS_OVER, Assignment, Ending, Order, Word

SUCCESS = Ending(Outcome.SUCCEEDED, None, 0)

_NOTICE_S = 0.2
"""What a worker that wakes past a booking's end takes to see whether the job has ended already."""

_encode = msgspec.json.Encoder().encode


class Phase(StrEnum):
    NEW = auto()
    RESETTING = auto()
    ATTESTED = auto()
    PREPARING = auto()
    READY = auto()
    RESUMING = auto()
    RUNNING = auto()
    AWAITING_PEERS = auto()
    COLLECTING = auto()
    REPORTED = auto()


class Step(StrEnum):
    """What the executor is to do. Each of the first five ends in one event, or in `Failed`."""

    RESET = auto()
    PREPARE = auto()
    RESUME = auto()
    RUN = auto()
    COLLECT = auto()
    CANCEL = auto()
    """The step that is under way."""
    SET_ALARM = auto()
    EXTEND = auto()
    """Tell whatever else enforces its limit of the new one."""
    RELEASE = auto()
    """Let go of all that it holds on its hosts."""


class Now(NamedTuple):
    paid_s: float
    """From an arbitrary start. It never steps, and it stops while the worker is frozen."""
    wall: Instant


class WasReset(NamedTuple):
    hosts: tuple[HostEvidence, ...]
    needs_nothing: bool
    """It reads no file and takes no room, so it need not be admitted before it prepares."""


class Prepared(NamedTuple):
    rendezvous: tuple[str, int] | None = None
    checkpoint_folder: str | None = None


class Resumed(NamedTuple):
    run_s: float


class Ran(NamedTuple):
    """Its ranks here have all succeeded."""

    run_s: float | None = None
    """By their keeper, if they have one. Its word on when and how they ended then stands."""


class Collected(NamedTuple):
    ending: Ending
    """It may have failed only now, as when its outputs were too large."""
    log: File | None = None
    outputs: dict[str, File] = {}
    turns: File | None = None
    setting: Setting | None = None
    modelled_s: float | None = None
    sharding: dict[str, int] | None = None
    bundles: tuple[Bundle, ...] = ()
    gap: Gap | None = None
    checkpoint_bytes: int | None = None
    usage: Usage | None = None
    losses: tuple[str, ...] = ()
    """Sentences on work that could not be kept. The lead adds its own to the reason."""
    series: tuple[File, ...] = ()


class Failed(NamedTuple):
    ending: Ending | None = None
    """None for a step that was cancelled."""
    run_s: float | None = None


class Alarm(NamedTuple):
    pass


Event = Order | WasReset | Prepared | Resumed | Ran | Collected | Failed | Alarm
Commands = list[Step | Word]


class AttemptMachine:
    def __init__(self, assignment: Assignment, number: int, worker: str, signer: Signer) -> None:
        self.assignment, self.job, self.number = assignment, assignment.job, number
        self.id = self.job.job, number
        self.phase = Phase.NEW
        self.order = Order(*self.id)
        """The latest."""
        self.grant = grant = assignment.grant
        self.instances = [each for each in grant.instances if each.worker == worker]
        self.leads = worker == grant.lead
        self.ranked_workers = {each.worker for each in grant.ranks_of(self.job.request.task)}
        self.peers = self.ranked_workers - {worker} if self.leads else set()
        """Those whose reports it waits for."""
        self.ending: Ending | None = None
        """The first cause to end it is the one that counts."""
        self._worker, self._signer = worker, signer
        self._attested: work.Attested | None = None
        self._unheard: dict[type[Word], Word] = {}
        self._evidence: dict[str, Signed] = {}
        self._began_s = 0.0
        self._kept_s: float | None = None
        """How long its ranks here ran, by their keeper."""
        self._ranks_failed = False
        self._stopped: Now | None = None
        self._woke_late = False

    def handle(self, event: Event, now: Now) -> Commands:
        if type(event) is Order:
            self.order, self.ending = event, self.ending or event.halt
            self._evidence |= event.evidence
            self._forget_what_was_heard()
        transition = _TRANSITIONS.get((self.phase, type(event)))
        return transition(self, event, now) if transition else []

    def unheard(self) -> list[Word]:
        """What it has said, and no order has yet shown to be heard."""
        return list(self._unheard.values())

    def run_s(self, now: Now) -> float:
        return now.paid_s - self._began_s

    def left_s(self, now: Now) -> float:
        return self.grant.limit_s - self.run_s(now)

    def alarm_in_s(self, now: Now) -> float:
        """When time alone may end it. The wall clock may step, so it is looked at each second."""
        left_s = self.left_s(now)
        if self.grant.ends_by is not None:
            to_the_end_s = _NOTICE_S if self._woke_late else self.grant.ends_by - now.wall
            left_s = min(left_s, to_the_end_s, 1)
        return max(left_s, 0.001)

    # Before the start

    def _reset(self, order: Order, now: Now) -> Commands:
        if order.started_at is not None:
            self.phase = Phase.RESUMING
            return [Step.RESUME]
        if self.ending:
            return self._report_unstarted(now)
        if order.nonce is None:
            return []
        self.phase = Phase.RESETTING
        return [Step.RESET]

    def _attest(self, reset: WasReset, now: Now) -> Commands:
        if self.ending:
            return self._report_unstarted(now)
        assert self.order.nonce
        evidence = Evidence(*self.id, self.order.nonce, reset.hosts)
        signed = self._signer.sign(EVIDENCE_TYPE, _encode(evidence))
        self._evidence[self._worker] = signed
        self._attested = work.Attested(*self.id, signed, ready=reset.needs_nothing)
        # One that was dropped and assigned again may have been admitted, and no order will follow.
        if reset.needs_nothing or self.order.admitted:
            self.phase = Phase.PREPARING
            return [Step.PREPARE]
        self.phase = Phase.ATTESTED
        return [self._say(self._attested)]

    def _prepare(self, order: Order, now: Now) -> Commands:
        if self.ending:
            return self._report_unstarted(now)
        if not order.admitted:
            return []
        self.phase = Phase.PREPARING
        return [Step.PREPARE]

    def _be_ready(self, prepared: Prepared, now: Now) -> Commands:
        if self.ending:
            return self._report_unstarted(now)
        assert self._attested
        self.phase = Phase.READY
        if self._attested.ready:
            return [self._say(self._attested)]
        rendezvous = prepared.rendezvous if self.peers else None
        return [self._say(work.Ready(*self.id, rendezvous, prepared.checkpoint_folder))]

    def _cancel_if_halted(self, _: Order, __: Now) -> Commands:
        return [Step.CANCEL] if self.ending else []

    def _fail_unstarted(self, failed: Failed, now: Now) -> Commands:
        self.ending = self.ending or failed.ending
        return self._report_unstarted(now)

    def _report_unstarted(self, now: Now) -> Commands:
        assert self.ending
        self.phase = Phase.REPORTED
        self._unheard.clear()
        report = Report(self.ending.outcome, now.wall, reason=self.ending.reason)
        return [Step.RELEASE, *self._halt_the_others(), self._say(work.Ended(*self.id, report))]

    # The paid time

    def _start(self, order: Order, now: Now) -> Commands:
        """The scheduler starts no attempt that it has halted, so such an order is final."""
        if order.started_at is None:
            return self._report_unstarted(now) if self.ending else []
        self._began_s = now.paid_s
        if self.ending:
            return self._stop(now)
        self.phase = Phase.RUNNING
        return [Step.RUN, Step.SET_ALARM, *self._follow(order, now)]

    def _resume(self, resumed: Resumed, now: Now) -> Commands:
        """Its limit may have grown while its worker was away."""
        self._began_s, self.phase = now.paid_s - resumed.run_s, Phase.RUNNING
        return [Step.EXTEND, Step.RUN, Step.SET_ALARM, *self._follow(self.order, now)]

    def _fail_to_resume(self, failed: Failed, now: Now) -> Commands:
        self._began_s, self.ending = now.paid_s, failed.ending
        return self._stop(now)

    def _follow(self, order: Order, now: Now) -> Commands:
        if self.ending:
            return [Step.CANCEL]
        if not self._take_the_limit(order):
            return []
        if not self.job.request.task.endless:
            return [Step.EXTEND]
        return [self._say(work.Stood(*self.id, self.run_s(now)))] if self.leads else []

    def _take_the_limit(self, order: Order) -> bool:
        """Says whether it has grown."""
        if order.limit_s is None or order.limit_s <= self.grant.limit_s:
            return False
        self.grant = self.grant.extended_to(order.limit_s, self.job.request.task)
        return True

    def _watch_the_time(self, _: Alarm, now: Now) -> Commands:
        """The limit is enforced here, so it holds through an outage of everything else."""
        if self._stopped:
            return []
        self.ending = self.ending or self._overtime(now)
        if not self.ending:
            return [Step.SET_ALARM]
        return [Step.CANCEL] if self.phase == Phase.RUNNING else self._stop(now)

    def _overtime(self, now: Now) -> Ending | None:
        grant = self.grant
        if self.left_s(now) <= 0:
            return ending_at_the_limit(grant)
        if grant.ends_by is None or now.wall < grant.ends_by:
            return None
        if now.wall > grant.ends_by + STALL_S and not self._woke_late:
            self._woke_late = True
            return None
        return BOOKING_IS_OVER

    def _end_own_ranks(self, event: Ran | Failed, now: Now) -> Commands:
        own_ending = event.ending if type(event) is Failed else None
        if event.run_s is None:
            self.ending = self.ending or own_ending
        else:  # They may have succeeded long before a stop or an alarm that is only now heard.
            self._kept_s, self._ranks_failed = event.run_s, own_ending is not None
            self.ending = own_ending or (self.ending if self.peers else None)
        self.phase = Phase.AWAITING_PEERS
        return self._await_peers(self.order, now)

    def _await_peers(self, order: Order, now: Now) -> Commands:
        """A gang pays until its last rank has ended, or its first has failed."""
        if self.ending or self._peers_have_reported():
            return self._stop(now)
        self._take_the_limit(order)
        return []

    def _stop(self, now: Now) -> Commands:
        commands: Commands = []
        if self._stopped is None:
            self._stopped, self.ending = now, self.ending or SUCCESS
            commands += self._halt_the_others()
        if not self._peers_have_reported():
            self.phase = Phase.AWAITING_PEERS
            return commands
        self.phase = Phase.COLLECTING
        return [*commands, Step.COLLECT]

    def _peers_have_reported(self) -> bool:
        return self.peers <= self.order.reports.keys()

    def _halt_the_others(self) -> Commands:
        assert self.ending
        alone = len(self.instances) == len(self.grant.instances)
        if alone or self.ending == SUCCESS or self.order.halt:
            return []
        return [self._say(work.Halted(*self.id, self.ending))]

    # The report

    def _report(self, collected: Collected, _: Now) -> Commands:
        assert self._stopped
        ending, outputs, bundles = collected.ending, collected.outputs, collected.bundles
        run_s, ended_at = self._times(self._stopped)
        usage, series = collected.usage, collected.series
        for worker in sorted(self.peers):
            peer = self.order.reports[worker]
            outputs, bundles = peer.outputs | outputs, bundles + peer.bundles
            usage, series = Usage.total([usage, peer.usage]), series + peer.series
            if ending == SUCCESS:
                ending = Ending(peer.outcome, peer.reason, peer.exit_code)
        reason = ending.reason
        if self.leads and collected.losses:
            reason = " ".join(filter(None, (reason, *collected.losses)))[: work.MAX_REASON]
        report = Report(
            outcome=ending.outcome,
            ended_at=ended_at,
            run_s=run_s,
            reason=reason,
            exit_code=ending.exit_code,
            log=collected.log,
            outputs=outputs,
            turns=collected.turns,
            setting=collected.setting,
            modelled_s=collected.modelled_s,
            sharding=collected.sharding,
            bundles=bundles,
            gap=collected.gap,
            checkpoint_bytes=collected.checkpoint_bytes,
            usage=usage,
            series=series,
        )
        self.phase = Phase.REPORTED
        certificate = self._signer.sign(STATEMENT_TYPE, self._state(report)) if self.leads else None
        return [self._say(work.Ended(*self.id, report, certificate))]

    def _times(self, stopped: Now) -> tuple[float, Instant]:
        """How long it ran, and when it ended. A worker that was away hears of that late."""
        if self._kept_s is None:
            return self.run_s(stopped), stopped.wall
        peers = () if self._ranks_failed else self.order.reports.values()
        run_s = max([self._kept_s, *(each.run_s or 0 for each in peers)])
        by_its_start = (self.order.started_at or 0) + run_s
        return run_s, by_its_start if by_its_start < stopped.wall - STALL_S else stopped.wall

    def _state(self, report: Report) -> bytes:
        job, order = self.job, self.order
        attempt = Attempt(
            self.number,
            self.grant,
            nonce=order.nonce,
            evidence=self._evidence,
            entered=order.entered,
            started_at=order.started_at,
            closed_s=order.closed_s,
        )
        record = JobRecord(job.job, job.org, job, self.assignment.submitted_at, number=0)
        return statement(record, attempt, report, self._signer.public_key)

    def _say(self, word: Word) -> Word:
        self._unheard[type(word)] = word
        return word

    def _forget_what_was_heard(self) -> None:
        if self._unheard:
            order = self.order
            self._unheard = {k: w for k, w in self._unheard.items() if not _is_heard(w, order)}


def ending_at_the_limit(grant: Grant) -> Ending:
    limit = format_duration(grant.limit_s)
    if grant.cut_short:
        return Ending(Outcome.OUT_OF_CREDIT, f"The org's credit ran out after {limit}.")
    return Ending(Outcome.TIMED_OUT, f"It reached its limit of {limit}.")


def _is_heard(word: Word, order: Order) -> bool:
    match word:
        case work.Attested(ready=False):
            return order.admitted
        case work.Attested() | work.Ready():  # A scheduler that restarts forgets who is ready.
            return order.started_at is not None
        case work.Stood():
            return order.stood_s >= word.run_s
        case work.Halted():
            return order.halt is not None
    return order.reported


# An event that has no row in its phase changes nothing.
_TRANSITIONS: dict[tuple[Phase, type], Callable[[AttemptMachine, Any, Now], Commands]] = {
    (Phase.NEW, Order): AttemptMachine._reset,
    (Phase.RESETTING, Order): AttemptMachine._cancel_if_halted,
    (Phase.RESETTING, WasReset): AttemptMachine._attest,
    (Phase.RESETTING, Failed): AttemptMachine._fail_unstarted,
    (Phase.ATTESTED, Order): AttemptMachine._prepare,
    (Phase.PREPARING, Order): AttemptMachine._cancel_if_halted,
    (Phase.PREPARING, Prepared): AttemptMachine._be_ready,
    (Phase.PREPARING, Failed): AttemptMachine._fail_unstarted,
    (Phase.READY, Order): AttemptMachine._start,
    (Phase.RESUMING, Resumed): AttemptMachine._resume,
    (Phase.RESUMING, Failed): AttemptMachine._fail_to_resume,
    (Phase.RUNNING, Order): AttemptMachine._follow,
    (Phase.RUNNING, Alarm): AttemptMachine._watch_the_time,
    (Phase.RUNNING, Ran): AttemptMachine._end_own_ranks,
    (Phase.RUNNING, Failed): AttemptMachine._end_own_ranks,
    (Phase.AWAITING_PEERS, Order): AttemptMachine._await_peers,
    (Phase.AWAITING_PEERS, Alarm): AttemptMachine._watch_the_time,
    (Phase.COLLECTING, Collected): AttemptMachine._report,
}
