"""`podyard wait`, `logs`, `stop`, `extend`, `pull` and `keep`."""

import asyncio
import sys
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Annotated
from zoneinfo import ZoneInfo

from cyclopts import Parameter

import podyard
from podyard.base.errors import Code, PodyardError
from podyard.base.units import format_duration, parse_duration
from podyard.client import Client
from podyard.messages.facts import CERTIFICATE_NAME, State
from podyard.messages.replies import Job
from podyard.messages.requests import MAX_JOB_IDS
from podyard_cli import output
from podyard_cli.jobs import arrays, bookings, following, job_views
from podyard_cli.jobs.naming import JobName, job_id_of
from podyard_cli.options import Json, Labels, Org, pairs

JobId = Annotated[
    str, Parameter(name="ID", help="A job or an array, by its id or name, or a booking.")
]
JobIds = Annotated[
    str, Parameter(name="ID", help="Jobs or arrays, by id or name. A booking stands for its jobs.")
]


async def wait(*ids: JobIds, label: Labels = None, org: Org = None, json: Json = False) -> int:
    """Wait until jobs have ended, are charged and are certified. Exits 0 if all succeeded.

    For an array it prints its jobs. It exits 1 if the labels match no job, or a booking has none.

    Example: `podyard wait --label run=nightly`
    """
    async with podyard.connect(org) as yard:
        ids = await _whole_ids(yard, ids)
        jobs = await _until_settled(yard, await _select(yard, ids, label))
        if json:
            await output.print_json_list(arrays.opened(yard, jobs))
        elif jobs:
            await arrays.report(yard, jobs)
    lacks = _unmatched(ids, label, jobs)
    for lack in lacks:
        output.complain(lack)
    return int(bool(lacks) or any(job.state != State.SUCCEEDED for job in jobs))


async def stop(*ids: JobIds, label: Labels = None, org: Org = None, json: Json = False) -> None:
    """Stop jobs, and wait until they have ended. Each pays for the time that it ran.

    A booking is stopped with all its jobs, and the time that it has left is refunded.

    Example: `podyard stop job-7k2m9qx4ab`
    """
    async with podyard.connect(org) as yard:
        ids = await _whole_ids(yard, ids)
        chosen = await _select(yard, ids, label)
        ended = [await yard.stop_booking(each) for each in ids if bookings.is_booking(each)]
        if label:
            await yard.stop_many(pairs(label))
            chosen = await _without_colleagues_jobs(yard, chosen, ids)
        # The queued go first, or each would start as the one before it stopped.
        for job in sorted(chosen, key=lambda job: job.state != State.QUEUED):
            if job.id in ids and not job.ended:
                await yard.stop(job.id)
        jobs = await _until_settled(yard, chosen)
    if json:
        output.print_json([*ended, *jobs])
        return
    for booking in ended:
        bookings.show_booking(booking)
    earlier = {job.id for job in chosen if job.ended and job.id not in ids}
    if stopped := [job for job in jobs if job.id not in earlier]:
        job_views.report(stopped, ZoneInfo(ended[0].timezone) if ended else None)
    if earlier:
        left_alone = [job for job in jobs if job.id in earlier]
        output.tell(f"Already ended, and not listed: {job_views.total(left_alone)}")
    if not (jobs or ended):
        output.tell("No job matches.")


async def extend(
    job: JobName,
    duration: Annotated[
        str, Parameter(allow_leading_hyphen=True, help="Such as `30min` or `2h`, or minutes.")
    ],
    /,
    *,
    key: Annotated[str | None, Parameter(help="The same key never adds twice.")] = None,
    org: Org = None,
    json: Json = False,
) -> None:
    """Add to the limit of a job that has not ended, or of each such job of an array.

    If that is refused, the job runs on with the limit that it had.

    Example: `podyard extend job-7k2m9qx4ab 2h`
    """
    by_s = parse_duration(duration.removeprefix("+"), bare="m")
    if bookings.is_booking(job):
        raise PodyardError(
            Code.BAD_REQUEST, "A booking cannot be extended. Make another that starts at its end."
        )
    async with podyard.connect(org) as yard:
        extended = await yard.extend(await job_id_of(yard, job), by_s, key=key)
    if json:
        output.print_json(extended)
    elif extended.limit_s:
        output.show(f"{extended.id} now has a limit of {format_duration(extended.limit_s)}.")
    else:
        output.show(f"{extended.id} has {format_duration(by_s)} more.")


