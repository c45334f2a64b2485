"""Bringing a whole yard up and down."""

import asyncio
import os
import subprocess
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from podyard import logs
from podyard.bus.connection import Bus
from podyard.bus.credentials import Credentials
from podyard.errors import Code, PodyardError
from podyard.home import Address, Home
from podyard.messages import api
from podyard.messages.requests import Nothing
from podyard_launcher import admin, bubblewrap, bus_config, founding, nats_server, processes
from podyard_launcher.nats_server import Say
from podyard_launcher.processes import PARENT, SUPERVISOR
from podyard_launcher.share import CORES, Share, prepare_share

_START_S = 600.0
"""Long enough to rebuild every service's state from a large journal."""
_CONSOLE = "console.txt"


@dataclass(frozen=True)
class Plan:
    fleet: Path | None = None
    workers: int | None = None
    port: int = 0
    http_port: int = 0
    detached: bool = False
    """The yard outlives the process that starts it."""
    quiet: bool = True


@dataclass(frozen=True)
class Yard:
    home: Home
    address: Address
    supervisor: subprocess.Popen[bytes]

    def stop(self) -> None:
        self.supervisor.terminate()
        down(self.home)
        self.supervisor.wait()


async def up(home: Home, plan: Plan, say: Say) -> Yard:
    """Return once every service is working. If that fails, nothing is left running.

    One machine of many cannot wait for that, as the others may start later.
    """
    founding.make_folders(home)
    with processes.alone_in(home):
        share = prepare_share(home, plan.fleet, plan.workers)
        program = nats_server.locate(say) if share.services else None
        if share.workers:
            bubblewrap.provide(say)
        address = share.address or bus_config.choose_address(plan.port, plan.http_port)
        bus_config.publish_address(home, address)
        yard = Yard(home, address, _spawn_supervisor(home, plan, program))
        try:
            await (_until_started(yard, share) if share.address else _until_working(yard, share))
        except BaseException:
            yard.stop()
            raise
        return yard


def down(home: Home) -> bool:
    """Stop whatever runs in a home, whoever started it. False if nothing did."""
    found = bool(processes.running(home))
    for services, grace_s in (([SUPERVISOR], 40), (["worker"], 20), (CORES, 5), (["bus"], 10)):
        processes.end(home, [p for p in processes.running(home) if p.service in services], grace_s)
    home.address_file.unlink(missing_ok=True)
    return found


@asynccontextmanager
async def throwaway(say: Say, fleet: str | None = None, workers: int = 1) -> AsyncIterator[Yard]:
    """A yard in a temporary home, on free ports. `fleet` is the text of a fleet file."""
    with tempfile.TemporaryDirectory(prefix="podyard-") as folder:
        fleet_file = Path(folder, "given.toml") if fleet else None
        if fleet_file and fleet:
            fleet_file.write_text(fleet)
        yard = await up(Home(Path(folder)), Plan(fleet_file, workers), say)
        try:
            yield yard
        finally:
            yard.stop()


def _spawn_supervisor(home: Home, plan: Plan, program: Path | None) -> subprocess.Popen[bytes]:
    environment = os.environ | {"PODYARD_HOME": str(home.root)}
    if program:
        environment[nats_server.SETTING] = str(program)
    if not plan.detached:
        environment[PARENT] = str(os.getpid())
    with ExitStack() as files:
        console = None
        if plan.quiet:
            environment[logs.QUIET] = "1"
            console = files.enter_context((home.logs / _CONSOLE).open("wb"))
        # In a session of its own, Ctrl-C does not reach the services before their turn.
        return subprocess.Popen(
            processes.python_module("podyard_launcher.supervisor"),
            env=environment,
            cwd=home.root,
            stdin=subprocess.DEVNULL,
            stdout=console or subprocess.DEVNULL,
            stderr=console,
            start_new_session=True,
        )


async def _until_started(yard: Yard, share: Share) -> None:
    """Until the same processes have been there for long enough to have met a bad port or key."""
    seen: list[processes.Process] = []
    since = time.monotonic()
    while yard.supervisor.poll() is None:
        if (alive := processes.running(yard.home)) != seen:
            seen, since = alive, time.monotonic()
        if len(seen) > len(share.services + share.workers) and time.monotonic() > since + 2:
            return
        await asyncio.sleep(0.1)
    raise _failure(yard, "it stopped at once.")


async def _until_working(yard: Yard, share: Share) -> None:
    writers = [*CORES, *(f"worker.{name}" for name in share.workers)]
    credentials, give_up = Credentials.load(yard.home.operator_creds), time.monotonic() + _START_S
    problem = "it stopped at once."
    while yard.supervisor.poll() is None and time.monotonic() < give_up:
        try:
            async with await Bus.open(yard.address.url, credentials, "podyard up") as bus:
                for writer in writers:
                    await bus.ask(api.ping(writer), Nothing(), patience_s=1)
            if admin.demo_org_is_founded(yard.home):
                return
        except PodyardError as error:
            problem = error.message
        await asyncio.sleep(0.05)
    raise _failure(yard, problem)


def _failure(yard: Yard, problem: str) -> PodyardError:
    console = yard.home.logs / _CONSOLE
    said = console.read_text(errors="replace").strip().splitlines() if console.exists() else []
    return PodyardError(
        Code.CANNOT_START,
        f"The yard did not start: {said[-1] if said else problem} `podyard admin logs` has more.",
    )
