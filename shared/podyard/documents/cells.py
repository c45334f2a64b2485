"""CSV in which users' text stays text."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from decimal import Decimal

Cell = str | int | Decimal | datetime | None

_FORMULA = ("=", "+", "-", "@", "\t", "\r", "\n")


def to_csv(columns: Sequence[str], rows: Iterable[Mapping[str, Cell]]) -> str:
    """A row may leave columns out. A negative number must not come as a string."""
    out = io.StringIO()
    writer = csv.writer(out)
    writer.writerow(columns)
    writer.writerows([_spell(row.get(column)) for column in columns] for row in rows)
    return out.getvalue()


def _spell(cell: Cell) -> object:
    match cell:
        case str() if cell.lstrip(" ").startswith(_FORMULA):
            return f"'{cell}"  # A spreadsheet would run it.
        case Decimal():
            return f"{cell:f}"
        case datetime():
            return f"{cell.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"
    return cell
