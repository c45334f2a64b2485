"""What an attempt runs, in the steps that the worker times and reports."""

import asyncio
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path

import anyio

from podyard.base.clock import Clock
from podyard.domain.job_logs import STDOUT, JobLog
from podyard.messages.facts import File, Outcome, Usage
from podyard.messages.metrics import Series
from podyard.messages.replies import Page
from podyard.messages.tasks import GroupInstance, Sleep, Task
from podyard.messages.work import Ending
from podyard_worker.attempt.handover import Handover
from podyard_worker.attempt.machine import AttemptMachine, Collected, Failed, Ran
from podyard_worker.devices.drivers import Drivers
from podyard_worker.devices.machine import RealMachine
from podyard_worker.materials.store import AttemptFiles
from podyard_worker.paid_time import PaidClock
from podyard_worker.workloads.programs import Programs


class TaskFailed(Exception):
    """The job itself has failed. Any other exception is the yard's fault, and is free."""

    def __init__(
        self, reason: str, exit_code: int | None = 1, outcome: Outcome = Outcome.FAILED
    ) -> None:
        super().__init__(reason)
        self.exit_code, self.outcome = exit_code, outcome


@dataclass(frozen=True)
class Resources:
    """What a worker lends to all its attempts."""

    drivers: Drivers
    machine: RealMachine
    scratch: Path
    kernels_ready: asyncio.Event
    programs: Programs
    clock: Clock
    paid_clock: PaidClock
    handover: Handover


class Workload:
    rendezvous: tuple[str, int] | None = None
    """Where its ranks meet. The lead chooses it while it prepares."""
    doing: str | None = None
    """For its owner, a sentence on a step that may take a while."""
    modelled_s: float | None = None
    sharding: dict[str, int] | None = None

    is_trivial = False
    """None of its steps waits for anything, or takes more than a moment."""
    has_a_folder = False
    """It must be discarded, once its report has been heard."""

    def __init__(self, machine: AttemptMachine, resources: Resources, files: AttemptFiles) -> None:
        self.machine, self.resources, self.files = machine, resources, files
        self.job, self.grant = machine.job, machine.grant
        self.driver = resources.drivers.of(self.grant)
        self.task: Task | GroupInstance = self.job.request.task
        """Whole but for its variables, from when it prepares."""
        self.log = JobLog()

    @property
    def needs_nothing(self) -> bool:
        """It reads no file, and waits for no room."""
        return self.is_trivial

    async def prepare(self, held: AsyncExitStack) -> None:
        """Fetch inputs and wait for room; `held` keeps it until the end. This is free."""

    def resume(self, held: AsyncExitStack) -> float:
        """Take it over from an earlier process, and say how long it has run."""
        raise NotImplementedError

    async def run(self) -> Ran | Failed | None:
        """The paid time. A stop or the limit halts it, or else cancels it."""
        raise NotImplementedError

    def halt(self, ending: Ending) -> bool:
        """Whether `run` will return by itself."""
        return False

    def extend(self) -> None:
        """Its limit has grown. Most workloads leave that to their machine."""

    async def collect(self, ending: Ending) -> Collected:
        """Store what it made, however it ended. This is free."""
        if ending.reason:
            self.say(ending.reason)
        return Collected(
            ending,
            outputs=await self.outputs(),
            log=await self.files.put([bytes(self.log.data)]),
            modelled_s=self.modelled_s,
            sharding=self.sharding,
        )

    def usage(self, of_its_ranks: Usage | None) -> Usage | None:
        """With what its devices tell."""
        return of_its_ranks

    def sample(self, run_s: float, cpu_s: float, memory_bytes: int | None) -> None:
        """Note what it is using now. Only a program is measured."""

    def series(self) -> Series | None:
        return None

    async def outputs(self) -> dict[str, File]:
        return {}

    async def discard(self) -> None:
        """End whatever of it still runs, and delete what it has on disk."""

    def say(self, line: str) -> None:
        self.log.write(STDOUT, line.encode() + b"\n")

    def read_log(self, offset: int) -> Page:
        return self.log.page(self.machine.number, offset)


class Idler(Workload):
    """Only holds its hosts: a group's instance, or those of a gang on which no rank runs."""

    needs_nothing = True
    _run_s = 0.0

    def resume(self, held: AsyncExitStack) -> float:
        """After a crash, an instance's time since it last vouched for it is free."""
        handed_over_s = self.resources.handover.take_run_s(self.machine.id)
        self._run_s = max(handed_over_s, self.machine.order.stood_s)
        return self._run_s

    async def run(self) -> None:
        await anyio.sleep_forever()


class Sleeper(Idler):
    async def run(self) -> None:
        assert isinstance(self.task, Sleep)
        self.say(f"sleeping for {self.task.seconds:g} s")
        await anyio.sleep(max(self.task.seconds - self._run_s, 0))
