"""`podyard admin usage`."""

import sys
from decimal import Decimal
from typing import Literal

from podyard.base.decoding import convert
from podyard.base.errors import Code, PodyardError
from podyard.base.home import Home
from podyard.documents.cells import Cell, to_csv
from podyard.messages.accounts import GetUsage, UsageBy, UsageReport, UsageRow
from podyard_cli import output
from podyard_cli.options import Json
from podyard_launcher.admin import operate

_HEADINGS: dict[UsageBy, tuple[str, ...]] = {
    "org": ("org",),
    "user": ("org", "user"),
    "gpu": ("gpu",),
}


async def usage(
    *,
    month: str | None = None,
    by: UsageBy = "org",
    format: Literal["table", "csv"] = "table",
    json: Json = False,
) -> None:
    """Add up a month's device-hours and charges, over every org.

    Example: `podyard admin usage --month 2027-03 --by user --format csv`

    Parameters
    ----------
    month
        YYYY-MM, in the fleet's time zone. By default this month.
    by
        What each row is of.
    """
    if json and format != "table":
        raise PodyardError(Code.BAD_REQUEST, f"Give --json or --format {format}, not both.")
    async with operate(Home.locate()) as operator:
        report = await operator.usage(convert({"month": month, "by": by}, GetUsage))
    if json:
        output.print_json(report)
    elif format == "csv":
        sys.stdout.buffer.write(_csv(report).encode())
    else:
        _show(report)


def _csv(report: UsageReport) -> str:
    def cells(row: UsageRow) -> dict[str, Cell]:
        return {
            "month": report.month,
            "org": row.org,
            "user": row.user,
            "gpu": row.gpu,
            "device_hours": Decimal(f"{row.device_hours:.6f}"),
            "currency": report.currency,
            "charge": Decimal(row.charge),
            "charge_ticks": row.charge_ticks,
        }

    columns = "month", *_HEADINGS[report.by], "device_hours", "currency", "charge", "charge_ticks"
    return to_csv(columns, map(cells, report.rows))


def _show(report: UsageReport) -> None:
    headings = _HEADINGS[report.by]

    def cells(names: list[str], row: UsageRow) -> list[str]:
        return [*names, f"{row.device_hours:,.3f}", row.charge]

    rows = [cells([getattr(row, each) for each in headings], row) for row in report.rows]
    rows.append(cells(["total", *[""] * (len(headings) - 1)], report.total))
    output.show(f"{report.month}{'' if report.final else ' so far'}, in {report.timezone} time")
    output.show_table([*map(str.upper, headings), "DEVICE-HOURS>", f"{report.currency}>"], rows)
