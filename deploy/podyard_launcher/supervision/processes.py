"""Which of a home's processes are alive.

Each one keeps a record of itself locked. The lock dies with it, so a record is never mistaken for
a stranger that was later given the same id.
"""

import ctypes
import fcntl
import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

import msgspec

from podyard.base.errors import Code, PodyardError
from podyard.base.home import Home
from podyard.runtime import locked_records
from podyard.runtime.process import RESTART

SUPERVISOR = "supervisor"
PARENT = "PODYARD_PARENT"
"""Set to a process's id in the environment of a child that must not outlive it."""

_PR_SET_PDEATHSIG = 1


class Process(msgspec.Struct, frozen=True, order=True):
    service: str
    name: str
    pid: int
    since: float = 0.0
    """When it last started. Those of release 0.1.0 do not say."""


def register(home: Home, service: str, name: str) -> int:
    """Record this process until it ends, or closes the descriptor that this returns. The record
    lasts through an `exec`."""
    record = home.run / f"{name}.{os.getpid()}.pid"
    draft = record.with_suffix(".new")
    descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    os.set_inheritable(descriptor, True)
    os.write(descriptor, msgspec.json.encode(Process(service, name, os.getpid(), time.time())))
    draft.replace(record)
    return descriptor


def start_afresh(record: int) -> NoReturn:
    """Run this process's command again, on the code that is now installed. It keeps its id."""
    os.close(record)
    signal.signal(RESTART, signal.SIG_IGN)
    os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])


def running(home: Home) -> list[Process]:
    alive = locked_records.of_the_living(home.run.glob("*.pid"))
    return sorted(msgspec.json.decode(record, type=Process) for record in alive.values())


@contextmanager
def alone_in(home: Home) -> Iterator[None]:
    """Refuse if anything runs in the home, and keep others from starting it meanwhile."""
    with (home.run / "up.lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if running(home):
                raise BlockingIOError
        except BlockingIOError:
            raise PodyardError(
                Code.ALREADY_EXISTS,
                f"A yard is already running in {home.root}. `podyard down` stops it.",
            ) from None
        yield


def end(home: Home, which: list[Process], grace_s: float) -> None:
    """SIGTERM, and SIGKILL for any that is still there after `grace_s`."""
    for signals, wait_s in (((signal.SIGTERM, signal.SIGCONT), grace_s), ((signal.SIGKILL,), 10)):
        for process in set(which) & set(running(home)):
            for number in signals:
                with suppress(ProcessLookupError):
                    os.kill(process.pid, number)
        give_up = time.monotonic() + wait_s
        while set(which) & set(running(home)) and time.monotonic() < give_up:
            time.sleep(0.02)


def end_with_parent() -> None:
    """On Linux, get SIGTERM when the parent dies, even by SIGKILL."""
    parent = os.environ.pop(PARENT, None)
    if parent and sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)
        if os.getppid() != int(parent):
            sys.exit(0)


def python_module(module: str, *arguments: str) -> list[str]:
    # -P keeps the current folder, which may hold anything, off the import path.
    return [sys.executable, "-P", "-m", module, *arguments]


def yard_process(module: str, *arguments: str) -> list[str]:
    """The command that calls a module's `main`."""
    return python_module("podyard.runtime.start", module, *arguments)