async def logs(
    job_id: JobId,
    /,
    *,
    follow: Annotated[bool, Parameter(alias="-f", help="Go on until the job ends.")] = False,
    org: Org = None,
    json: Json = False,
) -> None:
    """Print a job's log, byte for byte; for a booking, its jobs' logs one after another.

    For an array, each job's log is under a line with its id, which ends in its index.

    Example: `podyard logs -f job-7k2m9qx4ab`
    """
    whole = bytearray()
    async with podyard.connect(org) as yard:
        job_id = await job_id_of(yard, job_id)
        async for data in _logs(yard, job_id, follow):
            if json:
                whole += data
            else:
                sys.stdout.buffer.write(data)
                sys.stdout.buffer.flush()
    if json:
        output.print_json({"id": job_id, "log": whole.decode(errors="backslashreplace")})


async def pull(
    job_id: Annotated[
        str | None, Parameter(name="ID", help="A job, an array or a booking.")
    ] = None,
    folder: Annotated[Path | None, Parameter(name="DIR", help="By default, the id.")] = None,
    /,
    *,
    label: Labels = None,
    org: Org = None,
    json: Json = False,
) -> None:
    """Fetch a job's outputs, log and certificate, whatever its outcome, or its outputs so far.

    For a booking, or with --label in place of ID, each job that has run to its end gets a folder.
    For an array, that folder's name is the job's index.

    Example: `podyard pull job-7k2m9qx4ab results`
    """
    if label and not folder:
        job_id, folder = None, Path(job_id or ".")
    if bool(job_id) == bool(label):
        raise PodyardError(Code.BAD_REQUEST, "Name one job or booking, or else give --label K=V.")
    async with podyard.connect(org) as yard:
        job_id = job_id and await job_id_of(yard, job_id)
        folder = folder or Path(job_id or ".")
        jobs = await _select(yard, (job_id,) if job_id else (), label)
        lack = "has had no job run to its end, so it has no outputs and no certificate"
        if not job_id or bookings.is_booking(job_id):
            pulling = _pull_each(yard, jobs, folder)
        else:
            pulling = _pull_one(yard, jobs[0], folder, within=folder)
        names = [str(path.relative_to(folder)) async for path in pulling]
        if [job.id for job in jobs if not job.is_array] == [job_id]:
            lack = "is still running: these are its files so far, with no certificate"
            if not names[:-1] and (await yard.get(jobs[0].id)).ended:
                lack = "never ran, so it has no outputs and no certificate"
    if json:
        output.print_json({"id": job_id, "folder": folder, "files": names})
    else:
        sys.stdout.writelines(f"{output.text(str(folder / name)).plain}\n" for name in names)
    if not names or Path(names[-1]).name != CERTIFICATE_NAME:
        output.tell(f"{job_id or ' '.join(label or ())} {lack}.")


async def keep(*ids: JobIds, label: Labels = None, org: Org = None, json: Json = False) -> None:
    """Keep jobs' outputs, logs and checkpoints from expiring, until `podyard storage free`.

    Example: `podyard keep job-7k2m9qx4ab`
    """
    async with podyard.connect(org) as yard:
        ids = await _whole_ids(yard, ids)
        chosen = await _select(yard, ids, label)
        if label:
            chosen = await _without_colleagues_jobs(yard, chosen, ids)
        jobs = [await yard.keep(job.id) for job in chosen]
    if json:
        output.print_json(jobs[0] if len(ids) == len(jobs) == 1 else jobs)
    else:
        count = sum(job.size or 1 for job in jobs)
        output.tell(f"The files of {count:,} job{'s' * (count != 1)} will not expire.")
        if completed := [job.completes for job in jobs if job.completes]:
            output.tell(f"Nor will those of what it completes: {', '.join(completed)}.")


