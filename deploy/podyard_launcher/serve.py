"""One of a yard's processes, as the supervisor or a Procfile runs it."""

import os
import sys
from contextlib import suppress
from importlib import import_module
from itertools import count
from pathlib import Path
from typing import NoReturn

import anyio
import structlog

from podyard.base.errors import Code, PodyardError, either
from podyard.base.home import Home
from podyard.runtime import logs
from podyard.runtime.collector import paused_for_loading
from podyard.runtime.process import StopSignal
from podyard_launcher.cluster.membership import member_of
from podyard_launcher.home import addresses, bus_config, founding
from podyard_launcher.home.exposure import exposure_of, https_of, sign_own_certificate
from podyard_launcher.home.founding import Settings
from podyard_launcher.home.share import prepare_share
from podyard_launcher.supervision import processes
from podyard_launcher.tools import bubblewrap, nats_server

log = structlog.get_logger()


def serve_alone(home: Home, service: str, name: str | None, ports: tuple[int, int]) -> None:
    """With no `podyard up` to do it first, each process readies the home for itself."""
    fleet = os.environ.get("PODYARD_FLEET")
    share = prepare_share(home, Path(fleet) if fleet else None)
    name = (name or next(iter(share.workers), service)) if service == "worker" else service
    if name not in (share.workers if service == "worker" else share.services):
        runs = either(share.services + share.workers)
        raise PodyardError(Code.NOT_FOUND, f"This machine can run {runs}, not {name!r}.")
    if service == "worker":
        bubblewrap.provide(lambda news: print(news, file=sys.stderr))
    if share.address or service == "bus":
        address = share.address or addresses.choose_address(*ports, exposure_of(home))
        addresses.publish_address(home, address)
    if service == "gateway":
        sign_own_certificate(home, exposure_of(home))
    record = serve(home, service, name)
    if StopSignal.to_restart:
        processes.start_afresh(record)


def serve(home: Home, service: str, name: str) -> int:
    """Until it is asked to stop or to restart. Returns the descriptor of its record."""
    if service == "bus":
        _become_the_bus(home)
    others = {process.name for process in processes.running(home)}
    # A standby beside its leader has a log of its own.
    label = next(n for copy in count(1) if (n := name + f"+{copy}" * (copy > 1)) not in others)
    record = processes.register(home, service, label)
    logs.configure(home.logs / f"{label}.jsonl", service)
    if service != "worker":  # Tenants' programs would inherit it.
        _wait_for_a_turn()
    try:
        anyio.run(_run, home, service, name, backend_options={"use_uvloop": True})
    except Exception as error:
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, PodyardError):
            log.error("halted", cause=error.message)
            raise error from None
        log.error("crashed", exc_info=error)
        sys.exit(1)
    return record


async def _run(home: Home, service: str, name: str) -> None:
    with paused_for_loading():
        run = import_module(f"podyard_{service}.service").serve
    if service == "worker":
        await run(home, name)
    elif service == "capacity":
        from podyard_capacity.core import Declaration

        fleet, settings = founding.current_fleet(home), Settings.load(home)
        clustered = member_of(home) is not None
        await run(home, Declaration(fleet, settings.enrolments(home), settings.software, clustered))
    elif service == "billing":
        from podyard_launcher.admin import found_demo_org

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(found_demo_org, home)
            await run(home)
            tasks.cancel_scope.cancel()
    elif service == "gateway":
        await run(home, lambda: https_of(home, exposure_of(home), home.address()))
    else:
        await run(home)


def _wait_for_a_turn() -> None:
    """Every entry wakes every service. Under Linux's batch policy, one that wakes does not take the
    core from one that is in the middle of a turn. Its share of the processors is the same."""
    if sys.platform == "linux":
        with suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def _become_the_bus(home: Home) -> NoReturn:
    program = nats_server.locate(lambda news: print(news, file=sys.stderr))
    config = bus_config.write_config(home, home.address())
    processes.register(home, "bus", "bus")
    os.execv(program, [str(program), "--config", str(config)])


def main(service: str, name: str) -> None:
    processes.end_with_parent()
    try:
        serve(Home.locate(), service, name)
    except PodyardError as refusal:
        sys.exit(refusal.message)
