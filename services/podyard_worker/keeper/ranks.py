"""An attempt's sandboxes on one worker: one for each of its ranks here, watched to their end."""

import asyncio
import signal
import socket
import time
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from functools import partial

import anyio
from anyio.abc import TaskGroup

from podyard.base.units import format_duration, format_size
from podyard.messages.facts import Outcome, Usage
from podyard.messages.terminal import Terminal
from podyard.messages.work import MAX_REASON, Ending
from podyard_worker.keeper import scripts
from podyard_worker.keeper.protocol import Made, Plan, RankPlan
from podyard_worker.keeper.scratch import AttemptFolder
from podyard_worker.keeper.terminals import JobInput
from podyard_worker.logs.gang_log import Labeller, Writer
from podyard_worker.logs.log_files import LogWriter
from podyard_worker.sandbox import Sandbox, Sandboxes
from podyard_worker.sandbox.entered import Entered

_DIAGNOSIS_S = 2
"""What a job has left running can hold up the shell that looks at its script."""
_OWNER_S = 2
"""How long a command waits to be told the size of its terminal."""


@dataclass
class Rank:
    plan: RankPlan
    sandbox: Sandbox
    env: dict[str, str] = field(default_factory=dict)
    streams: dict[int, tuple[Labeller, Writer]] = field(default_factory=dict)
    """In a gang, the way from each stream into the log."""
    usage: Usage | None = None


class RealMemory:
    """What all of a keeper's jobs share."""

    def __init__(self) -> None:
        self.held_bytes: dict[object, int] = {}

    def must_give_way(self, job: object, real_bytes: int, most_bytes: int) -> bool:
        """Whether jobs together take more than there is, and this one takes the most."""
        self.held_bytes[job] = real_bytes
        all_jobs = self.held_bytes.values()
        return sum(all_jobs) > most_bytes and real_bytes == max(all_jobs)