async def _whole_ids(yard: Client, names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple([await job_id_of(yard, name) for name in names])


async def _logs(yard: Client, some_id: str, follow: bool) -> AsyncIterator[bytes]:
    for job in await _select(yard, (some_id,), None):
        if job.id != some_id:
            output.tell(f"==> {job.id} <==")
        if job.is_array:
            async for data in arrays.logs(yard, job, follow):
                yield data
        else:
            async for page in following.pages_across_attempts(yard, job, follow=follow):
                yield page.data


async def _pull_each(yard: Client, jobs: list[Job], folder: Path) -> AsyncIterator[Path]:
    for job in jobs:
        if not (job.ended or job.is_array):
            output.tell(f"{job.id} is still {job.state}, and is left out.")
        elif job.is_array or (await yard.wait(job)).certified:
            async for path in _pull_one(yard, job, folder / job.id, within=folder):
                yield path


async def _pull_one(yard: Client, job: Job, folder: Path, within: Path) -> AsyncIterator[Path]:
    if job.is_array:
        async for path in arrays.pull(yard, job, folder, within):
            yield path
        return
    with output.bars() as progress:
        paths = await yard.pull(job.id, folder, progress, within=within)
    for path in paths:
        yield path


async def _without_colleagues_jobs(
    yard: Client, jobs: list[Job], named: tuple[str, ...]
) -> list[Job]:
    """For a member who would change jobs, a label stands only for their own."""
    if (me := await yard.whoami()).role == "admin":
        return jobs
    own = [job for job in jobs if job.user == me.user or job.id in named or job.booking in named]
    if others := len(jobs) - len(own):
        output.tell(f"Other users' jobs with those labels are left alone: {others:,}.")
    return own


async def _select(yard: Client, ids: tuple[str, ...], labels: list[str] | None) -> list[Job]:
    if not (ids or labels):
        raise PodyardError(Code.BAD_REQUEST, "Name the jobs, by their ids or with --label K=V.")
    jobs = []
    for each in ids:
        is_booking = bookings.is_booking(each)
        jobs += await bookings.jobs_in(yard, each) if is_booking else [await yard.get(each)]
    if labels:
        named = {job.id for job in jobs}
        labelled = [job async for job in yard.jobs(labels=pairs(labels)) if job.id not in named]
        jobs += reversed(labelled)
    return jobs


def _unmatched(ids: tuple[str, ...], labels: list[str] | None, jobs: list[Job]) -> list[str]:
    """A sentence for each way of naming jobs that named none."""
    used = {job.booking for job in jobs}
    lacks = [
        f"{each} has no jobs." for each in ids if bookings.is_booking(each) and each not in used
    ]
    wanted = pairs(labels).items()
    if labels and not any(wanted <= job.labels.items() for job in jobs):
        lacks.append(f"No job matches {' '.join(labels)}.")
    return lacks


async def _until_settled(yard: Client, jobs: list[Job]) -> list[Job]:
    if len(jobs) == 1:
        with job_views.watching(jobs[0]) as on_change:
            return [await yard.wait(jobs[0].id, on_change)]

    async def wait_for(job: Job) -> Job:
        return job if job.settled else await yard.wait(job.id)

    settled: list[Job] = []
    with output.bars("items") as progress:
        while len(settled) < len(jobs):
            progress("ended", len(settled), len(jobs))
            batch = jobs[len(settled) : len(settled) + MAX_JOB_IDS]
            # Waits that begin together share their requests.
            settled += await asyncio.gather(*map(wait_for, batch))
    return settled
