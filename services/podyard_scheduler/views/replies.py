"""Jobs and bookings as tenants see them."""

from msgspec.structs import replace

from podyard.base.money import format_ticks
from podyard.base.shapes import spell
from podyard.base.units import Instant, to_datetime
from podyard.domain.lifecycle import JobRecord
from podyard.hardware.catalogue import WHOLE
from podyard.hardware.names import Ask
from podyard.hardware.tpu import GENERATIONS
from podyard.messages.facts import LIVE, Container, Materials, SlicePlace, State
from podyard.messages.replies import EndedAttempt, Job, Slice
from podyard.messages.tasks import Program
from podyard_scheduler.attempts.dispositions import ending_code
from podyard_scheduler.views.reasons import Reason

_COMMAND_LETTERS = 2000
_RECOUNTED_ATTEMPTS = 20


def job_view(
    job: JobRecord, currency: str, waiting: Reason | None = None, expected: Instant | None = None
) -> Job:
    submitted, request = job.submitted, job.submitted.request
    attempt = job.attempts[-1] if job.attempts and job.state != State.QUEUED else None
    grant, report = (attempt.grant, attempt.report) if attempt else (None, None)
    started_at = attempt.started_at if attempt else None
    ask, ended = grant.ask if grant else submitted.asks[0], job.state not in LIVE

    reason = job.reason or None
    if waiting:
        reason = f"{reason} {waiting.sentence}" if reason else waiting.sentence
    billed_s, ticks, certified = _totals(job) if ended else (None, None, False)
    view = Job(
        id=job.id,
        org=job.org,
        user=submitted.user,
        name=request.name,
        labels=request.labels,
        task=request.task.kind,
        state=job.state,
        reason=reason,
        reason_code=waiting.code if waiting else ending_code(job),
        exit_code=report.exit_code if report and ended else None,
        gpu=ask.pool,
        count=ask.count,
        share=None if ask.milli == WHOLE else ask.milli / WHOLE,
        slice=slice_view(ask, grant.slice if grant else None),
        instance_type=grant.instance_type if grant else None,
        zone=grant.zone if grant else request.zone,
        hosts=grant.hosts if grant else [],
        physical=grant.physical if grant else None,
        span=grant.span if grant else None,
        booking=request.booking,
        group=submitted.instance.group if submitted.instance else request.group,
        priority=request.priority,
        submitted_at=to_datetime(job.submitted_at),
        expected_start=None if expected is None else to_datetime(expected),
        started_at=None if started_at is None else to_datetime(started_at),
        ended_at=None if job.ended_at is None else to_datetime(job.ended_at),
        attempts=len(job.attempts),
        limit_s=grant.limit_s if grant else job.limit_s,
        modelled_s=report.modelled_s if report else None,
        sharding=report.sharding if report else None,
        billed_s=billed_s,
        charge=None if ticks is None else format_ticks(ticks),
        charge_ticks=ticks,
        currency=currency,
        certified=certified,
        settled=ended and job.settled,
        usage=report.usage if report else None,
        after=[each for each, must_succeed in submitted.awaits.items() if must_succeed],
        after_any=[each for each, must_succeed in submitted.awaits.items() if not must_succeed],
        retries=request.retries,
        preemptible=request.preemptible,
        array=submitted.array,
        index=submitted.index,
        history=_history(job),
    )
    if not isinstance(request.task, Program):
        return view
    return _with_program(view, request.task, (submitted.materials or Materials()).container)


def _with_program(view: Job, task: Program, container: Container | None) -> Job:
    command, room = [], _COMMAND_LETTERS
    for word in container.origin.command_for(task) if container else task.command():
        command.append(word if len(word) <= room else f"{word[:room]}...")
        if (room := room - len(word) - 1) < 0:
            break
    return replace(
        view,
        command=command,
        image=task.image,
        base=task.base,
        inputs={name: i.job or i.file or i.folder or "" for name, i in task.inputs.items()},
        volumes=list(task.volumes),
        secrets=list(task.secrets),
        resumes=task.resume,
    )


def _history(job: JobRecord) -> list[EndedAttempt]:
    if len(job.attempts) + (job.state == State.QUEUED) <= 1:
        return []
    return [
        EndedAttempt(
            number=attempt.number,
            outcome=closed.outcome,
            reason=closed.reason,
            exit_code=attempt.report.exit_code if attempt.report else None,
            instance_type=attempt.grant.instance_type,
            zone=attempt.grant.zone,
            physical=attempt.grant.physical,
            started_at=None if attempt.started_at is None else to_datetime(attempt.started_at),
            ended_at=None if attempt.ended_at is None else to_datetime(attempt.ended_at),
            billed_s=closed.billed_s,
            charge=None if attempt.charge_ticks is None else format_ticks(attempt.charge_ticks),
            certified=attempt.certified,
        )
        for attempt in job.attempts[-_RECOUNTED_ATTEMPTS:]
        if (closed := attempt.closed)
    ]


def _totals(job: JobRecord) -> tuple[int, int | None, bool]:
    """The seconds billed, the charge once every attempt has one, and whether it is certified."""
    billed_s, charges, certified = 0, [], []
    for attempt in job.attempts:
        billed_s += attempt.closed.billed_s if attempt.closed else 0
        if attempt.charge_ticks is not None:
            charges.append(attempt.charge_ticks)
        if attempt.started_at is not None:
            certified.append(attempt.certified)
    ticks = sum(charges) if len(charges) == len(job.attempts) else None
    return billed_s, ticks, bool(certified) and all(certified)


def slice_view(ask: Ask, place: SlicePlace | None) -> Slice | None:
    if place:
        return Slice(spell(place.shape), place.wraps, place.origin, place.extent, place.cubes)
    return Slice(spell(ask.shape), GENERATIONS[ask.gpu].wraps(ask.shape)) if ask.shape else None