class Ranks:
    def __init__(self, plan: Plan, log: LogWriter, memory: RealMemory) -> None:
        self.each: dict[int, Rank] = {}
        self.ending: Ending | None = None
        """The first cause to end it, unless that is its success."""
        self.door: socket.socket | None = None
        self.input = JobInput() if plan.stdin else None
        self.made_ns = 0
        self.real_bytes = 0
        """As of the last check of its caps."""
        self._plan, self._log, self._memory = plan, log, memory
        self._running = anyio.CancelScope()
        self._has_finished = False
        self._held = AsyncExitStack()

    async def make(self, sandboxes: Sandboxes, folder: AttemptFolder) -> Made:
        plan, held, door, network, places = self._plan, self._held, None, None, []
        if plan.has_door:
            self.door, theirs = map(held.enter_context, socket.socketpair())
            self.door.setblocking(False)
            door = theirs.fileno()
        if plan.layout.outbound:
            network = await sandboxes.outbound_network(held, plan.layout.outbound, self._log.say)
        elif len(plan.ranks) > 1 and not plan.layout.host_network:
            network = await sandboxes.shared_network(held)
        for rank in plan.ranks:
            own = folder.of_rank(rank.number)
            sandbox, seen = await sandboxes.make(held, plan.layout, rank.caps, own, network, door)
            self.each[rank.number] = Rank(rank, sandbox)
            places.append(seen)
        self.made_ns = time.time_ns()
        return Made(tuple(places), door)

    async def run(self, environments: Sequence[dict[str, str]]) -> None:
        """When this returns, no process is left and all output is in the log."""
        async with anyio.create_task_group() as relays:
            with self._running:
                async with anyio.create_task_group() as ranks:
                    for rank, env in zip(self.each.values(), environments, strict=True):
                        rank.env = env
                        ranks.start_soon(self._run_rank, rank, relays)
            self._has_finished = True
            await self._end_the_rest()
        for rank in self.each.values():
            for stream, (labeller, writer) in rank.streams.items():
                writer.write(stream, labeller.finish())

    def end(self, ending: Ending, *, grace: bool = True) -> None:
        if not self._has_finished:
            self.ending = self.ending or ending
        self._running.cancel()
        for rank in () if grace else self.each.values():
            rank.sandbox.kill_now()

    def fail(self, reason: str, exit_code: int | None = None, *, grace: bool = True) -> None:
        # It may quote a tenant's file name, which may be long, and need not be text.
        reason = reason.encode(errors="backslashreplace").decode()[:MAX_REASON]
        self.end(Ending(Outcome.FAILED, reason, exit_code), grace=grace)

    def check_caps(self) -> None:
        """A job that has passed one of these gets no grace."""
        real_bytes = 0
        for rank in self.each.values():
            if (use := rank.sandbox.use()) is None:
                continue
            rank.usage = Usage(use.cpu_s, use.peak_bytes)
            real_bytes += use.real_bytes
            if use.breach:
                self.fail(f"{rank.plan.name} {use.breach}.", grace=False)
        self.real_bytes, most_bytes = real_bytes, self._plan.memory_bytes
        if most_bytes and self._memory.must_give_way(self, real_bytes, most_bytes):
            held = format_size(real_bytes)
            self.fail(
                f"Its worker ran out of real memory, of which it held the most: {held}.",
                grace=False,
            )

    async def enter(self, number: int, argv: tuple[str, ...], terminal: Terminal | None) -> Entered:
        rank = self.each[number]
        return await rank.sandbox.enter(argv, rank.env, terminal)

    async def close(self) -> None:
        self._memory.held_bytes.pop(self, None)
        await self._held.aclose()

    async def _run_rank(self, rank: Rank, relays: TaskGroup) -> None:
        sandbox, argv = rank.sandbox, self._plan.argv
        if self.input:
            status = await self._run_with_input(rank, self.input, relays)
        else:
            with anyio.CancelScope(shield=True):
                await sandbox.start(argv, rank.env, partial(self._hear, rank))
            status = await sandbox.status()
        self.check_caps()
        flaw, look = None, partial(sandbox.look_up, search_path=rank.env["PATH"])
        with anyio.move_on_after(_DIAGNOSIS_S):
            if sandbox.missing:
                flaw = await scripts.why_missing(argv[0], look)
            else:
                flaw = await scripts.find_flaw(argv, status, look)
        flaw = scripts.why_not_made(argv, status, self._plan.unlisted_scripts) or flaw
        cause = f" {flaw}" if flaw else ""
        if sandbox.missing:
            where = f"in the image {self._plan.image} or on its PATH"
            self.fail(f"There is no command {argv[0][:200]!r} {where}.{cause}", status)
        elif status:
            self.fail(f"{rank.plan.name} {_how_it_ended(status)}.{cause}", status)
        await sandbox.kill()
        if flaw and not status and rank.plan.number == 0:
            self._log.say(flaw)

    async def _run_with_input(self, rank: Rank, stdin: JobInput, relays: TaskGroup) -> int:
        """Its output is relayed by a task that outlasts a stop, so that its last words arrive."""
        status: asyncio.Future[int] = asyncio.get_running_loop().create_future()

        async def hear(stream: int, data: bytes) -> None:
            self._hear(rank, stream, data)

        async def relay() -> None:
            status.set_result(await command.relay(hear))

        with anyio.move_on_after(_OWNER_S):
            await stdin.has_an_owner.wait()
        terminal = stdin.terminal if self._plan.stdin == "terminal" else None
        with anyio.CancelScope(shield=True):
            command = await self.enter(rank.plan.number, self._plan.argv, terminal)
        self._held.push_async_callback(command.close)
        stdin.command.set_result(command)
        relays.start_soon(relay)
        return await asyncio.shield(status)

    async def _end_the_rest(self) -> None:
        if living := [rank.sandbox for rank in self.each.values() if rank.sandbox.alive]:
            with anyio.move_on_after(grace_s := self._plan.grace_s) as grace:
                async with anyio.create_task_group() as ranks:
                    for sandbox in living:
                        ranks.start_soon(sandbox.terminate)
            for sandbox in living:
                await sandbox.kill()
            if grace.cancelled_caught:
                self._log.say(
                    f"it was killed, {format_duration(grace_s)} after SIGTERM. If it needs longer "
                    "to save, the operator can raise stop_grace_s."
                )

    def _hear(self, rank: Rank, stream: int, data: bytes) -> None:
        if not self._plan.is_gang:
            self._log.write(stream, data)
            return
        if stream not in rank.streams:
            rank.streams[stream] = Labeller(rank.plan.number), Writer(self._log)
        labeller, writer = rank.streams[stream]
        writer.write(stream, labeller.feed(data))


def _how_it_ended(status: int) -> str:
    with suppress(ValueError):
        return f"exited with status {status}, as after {signal.Signals(status - 128).name}"
    return f"exited with status {status}"
