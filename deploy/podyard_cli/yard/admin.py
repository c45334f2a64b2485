"""`podyard admin ...`: the operator's commands, on the yard's own machine."""

import secrets
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import App, Parameter

from podyard.base.decoding import convert
from podyard.base.errors import Code, PodyardError, either
from podyard.base.home import Home
from podyard.base.money import parse_cents
from podyard.messages.facts import Role
from podyard.messages.requests import AddCredit
from podyard.runtime.logs import Renderer
from podyard_cli import output
from podyard_cli.money import corrections, usage_report
from podyard_cli.money.balance import show_balance
from podyard_cli.money.quotas import org_quota
from podyard_cli.options import Json
from podyard_cli.yard import all_bookings, all_jobs, backups, hosts, machines
from podyard_launcher.admin import operate
from podyard_launcher.supervision import processes
from podyard_launcher.supervision.log_reader import Line, LogReader

app = App(name="admin")
org_app = app.command(App(name="org", help="Add and list orgs."))
user_app = app.command(App(name="user", help="Add, renew and remove an org's users."))
for _command in (machines.worker_app, machines.cluster_app, backups.backup, backups.restore):
    app.command(_command)
app.command(org_quota, name="quota")
for _function in (
    all_jobs.jobs,
    all_jobs.stop,
    all_jobs.bump,
    all_bookings.bookings,
    hosts.hosts,
    hosts.drain,
    hosts.resume,
):
    app.command(_function)
app.command(corrections.debit)
app.command(corrections.refund)
app.command(usage_report.usage)

_Service = Literal[
    "bus",
    "capacity",
    "scheduler",
    "billing",
    "attestation",
    "worker",
    "gateway",
    "keeper",
    "supervisor",
]


@app.command
def ps(*, json: Json = False) -> None:
    """List the yard's processes.

    Example: `podyard admin ps --json`
    """
    home = Home.locate()
    alive = [each for each in processes.running(home) if each.service != processes.SUPERVISOR]
    if json:
        output.print_json([{"service": p.service, "name": p.name, "pid": p.pid} for p in alive])
    elif alive:
        output.show_table(["SERVICE", "NAME", "PID>"], [(p.service, p.name, p.pid) for p in alive])
    else:
        output.tell(f"Nothing is running in {home.root}. `podyard up` starts a yard.")


@app.command
def logs(
    *,
    job: Annotated[
        str | None, Parameter(help="Only lines about this job: its id, or the start of that.")
    ] = None,
    service: Annotated[_Service | None, Parameter(help="Only this service's.")] = None,
    follow: Annotated[bool, Parameter(alias="-f", help="Go on until Ctrl-C.")] = False,
    json: Json = False,
) -> None:
    """Print the services' logs, merged by time. The yard need not be running.

    Example: `podyard admin logs --job job-7k2m9qx4ab`
    """
    reader = LogReader(Home.locate(), job, service)
    if json and follow:
        raise PodyardError(Code.BAD_REQUEST, "--json prints one document, so it cannot follow.")
    lines: Iterable[Line] = reader.new_lines()
    if job:
        lines = list(lines)
        if len(meant := sorted({each for line in lines for each in reader.jobs_in(line)})) > 1:
            some = either([*meant[:3], "others"] if meant[3:] else meant)
            raise PodyardError(Code.BAD_REQUEST, f"{job!r} could be {some}. Give the whole id.")
        if not lines:
            output.tell(f"No line is about a job {job!r}.")
    if json:
        output.print_json(list(lines))
        return
    render = Renderer(colour=sys.stdout.isatty())
    while True:
        for line in lines:
            print(render(line), flush=follow)
        if not follow:
            return
        time.sleep(0.2)
        lines = reader.new_lines()


@org_app.command(name="add")
async def add_org(name: str, /, *, json: Json = False) -> None:
    """Make an org, with an account of its own on the bus and a first user, `admin`.

    Example: `podyard admin org add acme`
    """
    async with operate(Home.locate()) as operator:
        _show_creds(await operator.add_org(name), json)
    output.tell(f"{name} has no credit yet. `podyard admin credit {name} 100` gives it some.")


