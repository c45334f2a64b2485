"""`podyard secret ...`. Nothing here ever prints a value."""

import asyncio
import getpass
import os
import sys
from typing import Annotated

from cyclopts import App, Parameter

import podyard
from podyard.base.errors import Code, PodyardError
from podyard.base.names import check_secret_name
from podyard.base.units import MIB
from podyard.messages.secrets import Secret
from podyard_cli import output
from podyard_cli.jobs.job_views import local_time
from podyard_cli.options import Json, Org

Name = Annotated[str, Parameter(name="NAME", help="The secret.")]

app = App(name="secret")


@app.command(name="set")
def set_secret(
    name: Name,
    /,
    *variables: Annotated[
        str, Parameter(name="VARIABLE", help="Its value is taken from your shell.")
    ],
    shared: Annotated[bool, Parameter(help="Let every member's jobs have it.")] = False,
    org: Org = None,
    json: Json = False,
) -> None:
    """Store variables for your jobs, encrypted. A job gets them with `--secret NAME`.

    With no VARIABLE, the one variable is NAME, and its value is read from stdin or asked for.

    Example: `podyard secret set HF_TOKEN`
    """
    if any("=" in word for word in (name, *variables)):
        raise _refuse(
            "Give no value on the command line, where your shell's history and `ps` would show it. "
            "Run `podyard secret set NAME` to be asked for it, or export VARIABLE and run "
            "`podyard secret set NAME VARIABLE`."
        )
    check_secret_name(name)
    values = {each: _from_the_shell(at, each) for at, each in enumerate(variables, 1)}

    async def store(values: dict[str, str]) -> Secret:
        async with podyard.connect(org) as yard:
            return await yard.set_secret(name, values, shared=shared)

    secret = asyncio.run(store(values or {name: _asked_for(name)}))
    output.print_json(secret) if json else output.tell(
        f"set {name}. A job gets it with --secret {name}."
    )


@app.command(name="list")
async def list_secrets(*, org: Org = None, json: Json = False) -> None:
    """List your secrets and the org's shared ones, with the names of their variables.

    Example: `podyard secret list`
    """
    async with podyard.connect(org) as yard:
        found = await yard.secrets()
    if json:
        output.print_json(found)
    elif found:
        rows = [
            (
                s.name,
                " ".join(s.variables),
                "the org" if s.shared else "you",
                s.user,
                local_time(s.set_at),
            )
            for s in found
        ]
        output.show_table(["SECRET", "VARIABLES*", "FOR", "BY", "SET"], rows)
    else:
        output.tell("No secrets yet. `podyard secret set NAME` makes one.")


@app.command
async def remove(
    name: Name,
    /,
    *,
    shared: Annotated[bool, Parameter(help="The org's shared one, and not your own.")] = False,
    org: Org = None,
    json: Json = False,
) -> None:
    """Remove a secret. A job that has yet to start with it fails, at no charge.

    Example: `podyard secret remove HF_TOKEN`
    """
    async with podyard.connect(org) as yard:
        await yard.remove_secret(name, shared=shared)
    output.print_json({"removed": name}) if json else output.tell(f"removed {name}")


def _from_the_shell(place: int, variable: str) -> str:
    """One that is not set may be a value typed by mistake, so only a plain name is quoted."""
    if variable not in os.environ:
        what = (
            variable
            if variable.isupper() and variable.isidentifier()
            else f"The variable in place {place}"
        )
        raise _refuse(
            f"{what} is not set in your shell. Export it, or run `podyard secret set NAME` alone "
            "to be asked for a value."
        )
    return os.environ[variable]


def _asked_for(name: str) -> str:
    if not name.isidentifier():
        raise _refuse(
            f"{name!r} cannot be the name of a variable. Name the secret's variables after it, as "
            f"in `podyard secret set {name} API_KEY`."
        )
    try:
        if sys.stdin and sys.stdin.isatty():
            value = getpass.getpass(f"Value of {name}: ")
        else:
            value = sys.stdin.buffer.read(MIB).decode("utf-8-sig") if sys.stdin else ""
    except EOFError:
        value = ""
    except UnicodeDecodeError:  # Nobody could see that another reading had changed it.
        raise _refuse(f"The value of {name} is not UTF-8 text. Save it so, or as base64.") from None
    if not (value := value.removesuffix("\n").removesuffix("\r")):
        raise _refuse(
            f"No value for {name} came on stdin. To take it from your shell, name it twice."
        )
    return value


def _refuse(message: str) -> PodyardError:
    return PodyardError(Code.BAD_REQUEST, message)
