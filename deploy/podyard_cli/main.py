"""The table of commands, each loaded only when called, and what becomes of their errors."""

import asyncio
import inspect
import sys
from typing import NoReturn

from cyclopts import App, CycloptsError, Group, Parameter

from podyard import __version__
from podyard.base.errors import BAD_INPUT, Code, PodyardError
from podyard.runtime.collector import paused_for_loading
from podyard_cli import output, terminal, usage
from podyard_cli.jobs import run_arguments

_COMMANDS = {
    "Running a yard": [
        ("demo", "yard.demo:demo", "Watch real jobs go through a throwaway yard."),
        ("up", "yard.processes:up", "Start the bus and every service."),
        ("restart", "yard.processes:restart", "Restart them. Running commands carry on."),
        ("down", "yard.processes:down", "Stop them. Running jobs run again at the next start."),
        ("serve", "yard.processes:serve", "Run one process, as the Procfile does."),
        ("join", "yard.machines:join", "Make this machine a node or a worker of a yard."),
        ("admin", "yard.admin:app", "Orgs, credit, hosts, processes, logs and the audit."),
    ],
    "Using a yard elsewhere": [
        ("login", "yard.login:login", "Remember your credentials and their yard."),
        ("whoami", "yard.login:whoami", "Show who commands act as, and where."),
        ("logout", "yard.login:logout", "Forget the login."),
    ],
    "Jobs": [
        ("run", "jobs.run:run", "Run a command in a sandbox, or a Python app."),
        ("rerun", "jobs.run:rerun", "Run a job again, perhaps from its checkpoint."),
        ("exec", "jobs.exec:exec_", "Run a command inside a running job."),
        ("matmul", "jobs.kernels:matmul", "Multiply two .npy arrays."),
        ("conv2d", "jobs.kernels:conv2d", "Convolve .npy images with .npy filters."),
        ("submit", "jobs.submit:submit", "Publish job requests from a JSON file."),
        ("status", "jobs.status:status", "Show a job, a booking, the org's jobs, or the pools."),
        (
            "wait",
            "jobs.commands:wait",
            "Wait until jobs have ended, are charged and are certified.",
        ),
        ("logs", "jobs.commands:logs", "Print a job's log."),
        ("stop", "jobs.commands:stop", "Stop jobs or bookings."),
        ("extend", "jobs.commands:extend", "Add to a job's limit."),
        ("pull", "jobs.commands:pull", "Fetch a job's outputs, log and certificate."),
        ("keep", "jobs.commands:keep", "Keep a job's files from expiring."),
        ("book", "jobs.bookings:book", "Set devices aside for a window of time."),
        ("bookings", "jobs.bookings:bookings", "List the org's bookings."),
        ("forward", "jobs.forward:forward", "Reach a server that runs in a job."),
    ],
    "Images, files and secrets": [
        ("volume", "jobs.volumes:app", "Folders that outlast jobs."),
        ("secret", "jobs.secrets:app", "Variables that only jobs get to see."),
        ("push", "jobs.images:push", "Store a folder as an image."),
        ("images", "jobs.images:images", "List the org's images, or remove one."),
        (
            "storage",
            "jobs.storage:storage",
            "Show what the org keeps against its quota, or free some.",
        ),
    ],
    "Instance groups and HTTP": [
        ("compute", "compute:app", "Reservations and instance groups, in gcloud's words."),
        ("console", "yard.console:console", "Print a link that signs you in to the web console."),
        ("token", "yard.token:token", "Print a bearer token for the gateway's HTTP routes."),
        ("schemas", "yard.console:schemas", "Print the JSON Schemas of the bus's messages."),
    ],
    "Money and certificates": [
        ("balance", "money.balance:balance", "Show the org's credit."),
        (
            "quota",
            "money.quotas:app",
            "Show your caps and your use of them, or cap a user.\n\nExample: `podyard quota`",
        ),
        ("statement", "money.statements:statement", "List a month's top-ups and charges."),
        ("invoice", "money.statements:invoice", "Write a month's invoice as a page to print."),
        ("verify", "jobs.certificates:verify", "Check a job, a certificate or a pulled folder."),
        ("key", "jobs.certificates:key", "Print the key that certificates are checked against."),
    ],
    "This machine": [
        (
            "doctor",
            "yard.doctor:doctor",
            "Check this machine, and say how to mend what is missing.",
        ),
        ("discover", "yard.discover:discover", "Print a fleet file for this machine as it is."),
        ("completion", "completion:completion", "Print a shell's completion script."),
    ],
    "Measuring": [
        (
            "replay",
            "measure.replay:replay",
            "Put a trace through the real scheduler, in virtual time.",
        ),
        ("loadtest", "measure.loadtest:loadtest", "Measure a throwaway yard under load."),
        ("estimate", "measure.estimate:app", "Model time and cost on real hardware, from shapes."),
        ("bench", "measure.bench:app", "Measure Podyard beside its peers."),
    ],
}


def build_app(called: str | None = None) -> App:
    """A summary spares the list of commands an import, but would hide the called one's own help."""
    app = App(
        name="podyard",
        help="An accelerator cloud that you run yourself, on real GPUs or simulated ones.",
        version=__version__,
        default_parameter=Parameter(negative=()),
    )
    for order, (title, commands) in enumerate(_COMMANDS.items()):
        group = Group(title, sort_key=order)
        for place, (name, target, summary) in enumerate(commands):
            about = None if name == called and not target.endswith(":app") else summary
            app.command(f"podyard_cli.{target}", name=name, help=about, group=group, sort_key=place)
    return app


def main() -> NoReturn:
    terminal.outlive_stderr()
    arguments, program = run_arguments.part(sys.argv[1:])
    try:
        status = _run(arguments, program)
        sys.stdout.flush()
    except PodyardError as error:
        status = 2 if error.code in BAD_INPUT else 1
        if isinstance(error, run_arguments.NotRun):
            status = run_arguments.NOT_RUN
        if "--json" in arguments:
            output.print_json(error.document())
        output.complain(error.message)
    except KeyboardInterrupt:
        status = 130
    except BrokenPipeError:  # As in `podyard status | head`.
        terminal.discard(sys.stdout.fileno())
        status = 0
    sys.exit(status)


def _run(arguments: list[str], program: run_arguments.Program) -> int:
    app = build_app(*arguments[:1])
    try:
        with paused_for_loading():  # Parsing loads the command.
            command, bound, unparsed = app.parse_args(
                arguments, print_error=False, exit_on_error=False
            )
    except CycloptsError as error:
        raise PodyardError(Code.BAD_REQUEST, usage.explain(error, app, arguments)) from None
    result = command(*bound.args, **bound.kwargs, **dict.fromkeys(unparsed, program))
    return (asyncio.run(result) if inspect.iscoroutine(result) else result) or 0
