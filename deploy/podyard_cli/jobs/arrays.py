"""What commands do with an array's id. None of this holds all of an array's jobs at once."""

from collections import Counter
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

from podyard.client import Client
from podyard.messages.facts import LIVE, State
from podyard.messages.replies import Job
from podyard_cli import output
from podyard_cli.jobs import job_views

_FAILURES = State.FAILED, State.TIMED_OUT, State.OUT_OF_CREDIT, State.LOST
_FAILURES_SHOWN = 10


async def opened(yard: Client, jobs: Sequence[Job]) -> AsyncIterator[Job]:
    """These, with each array's jobs in its place."""
    for job in jobs:
        if job.is_array:
            async for each in yard.jobs(array=job.id):
                yield each
        else:
            yield job


async def report(yard: Client, jobs: Sequence[Job]) -> None:
    """How jobs ended, with an array's jobs in its place."""
    shown: list[Job] = []
    counts = Counter[State]()
    worst_first = *_FAILURES, State.STOPPED, State.SUCCEEDED
    for job in jobs:
        counts.update(job.states or [job.state])
        if job.is_array:
            shown += await _first(yard, job, worst_first, job_views.REPORTED)
        else:
            shown.append(job)
    job_views.report(shown, counts=counts)


async def show_failures(yard: Client, array: Job) -> None:
    if not (failures := await _first(yard, array, _FAILURES, _FAILURES_SHOWN)):
        return
    output.show()
    job_views.show_jobs(failures)
    if (more := _count(array, _FAILURES) - len(failures)) > 0:
        output.tell(
            f"... and {more:,} more. See `podyard status --array {array.id} "
            f"--state {failures[-1].state}`."
        )


async def logs(yard: Client, array: Job, follow: bool) -> AsyncIterator[bytes]:
    """Each log under a line that names its job, as `tail` prints many files."""
    current, ends_a_line = None, True
    async for job, data in yard.array_logs(array.id, follow=follow):
        if job.id != current:
            current = job.id
            yield b"\n" * (not ends_a_line) + f"==> {job.id} <==\n".encode()
        yield data
        ends_a_line = data.endswith(b"\n")


async def pull(yard: Client, array: Job, folder: Path, within: Path) -> AsyncIterator[Path]:
    if live := _count(array, tuple(LIVE)):
        output.tell(f"Jobs of {array.id} that have not ended are left out: {live:,}.")
    done, ended = 0, (array.size or 0) - live
    with output.bars("items") as progress:
        async for _, paths in yard.pull_array(array.id, folder, within=within):
            done += 1
            progress("pulled", done, max(done, ended))
            for path in paths:
                yield path


def _count(array: Job, states: Sequence[State]) -> int:
    return sum((array.states or {}).get(state, 0) for state in states)


async def _first(yard: Client, array: Job, states: Sequence[State], most: int) -> list[Job]:
    """Up to `most` of its jobs, by index. Those in an earlier state of `states` are preferred."""
    found: list[Job] = []
    for state in states:
        # The counts tell when to stop, which spares a search of the rest of the array.
        enough = min(most, len(found) + _count(array, [state]))
        jobs = yard.jobs(state, array=array.id)
        while len(found) < enough and (job := await anext(jobs, None)):
            found.append(job)
    return sorted(found, key=lambda job: job.index or 0)
