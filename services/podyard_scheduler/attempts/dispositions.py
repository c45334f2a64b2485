"""What follows from each way in which an attempt can end."""

from enum import Enum, auto
from typing import NamedTuple

from podyard.domain.lifecycle import JobRecord
from podyard.messages.facts import Outcome, State
from podyard.messages.reasons import ReasonCode

MAX_RETRIES = 3


class Again(Enum):
    NEVER = auto()
    ALWAYS = auto()
    A_FEW_TIMES = auto()
    """Up to `MAX_RETRIES` times, as it may be the job itself that brings the trouble about."""


class Disposition(NamedTuple):
    outcome: Outcome
    billed: bool
    again: Again
    code: ReasonCode | None


AS_REPORTED = {
    each.outcome: each
    for each in (
        Disposition(Outcome.SUCCEEDED, billed=True, again=Again.NEVER, code=None),
        Disposition(Outcome.FAILED, billed=True, again=Again.NEVER, code=ReasonCode.FAILED),
        Disposition(Outcome.STOPPED, billed=True, again=Again.NEVER, code=ReasonCode.STOPPED),
        Disposition(Outcome.TIMED_OUT, billed=True, again=Again.NEVER, code=ReasonCode.LIMIT),
        Disposition(
            Outcome.OUT_OF_CREDIT, billed=True, again=Again.NEVER, code=ReasonCode.OUT_OF_CREDIT
        ),
        Disposition(Outcome.PREEMPTED, billed=True, again=Again.ALWAYS, code=ReasonCode.PREEMPTED),
        Disposition(
            Outcome.LOST, billed=False, again=Again.A_FEW_TIMES, code=ReasonCode.WORKER_FAILED
        ),
        Disposition(
            Outcome.INTERRUPTED, billed=False, again=Again.ALWAYS, code=ReasonCode.RECALLED
        ),
    )
}
"""By the outcome that the lead worker reports. The others are for an attempt with no report."""

WORKER_LOST = AS_REPORTED[Outcome.LOST]._replace(code=ReasonCode.WORKER_LOST)
REJECTED = AS_REPORTED[Outcome.LOST]._replace(code=ReasonCode.ATTESTATION)
HOLD_REFUSED = AS_REPORTED[Outcome.INTERRUPTED]._replace(code=ReasonCode.HOLD_REFUSED)
EVICTED = AS_REPORTED[Outcome.INTERRUPTED]._replace(code=ReasonCode.EVICTED)

RETRIED = AS_REPORTED[Outcome.FAILED]._replace(again=Again.ALWAYS, code=ReasonCode.RETRIED)

_BY_STATE = {
    State(each.outcome): each.code for each in AS_REPORTED.values() if each.again is Again.NEVER
}


def ending_code(job: JobRecord) -> ReasonCode | None:
    if job.state == State.LOST:
        return job.code or ReasonCode.WORKER_LOST
    return job.code or _BY_STATE.get(job.state)
