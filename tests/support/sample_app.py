"""An app written for Modal, which the tests of the Python API call."""

import asyncio
import os
import signal
import threading
import time
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import podyard as modal

app = modal.App("sample", tags={"team": "vision"})


@dataclass
class Point:
    x: int
    y: int


class Refused(Exception):
    def __init__(self, status):
        super().__init__(f"status {status}")
        self.status = status


class NeedsTwo(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")


@dataclass(frozen=True)
class Frozen(Exception):
    step: int


def job():
    return os.environ.get("PODYARD_JOB")


def attempts_so_far(name):
    """It counts within one instance."""
    with Path(name).open("a") as tally:
        tally.write(".")
        return tally.tell()


@app.function(gpu=["L4:2", "T4"], env={"GREETING": "hello"}, max_containers=1)
def apply(function, /, *args, **kwargs):
    """One warm instance serves every test that needs nothing special."""
    return function(*args, **kwargs)


def surroundings():
    return os.environ["GREETING"], os.environ["CUDA_VISIBLE_DEVICES"], modal.is_local()


def mirror(point):
    return Point(point.y, point.x)


def refuse(status):
    try:
        return {}[status]
    except KeyError as error:
        raise Refused(status) from error


def raise_needs_two():
    raise NeedsTwo(1, 2)


def raise_frozen():
    raise Frozen(step=7)


def raise_local():
    class Local(Exception):
        unpicklable = threading.Lock()

    raise Local("here only")


def make_lock():
    return threading.Lock()


def call_others(n):
    handle = add.spawn(n, 1)
    return add.remote(n, n), list(add.map(range(n), range(n))), handle.get(), handle


def pass_on_a_failure():
    return add.remote(1, "one")


@app.function(max_containers=1)
async def add(a, b=0, *, scale=1):
    await asyncio.sleep(0)
    return (a + b) * scale


@app.cls(max_containers=1)
class Counter:
    start: int = modal.parameter(default=0)

    @modal.enter()
    async def load(self):
        self.entered = getattr(self, "entered", 0) + 1
        self.value, self.produced = self.start, 0

    @modal.exit()
    def save(self):
        Path(os.environ["PODYARD_OUTPUT"], "value.txt").write_text(str(self.value))

    @modal.method()
    def step(self):
        self.value += 1
        return self.value, self.entered, job()

    @modal.method()
    def flood(self):
        for self.produced in count(1):
            yield bytes(2**20)

    @modal.method()
    def progress(self):
        return self.produced

    @modal.method()
    async def countdown(self, n):
        for left in range(n, 0, -1):
            yield left
        raise ValueError("lift-off")

    @modal.method()
    async def doze(self):
        await asyncio.sleep(3600)


@app.cls()
class Broken:
    @modal.enter()
    def load(self):
        raise FileNotFoundError("weights.bin")

    @modal.method()
    def predict(self): ...


@app.function(
    timeout=1,
    startup_timeout=60,
    retries=modal.Retries(max_retries=1, initial_delay=0),
    max_containers=1,
)
def patient(function, *args):
    return function(*args)


def fail_times(name, times):
    if (attempt := attempts_so_far(name)) <= times:
        raise OSError(f"attempt {attempt}")
    return attempt


def hang_times(name, times):
    if (attempt := attempts_so_far(name)) <= times:
        time.sleep(3600)
    return attempt


@app.function(timeout=1, startup_timeout=60, max_containers=1)
def stubborn(hang):
    if hang:
        signal.signal(signal.SIGUSR1, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        time.sleep(3600)
    return job()


@app.function(max_containers=1, scaledown_window=1)
def fragile(status=None):
    if status:
        os._exit(status)
    return job()


@app.function(max_containers=2)
def nap(seconds):
    time.sleep(seconds)
    return job()


@app.function(timeout=1, startup_timeout=60)
def short_lived():
    return job()


@app.function(image="pyhton:base")
def in_unknown_image(): ...


@app.function(gpu="h100:12")
def on_no_host(): ...
