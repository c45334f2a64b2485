"""One attempt in its keeper: from its sandboxes' making until its worker has done with it."""

import asyncio
import socket
import time
from collections.abc import Coroutine
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import anyio
import structlog

from podyard.base.units import format_duration
from podyard.folders.guarded import remove_tree
from podyard.messages.facts import Outcome, Usage
from podyard.messages.requests import PAGE_BYTES
from podyard.messages.work import BOOKING_IS_OVER, MAX_REASON, AttemptId, Ending
from podyard_worker.keeper import disk_watch, leftovers, records, terminals
from podyard_worker.keeper import protocol as p
from podyard_worker.keeper.disk_watch import DiskCaps, ScratchDisk
from podyard_worker.keeper.ranks import Ranks, RealMemory
from podyard_worker.keeper.scratch import AttemptFolder
from podyard_worker.logs.gang_log import Writer
from podyard_worker.logs.log_files import LogWriter
from podyard_worker.paid_time import PaidClock
from podyard_worker.sandbox import CannotBeLaidOut, SandboxError, Sandboxes
from podyard_worker.threads import in_thread

_LOOK_S = 0.1
_REST = 20
"""A job's folders are left alone for this many times as long as they took to measure."""
_RECORD_AFTER_S = 1.0
"""Most attempts are discarded sooner, and cost no record."""
_DESERTED_S = 60
_MAX_COMMANDS = 64
_BOOKING_SLACK_S = 1.0
"""The worker, which knows the yard's time, comes first."""
_GONE = Ending(Outcome.LOST, "Its sandbox was lost, as when its machine restarts.")
_DISCARDED = Ending(Outcome.INTERRUPTED, "It was discarded.")

log = structlog.get_logger()


class Refused(Exception):
    """Of a stream. Its message is for the tenant."""


@dataclass(frozen=True)
class Shared:
    sandboxes: Sandboxes
    clock: PaidClock
    memory: RealMemory
    disk: ScratchDisk


