"""`podyard token`."""

import time
from typing import Annotated

from cyclopts import Parameter

import podyard
from podyard.base.errors import Code, PodyardError
from podyard.base.home import Home
from podyard.base.units import parse_duration
from podyard.bus import bearer
from podyard.bus.credentials import Credentials
from podyard.messages.api import OPERATOR
from podyard.messages.identity import Identity, Token
from podyard_cli import output
from podyard_cli.options import Json, Org


async def token(
    *,
    valid_for: Annotated[str, Parameter(name="--for")] = "12h",
    operator: Annotated[bool, Parameter(show_default=False)] = False,
    org: Org = None,
    json: Json = False,
) -> None:
    """Print a bearer token for the gateway's HTTP routes. It dies if its user is removed.

    Example: `curl -H "Authorization: Bearer $(podyard token)" URL`

    Parameters
    ----------
    valid_for
        How long it lasts: `15m`, `12h`, `30d`, or minutes. At most a year.
    operator
        The operator's token, which sees every org. It takes the keys in the yard's home.
    """
    issued = await issue(valid_for, operator, org)
    output.print_json(issued) if json else print(issued.token)


async def issue(valid_for: str, operator: bool, org: str | None) -> Token:
    valid_s = parse_duration(valid_for, bare="m")
    if operator and org:
        raise PodyardError(Code.BAD_REQUEST, "The operator's token is of no org. Drop --org.")
    if operator:
        home = Home.locate()
        holder = Identity(OPERATOR.org, OPERATOR.user, OPERATOR.role, home.address().console_url)
        key = Credentials.load(home.operator_creds).key
        return bearer.sign(key, holder, valid_s, time.time())
    async with podyard.connect(org) as yard:
        return await yard.token(valid_s)
