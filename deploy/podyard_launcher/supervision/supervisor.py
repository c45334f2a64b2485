"""Starts a yard's processes, restarts any that dies, and stops or restarts them all in order."""

import os
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import dataclass

import structlog

from podyard.base.home import Home
from podyard.runtime import logs
from podyard.runtime.process import RESTART
from podyard_launcher.home.share import share_of
from podyard_launcher.supervision import processes
from podyard_launcher.supervision.processes import PARENT, SUPERVISOR

DIED = "restarting a process that died"

_END = signal.SIGTERM
_STEADY_S = 10.0
_FALSE_STARTS = 4
_FULL_BYTES, _ROOMY_BYTES = 2**20, 4 * 2**20

log = structlog.get_logger()


@dataclass
class _Child:
    service: str
    name: str
    process: subprocess.Popen[bytes] | None = None
    started: float = 0.0
    due: float = 0.0
    failures: int = 0
    """In a row, each soon after its start, and by its own hand."""
    ever_steady: bool = False

    def tend(self) -> None:
        now = time.monotonic()
        if self.process is None:
            if now >= self.due:
                command = processes.yard_process("podyard_launcher.serve", self.service, self.name)
                environment = os.environ | {PARENT: str(os.getpid())}
                self.process, self.started = subprocess.Popen(command, env=environment), now
            return
        if now - self.started > _STEADY_S:
            self.failures, self.ever_steady = 0, True
        if (status := self.process.poll()) is not None:
            log.warning(DIED, process=self.name, of=self.service, status=status)
            self.failures += status > 0
            self.process, self.due = None, now + min(0.05 * 2**self.failures, 5)

    @property
    def cannot_start(self) -> bool:
        return self.failures >= _FALSE_STARTS and not self.ever_steady


def supervise(home: Home) -> int:
    record = processes.register(home, SUPERVISOR, SUPERVISOR)
    logs.configure(home.logs / f"{SUPERVISOR}.jsonl", SUPERVISOR)
    heard: set[int] = set()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, RESTART):
        signal.signal(number, lambda number, _: heard.add(number))

    share = share_of(home)
    services = [_Child(name, name) for name in share.services]
    bus, cores = services[:1], services[1:]
    workers = [_Child("worker", name) for name in share.workers]
    was_full = False
    try:
        while not heard:
            free = shutil.disk_usage(home.bus).free
            if was_full and free > _ROOMY_BYTES:
                # After a write that found no room, the bus stores nothing until it is restarted.
                log.warning("the disk has room again; restarting the bus")
                _stop([child.process for child in bus if child.process], 10)
            was_full = free < (_ROOMY_BYTES if was_full else _FULL_BYTES)
            for child in (*bus, *workers, *cores):
                child.tend()
                if child.cannot_start and not was_full:
                    log.error("giving up on a process that cannot start", process=child.name)
                    return 1
            time.sleep(0.05)
        if heard == {RESTART}:
            log.info("restarting")
            for group, grace_s, number in (
                (workers, 10, RESTART),
                (cores, 5, _END),
                (bus, 10, _END),
            ):
                _stop([child.process for child in group if child.process], grace_s, number)
        if heard == {RESTART}:
            processes.start_afresh(record)
        return 0
    finally:
        # Workers go first, while there is still a journal to take their last reports.
        for group, grace_s in ((workers, 20), (cores, 5), (bus, 10)):
            _stop([child.process for child in group if child.process], grace_s)
        home.address_file.unlink(missing_ok=True)


def _stop(group: list[subprocess.Popen[bytes]], grace_s: float, number: int = _END) -> None:
    for process in group:
        process.send_signal(number)
        process.send_signal(signal.SIGCONT)
    give_up = time.monotonic() + grace_s
    for process in group:
        try:
            process.wait(max(0, give_up - time.monotonic()))
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def main() -> None:
    processes.end_with_parent()
    sys.exit(supervise(Home.locate()))
