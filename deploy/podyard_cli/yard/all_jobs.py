"""`podyard admin jobs`, `stop` and `bump`: the operator's view of every org's jobs."""

import asyncio
from typing import Annotated

from cyclopts import Parameter
from msgspec.structs import replace

from podyard.base.decoding import convert
from podyard.base.errors import Code, PodyardError, suggestion
from podyard.base.home import Home
from podyard.base.units import format_duration
from podyard.messages import api
from podyard.messages.replies import Job
from podyard.messages.requests import FindJob, JobId, ListJobs
from podyard_cli import output
from podyard_cli.jobs import job_views
from podyard_cli.jobs.bookings import is_booking, show_booking
from podyard_cli.options import Count, Json, Labels, pairs
from podyard_launcher.admin import Operator, operate

AnyJob = Annotated[str, Parameter(name="JOB", help="Its id, or the start of that.")]

_SHOWN = 50
_POLL_S = 0.2


async def jobs(
    job: Annotated[str | None, Parameter(name="JOB")] = None,
    /,
    *,
    org: str | None = None,
    user: str | None = None,
    state: str | None = None,
    label: Labels = None,
    instances: bool = False,
    last: Count | None = None,
    json: Json = False,
) -> None:
    """List every org's jobs, newest first, or show one.

    Example: `podyard admin jobs --org acme --state queued`

    Parameters
    ----------
    job
        Its id, or the start of that.
    org
        Only this org's.
    user
        Only this user's.
    state
        Only jobs in this state, such as `queued` or `running`.
    instances
        List the jobs that are instances of groups, which are otherwise left out.
    last
        Only this many jobs. A table has 50 by default, and JSON has all.
    """
    if job and (org or user or state or label or instances):
        raise PodyardError(Code.BAD_REQUEST, "Give a JOB or filters, not both.")
    filters = {
        "org": org,
        "user": user,
        "state": state and state.strip().lower(),
        "labels": pairs(label),
        "instances": instances,
    }
    wanted = convert(filters, ListJobs)
    async with operate(Home.locate()) as operator:
        if job:
            _show_one(await _find(operator, job), json)
            return
        if org:
            await _check_org(operator, org)
        found, more = await _newest(operator, wanted, last if json else last or _SHOWN)
    if json:
        output.print_json(found)
    elif found:
        output.tell(("The newest " if more else "") + job_views.total(found))
        _show_table(found)
        if more:
            output.tell("--last N shows more.")
    else:
        output.tell("No job matches." if any(filters.values()) else "No jobs yet.")


async def stop(job: AnyJob, /, *more: AnyJob, json: Json = False) -> None:
    """Stop any org's jobs, and wait until they have ended. Each pays for the time that it ran.

    Given a booking's id, it stops that with its jobs, and refunds the time that is left.

    Example: `podyard admin stop job-7k2m9qx4ab`
    """
    given = job, *more
    async with operate(Home.locate()) as operator:
        chosen = [await _find(operator, each) for each in given if not is_booking(each)]
        stopped = [await operator.stop_booking(each) for each in given if is_booking(each)]
        # The queued go first, or each would start as the one before it stopped.
        for each in sorted(chosen, key=lambda each: each.state != "queued"):
            await operator.bus.ask(api.STOP_ANY_JOB, JobId(each.id))
        with output.waiting("stopping"):
            ended = [await _until_settled(operator, each.id) for each in chosen]
    if json:
        output.print_json([*stopped, *ended])
        return
    for booking in stopped:
        show_booking(booking)
    if ended:
        _show_table(ended)


async def bump(job: AnyJob, /, *, json: Json = False) -> None:
    """Put any org's queued job at the head of its queue.

    Example: `podyard admin bump job-7k2m9qx4ab`
    """
    async with operate(Home.locate()) as operator:
        found = await _find(operator, job)
        _show_one(await operator.bus.ask(api.BUMP, JobId(found.id)), json)


async def _find(operator: Operator, given: str) -> Job:
    return await operator.bus.ask(api.FIND_ANY_JOB, convert({"name": given}, FindJob))


async def _check_org(operator: Operator, org: str) -> None:
    if org not in (orgs := [each.org for each in await operator.orgs()]):
        raise PodyardError(Code.NOT_FOUND, f"There is no org {org!r}.{suggestion(org, orgs)}")


async def _newest(operator: Operator, wanted: ListJobs, most: int | None) -> tuple[list[Job], bool]:
    """Up to `most` jobs, and whether there are more."""
    found: list[Job] = []
    wanted = replace(wanted, limit=min(most + 1, 500) if most else 500)
    while True:
        page = await operator.bus.ask(api.ALL_JOBS, wanted)
        found += page.jobs
        if most and len(found) > most:
            return found[:most], True
        if page.next is None:
            return found, False
        wanted = replace(wanted, before=page.next)


async def _until_settled(operator: Operator, job_id: str) -> Job:
    while not (job := await operator.bus.ask(api.ANY_JOB, JobId(job_id))).settled:
        await asyncio.sleep(_POLL_S)
    return job


def _show_one(job: Job, json: bool) -> None:
    if json:
        output.print_json(job)
    else:
        output.show(f"A job of the org {job.org}:")
        job_views.show_job(job)


def _show_table(jobs: list[Job]) -> None:
    """A column that no job has anything for is left out."""
    columns: dict[str, list[output.Cell]] = {
        "JOB": [job.id for job in jobs],
        "ORG": [job.org for job in jobs],
        "USER": [job.user for job in jobs],
        "NAME*": [job.name for job in jobs],
        "STATE": [job_views.state(job) for job in jobs],
        "JOBS>": [job.size and f"{job.size:,}" for job in jobs],
        "GPU": [job_views.devices(job) for job in jobs],
        "LIMIT>": [job.limit_s and format_duration(job.limit_s) for job in jobs],
        "STARTED": [job_views.local_time(job.started_at) for job in jobs],
        "EXPECTED": [job_views.local_time(job.expected_start) for job in jobs],
        f"{jobs[0].currency}>": [job.charge for job in jobs],
        "REASON*": [job.reason for job in jobs],
    }
    columns = {header: cells for header, cells in columns.items() if any(cells)}
    output.show_table(list(columns), zip(*columns.values(), strict=True))
