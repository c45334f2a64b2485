"""A worker on the bus: it joins, works until it leaves, and joins again if counted as lost."""

import math
import secrets
from contextlib import AsyncExitStack
from dataclasses import dataclass
from itertools import count

import anyio
import structlog
from anyio.abc import TaskGroup

from podyard.base.errors import Code, PodyardError
from podyard.bus.connection import Bus
from podyard.certificates.signing import Signer
from podyard.domain.container_images import own_architecture
from podyard.messages import api, work
from podyard.messages.api import Caller
from podyard.messages.facts import Usage
from podyard.messages.replies import Pong
from podyard.messages.requests import Nothing
from podyard.messages.work import AttemptId, Progress, Sources
from podyard.runtime.server import Server
from podyard_worker.attempt.executor import RealExecutor
from podyard_worker.attempt.machine import Phase
from podyard_worker.attempt.run import AttemptRun
from podyard_worker.keeper.protocol import Sizes
from podyard_worker.link import Link
from podyard_worker.visits import Visits
from podyard_worker.workloads.workload import Idler, Resources

_STAND_BY_S = 0.5
_LOOK_S = 1.0

log = structlog.get_logger()


@dataclass(frozen=True)
class Identity:
    name: str
    signer: Signer
    slot: str


class Worker:
    def __init__(
        self, identity: Identity, bus: Bus, resources: Resources, tasks: TaskGroup
    ) -> None:
        """Its attempts' steps run in `tasks`."""
        self._me, self._bus, self._resources = identity, bus, resources
        self._programs = resources.programs
        self._executor = RealExecutor(identity.name, "", identity.signer, bus, resources, tasks)
        self._shift, self._visits = self._executor.shift, Visits(identity.name, self._executor)
        self._shift.hardware = resources.drivers.hardware
        self._link: Link | None = None
        self._sight = self._programs.sight
        """As the scheduler knows it."""
        self.joined = anyio.Event()

    async def work(self) -> None:
        """Until it has left."""
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._visits.streams.close_the_silent, self._bus)
            while not self._shift.leaving:
                await self._work_a_shift()
            with anyio.move_on_after(1):
                await self._executor.until_nothing_is_dying()
            tasks.cancel_scope.cancel()

    async def leave(self, patience_s: float) -> None:
        """Have the scheduler recall its attempts, and wait until they have reported."""
        self._shift.leaving = True
        if self._link:
            self._link.leave()
            with anyio.move_on_after(patience_s):
                while self._bus.nats.is_connected:  # `work` returns once it may go.
                    await anyio.sleep(0.1)

    def hand_over(self) -> None:
        """To its next process. Its keepers need no telling."""
        now, runs = self._executor.now(), self._executor.runs()
        idlers = (run.machine for run in runs if isinstance(run.workload, Idler))
        running = {each.id: each.run_s(now) for each in idlers if each.phase is Phase.RUNNING}
        self._resources.handover.leave(running)

    async def _work_a_shift(self) -> None:
        async with AsyncExitStack() as cleanup, anyio.create_task_group() as tasks:
            kept = self._shift.begin_anew(secrets.token_hex(4))
            await (link := Link(self._bus, self._executor, self._resources.drivers)).listen(cleanup)
            await self._join(
                [*kept, *self._programs.keepers.found, *self._resources.handover.began_at]
            )
            self._link, name = link, self._me.name
            server = Server(self._bus, tasks, cleanup, lambda: self._programs.rules.limits)
            await server.answer(api.ping(f"worker.{name}"), self._ping)
            await server.answer(work.sweep_cache(name), self._sweep_cache)
            await self._visits.serve(server)
            tasks.start_soon(self._tell_of_folders)
            tasks.start_soon(self._tell_of_progress, link)
            self.joined.set()
            await link.keep_up()
            self._link = None
            tasks.cancel_scope.cancel()

    async def _join(self, kept: list[AttemptId]) -> None:
        for tries in count():
            try:
                if await self._ask_to_join(kept):
                    log.info("joined", incarnation=self._shift.incarnation, kept=len(kept))
                    self._resources.handover.restarted = False
                    return
                if kept:  # A standby has its hosts, and its jobs have been given up.
                    await self._end_everything()
                    kept = []
            except PodyardError as refusal:
                if refusal.code != Code.NOT_FOUND:
                    raise
                if tries == 30:
                    log.warning("not enrolled", cause=refusal.message)
            await anyio.sleep(min(0.05 * (tries + 1), _STAND_BY_S))

    async def _ask_to_join(self, kept: list[AttemptId]) -> bool:
        me, resources, sight = self._me, self._resources, self._programs.sight
        request = work.Join(
            incarnation=self._shift.incarnation,
            slot=me.slot,
            public_key=me.signer.public_key,
            software=resources.drivers.software,
            memory_bytes=resources.machine.memory_bytes,
            no_sandbox=self._programs.no_sandbox,
            architecture=own_architecture(),
            no_containers=self._programs.keepers.greeting.no_containers,
            root_mark=sight.root_mark,
            folders=sight.folders,
            kept=tuple(kept),
            restarted=resources.handover.restarted,
        )
        standing = await self._bus.ask(
            work.JOIN, request, math.inf, subject=work.JOIN.sent_by(me.name)
        )
        self._sight = sight
        return standing.joined

    async def _end_everything(self) -> None:
        self._shift.end()
        self._resources.handover.keep_only(())
        for attempt in list(self._programs.keepers.found):
            await self._programs.keepers.discard(attempt)
        await self._executor.until_nothing_is_dying()

    async def _tell_of_folders(self) -> None:
        while True:
            await self._programs.until_the_sight_is_not(self._sight)
            try:
                await self._ask_to_join(list(self._shift.attempts))
            except PodyardError:  # An upgrade has left it behind.
                return

    async def _tell_of_progress(self, link: Link) -> None:
        """Of the jobs that take a while."""
        seen_before: set[AttemptId] = set()
        while True:
            await anyio.sleep(_LOOK_S)
            runs = [run for run in self._executor.runs() if run.workload.has_a_folder]
            lasting = [run for run in runs if run.machine.id in seen_before]
            sizes = await self._programs.keepers.measure(link.room_bytes) if lasting else Sizes({})
            self._shift.progress = {
                run.machine.job.job: Progress(
                    doing=run.workload.doing,
                    unstored_bytes=sizes.unstored_bytes.get(run.machine.job.job, 0),
                    has_ended=run.machine.phase is Phase.COLLECTING,
                    usage=run.workload.usage(sizes.usage.get(run.machine.job.job)),
                )
                for run in lasting
            }
            self._sample(lasting, sizes)
            seen_before = {run.machine.id for run in runs}

    def _sample(self, runs: list[AttemptRun], sizes: Sizes) -> None:
        now = self._executor.now()
        for run in runs:
            if run.machine.phase is Phase.RUNNING:
                job = run.machine.job.job
                cpu_s = sizes.usage.get(job, Usage()).cpu_s
                run.workload.sample(run.machine.run_s(now), cpu_s, sizes.memory_bytes.get(job))

    async def _ping(self, _: Caller, __: Nothing) -> Pong:
        if not (self._resources.kernels_ready.is_set() and self._resources.drivers.has_settled):
            raise PodyardError(Code.UNAVAILABLE, f"worker.{self._me.name} is still starting.")
        return Pong()

    async def _sweep_cache(self, _: Caller, stale: Sources) -> Sources:
        return Sources(await self._programs.cache.sweep(set(stale.sources)))
