"""What an attempt runs, in the three steps that the worker times and reports."""

import asyncio
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from pathlib import Path

import anyio

from podyard.bus.files import Files
from podyard.messages.events import JobSubmitted
from podyard.messages.facts import File, Grant
from podyard.messages.tasks import Sleep
from podyard_worker.devices import Driver
from podyard_worker.machine import RealMachine


class TaskFailed(Exception):
    """The job itself has failed. Any other exception is the yard's fault, and is free."""


@dataclass(frozen=True)
class Means:
    """What a worker lends to all its attempts."""

    driver: Driver
    machine: RealMachine
    files: Files
    scratch: Path
    kernels_ready: asyncio.Event


@dataclass
class Workload:
    job: JobSubmitted
    grant: Grant
    means: Means
    log: bytearray = field(default_factory=bytearray)
    modelled_s: float | None = field(default=None, init=False)
    sharding: dict[str, int] | None = field(default=None, init=False)

    async def prepare(self, held: AsyncExitStack) -> None:
        """Fetch inputs and wait for room; `held` keeps it until the end. This is free."""

    async def run(self) -> None:
        """The paid time. A stop or the limit cancels it."""
        raise NotImplementedError

    async def outputs(self) -> dict[str, File]:
        """Store what it made, however it ended. This is free."""
        return {}

    def say(self, line: str) -> None:
        self.log += line.encode() + b"\n"


class Sleeper(Workload):
    async def run(self) -> None:
        assert isinstance(self.job.request.task, Sleep)
        self.say(f"sleeping for {self.job.request.task.seconds:g} s")
        await anyio.sleep(self.job.request.task.seconds)
