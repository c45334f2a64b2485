"""`podyard up`, `restart`, `down` and `serve`."""

import asyncio
import signal
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter, validators

from podyard import __version__
from podyard.base.errors import Code, PodyardError
from podyard.base.home import Home
from podyard.config.fleet_file import load_fleet
from podyard.messages import api
from podyard.messages.facts import State
from podyard.messages.requests import ListJobs, Nothing
from podyard.runtime import keepers
from podyard_cli import output
from podyard_cli.options import WHOLE, Json, Whole, Yes
from podyard_cli.yard.discover import write_this_machine
from podyard_launcher import yard as launcher
from podyard_launcher.admin import operate
from podyard_launcher.cluster.cluster_file import HTTP_PORT, HTTPS_PORT, PORT
from podyard_launcher.cluster.membership import member_of
from podyard_launcher.home.exposure import Exposure
from podyard_launcher.home.founding import current_fleet
from podyard_launcher.serve import serve_alone
from podyard_launcher.supervision import processes
from podyard_launcher.tools import outbound

_NAMED, _ASKING_S = 10, 2.0

Port = Annotated[
    Whole, Parameter(env_var="PODYARD_PORT", help="The bus's port; 0 picks a free one.")
]
HttpPort = Annotated[
    Whole, Parameter(env_var="PODYARD_HTTP_PORT", help="The gateway's port; 0 picks a free one.")
]


@Parameter(name="*", group="On the network")
@dataclass(frozen=True, kw_only=True)
class _NetworkOptions:
    host: str | None = None
    """Serve other machines, with TLS, at this name or address. Later starts keep all of these."""
    bind: str | None = None
    """Where to listen, such as `0.0.0.0`, if that is not --host."""
    https_port: Whole | None = None
    """The gateway's port there: 8443 by default, and 0 picks a free one."""
    certificate: Path | None = None
    """Your own for HTTPS, in PEM, with any intermediates. By default the yard signs one."""
    key: Path | None = None
    """That certificate's private key."""
    loopback: Annotated[bool, Parameter(show_default=False)] = False
    """Take the yard off the network again."""

    def exposure(self) -> Exposure | None:
        if self.host is None:
            if self != _NetworkOptions(loopback=self.loopback):
                raise PodyardError(
                    Code.BAD_REQUEST, "--bind, --https-port, --certificate and --key need --host."
                )
            return None
        if self.loopback:
            raise PodyardError(Code.BAD_REQUEST, "Give --host or --loopback, not both.")
        exposure = Exposure(
            host=self.host,
            bind=self.bind or self.host,
            https_port=HTTPS_PORT if self.https_port is None else self.https_port,
            certificate=str(self.certificate.absolute()) if self.certificate else None,
            key=str(self.key.absolute()) if self.key else None,
        )
        exposure.check()
        return exposure


_AS_BEFORE = _NetworkOptions()


async def up(
    *,
    fleet: Annotated[Path | None, Parameter(env_var="PODYARD_FLEET")] = None,
    this_machine: bool = False,
    workers: Annotated[
        int | None, WHOLE, Parameter(validator=validators.Number(gte=1, lte=64))
    ] = None,
    port: Port = PORT,
    http_port: HttpPort = HTTP_PORT,
    network: _NetworkOptions = _AS_BEFORE,
    detach: bool = False,
    json: Json = False,
) -> None:
    """Start the bus and every service, and restart any that dies.

    They listen on loopback, unless this start or an earlier one was given --host.
    After `podyard join` it starts this machine's share instead, where the cluster file says.

    Example: `podyard up --detach`

    Parameters
    ----------
    fleet
        A fleet file. By default the last start's, or the built-in fleet. A yard that is running
        takes it up with no restart.
    this_machine
        Take the fleet that `podyard discover` prints: this machine's real cores and cards, free.
    workers
        How many worker processes divide the hosts. By default the last start's, or 1.
    detach
        Return once it is working, and leave it running until `podyard down`.
    """
    home, exposure = Home.locate(), network.exposure()
    if this_machine:
        if fleet or member_of(home):
            raise PodyardError(
                Code.BAD_REQUEST,
                "--this-machine makes a whole fleet, so it goes with no other, nor with a machine "
                "that has joined a yard. Add what `podyard discover` prints to that fleet's file.",
            )
        fleet = await write_this_machine(home)
    for name, folder in load_fleet(fleet).folders.items() if fleet else ():
        if not Path(folder.path).is_dir():
            output.tell(f"note: [folders.{name}] is {folder.path}, which is no folder here.")
    if fleet and workers is None and network == _AS_BEFORE and processes.running(home):
        hosts = sum(1 for _ in (await launcher.change_fleet(home, fleet)).host_names())
        outbound.provide(home, output.tell)
        if json:
            output.print_json(home.address())
        output.tell(
            f"The running yard has taken up {fleet}, with {hosts:,} host{'s' * (hosts != 1)}."
        )
        return
    plan = launcher.Plan(
        fleet,
        workers,
        port,
        http_port,
        detached=detach,
        quiet=detach,
        exposure=exposure,
        loopback=network.loopback,
    )
    yard = await launcher.up(home, plan, output.tell)
    if json:
        output.print_json(yard.address)
    else:
        output.show_fields(
            {
                "bus": yard.address.url,
                "http": yard.address.http_url,
                "https": yard.address.https_url,
                "home": str(home.root),
            }
        )
    what = f"{member.name} has started" if (member := member_of(home)) else "The yard is up"
    output.tell(f"{what}. {'`podyard down`' if detach else 'Ctrl-C'} stops it.")
    if home.login.exists():
        output.tell("note: Commands here act as your login. `podyard whoami` shows it.")
    if member is None and any(block.physical for block in current_fleet(home).blocks):
        await _tell_of_unsold_hosts(home)
    if detach:
        return
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, yard.supervisor.terminate)
    if await asyncio.to_thread(yard.supervisor.wait):
        yard.stop()
        raise PodyardError(Code.CANNOT_START, "The yard has failed. `podyard admin logs` says why.")


