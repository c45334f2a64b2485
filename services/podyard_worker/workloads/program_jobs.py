"""A tenant's program as a job. The worker has a keeper run it, and stores what it leaves."""

import asyncio
import errno
import socket
import time
from collections.abc import Iterator
from contextlib import AsyncExitStack
from types import NoneType

import anyio
import msgspec
from msgspec.structs import replace

from podyard.base.errors import Code, PodyardError
from podyard.base.units import MIB, format_size
from podyard.folders.guarded import GuardedFolder
from podyard.messages.facts import Outcome, Usage
from podyard.messages.metrics import Series
from podyard.messages.programs import SILENCE_S, OpenStream
from podyard.messages.replies import Page
from podyard.messages.tasks import Command, Function
from podyard.messages.work import MAX_REASON, Ending
from podyard_worker.attempt.gangs import choose_rendezvous, copy_logs
from podyard_worker.attempt.machine import (
    SUCCESS,
    AttemptMachine,
    Collected,
    Failed,
    Phase,
    Ran,
    ending_at_the_limit,
)
from podyard_worker.keeper import protocol as p
from podyard_worker.logs import log_files
from podyard_worker.materials.store import AttemptFiles, Contents, Stretch
from podyard_worker.workloads.checkpoints import CheckpointFolder
from podyard_worker.workloads.outputs import Outputs, RankOutputs
from podyard_worker.workloads.program_plans import ProgramPlanner
from podyard_worker.workloads.recording import Recording
from podyard_worker.workloads.workload import Resources, TaskFailed, Workload

_SAVE_RECORDING_S = 30
_DESERTED_S = 35
"""A program with a door ends by itself once nobody talks to it. This is for one that is stuck."""
_DESERTED = Ending(
    Outcome.FAILED, "The program that started it has gone, and it did not end by itself."
)


