"""Bringing a whole yard up and down, restarting it, and changing its fleet."""

import asyncio
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from podyard.base.errors import Code, PodyardError
from podyard.base.home import Address, Home
from podyard.bus.connection import Bus
from podyard.bus.credentials import Credentials
from podyard.config.fleet import Fleet
from podyard.config.fleet_file import parse_fleet, read_fleet_text
from podyard.messages import api
from podyard.messages.events import SERVICES
from podyard.messages.facts import State
from podyard.messages.requests import ChangeFleet, ListJobs, Nothing
from podyard.runtime import keepers, logs
from podyard.runtime.process import RESTART
from podyard_launcher import admin
from podyard_launcher.cluster.membership import member_of
from podyard_launcher.home import addresses, founding, user_files
from podyard_launcher.home.exposure import Exposure, exposure_of, ready_the_certificate, remember
from podyard_launcher.home.share import Share, prepare_share
from podyard_launcher.supervision import processes
from podyard_launcher.supervision.processes import PARENT, SUPERVISOR
from podyard_launcher.supervision.start_watch import StartWatch
from podyard_launcher.tools import bubblewrap, nats_server, outbound
from podyard_launcher.tools.nats_server import Say

_START_S = 600.0
"""Long enough to rebuild every service's state from a large journal."""
_NEWS_S = 15.0
_KEEPERS_S = 20.0
"""Their commands have ten seconds to save in."""


@dataclass(frozen=True)
class Plan:
    fleet: Path | None = None
    workers: int | None = None
    port: int = 0
    http_port: int = 0
    detached: bool = False
    """The yard outlives the process that starts it."""
    quiet: bool = True
    exposure: Exposure | None = None
    """By default the last start's."""
    loopback: bool = False
    """Forget the last start's exposure."""


@dataclass(frozen=True)
class Yard:
    home: Home
    address: Address
    supervisor: subprocess.Popen[bytes]

    def is_there(self) -> bool:
        return self.supervisor.poll() is None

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
            outbound.provide(home, say)
        address = _take_an_address(home, plan, share)
        watch = StartWatch(home)
        yard = Yard(home, address, _spawn_supervisor(home, plan, program, watch.console))
        try:
            if share.address:
                await _until_started(
                    home, yard.is_there, 1 + len(share.services + share.workers), watch
                )
            else:
                await _until_working(home, yard.is_there, share, watch, say)
        except BaseException:
            yard.stop()
            raise
        return yard


def _take_an_address(home: Home, plan: Plan, share: Share) -> Address:
    """An exposure that is refused is not remembered."""
    if share.address and (plan.exposure or plan.loopback):
        raise PodyardError(
            Code.BAD_REQUEST,
            "This is one machine of many, so its cluster file says where it listens.",
        )
    exposure = None if plan.loopback else plan.exposure or exposure_of(home)
    address = share.address or addresses.choose_address(plan.port, plan.http_port, exposure)
    ready_the_certificate(home, exposure, address)
    if not share.address:
        remember(home, exposure)
    addresses.publish_address(home, address)
    if address.url.startswith("tls://"):
        user_files.update_directions(home)
    return address


def down(home: Home) -> bool:
    """Stop whatever runs in a home, whoever started it. False if nothing did."""
    found = bool(processes.running(home) or keepers.running(home))
    for services, grace_s in (([SUPERVISOR], 40), (["worker"], 20), (SERVICES, 5), (["bus"], 10)):
        processes.end(home, [p for p in processes.running(home) if p.service in services], grace_s)
    _end_keepers(home)
    home.address_file.unlink(missing_ok=True)
    home.restart_mark.unlink(missing_ok=True)
    return found


def _end_keepers(home: Home) -> None:
    """A worker tells its own to end, unless it has died."""
    for number, wait_s in ((signal.SIGTERM, _KEEPERS_S), (signal.SIGKILL, 5)):
        for pid in keepers.running(home):
            with suppress(ProcessLookupError):
                os.kill(pid, number)
                os.kill(pid, signal.SIGCONT)
        give_up = time.monotonic() + wait_s
        while keepers.running(home) and time.monotonic() < give_up:
            time.sleep(0.02)


