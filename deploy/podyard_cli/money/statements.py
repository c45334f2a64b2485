"""`podyard statement` and `podyard invoice`."""

import sys
from pathlib import Path
from typing import Annotated, Literal
from zoneinfo import ZoneInfo

from cyclopts import Parameter

import podyard
from podyard.base import disk
from podyard.base.errors import Code, PodyardError
from podyard.base.units import format_duration
from podyard.documents.focus import focus_csv
from podyard.documents.invoice import invoice_html, invoice_title
from podyard.documents.statement import statement_csv
from podyard.messages.accounts import Line, Statement
from podyard_cli import output
from podyard_cli.options import Json, Org


async def statement(
    *,
    month: str | None = None,
    format: Literal["table", "csv", "focus"] = "table",
    org: Org = None,
    json: Json = False,
) -> None:
    """List a month's top-ups, charges and corrections, with the balance after each.

    Example: `podyard statement --month 2027-03 --format focus > march.csv`

    Parameters
    ----------
    month
        YYYY-MM, in the fleet's time zone. By default this month.
    format
        `focus` is CSV in the columns of FOCUS 1.2, for cost tools.
    """
    if json and format != "table":
        raise PodyardError(Code.BAD_REQUEST, f"Give --json or --format {format}, not both.")
    async with podyard.connect(org) as yard:
        found = await yard.statement(month)
    if json:
        output.print_json(found)
    elif format == "table":
        _show(found)
    else:
        sys.stdout.buffer.write((focus_csv if format == "focus" else statement_csv)(found).encode())


async def invoice(
    month: Annotated[str, Parameter(name="YYYY-MM")],
    /,
    *,
    out: Annotated[Path | None, Parameter(name=["--output", "-o"])] = None,
    buyer: str | None = None,
    org: Org = None,
    json: Json = False,
) -> None:
    """Write a month's invoice as a page to print. Until the month is over it is a draft.

    Example: `podyard invoice 2027-03 -o march.html`

    Parameters
    ----------
    month
        In the fleet's time zone.
    out
        Where to write it. By default stdout, or `invoice-ORG-YYYY-MM.html` if that is a terminal.
    buyer
        The org's legal name or ABN, to print beside its name in the yard.
    """
    async with podyard.connect(org) as yard:
        found = await yard.invoice(month)
    page = invoice_html(found, buyer).encode(errors="replace")
    if out is None and sys.stdout.isatty() and not json:
        out = Path(f"invoice-{found.invoice_number}.html")
    if out:
        with disk.writing(out) as file:
            file.write(page)
        total = f"{found.currency} {found.total[:-4]}"
        output.tell(f"{invoice_title(found)} {found.invoice_number} for {total} is in {out}.")
    if json:
        output.print_json(found)
    elif not out:
        sys.stdout.buffer.write(page)
    if found.taxes and not (found.seller and found.seller.abn):
        output.tell("It is no tax invoice: the fleet file's [seller] has no abn.")


def _show(found: Statement) -> None:
    zone = ZoneInfo(found.timezone)

    def row(line: Line) -> list[output.Cell]:
        bought, when = line.purchase, f"{line.at.astimezone(zone):%Y-%m-%d %H:%M:%S}"
        what = [line.reason or "", "", ""]
        if bought:
            gpu = f"{bought.gpu}, preemptible" if bought.preemptible else bought.gpu
            note = ": ".join(filter(None, (bought.name, line.reason)))
            what = [note, gpu, format_duration(line.billed_s)]
        return [when, line.kind, line.id, *what, line.amount, line.balance]

    output.show(f"{found.org}, {found.month}, in {found.currency} and {found.timezone} time")
    output.show_table(
        ["POSTED", "KIND", "ID*", "NAME OR REASON*", "GPU", "BILLED>", "AMOUNT>", "BALANCE>"],
        [
            ["", "opening", *[""] * 5, found.opening],
            *map(row, found.lines),
            ["", "closing" if found.final else "now", *[""] * 5, found.closing],
        ],
    )
