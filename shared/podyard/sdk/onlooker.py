"""`FunctionCall.from_id` in a process other than the one that runs the app.

While the app runs, any of its instances relays the question to the program. Afterwards, the answer
lies among the outputs of the instance that ran the call.
"""

import asyncio
import secrets
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from podyard.base.errors import Code, PodyardError
from podyard.client import Client, connect
from podyard.exception import NotFoundError, OutputExpiredError
from podyard.messages.facts import OUTPUTS, State
from podyard.messages.replies import Job
from podyard.sdk import context, values
from podyard.sdk import protocol as p

_POLL_S = 0.25
_BETWEEN_INSTANCES = 8
"""For so many looks a run with no instance may only be replacing one."""


class Onlooker:
    def new_id(self) -> str:
        return f"watch-{secrets.token_hex(8)}"

    def send(self, request: p.Request, deliver: p.Deliver | None = None) -> None:
        if isinstance(request, p.Watch) and deliver:
            threading.Thread(
                target=lambda: deliver(asyncio.run(_answer(request))), daemon=True
            ).start()
        elif isinstance(request, p.Cancel) and request.id.startswith("fc-"):
            watch = p.Watch(self.new_id(), request.id, None)
            with ThreadPoolExecutor(1) as thread:  # The process may end as soon as this returns.
                reply = thread.submit(asyncio.run, _answer(watch, request)).result()
            if (
                isinstance(reply, p.Ended)
                and reply.failure
                and reply.failure.code == Code.FORBIDDEN
            ):
                raise values.exception_of(reply.failure)


async def _answer(watch: p.Watch, *first: p.Cancel) -> p.Reply:
    try:
        async with connect() as yard:
            return await _look(yard, watch, first)
    except PodyardError as error:
        return p.Ended(watch.id, failure=values.refusal(error))


async def _look(yard: Client, watch: p.Watch, first: tuple[p.Cancel, ...]) -> p.Reply:
    clock = asyncio.get_running_loop().time
    give_up = None if watch.wait_s is None else clock() + watch.wait_s
    searched: set[str] = set()
    empty_looks = 0
    user = (await yard.whoami()).user
    while True:
        jobs = await _instances(yard, user, context.run_of(watch.call))
        for job in [job for job in jobs if job.state == State.RUNNING][-1:]:
            left_s = None if give_up is None else max(0, give_up - clock())
            if reply := await _ask(yard, job, *first, p.Watch(watch.id, watch.call, left_s)):
                return reply
        unsearched = [job for job in jobs if job.settled and job.id not in searched]
        searched |= {job.id for job in unsearched}
        endings = [each for job in unsearched for each in await _kept(yard, job, watch.call)]
        if endings:  # A call may have returned just as the program gave up on it.
            ended = max(endings, key=lambda each: each.failure is not None)
            return p.Ended(watch.id, ended.value, ended.failure)

        is_live = not all(job.settled for job in jobs)
        empty_looks = 0 if is_live else empty_looks + 1
        if empty_looks > _BETWEEN_INSTANCES:
            if jobs:
                raise OutputExpiredError(f"No instance has kept the result of {watch.call}.")
            raise NotFoundError(
                f"{user} has run no app that could have spawned {watch.call}. "
                "Only the user who spawned a call can find it."
            )
        if is_live and give_up is not None and clock() >= give_up:
            return p.Unfinished(watch.id)
        await asyncio.sleep(_POLL_S)


async def _instances(yard: Client, user: str, run: str) -> list[Job]:
    """Anyone may give a job this label, and unpickling a result runs its maker's code. A command
    is left out too, as it may be the user's rerun of a colleague's."""
    labelled = yard.jobs(labels={"run": run}, user=user)
    return [job async for job in labelled if job.task == "function"]


async def _ask(yard: Client, job: Job, *requests: p.Request) -> p.Reply | None:
    """None if the instance ends before it has answered."""
    try:
        async with await yard.open_stream(job.id) as stream:
            await stream.send(b"".join(map(p.frame, requests)))
            unframer = p.Unframer()
            while data := await stream.receive():
                for message in unframer.feed(data):
                    if isinstance(message, p.Reply):
                        return message
    except PodyardError as error:
        if error.code == Code.FORBIDDEN:
            raise
    return None


async def _kept(yard: Client, job: Job, call_id: str) -> list[p.Ended]:
    records: list[p.Message] = []
    for name in (p.KEPT_NAME, p.own_name(call_id)):
        with tempfile.TemporaryDirectory() as folder, suppress(PodyardError):
            await yard.download(job.id, f"{OUTPUTS}/{name}", path := Path(folder, "kept"))
            records += p.Unframer().feed(path.read_bytes())
    return [each for each in records if isinstance(each, p.Ended) and each.id == call_id]