async def restart(home: Home, say: Say) -> None:
    """Have this machine's processes start again, on the code that is now installed.

    Without the supervisor of `up`, each starts itself again, and the bus stays as it is.
    """
    if not (before := processes.running(home)):
        raise PodyardError(
            Code.NOT_RUNNING, f"Nothing is running in {home.root}. `podyard up` starts it."
        )
    if not all(process.since for process in before):
        raise PodyardError(
            Code.BAD_REQUEST,
            "Release 0.1.0 is running here, and its jobs cannot outlive it. This once, use "
            "`podyard down` and `podyard up`.",
        )
    share = prepare_share(home, None)
    if share.services:
        nats_server.locate(say)
        if exposure := exposure_of(home):
            ready_the_certificate(home, exposure, home.address())
    if share.workers:
        bubblewrap.provide(say)
    watch = StartWatch(home, keep_the_console=True)
    asked = [each for each in before if each.service == SUPERVISOR]
    asked = asked or [each for each in before if each.service != "bus"]
    home.restart_mark.touch()
    for process in asked:
        os.kill(process.pid, RESTART)

    def is_there() -> bool:
        return all(psutil.pid_exists(process.pid) for process in asked)

    def have_restarted() -> bool:
        return {each.pid for each in asked} <= {
            each.pid for each in set(processes.running(home)) - set(asked)
        }

    while is_there() and not have_restarted():
        await asyncio.sleep(0.02)
    if share.address:
        await _until_started(home, is_there, len(before), watch)
    elif len(before) > len(share.services):
        await _until_working(home, is_there, share, watch, say)


async def change_fleet(home: Home, path: Path) -> Fleet:
    """Of a running yard. A bad file changes nothing."""
    text = read_fleet_text(path)
    fleet = parse_fleet(text, str(path))
    async with admin.operate(home) as operator:
        if member_of(home) is None:
            founding.check_the_root(home, fleet)
        if fleet.volumes != (await operator.bus.ask(api.SHOW_FLEET, Nothing())).volumes:
            await _refuse_while_jobs_run(operator.bus)
        await operator.bus.ask(api.CHANGE_FLEET, ChangeFleet(fleet))
    if member_of(home) is None:
        founding.remember_fleet(home, path, text)
    return fleet


async def _refuse_while_jobs_run(bus: Bus) -> None:
    for state in (State.RUNNING, State.STARTING):
        for job in (await bus.ask(api.ALL_JOBS, ListJobs(state=state))).jobs:
            if job.command:
                raise PodyardError(
                    Code.IN_USE,
                    f"{job.id} is {state}, and would go on writing under the old root. Stop the "
                    "yard, copy the root again, and then start it with this fleet.",
                )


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


def _spawn_supervisor(
    home: Home, plan: Plan, program: Path | None, console_file: Path
) -> subprocess.Popen[bytes]:
    environment = os.environ | {"PODYARD_HOME": str(home.root)}
    if program:
        environment[nats_server.SETTING] = str(program)
    if not plan.detached:
        environment[PARENT] = str(os.getpid())
    with ExitStack() as files:
        console = None
        if plan.quiet:
            environment[logs.QUIET] = "1"
            console = files.enter_context(console_file.open("wb"))
        # In a session of its own, Ctrl-C does not reach the services before their turn.
        return subprocess.Popen(
            processes.yard_process("podyard_launcher.supervision.supervisor"),
            env=environment,
            cwd=home.root,
            stdin=subprocess.DEVNULL,
            stdout=console or subprocess.DEVNULL,
            stderr=console,
            start_new_session=True,
        )


async def _until_started(
    home: Home, is_there: Callable[[], bool], count: int, watch: StartWatch
) -> None:
    """Until the same processes have been there for long enough to have met a bad port or key."""
    seen: list[processes.Process] = []
    since = time.monotonic()
    while is_there():
        watch.check()
        if (alive := processes.running(home)) != seen:
            seen, since = alive, time.monotonic()
        if len(seen) >= count and time.monotonic() > since + 2:
            return
        await asyncio.sleep(0.1)
    raise watch.failure("it stopped at once.")


async def _until_working(
    home: Home, is_there: Callable[[], bool], share: Share, watch: StartWatch, say: Say
) -> None:
    writers = [*SERVICES, *(f"worker.{name}" for name in share.workers)]
    credentials, give_up = Credentials.load(home.operator_creds), time.monotonic() + _START_S
    problem, awaited, news_due = "it stopped at once.", "bus", time.monotonic() + _NEWS_S
    while is_there() and time.monotonic() < give_up:
        watch.check()
        if time.monotonic() > news_due:
            say(f"Still waiting for {awaited}. `podyard admin logs -f` shows what it is doing.")
            news_due = time.monotonic() + 2 * _NEWS_S
        try:
            async with await Bus.open(home.address().url, credentials, "podyard up") as bus:
                for awaited in writers:
                    await bus.ask(api.ping(awaited), Nothing(), patience_s=1)
            awaited = "the first org"
            if admin.demo_org_is_founded(home):
                return
        except PodyardError as error:
            problem = error.message
        await asyncio.sleep(0.05)
    raise watch.failure(problem)