async def _tell_of_unsold_hosts(home: Home) -> None:
    with suppress(PodyardError):
        async with operate(home) as operator:
            unsold = list((await operator.bus.ask(api.LIST_HOSTS, Nothing())).hosts.items())
        for host, reason in unsold[:_NAMED]:
            output.tell(f"note: {host}: {reason}")
        if unsold[_NAMED:]:
            output.tell("`podyard admin hosts` lists more.")


async def restart(*, json: Json = False) -> None:
    """Restart this machine's processes on the installed version. Running commands carry on.

    Example: `podyard restart`
    """
    home = Home.locate()
    with output.waiting("restarting"):
        await launcher.restart(home, output.tell)
    if json:
        output.print_json(home.address())
    output.tell(f"Restarted on Podyard {__version__}.")


def down(*, yes: Yes = False, json: Json = False) -> None:
    """Stop the yard. Running jobs end at no charge, and run again at the next start.

    Example: `podyard down`
    """
    home = Home.locate()
    if jobs := asyncio.run(_running_here(home)):
        named = ", ".join(jobs[:_NAMED]) + (
            f" and {len(jobs) - _NAMED:,} more" if jobs[_NAMED:] else ""
        )
        output.confirm(
            f"This ends {len(jobs):,} running job{'s' * (len(jobs) != 1)}: {named}. A command "
            "gets SIGTERM, and unless it has a stdin, later runs again with its checkpoint. "
            "`podyard restart` would leave commands running.",
            yes=yes,
        )
    stopped = launcher.down(home)
    if json:
        output.print_json({"stopped": stopped})
    output.tell("The yard is down." if stopped else "No yard was running.")


async def _running_here(home: Home) -> list[str]:
    """Of one machine of many, or of a yard that does not answer, only its commands are known."""
    if member_of(home) is None:
        with suppress(PodyardError, TimeoutError):
            async with asyncio.timeout(_ASKING_S), operate(home) as operator:
                jobs, asked = list[str](), ListJobs(State.RUNNING, limit=500)
                while True:
                    page = await operator.bus.ask(api.ALL_JOBS, asked, patience_s=0)
                    jobs += (job.id for job in page.jobs)
                    if page.next is None or len(page.jobs) < asked.limit:
                        return jobs
                    asked = ListJobs(State.RUNNING, limit=500, before=page.next)
    folders = home.scratch.glob("*/job-*.*") if keepers.running(home) else ()
    return sorted(folder.stem for folder in folders)


def serve(
    service: Literal["bus", "capacity", "scheduler", "billing", "attestation", "worker", "gateway"],
    /,
    *,
    name: str | None = None,
    port: Port = PORT,
    http_port: HttpPort = HTTP_PORT,
    json: Json = False,
) -> None:
    """Run one process until SIGTERM. They may start in any order; a second copy is a standby.

    Example: `podyard serve scheduler`

    Parameters
    ----------
    service
        Which one. The bus sets both ports, for all.
    name
        Which worker, if the yard has several: `local-1`, `local-2`, ...
    """
    serve_alone(Home.locate(), service, name, (port, http_port))
