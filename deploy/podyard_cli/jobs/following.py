"""Seeing a job through from a terminal: its output, its stdin, Ctrl-C, and its exit status."""

import asyncio
import signal
import sys
from collections.abc import AsyncIterator, Coroutine, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any

from podyard.base.units import format_duration
from podyard.client import Client
from podyard.client.commands import JobStdin
from podyard.domain import job_logs
from podyard.domain.job_logs import STDERR, STDOUT
from podyard.messages.facts import Outcome, State
from podyard.messages.replies import Job, Page
from podyard_cli import keyboard, output, terminal
from podyard_cli.jobs import job_views
from podyard_cli.jobs.run_arguments import HUNG_UP, NOT_RUN, STOPPED, TIMED_OUT, UNREAD

_STDIN_LOOK_S = 0.5
_WORTH_TELLING_S = 1.5
"""A start that takes longer says what it is doing."""
_ENDINGS = {
    Outcome.FAILED: "failed",
    Outcome.PREEMPTED: "was preempted",
    Outcome.LOST: "was lost by the yard",
}


class NobodyWatches(Exception):
    """The terminal has closed, or the reader of stdout has left. The job is none the worse."""

    def __init__(self, status: int) -> None:
        self.status = status


async def see_through(
    yard: Client, job: Job, interruptions: asyncio.Queue[int], *, json: bool, has_terminal: bool
) -> Job:
    """The first Ctrl-C stops the job and waits for its last words. The second leaves at once.

    Of an array, only the progress is shown.
    """
    if job.is_array:
        with job_views.watching(job) as show_progress:
            return await _unless_told(yard, job, interruptions, yard.wait(job, show_progress))

    said, loop = "", asyncio.get_running_loop()
    tell_from = loop.time() + _WORTH_TELLING_S

    def on_change(news: Job) -> None:
        nonlocal said
        is_slow = news.state == State.STARTING and loop.time() > tell_from
        if (news.state == State.QUEUED or is_slow) and news.reason and news.reason != said:
            output.tell(job_views.progress_line(news))
            said = news.reason
        elif news.state == State.RUNNING:  # It may come to wait for the same reason again.
            said = ""

    async def relay() -> None:
        pages = pages_across_attempts(yard, job, follow=True)
        async for stream, data in (piece async for page in pages for piece in job_logs.split(page)):
            out = sys.stdout if stream == STDOUT and not json else sys.stderr
            if has_terminal and stream == STDERR:  # The yard's own remarks.
                data = data.replace(b"\n", b"\r\n")
            try:
                out.buffer.write(data)
                out.buffer.flush()
            except OSError as error:
                if not terminal.is_gone(error):
                    raise
                terminal.discard(out.fileno())
                is_pipe = isinstance(error, ConnectionError)
                raise NobodyWatches(UNREAD if is_pipe else HUNG_UP) from None

    return await _unless_told(yard, job, interruptions, yard.wait(job, on_change), relay())


async def _unless_told(
    yard: Client,
    job: Job,
    interruptions: asyncio.Queue[int],
    waiting: Coroutine[None, None, Job],
    *beside: Coroutine[None, None, None],
) -> Job:
    async def stop_when_told() -> None:
        if await interruptions.get() == signal.SIGHUP:
            raise NobodyWatches(HUNG_UP)
        await yard.stop(job.id)
        output.tell(f"stopping {job.id}")
        await interruptions.get()

    settling, others = asyncio.create_task(waiting), list(map(asyncio.create_task, beside))
    to_the_end = asyncio.gather(settling, *others)
    stopping = asyncio.ensure_future(stop_when_told())
    either: list[asyncio.Future[Any]] = [to_the_end, stopping]
    await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
    was_told = stopping.done()
    for task in (settling, *others, stopping):
        task.cancel()
    if was_told:
        to_the_end.add_done_callback(asyncio.Future.exception)
        raise stopping.exception() or KeyboardInterrupt
    await to_the_end
    return settling.result()


async def pages_across_attempts(yard: Client, job: Job, *, follow: bool) -> AsyncIterator[Page]:
    """Where the log of one attempt gives way to another's, a line on stderr says why."""
    attempt = None
    async for page in yard.log_pages(job, follow=follow):
        if attempt and attempt != page.attempt:
            outcomes = {each.attempt: each.outcome for each in await yard.files(job.id)}
            ending = _ENDINGS.get(outcomes.get(attempt, Outcome.LOST), "was cut short")
            output.tell(f"{job.id}: attempt {attempt} {ending}. This is attempt {page.attempt}.")
        attempt = page.attempt
        yield page


@contextmanager
def interruptions() -> Iterator[asyncio.Queue[int]]:
    loop, heard = asyncio.get_running_loop(), asyncio.Queue[int]()
    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As it is under nohup.
        numbers.append(signal.SIGHUP)
    for number in numbers:
        loop.add_signal_handler(number, heard.put_nowait, number)
    try:
        yield heard
    finally:
        for number in numbers:
            loop.remove_signal_handler(number)


@asynccontextmanager
async def note_on_stdin() -> AsyncIterator[None]:
    """Look until the end, as the program before the pipe may be slow to write."""

    def tell() -> None:
        output.tell("note: stdin is not passed on to the job. Add -i for that.")

    async def watch() -> None:
        while not terminal.stdin_has_data():
            await asyncio.sleep(_STDIN_LOOK_S)
        tell()

    watching = asyncio.create_task(watch())
    try:
        yield
    finally:
        if watching.cancel() and terminal.stdin_has_data():
            tell()


@asynccontextmanager
async def passing_stdin_on(
    yard: Client, job: Job, *, stdin: bool, tty: bool
) -> AsyncIterator[JobStdin]:
    """Until the job is about to start, Ctrl-C still stops it."""
    job_stdin = yard.stdin_of(job.id, keyboard.this_terminal() if tty else None)

    async def type_into_it() -> None:
        await job_stdin.connected.wait()
        with keyboard.passing_on(job_stdin, stdin=stdin, terminal=tty):
            await asyncio.Future()

    tasks = [asyncio.create_task(job_stdin.deliver()), asyncio.create_task(type_into_it())]
    try:
        yield job_stdin
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


def summary(job: Job) -> str:
    if job.states:
        paid = f"{job.currency} {job.charge or 0} in all"
        more = f"See `podyard logs {job.id}` and `podyard pull {job.id}`."
        return f"{job.id} has ended, with {job_views.tally(job.states)}. {paid}. {more}"
    ending = f"{job.id} {job.state.replace('_', ' ')}. {job.reason or ''}".strip()
    if not job.certified:
        return f"{ending} It never ran, and cost nothing."
    paid = f"{job.currency} {job.charge} for {format_duration(job.billed_s or 0)}"
    return f"{ending} {paid} on {job_views.devices(job)}. See `podyard pull {job.id}`."


def exit_status(job: Job) -> int:
    if job.is_array:
        return {State.SUCCEEDED: 0, State.STOPPED: STOPPED}.get(job.state, 1)
    if job.state in (State.SUCCEEDED, State.FAILED) and job.exit_code is not None:
        return job.exit_code
    return {State.TIMED_OUT: TIMED_OUT, State.STOPPED: STOPPED}.get(job.state, NOT_RUN)
