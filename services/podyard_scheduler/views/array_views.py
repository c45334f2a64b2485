"""An array as tenants see it, and those of its jobs that have no record yet."""

from msgspec.structs import replace

from podyard.base.indexes import task_id
from podyard.base.money import format_ticks
from podyard.base.units import to_datetime
from podyard.messages.facts import LIVE
from podyard.messages.reasons import ReasonCode
from podyard.messages.replies import Job
from podyard_scheduler.admission.arrays import Array


def array_view(view: Job, array: Array) -> Job:
    """Its own record's view, with the sums of its jobs."""
    record = array.record
    view = replace(
        view,
        state=array.state,
        size=len(array.indexes),
        states=array.states,
        completes=array.job.submitted.request.completes,
        started_at=None if record.started_at is None else to_datetime(record.started_at),
    )
    if not view.ended:
        return view
    return replace(
        view,
        billed_s=record.billed_s,
        charge=format_ticks(record.charge_ticks),
        charge_ticks=record.charge_ticks,
        certified=record.billed_s > 0 and not record.uncertified,
    )


def view_before_its_turn(whole: Job, array: Array | None, index: int) -> Job:
    """From the array's view. `array` is None once that has settled."""
    state = array.rest_state if array else whole.state
    reason, code = whole.reason, whole.reason_code
    if array and array.job.cut:
        reason, code = array.job.cut.reason, array.job.cut.code or ReasonCode.STOPPED
    elif array and not array.job.is_held:
        reason, code = f"Waiting for its turn in {whole.id}.", ReasonCode.ARRAY_TURN
    ticks = None if state in LIVE else 0
    return replace(
        whole,
        id=task_id(whole.id, index),
        array=whole.id,
        index=index,
        size=None,
        states=None,
        completes=None,
        state=state,
        reason=reason,
        reason_code=code,
        expected_start=None,
        started_at=None,
        billed_s=ticks,
        charge=None if ticks is None else format_ticks(ticks),
        charge_ticks=ticks,
        certified=False,
        settled=state not in LIVE,
        expires_at=None,
    )
