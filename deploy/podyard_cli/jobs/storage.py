"""`podyard storage`."""

from typing import Annotated

from cyclopts import App, Parameter

import podyard
from podyard.base.errors import Code, PodyardError
from podyard.base.units import format_size
from podyard.client import Client
from podyard.messages.identity import Identity
from podyard.messages.programs import Usage
from podyard.messages.replies import Job
from podyard_cli import output
from podyard_cli.jobs.naming import job_id_of
from podyard_cli.options import Json, Labels, Org, Yes, pairs

storage = App(name="storage")


@storage.default
async def show_storage(*, org: Org = None, json: Json = False) -> None:
    """Show what the org keeps in the yard, against its quota.

    Example: `podyard storage`
    """
    async with podyard.connect(org) as yard:
        _show_usage(await yard.storage(), json)


@storage.command
async def free(
    *ids: Annotated[str, Parameter(name="ID", help="Ended jobs or arrays.")],
    label: Labels = None,
    uploads: Annotated[bool, Parameter(help="Also every uploaded array and input.")] = False,
    everything: Annotated[
        bool, Parameter(name="--all", help="Every upload, and all ended jobs but kept ones.")
    ] = False,
    yes: Yes = False,
    org: Org = None,
    json: Json = False,
) -> None:
    """Delete jobs' outputs, logs and checkpoints before they expire. Their certificates stay.

    A member frees only their own jobs and uploads, and an admin anyone's. A kept job goes only
    if you name it.

    Example: `podyard storage free job-7k2m9qx4ab`

    Example: `podyard storage free --label run=nightly`
    """
    if not (ids or label or uploads or everything):
        raise PodyardError(
            Code.BAD_REQUEST,
            "Name the jobs whose files may go, or give --label, --uploads or --all.",
        )
    if everything and (ids or label):
        raise PodyardError(Code.BAD_REQUEST, "--all takes no ID and no --label.")
    uploads = uploads or everything
    async with podyard.connect(org) as yard:
        named = [await yard.get(await job_id_of(yard, each)) for each in ids]
        kept = list(dict.fromkeys(job.id for job in named if job.kept))
        chosen = [job.id for job in named]
        warnings = [f"{job} is kept, and this deletes its files." for job in kept]
        if label or uploads:
            me = await yard.whoami()
            found = await _ended_jobs(yard, me, pairs(label), kept) if label or everything else []
            chosen = list(dict.fromkeys([*chosen, *(job.id for job in found)]))
            if not (chosen or uploads):
                raise PodyardError(
                    Code.NOT_FOUND,
                    f"No ended job that {me.user} may free matches {' '.join(label or ())}.",
                )
            warnings.append(_what_will_go(me, len(chosen), found, uploads))
        if warnings:
            output.confirm(" ".join(warnings), yes=yes)
        with output.waiting("freeing"):
            # Apart, so that a job that has been kept since the question is refused.
            usage = await yard.free_storage([j for j in chosen if j not in kept], uploads=uploads)
            if kept:
                usage = await yard.free_storage(kept, kept=True)
    _show_usage(usage, json)


async def _ended_jobs(
    yard: Client, me: Identity, labels: dict[str, str], apart_from: list[str]
) -> list[Job]:
    """Those that the user may free, and that are not kept. It tells of the rest."""
    jobs = [job async for job in yard.jobs(labels=labels) if job.id not in apart_from]
    allowed = [job for job in jobs if me.role == "admin" or job.user == me.user]
    ended = [job if job.settled else await yard.wait(job) for job in allowed if job.ended]
    if others := len(jobs) - len(allowed):
        output.tell(f"Left alone: {_jobs(others)} of other users.")
    if live := len(allowed) - len(ended):
        output.tell(f"Left alone: {_jobs(live)} yet to end.")
    if kept := sum(job.kept for job in ended):
        output.tell(f"Left alone: {_jobs(kept)} kept. `podyard storage free ID` frees one.")
    return [job for job in ended if not job.kept]


def _what_will_go(me: Identity, count: int, found: list[Job], uploads: bool) -> str:
    doomed = []
    if count:
        others = sorted({job.user for job in found} - {me.user})
        whose = f", among them those of {', '.join(others)}" if others else ""
        doomed.append(f"the files of {_jobs(count)}{whose}")
    if uploads:
        doomed.append(f"every user's uploads in {me.org}" if me.role == "admin" else "your uploads")
    return f"This deletes {', and '.join(doomed)}."


def _jobs(count: int) -> str:
    return f"{count:,} job{'s' * (count != 1)}"


def _show_usage(usage: Usage, json: bool) -> None:
    if json:
        output.print_json(usage)
        return
    largest = (f"{job} ({format_size(size)})" for job, size in usage.largest_jobs.items())
    output.show_fields(
        {
            "used": f"{format_size(usage.used)} of {format_size(usage.quota)}",
            "images": f"{format_size(usage.images)}, until `podyard images remove NAME:TAG`",
            "uploads": f"{format_size(usage.uploads)}, until `podyard storage free --uploads`",
            "outputs": f"{format_size(usage.outputs)}, until `podyard storage free ID...`",
            "volumes": f"{format_size(usage.volumes)}, until `podyard volume remove NAME`",
            "largest": ", ".join(largest),
            "expiry": f"uploads and jobs' files go after {usage.keep_days:g} days, unless kept",
        }
    )
