"""`podyard status`."""

import asyncio
from collections.abc import AsyncIterator
from typing import Annotated

from cyclopts import Parameter

import podyard
from podyard.base.errors import Code, PodyardError
from podyard.client import Client
from podyard.messages.facts import State
from podyard.messages.replies import Job, Pool
from podyard_cli import output
from podyard_cli.jobs import arrays, bookings, job_views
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
    user: str | None = None,
    mine: Annotated[bool, Parameter(show_default=False)] = False,
    array: str | None = None,
    instances: bool = False,
    pools: bool = False,
    last: Count | None = None,
    watch: Annotated[bool, Parameter(alias="-w", show_default=False)] = False,
    org: Org = None,
    json: Json = False,
) -> None:
    """Show a job, an array, a booking, the org's jobs, or the pools.

    Example: `podyard status --state running`

    Parameters
    ----------
    job_id
        A job, an array or a booking. Without one, the org's jobs are listed, newest first.
    state
        Only jobs in this state, such as `queued` or `succeeded`.
    user
        Only this user's jobs.
    mine
        Only your own jobs.
    array
        List this array's jobs, by index. Otherwise an array is one row.
    instances
        List the jobs that are instances of the org's groups, which are otherwise left out.
    pools
        List what can be asked for, with prices and free counts.
    last
        Only this many jobs. A table has 50 by default, and JSON has all.
    watch
        Keep it up to date until Ctrl-C.
    """
    filtered = bool(state or label or instances or user or mine)
    if sum(map(bool, (job_id, pools, filtered or array))) > 1:
        raise PodyardError(
            Code.BAD_REQUEST,
            "Give an ID, or --pools, or any of --state, --label, --user, --mine and --instances. "
            "To list an array's jobs, give --array ID.",
        )
    if user and mine:
        raise PodyardError(Code.BAD_REQUEST, "Give --user or --mine, and not both.")
    if array and (label or instances or user or mine):
        raise PodyardError(Code.BAD_REQUEST, "An array's jobs can be picked only by --state.")
    state = state and state.strip().lower()
    if watch and json:
        raise PodyardError(Code.BAD_REQUEST, "--json prints one document, so it cannot watch.")

    async def show() -> None:
        if job_id and bookings.is_booking(job_id):
            await bookings.show_status(yard, job_id, json, most=last or _SHOWN)
        elif job_id:
            job = await yard.find(job_id)
            output.print_json(job) if json else job_views.show_job(job)
            if job.is_array and not json:
                await arrays.show_failures(yard, job)
        elif array:
            await _list_array(yard, await yard.find(array), state, last, json)
        elif pools:
            found = await yard.pools()
            output.print_json(found) if json else _show_pools(found)
        else:
            shown = last or _SHOWN
            most = last if json else max(shown, _COUNTED if filtered else 0)
            more = False
            jobs: list[Job] = []
            async for job in yard.jobs(state, pairs(label), instances=instances, user=user):
                if more := len(jobs) == most:
                    break
                jobs.append(job)
            output.print_json(jobs) if json else _show_list(jobs, shown, more, filtered)
            if not (json or filtered):
                await _mention_instances(yard)

    async with podyard.connect(org) as yard:
        if mine:
            user = (await yard.whoami()).user
        if not watch:
            return await show()
        with output.screen() as frame:
            while True:
                with frame():
                    await show()
                await asyncio.sleep(1)


async def _list_array(
    yard: Client, array: Job, state: str | None, most: int | None, json: bool
) -> None:
    if not array.states:
        raise PodyardError(Code.BAD_REQUEST, f"{array.id} is one job, and not an array.")
    jobs = yard.jobs(state, array=array.id)

    async def first(count: int) -> AsyncIterator[Job]:
        while count and (job := await anext(jobs, None)):
            count -= 1
            yield job

    if json:
        await output.print_json_list(first(most) if most else jobs)
        return
    shown = [job async for job in first(most or _SHOWN)]
    output.tell(f"{job_views.tally(array.states)}.")
    if not shown:
        output.tell("No job matches.")
        return
    job_views.show_jobs(shown)
    if len(shown) < (array.states.get(State(state), 0) if state else array.size or 0):
        output.tell(f"These are the first {len(shown):,}. --last N shows more.")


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
