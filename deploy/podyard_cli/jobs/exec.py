"""`podyard exec`."""

import asyncio
import sys
from typing import Annotated

from cyclopts import Parameter

import podyard
from podyard.base.errors import Code, PodyardError
from podyard.domain.job_logs import STDOUT
from podyard.messages.facts import State
from podyard_cli import keyboard, output
from podyard_cli.jobs.naming import JobName, job_id_of
from podyard_cli.jobs.run_arguments import Program, not_run_if_refused
from podyard_cli.options import Interactive, Json, Org, Tty, Whole
from podyard_cli.terminal import stdin_has_data


def exec_(
    job: JobName,
    /,
    *,
    interactive: Interactive = False,
    tty: Tty = False,
    rank: Annotated[Whole, Parameter(help="In a gang, the rank to run it beside.")] = 0,
    org: Org = None,
    json: Json = False,
    program: Annotated[Program, Parameter(parse=False)],
) -> int:
    """Run a command inside a job that you submitted, with that job's folders and variables.

    This exits with the command's status, or with 125. The certificate tells of the visit.

    Example: `podyard exec job-7k2m9qx4ab -it -- bash`
    """
    if not program.words:
        raise PodyardError(
            Code.BAD_REQUEST,
            f"Give the command after `--`, as in `podyard exec {job} -it -- bash`.",
        )

    async def enter() -> int:
        async with podyard.connect(org) as yard:
            found = await yard.get(await job_id_of(yard, job))
            if found.state in (State.QUEUED, State.STARTING):
                output.tell(f"{found.id} is still {found.state}, so this waits for its start")
            terminal = keyboard.this_terminal() if tty else None
            async with await yard.exec(
                found.id, program.words, rank=rank, terminal=terminal
            ) as command:
                if not (interactive or tty):
                    await command.end_input()
                if not interactive and stdin_has_data():
                    output.tell("note: stdin is not passed on. Add -i for that.")
                with keyboard.passing_on(command, stdin=interactive, terminal=tty):
                    async for stream, data in command.output():
                        out = sys.stdout if stream == STDOUT and not json else sys.stderr
                        out.buffer.write(data)
                        out.buffer.flush()
        if json:
            output.print_json({"id": found.id, "exit_code": command.status})
        return command.status or 0

    with not_run_if_refused():
        return asyncio.run(enter())