@org_app.command(name="list")
async def list_orgs(*, json: Json = False) -> None:
    """List the orgs, with their users and balances.

    Example: `podyard admin org list`
    """
    async with operate(Home.locate()) as operator:
        orgs = await operator.orgs()
    if json:
        output.print_json(orgs)
        return
    users = [", ".join(f"{user} ({role})" for user, role in org.users.items()) for org in orgs]
    rows = [(o.org, f"{o.currency} {o.balance}", u) for o, u in zip(orgs, users, strict=True)]
    output.show_table(["ORG", "BALANCE>", "USERS*"], rows)


@user_app.command(name="add")
async def add_user(org: str, name: str, /, *, role: Role = "member", json: Json = False) -> None:
    """Write credentials for a new user. A viewer may only look; a member also runs jobs.

    Example: `podyard admin user add acme ci --role member`
    """
    async with operate(Home.locate()) as operator:
        _show_creds(await operator.add_user(org, name, role), json)


@user_app.command(name="renew")
async def renew_user(
    org: str,
    name: str,
    /,
    *,
    role: Annotated[Role | None, Parameter(help="By default, the one that they have.")] = None,
    json: Json = False,
) -> None:
    """Replace a user's credentials, or change their role. They keep their jobs and secrets.

    Given a role, it also brings back a user who was removed.

    Example: `podyard admin user renew acme ci --role admin`
    """
    async with operate(Home.locate()) as operator:
        _show_creds(await operator.renew_user(org, name, role), json)
    output.tell(f"The old file no longer works, so {name} must log in with this one.")


@user_app.command(name="remove")
async def remove_user(org: str, name: str, /, *, json: Json = False) -> None:
    """Cut a user off at once, and delete their own secrets. Their jobs carry on.

    Example: `podyard admin user remove acme ci`
    """
    async with operate(Home.locate()) as operator:
        await operator.remove_user(org, name)
    output.print_json({"org": org, "removed": name}) if json else output.show(f"Removed {name}.")
    output.tell("Their credentials no longer work, and any secrets of their own are deleted.")


@app.command
async def credit(
    org: str,
    amount: Annotated[str, Parameter(allow_leading_hyphen=True)],
    /,
    *,
    key: Annotated[str | None, Parameter(help="The same key never pays twice.")] = None,
    json: Json = False,
) -> None:
    """Top up an org's credit, in the fleet's currency.

    Example: `podyard admin credit acme 250.00 --key invoice-1042`
    """
    if not (cents := parse_cents(amount)):
        raise PodyardError(Code.BAD_REQUEST, "A top-up must be at least 0.01.")
    request = convert({"org": org, "cents": cents, "key": key or secrets.token_hex(12)}, AddCredit)
    async with operate(Home.locate()) as operator:
        show_balance(await operator.credit(request), json)


@app.command
async def audit(*, json: Json = False) -> int:
    """Check the whole journal: devices' owners, the ledger, charges and certificates.

    Example: `podyard admin audit`
    """
    async with operate(Home.locate()) as operator:
        with output.waiting("reading the journal"):
            report = await operator.audit()
    if json:
        output.print_json(report)
    else:
        for problem in report.problems:
            output.show(problem)
        verdict = "is clean" if report.ok else f"found {len(report.problems):,} problems"
        output.show(f"The audit of {report.jobs:,} job{'s' * (report.jobs != 1)} {verdict}.")
    return int(not report.ok)


@app.command
async def sweep(*, json: Json = False) -> None:
    """Do now what is done hourly: erase what was freed or has expired, and trim the journal.

    Example: `podyard admin sweep`
    """
    async with operate(Home.locate()) as operator:
        with output.waiting("sweeping"):
            report = await operator.sweep()
    if json:
        output.print_json(report)
    else:
        files, entries = report.erased_files, report.archived_entries
        output.show(
            f"Erased {files:,} file{'s' * (files != 1)}, and moved {entries:,} of the journal's "
            "entries into its archive."
        )


def _show_creds(path: Path, json: bool) -> None:
    output.print_json({"creds": path}) if json else output.show(str(path))
    output.tell(f"That file is a secret. Its user needs only `podyard login {path.name}`.")
