"""`podyard status`."""

import asyncio
from typing import Annotated

from cyclopts import Parameter

import podyard
from podyard.base.errors import Code, PodyardError
from podyard.client import Client
from podyard.messages.replies import Job, Pool
from podyard_cli import output
from podyard_cli.jobs import bookings, job_views
from podyard_cli.options import Count, Json, Labels, Org, pairs

_SHOWN = 50
_COUNTED = 10_000
"""The most jobs that are read only to be counted, when a filter picks them."""


async def status(
    job_id: Annotated[str | None, Parameter(name="ID")] = None,
    /,
    *,
    state: str | None = None,
    label: Labels = None,
    instances: bool = False,
    pools: bool = False,
    last: Count | None = None,
    watch: Annotated[bool, Parameter(alias="-w", show_default=False)] = False,
    org: Org = None,
    json: Json = False,
) -> None:
    """Show a job, a booking, the org's jobs, or the pools.

    Example: `podyard status --state running`

    Parameters
    ----------
    job_id
        A job or a booking. Without one, the org's jobs are listed, newest first.
    state
        Only jobs in this state, such as `queued` or `succeeded`.
    instances
        List the jobs that are instances of the org's groups, which are otherwise left out.
    pools
        List what can be asked for, with prices and free counts.
    last
        Only this many jobs. A table has 50 by default, and JSON has all.
    watch
        Keep it up to date until Ctrl-C.
    """
    if sum(map(bool, (job_id, pools, state or label or instances))) > 1:
        raise PodyardError(
            Code.BAD_REQUEST, "Give an ID, or --pools, or any of --state, --label and --instances."
        )
    if watch and json:
        raise PodyardError(Code.BAD_REQUEST, "--json prints one document, so it cannot watch.")

    async def show() -> None:
        if job_id and bookings.is_booking(job_id):
            await bookings.show_status(yard, job_id, json, most=last or _SHOWN)
        elif job_id:
            job = await yard.find(job_id)
            output.print_json(job) if json else job_views.show_job(job)
        elif pools:
            found = await yard.pools()
            output.print_json(found) if json else _show_pools(found)
        else:
            filtered, shown = bool(state or label or instances), last or _SHOWN
            most = last if json else max(shown, _COUNTED if filtered else 0)
            more = False
            jobs: list[Job] = []
            wanted = state and state.strip().lower(), pairs(label)
            async for job in yard.jobs(*wanted, instances=instances):
                if more := len(jobs) == most:
                    break
                jobs.append(job)
            output.print_json(jobs) if json else _show_list(jobs, shown, more, filtered)
            if not (json or filtered):
                await _mention_instances(yard)

    async with podyard.connect(org) as yard:
        if not watch:
            return await show()
        with output.screen() as frame:
            while True:
                with frame():
                    await show()
                await asyncio.sleep(1)


def _show_list(jobs: list[Job], shown: int, more: bool, filtered: bool) -> None:
    """The total comes first, where a watched screen cannot cut it off."""
    if jobs:
        output.tell(("The newest " if more else "") + job_views.total(jobs))
        job_views.show_jobs(jobs[:shown])
    elif filtered:
        output.tell("No job matches.")
    else:
        output.tell("No jobs yet. Try `podyard matmul A.npy B.npy -o C.npy --gpu l4`.")
    if more or len(jobs) > shown:
        output.tell(f"These are the newest {shown:,}. --last N shows more.")


async def _mention_instances(yard: Client) -> None:
    if count := len([job async for job in yard.jobs("running", instances=True)]):
        output.tell(f"Instances of groups: {count:,} running. --instances lists them.")


def _show_pools(pools: list[Pool]) -> None:
    currency = pools[0].currency if pools else ""
    output.show_table(
        ["GPU", "FREE>", "SINGLY>", "TOTAL>", f"{currency}/HOUR>", "BILLED BY", "ZONES*"],
        [
            (p.gpu, p.free, p.free_singly, p.total, p.hourly[:-4], p.billed_by, ", ".join(p.zones))
            for p in pools
        ],
    )
    if any(pool.free_singly < pool.free for pool in pools):
        output.tell("SINGLY is how many of the free ones could go to jobs that each ask for one.")