class ProgramJob(Workload):
    task: Command | Function
    has_a_folder = True

    def __init__(self, machine: AttemptMachine, resources: Resources, files: AttemptFiles) -> None:
        super().__init__(machine, resources, files)
        self.awaits_its_owner = False
        """It takes a stream before it has started."""
        self._programs, self._rules = resources.programs, resources.programs.rules
        self._keepers = self._programs.keepers
        self._folder = self._keepers.scratch.of(machine.id)
        self._checkpoint = CheckpointFolder(machine, self._programs, files)
        self._planner = ProgramPlanner(
            machine, self._programs, self.driver, files, self._checkpoint, self._tell
        )
        self._hosts, self._mine = self._planner.hosts, self._planner.mine
        self._memo, self._made = p.Memo(), p.Made()
        self._resumed: p.Holding | None = None
        self._copying: asyncio.Task[None] | None = None
        self._callers: list[socket.socket] = []
        self._called = asyncio.Event()
        self._usage: Usage | None = None
        self._unkept_bytes = 0
        self._recording, self._recording_saved_s = Recording(), 0.0

    # Before the start

    async def prepare(self, held: AsyncExitStack) -> None:
        programs, count, flaw = self._programs, len(self._mine), self._programs.no_sandbox
        if self._rules.sandbox.enabled and flaw:
            raise TaskFailed(flaw)
        if count > programs.places:
            raise TaskFailed(
                f"It needs {count:,} sandboxes on one worker, whose real machine bears "
                f"{programs.places:,}. Ask for fewer hosts, or leave out --each-host."
            )
        self._planner.borrow(held)
        try:
            plan = await self._planner.plan(self.task, held)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            raise TaskFailed("Its worker's scratch disk is full, and has no room for it.") from None
        # Two gangs that each waited for room on the other's worker would wait for ever.
        if alone := count == len(self._hosts):
            self.doing = "Waiting for its worker to have room for another sandbox."
            await programs.wait_for_room(count)
        held.enter_context(programs.room(count))

        self.doing = "Making its sandbox."
        self._memo, self._made = plan.memo, await self._keepers.make(self.machine.id, plan)
        if self._made.flaw:
            raise TaskFailed(self._made.flaw)
        if self.task.on_each_host and self._mine[0] == 0:
            self.rendezvous = choose_rendezvous(self.files.bus, plan.layout.host_network, alone)
        if plan.has_door or plan.stdin:
            await self._await_the_owner()
        self.doing = None

    async def _await_the_owner(self) -> None:
        """Its owner may have died while it was queued, and then it must not start to cost."""
        self.awaits_its_owner, self.doing = True, "Waiting for the program that asked for it."
        with anyio.move_on_after(SILENCE_S):
            await self._called.wait()
            return
        raise TaskFailed("The program that asked for it has gone.", None, Outcome.STOPPED)

    def _tell(self, doing: str) -> None:
        self.doing = doing

    # The paid time

    def resume(self, held: AsyncExitStack) -> float:
        self._resumed = holding = self._keepers.found.pop(self.machine.id)
        self._memo, self._recording = holding.memo, Recording.load(self._folder.recording)
        self._planner.borrow(held, holding.memo.cores)
        held.enter_context(self._programs.cache.pinned(holding.memo.cached))
        held.enter_context(self._programs.room(len(self._mine)))
        return holding.run_s + (time.monotonic() - self._keepers.found_at) * (not holding.has_ended)

    async def run(self) -> Ran | Failed:
        machine = self.machine
        if machine.peers:
            copied = self._resumed.copied if self._resumed else {}
            self._copying = asyncio.create_task(
                copy_logs(machine, self.files, self._keepers, copied)
            )
        request = p.Wait(machine.id) if self._resumed else self._beginning()
        try:
            ended = await self._until_ended(request)
        finally:
            self._save_recording()
        ending = await self._planner.loan.explain(ended.ending)
        self._usage, self._unkept_bytes = self.usage(ended.usage), ended.unkept_bytes
        return Failed(ending, ended.run_s) if ending else Ran(ended.run_s)

    async def _until_ended(self, request: p.Wait | p.Begin) -> p.Ended:
        if self._checkpoint.is_shared and not self.task.has_door:
            return await self._keepers.ask(request, p.Ended)
        async with anyio.create_task_group() as beside:
            beside.start_soon(self._checkpoint.keep_saving)
            beside.start_soon(self._end_if_deserted)
            ended = await self._keepers.ask(request, p.Ended)
            beside.cancel_scope.cancel()
        return ended

    def usage(self, of_its_ranks: Usage | None) -> Usage | None:
        if self.machine.phase is not Phase.RUNNING:
            return self._usage
        cards = self._planner.loan.usage()
        return replace(of_its_ranks or Usage(), cards=cards) if cards else of_its_ranks

    def sample(self, run_s: float, cpu_s: float, memory_bytes: int | None) -> None:
        self._recording.add(run_s, cpu_s, memory_bytes)
        if hardware := self.resources.drivers.hardware():
            cards = (uuid for rank in self._mine for uuid in self._hosts[rank].cards)
            self._recording.add_cards(cards, hardware)
        if run_s > self._recording_saved_s + _SAVE_RECORDING_S:
            self._save_recording()

    def series(self) -> Series | None:
        if not self._recording.is_worth_keeping:
            return None
        return self._recording.series([self._hosts[rank] for rank in self._mine])

    def _save_recording(self) -> None:
        """For the worker's next process."""
        if self._recording.is_worth_keeping:
            self._recording.save(self._folder.recording)
            self._recording_saved_s = self._recording.run_s

    def halt(self, ending: Ending) -> bool:
        self._keepers.tell(p.End(self.machine.id, ending))
        return True

    def extend(self) -> None:
        grant = self.machine.grant
        self._keepers.tell(p.Extend(self.machine.id, grant.limit_s, ending_at_the_limit(grant)))

    def _beginning(self) -> p.Begin:
        grant, machine = self.machine.grant, self.machine
        self._planner.loan.start()
        if not machine.leads:
            self.rendezvous = machine.order.rendezvous
        environments = (
            self._planner.environment(rank, places, self.rendezvous, self._made.door_fd)
            for rank, places in zip(self._mine, self._made.places, strict=True)
        )
        ends_in_s = grant.ends_by and grant.ends_by - self.resources.clock.now()
        return p.Begin(
            machine.id, tuple(environments), grant.limit_s, ending_at_the_limit(grant), ends_in_s
        )

    async def _end_if_deserted(self) -> None:
        wanted_at = time.monotonic()
        while self.task.has_door:
            await anyio.sleep(1)
            self._callers = [each for each in self._callers if each.fileno() >= 0]
            if self._callers:
                wanted_at = time.monotonic()
            elif time.monotonic() - wanted_at > _DESERTED_S:
                self._keepers.tell(p.End(self.machine.id, _DESERTED, grace=False))

    # Looking in

    async def connect(self, to: OpenStream) -> socket.socket:
        if to.port is None and to.to is None and not self.task.has_door:
            raise PodyardError(Code.BAD_REQUEST, f"{self.job.job} has no such way in.")
        sock = await self._keepers.open(
            p.Open(self.machine.id, to.rank, to.port or to.to or "door")
        )
        if to.comes_first:
            self._callers.append(sock)
            self._called.set()
        return sock

    def read_log(self, offset: int) -> Page:
        return log_files.read_page(self._folder.path, self.machine.number, offset)

    def open_rank(self, number: int) -> GuardedFolder:
        return GuardedFolder(self._folder.of_rank(number))

    # Afterwards

    async def collect(self, ending: Ending) -> Collected:
        if self._copying:
            await self._copying
        self.doing = "Saving its checkpoint."
        checkpoint_bytes, remark = await self._checkpoint.finish()
        room_bytes = self._rules.limits.job_disk_mib * MIB
        if (quota_bytes := self.machine.assignment.room_bytes) is not None:
            room_bytes = max(0, min(room_bytes, quota_bytes))
        workers, is_gang = len({host.worker for host in self._hosts}), len(self._hosts) > 1
        outputs = Outputs(self.files, room_bytes, workers, self._tell)
        await outputs.store(
            [RankOutputs(self._folder.of_rank(n), n if is_gang else None) for n in self._mine]
        )
        for line in filter(None, [remark, *outputs.notes, outputs.flaw]):
            await self._keepers.ask(p.Say(self.machine.id, line), NoneType)
        if outputs.flaw and ending == SUCCESS:
            ending = Ending(Outcome.FAILED, outputs.flaw[:MAX_REASON])
        whole, series = log_files.read_whole(self._folder.path), self.series()
        return Collected(
            ending,
            log=await self.files.store(Contents(list(map(Stretch.of, whole.pieces)))),
            outputs=outputs.named,
            turns=await self.files.put([whole.turns]) if whole.turns else None,
            setting=self._memo.setting,
            bundles=outputs.bundles,
            gap=whole.gap,
            checkpoint_bytes=checkpoint_bytes,
            usage=self._usage,
            losses=tuple(self._losses(outputs)),
            series=(await self.files.put([msgspec.json.encode(series)]),) if series else (),
        )

    def _losses(self, outputs: Outputs) -> Iterator[str]:
        if self._checkpoint.last_save_failed:
            yield "Its last checkpoint could not be saved, and its log says why."
        # Many commands leave a cache or a log there, beside results that are larger and are kept.
        if isinstance(self.task, Command) and self._unkept_bytes > outputs.all_bytes:
            yield (
                f"It left {format_size(self._unkept_bytes)} in its working folder, which is not "
                "kept. Write results under $PODYARD_OUTPUT."
            )

    async def discard(self) -> None:
        if self._copying:
            self._copying.cancel()
        await self._keepers.discard(self.machine.id)
        if self.machine.phase is Phase.REPORTED and self.machine.order.started_at is None:
            await self._checkpoint.undo()
