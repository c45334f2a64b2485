"""`podyard console` and `podyard schemas`."""

import webbrowser
from typing import Annotated

from cyclopts import Parameter

from podyard.client.destination import Choices
from podyard.messages.schemas import bus_schemas
from podyard_cli import output
from podyard_cli.options import Json, Org
from podyard_cli.yard.token import issue


async def console(
    *,
    valid_for: Annotated[str, Parameter(name="--for")] = "12h",
    operator: Annotated[bool, Parameter(show_default=False)] = False,
    browse: Annotated[bool, Parameter(name="--open", show_default=False)] = False,
    org: Org = None,
    json: Json = False,
) -> None:
    """Print a link that signs you in to the web console. Whoever has the link acts as you.

    Example: `podyard console --open`

    Parameters
    ----------
    valid_for
        How long it lasts: `15m`, `12h`, `30d`, or minutes. At most a year.
    operator
        Sign in as the operator, who sees every org. It takes the keys in the yard's home.
    browse
        Also open it in your browser.
    """
    issued = await issue(valid_for, operator, org)
    url = f"{issued.http_url}/#token={issued.token}"  # A browser sends a fragment to no server.
    output.print_json({"url": url, "expires_at": issued.expires_at}) if json else print(url)
    if not (operator or url.startswith("https:")) and _is_elsewhere(org):
        output.tell(
            "note: This yard serves no HTTPS, so the link works only on its own machines, or "
            "through `ssh -L`."
        )
    if browse and not webbrowser.open(url):
        output.tell("There is no browser to start here. Open the link yourself.")


def _is_elsewhere(org: str | None) -> bool:
    choices = Choices.gather(org)
    destination = choices.destination()
    is_here = choices.home.runs_the_yard_of(destination.credentials.ca)
    return destination.url.startswith("tls://") and not is_here


def schemas(*, json: Json = False) -> None:
    """Print the JSON Schemas of the bus API's requests, replies and feed. It needs no yard.

    Example: `podyard schemas > podyard.schema.json`
    """
    output.print_json(bus_schemas())