class KeptAttempt:
    _plan: p.Plan
    _ranks: Ranks
    _limit: p.Begin | p.Extend

    def __init__(
        self, attempt: AttemptId, folder: AttemptFolder, log_bytes: int, shared: Shared
    ) -> None:
        self.id, self.log = attempt, LogWriter(folder.path, log_bytes)
        self.ended: asyncio.Future[p.Ended] = asyncio.get_running_loop().create_future()
        self.caps: DiskCaps | None = None
        self.outlives_its_worker = False
        self._folder, self._shared, self._memo = folder, shared, p.Memo()
        self._began_s = 0.0
        self._copied: dict[str, int] = {}
        self._peers: dict[tuple[str, int], Writer] = {}
        self._life: asyncio.Task[Any] | None = None
        self._making = anyio.CancelScope()
        self._streams: set[asyncio.Task[None]] = set()
        self._recording: asyncio.Task[None] | None = None
        self._record_timer: asyncio.TimerHandle | None = None

    def holding(self) -> p.Holding:
        is_over = self.ended.done()
        run_s = self.ended.result().run_s if is_over else self._shared.clock.now() - self._began_s
        return p.Holding(self.id, self._memo, run_s, self._copied, is_over)

    def usage(self) -> Usage | None:
        return Usage.total(rank.usage for rank in self._ranks.each.values())

    @property
    def memory_bytes(self) -> int:
        return self._ranks.real_bytes

    def reopen(self) -> None:
        self.log.go_on()
        self.outlives_its_worker = True
        if record := records.read(self._folder):
            self._memo, self._copied = record.holding.memo, record.holding.copied
        self.ended.set_result(record.ended if record else p.Ended(_GONE, 0))

    async def make(self, plan: p.Plan) -> p.Made:
        self._plan, self._memo, self._life = plan, plan.memo, asyncio.current_task()
        self._ranks = Ranks(plan, self.log, self._shared.memory)
        self.caps = DiskCaps(plan.disk, len(plan.ranks), self._shared.disk)
        for note in plan.notes:
            self.log.say(note)
        try:
            with self._making:
                return await self._ranks.make(self._shared.sandboxes, self._folder)
        except CannotBeLaidOut as refusal:
            return p.Made(flaw=str(refusal).encode(errors="backslashreplace").decode()[:MAX_REASON])
        except (SandboxError, OSError) as error:
            if "No space left" in str(error) or "quota exceeded" in str(error):
                return p.Made(flaw="Its worker's scratch disk is full, and has no room for it.")
            if any(volume.source in str(error) for volume in plan.layout.volumes):
                return p.Made(flaw=f"One of its volumes cannot be mounted ({error}).")
            raise
        return p.Made(flaw=_DISCARDED.reason)

    def begin(self, begin: p.Begin) -> None:
        self._began_s, self.outlives_its_worker = self._shared.clock.now(), not self._plan.has_door
        self._limit = begin
        self._life = asyncio.create_task(self._live(begin))

    def extend(self, extension: p.Extend) -> None:
        self._limit = extension

    def end(self, ending: Ending, *, grace: bool = True) -> None:
        if not self.ended.done():
            self._ranks.end(ending, grace=grace)

    def copy_log(self, copy: p.CopyLog) -> None:
        if copy.through > self._copied.get(copy.peer, 0):
            self._copied[copy.peer] = copy.through
            for stream, data in copy.pieces:
                self._peers.setdefault((copy.peer, stream), Writer(self.log)).write(stream, data)

    async def record(self) -> None:
        """Once it has ended."""
        if self._recording:
            await self._recording
        await in_thread(partial(records.write, self._folder, self.holding(), self.ended.result()))

    async def discard(self) -> None:
        self._making.cancel()
        if self._life:
            self.end(_DISCARDED, grace=False)
            await asyncio.wait([self._life])
            await self._close()
        if self._record_timer:
            self._record_timer.cancel()
        if self._recording:
            await self._recording
        if self.caps:
            self.caps.forget()
        self.log.close()
        await in_thread(partial(remove_tree, self._folder.path))

    # Its life

    async def _live(self, begin: p.Begin) -> None:
        ranks = self._ranks
        try:
            async with anyio.create_task_group() as watch:
                watch.start_soon(self._keep_watch, begin)
                await ranks.run(begin.environments)
                run_s = self._shared.clock.now() - self._began_s
                watch.cancel_scope.cancel()
            ending = self._with_its_cause(ranks.ending)
            await self._close()
            unkept_bytes = await self._clear_its_folders()
        except Exception as error:
            log.error("an attempt broke", job=self.id[0], exc_info=error)
            await self._close()
            cause = f"Its worker failed ({type(error).__name__}); see the yard's logs."
            ending, run_s, unkept_bytes = Ending(Outcome.LOST, cause), 0, 0
        self.ended.set_result(p.Ended(ending, run_s, self.usage(), unkept_bytes))
        self._record_timer = asyncio.get_running_loop().call_later(
            _RECORD_AFTER_S, self._record_now
        )

    def _record_now(self) -> None:
        write = partial(records.write, self._folder, self.holding(), self.ended.result())
        self._recording = asyncio.create_task(in_thread(write))

    async def _keep_watch(self, begin: p.Begin) -> None:
        await anyio.sleep(_LOOK_S)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._watch_the_disk)
            ranks, began_at, looks_past_the_end = self._ranks, time.monotonic(), 0
            while True:
                ranks.check_caps()
                if self._shared.clock.now() - self._began_s >= self._limit.limit_s:
                    ranks.end(self._limit.at_the_limit)
                if begin.ends_in_s is not None and time.monotonic() > began_at + begin.ends_in_s:
                    looks_past_the_end += 1
                if looks_past_the_end * _LOOK_S > _BOOKING_SLACK_S:
                    ranks.end(BOOKING_IS_OVER)
                if ranks.input and ranks.input.deserted_for_s() > _DESERTED_S:
                    waited = format_duration(_DESERTED_S)
                    gone = f"Its stdin was cut off, and nobody came back in {waited}."
                    ranks.end(Ending(Outcome.STOPPED, gone))
                await anyio.sleep(_LOOK_S)

    async def _watch_the_disk(self) -> None:
        assert self.caps
        first_at = time.monotonic()
        while True:
            began = time.monotonic()
            if breach := await self._judge_the_disk():
                self._ranks.fail(breach.reason, grace=breach.grace)
            took_s = time.monotonic() - began
            due = began + max(_REST * took_s, min((began - first_at) / 20, 1))
            await anyio.sleep(_LOOK_S + took_s)
            while time.monotonic() < due and not (breach or self.caps.disk_is_short()):
                await anyio.sleep(_LOOK_S)

    async def _judge_the_disk(self) -> disk_watch.Breach | None:
        assert self.caps
        plan, ranks = self._plan, self._ranks
        folders = [(self._folder.of_rank(n), rank.sandbox) for n, rank in ranks.each.items()]
        checkpoint = Path(plan.layout.checkpoint) if plan.disk.counts_checkpoint else None
        measure = partial(disk_watch.measure, folders, checkpoint, ranks.made_ns)
        return self.caps.judge(await in_thread(measure))

    def _with_its_cause(self, ending: Ending | None) -> Ending | None:
        """A job can fill the disk, and fail of that, between two looks."""
        assert self.caps
        if ending and ending.exit_code and self.caps.disk_is_short():
            reason = f"{ending.reason} Its worker's scratch disk is full."
            return Ending(ending.outcome, reason[-MAX_REASON:], ending.exit_code)
        return ending

    async def _clear_its_folders(self) -> int:
        """This makes room for storing its outputs. Returns the size of the work that is lost."""
        image, made_ns = self._plan.layout.given.get("image"), self._ranks.made_ns
        folders = [self._folder.of_rank(number) for number in self._ranks.each]
        work = next(iter(self._ranks.each.values())).sandbox.working_folder
        if not (image or self._plan.layout.container) and all(map(_had_no_work, folders)):
            return 0
        clear = partial(leftovers.clear, work=work, image=image, made_ns=made_ns)
        if left := await in_thread(lambda: [file for each in folders for file in clear(each)]):
            self.log.say(leftovers.remark_on(left))
        return sum(found.stat.st_size for found in left)

    async def _close(self) -> None:
        """A command that was entered ends with its sandbox, and its stream is told so."""
        if self._streams:
            await asyncio.wait(self._streams, timeout=0 if self._ranks.input else 1)
            for stream in self._streams:
                stream.cancel()
            await asyncio.gather(*self._streams, return_exceptions=True)
        await self._ranks.close()

    # Ways in

    async def open(self, request: p.Open) -> socket.socket:
        if self.ended.done() or (rank := self._ranks.each.get(request.rank)) is None:
            raise Refused(f"{self.id[0]} is not running here.")
        if isinstance(request.to, int):
            if connection := await rank.sandbox.dial(request.to):
                return connection
            raise Refused(f"Nothing in {self.id[0]} listens on port {request.to}.")
        ours, theirs = socket.socketpair()
        for end in (ours, theirs):  # Room for whole pages, where the kernel allows it.
            end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, PAGE_BYTES)
        try:
            self._serve(request, ours)
        except Refused:
            ours.close()
            theirs.close()
            raise
        return theirs

    def _serve(self, request: p.Open, sock: socket.socket) -> None:
        ranks = self._ranks
        if request.to == "door" and ranks.door:
            with sock:
                try:
                    socket.send_fds(ranks.door, [b"."], [sock.fileno()])
                except OSError:
                    raise Refused("It takes no more streams.") from None
            return
        sock.setblocking(False)
        if request.to == "stdin" and ranks.input:
            self._spawn(ranks.input.serve(sock))
        elif request.to == "exec" and len(self._streams) < _MAX_COMMANDS:
            self._spawn(terminals.serve_exec(sock, partial(ranks.enter, request.rank)))
        elif request.to == "exec":
            raise Refused(f"{self.id[0]} has {_MAX_COMMANDS} commands in it already.")
        else:
            raise Refused(f"{self.id[0]} has no such way in.")

    def _spawn(self, serving: Coroutine[Any, Any, None]) -> None:
        self._streams.add(task := asyncio.create_task(serving))
        task.add_done_callback(self._streams.discard)


def _had_no_work(rank_folder: Path) -> bool:
    with suppress(OSError):
        (rank_folder / "work").rmdir()
        return True
    return False
