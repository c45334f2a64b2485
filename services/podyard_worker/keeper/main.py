"""A keeper's process: HOME CACHE SCRATCH NAME LISTENING_FD.

It lasts while a worker is connected to it, or one of its commands is running.
"""

import asyncio
import signal
import socket
from contextlib import suppress
from pathlib import Path

import anyio
import msgspec
import structlog

from podyard.base.home import Home
from podyard.folders.guarded import remove_tree
from podyard.messages.facts import Outcome
from podyard.messages.work import AttemptId, Ending
from podyard.runtime import keepers, logs
from podyard_worker.keeper import protocol as p
from podyard_worker.keeper.disk_watch import ScratchDisk
from podyard_worker.keeper.kept import KeptAttempt, Refused, Shared
from podyard_worker.keeper.ranks import RealMemory
from podyard_worker.keeper.scratch import Scratch
from podyard_worker.paid_time import PaidClock
from podyard_worker.sandbox import Sandboxes

_LOOK_S = 0.2
_STOPPED = Ending(Outcome.INTERRUPTED, "The yard stopped its worker. This attempt is free.")

_encode = msgspec.json.Encoder().encode
_decode_call = msgspec.json.Decoder(p.Call).decode

log = structlog.get_logger()


class Keeper:
    def __init__(self, name: str, scratch: Scratch, shared: Shared) -> None:
        self._name, self._scratch, self._shared = name, scratch, shared
        self._attempts: dict[AttemptId, KeptAttempt] = {}
        self._discarding: dict[AttemptId, asyncio.Task[None]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._connections, self._is_quitting = 0, False

    async def live(self, listener: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, self._quit)
        clock = asyncio.create_task(self._shared.clock.keep_running())
        await self._shared.sandboxes.prepare(with_cgroups=True)
        server = await asyncio.start_unix_server(self._talk, sock=listener, limit=p.MAX_LINE_BYTES)
        while True:
            await asyncio.sleep(_LOOK_S)
            if not self._scratch.socket_of(self._name).exists():  # Its home has been deleted.
                self._quit()
            if self._may_leave():
                await asyncio.gather(*(each.record() for each in self._attempts.values()))
                if self._may_leave():
                    break
        server.close()
        clock.cancel()
        self._scratch.socket_of(self._name).unlink(missing_ok=True)
        remove_tree(self._scratch.system_of(self._name))

    def _may_leave(self) -> bool:
        is_wanted = self._connections and not self._is_quitting
        is_busy = self._discarding or not all(a.ended.done() for a in self._attempts.values())
        return not (is_wanted or is_busy)

    def _quit(self) -> None:
        self._is_quitting = True
        self._discard_those_that_need_a_worker()
        for attempt in self._attempts.values():
            attempt.end(_STOPPED)

    def _discard_those_that_need_a_worker(self) -> None:
        for attempt in list(self._attempts.values()):
            if not attempt.outlives_its_worker:
                self._discard(attempt.id)

    def _discard(self, attempt_id: AttemptId) -> asyncio.Task[None]:
        async def discard(attempt: KeptAttempt) -> None:
            try:
                await attempt.discard()
            finally:
                del self._discarding[attempt_id]

        if attempt_id not in self._discarding:
            attempt = self._attempts.pop(attempt_id, None) or self._new(attempt_id, log_bytes=0)
            self._discarding[attempt_id] = asyncio.create_task(discard(attempt))
        return self._discarding[attempt_id]

    def _new(self, attempt_id: AttemptId, log_bytes: int) -> KeptAttempt:
        return KeptAttempt(attempt_id, self._scratch.of(attempt_id), log_bytes, self._shared)

    # Its connections

    async def _talk(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._connections += 1
        is_a_worker = False
        try:
            with suppress(ConnectionError):
                while (line := await reader.readline()).endswith(b"\n"):
                    call = _decode_call(line)
                    if isinstance(call.request, p.Open):
                        return await self._open(call.request, writer)
                    is_a_worker = True
                    self._tasks.add(task := asyncio.create_task(self._answer(call, writer)))
                    task.add_done_callback(self._tasks.discard)
        finally:
            self._connections -= 1
            writer.close()
            if is_a_worker:
                await asyncio.sleep(0)  # Its last requests come first.
                self._discard_those_that_need_a_worker()
        return None

    async def _answer(self, call: p.Call, writer: asyncio.StreamWriter) -> None:
        try:
            reply = p.Reply(call.number, msgspec.Raw(_encode(await self._do(call.request))))
        except Exception as error:
            log.error("a request failed", request=type(call.request).__name__, exc_info=error)
            reply = p.Reply(
                call.number, error=f"{type(error).__name__}: {ascii(str(error))[:1000]}"
            )
        if not writer.is_closing():
            writer.write(_encode(reply) + b"\n")

    async def _open(self, request: p.Open, writer: asyncio.StreamWriter) -> None:
        with socket.fromfd(
            writer.get_extra_info("socket").fileno(), socket.AF_UNIX, socket.SOCK_STREAM
        ) as line:
            try:
                if (attempt := self._attempts.get(request.attempt)) is None:
                    raise Refused(f"{request.attempt[0]} is not running here.")
                with await attempt.open(request) as opened:
                    socket.send_fds(line, [_encode(p.Reply(0))], [opened.fileno()])
            except Refused as refusal:
                line.send(_encode(p.Reply(0, error=str(refusal))))

    def _greeting(self) -> p.Greeting:
        sandboxes = self._shared.sandboxes
        return p.Greeting(
            flaw=sandboxes.flaw,
            sandbox=sandboxes.version,
            holdings=[attempt.holding() for attempt in self._attempts.values()],
            limited_by=sandboxes.limited_by,
            pinned_by=sandboxes.pinned_by,
            no_cgroups=sandboxes.no_cgroups,
            no_seccomp=sandboxes.no_seccomp,
            no_containers=sandboxes.no_containers,
        )

    def _measure(self, room_bytes: dict[str, int]) -> p.Sizes:
        sizes = p.Sizes({}, {})
        for (job, _), attempt in self._attempts.items():
            if attempt.caps and not attempt.ended.done():
                attempt.caps.room_bytes = room_bytes.get(job, attempt.caps.room_bytes)
                sizes.unstored_bytes[job] = attempt.caps.last.unstored_bytes
                if usage := attempt.usage():
                    sizes.usage[job], sizes.memory_bytes[job] = usage, attempt.memory_bytes
        return sizes

    async def _do(self, request: p.Request) -> object:
        attempts = self._attempts
        match request:
            case p.Hello():
                await asyncio.gather(*self._discarding.values())
                return self._greeting()
            case p.Measure():
                return self._measure(request.room_bytes)
            case p.Quit():
                self._quit()
            case p.Make(attempt=key, plan=plan):
                attempts[key] = self._new(key, plan.log_bytes)
                return await attempts[key].make(plan)
            case p.Reopen(attempt=key):
                if key not in attempts:
                    (attempt := self._new(key, request.log_bytes)).reopen()
                    attempts[key] = attempt
                return attempts[key].holding()
            case p.Begin(attempt=key) | p.Wait(attempt=key):
                if isinstance(request, p.Begin) and not attempts[key].ended.done():
                    attempts[key].begin(request)
                return await asyncio.shield(attempts[key].ended)
            case p.End(attempt=key):
                attempts[key].end(request.ending, grace=request.grace)
            case p.Extend(attempt=key):
                attempts[key].extend(request)
            case p.Say(attempt=key):
                attempts[key].log.say(request.line)
            case p.CopyLog(attempt=key):
                attempts[key].copy_log(request)
            case p.Discard(attempt=key):
                await asyncio.shield(self._discard(key))
        return None


async def _run(home: Home, cache: Path, scratch: Scratch, name: str, listening: int) -> None:
    sandboxes = Sandboxes(home, cache, scratch.path, scratch.system_of(name))
    shared = Shared(sandboxes, PaidClock(), RealMemory(), ScratchDisk(scratch.path))
    await Keeper(name, scratch, shared).live(socket.socket(fileno=listening))


def main(root: str, cache: str, scratch: str, name: str, listening: str) -> None:
    home = Home(Path(root))
    logs.configure(home.logs / "keeper.jsonl", "keeper", quiet=True)
    with keepers.registered(home, name):
        arguments = home, Path(cache), Scratch(Path(scratch)), name, int(listening)
        anyio.run(_run, *arguments, backend_options={"use_uvloop": True})
