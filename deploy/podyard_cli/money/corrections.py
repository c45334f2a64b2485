"""`podyard admin debit` and `podyard admin refund`."""

import secrets
from typing import Annotated

from cyclopts import Parameter
from msgspec.structs import replace

from podyard.base.decoding import convert
from podyard.base.errors import Code, PodyardError
from podyard.base.home import Home
from podyard.base.money import parse_cents
from podyard.messages.corrections import Correction, Debit, Refund
from podyard_cli import output
from podyard_cli.options import Json, Yes
from podyard_launcher.admin import operate


async def debit(
    org: str,
    amount: Annotated[str, Parameter(allow_leading_hyphen=True)],
    /,
    *,
    reason: str,
    key: str | None = None,
    yes: Yes = False,
    json: Json = False,
) -> None:
    """Take credit back from an org, as after a mistaken top-up. What jobs hold cannot be taken.

    Example: `podyard admin debit acme 4500 --reason "5000 was meant to be 500"`

    Parameters
    ----------
    reason
        For the org's statement.
    key
        The same key never takes twice.
    """
    if not (cents := parse_cents(amount)):
        raise PodyardError(Code.BAD_REQUEST, "A debit must be at least 0.01.")
    fields = {"org": org, "cents": cents, "reason": reason, "key": key or secrets.token_hex(12)}
    request = convert(fields, Debit)
    if output.will_ask(yes=yes):
        async with operate(Home.locate()) as operator:
            quoted = await operator.debit(replace(request, quote=True))
        _confirm(quoted)
    async with operate(Home.locate()) as operator:
        _show(await operator.debit(request), json)


async def refund(
    some_id: Annotated[str, Parameter(name="ID")],
    /,
    *,
    reason: str | None = None,
    yes: Yes = False,
    json: Json = False,
) -> None:
    """Give back all that a job or a booking was charged, once it has ended.

    Example: `podyard admin refund job-7k2m9qx4ab --reason "a bad card"`

    Parameters
    ----------
    some_id
        The job's, the array's or the booking's id, or the start of that.
    reason
        For the org's statement.
    """
    request = convert({"id": some_id, "reason": reason, "key": secrets.token_hex(12)}, Refund)
    if output.will_ask(yes=yes):
        async with operate(Home.locate()) as operator:
            quoted = await operator.refund(replace(request, quote=True))
        _confirm(quoted)
    async with operate(Home.locate()) as operator:
        _show(await operator.refund(request), json)


def _confirm(quoted: Correction) -> None:
    if not quoted.repeat:
        output.confirm(
            f"This will {quoted.kind} {_what(quoted)}, and leave it a balance of {quoted.balance}.",
            yes=False,
        )


def _show(done: Correction, json: bool) -> None:
    if json:
        output.print_json(done)
        return
    verb = f"Already {done.kind}ed" if done.repeat else f"{done.kind.capitalize()}ed"
    output.show(f"{verb} {_what(done)}. Its balance is {done.balance}.")


def _what(correction: Correction) -> str:
    amount = f"{correction.currency} {correction.amount}"
    if correction.kind == "debit":
        return f"{amount} from {correction.org}"
    return f"{amount} for {correction.id} to {correction.org}"
