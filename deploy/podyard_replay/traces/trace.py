"""A trace, whatever its format was: its jobs, and an account of the rows that are none."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, Literal

from msgspec import Struct, structs

from podyard.base.units import YEAR_S
from podyard_replay.tables import Table, Unreadable, quote

DEFAULT_ORG = "demo"
DEFAULT_USER = "replay"

Cell = float | Unreadable | None

_EXAMPLES = 5
_FURTHEST_S = 1e11
"""About 3,000 years. Milliseconds since 1970, taken for seconds, are further than that."""
_SHORTEST_S = 1e-6


class TraceJob(Struct, frozen=True):
    id: str
    submit: float
    duration: float
    limit_s: int | None = None
    org: str = DEFAULT_ORG
    gpu: str | None = None
    """Podyard's name for what it wants. Without one, it wants `count` devices of `models`."""
    count: float = 0
    """Below 1, a share of a card."""
    models: tuple[str, ...] = ()
    cpu: float | None = None
    memory_mib: int | None = None
    zone: str | None = None
    within: Literal["sub-block", "block"] | None = None
    priority: int = 0
    line: int | None = None
    user: str = DEFAULT_USER
    preemptible: bool = False


class Reason(Struct):
    reason: str
    count: int = 0
    examples: list[str] = []


@dataclass
class Skipped:
    by_reason: dict[str, Reason] = field(default_factory=dict)

    def add(self, reason: str, example: str) -> None:
        entry = self.by_reason.setdefault(reason, Reason(reason))
        entry.count += 1
        if len(entry.examples) < _EXAMPLES:
            entry.examples.append(example)

    def reasons(self) -> list[Reason]:
        return sorted(self.by_reason.values(), key=lambda entry: (-entry.count, entry.reason))


class Skip(Exception):
    """Says why a row cannot run."""


class BadCell(Skip):
    def __init__(self, reason: str, text: str) -> None:
        super().__init__(reason)
        self.text = text

    def in_full(self) -> str:
        return f"{self} It is {quote(self.text)}." if self.text else str(self)


@dataclass
class Trace:
    source: str
    jobs: list[TraceJob] = field(default_factory=list)
    skipped: Skipped = field(default_factory=Skipped)
    notes: Counter[str] = field(default_factory=Counter)
    """What was assumed, and of how many rows."""
    dated: bool = False
    """Its clock is the calendar's, in seconds since 1970."""
    processors: int | None = None
    """The size of the machine that it was logged on, if it says."""
    any_model: bool = False
    """A job that names no type of GPU takes any."""
    one_host: bool = False
    """Its jobs are pods, which are never split over hosts."""
    sized_by_site: bool = False
    """Its GPU types, cores and memory are another site's, and yield to what the fleet has."""

    def read(
        self, table: Table, make: Callable[..., Iterable[TraceJob]], *columns: Iterable[Any]
    ) -> None:
        """Call `make` with each row's line and its cells of `columns`."""
        flaws = list(table.misfits)
        for line, why in table.misfits:
            self.skipped.add(why, f"line {line}")
        for line, *cells in zip(table.lines, *columns, strict=True):
            try:
                self.jobs += make(line, *cells)
            except BadCell as flaw:
                cell = f" ({quote(flaw.text)})" if flaw.text else ""
                self.skipped.add(str(flaw), f"line {line}{cell}")
                flaws.append((line, flaw.in_full()))
            except Skip as skip:
                self.skipped.add(str(skip), f"line {line}")
        if flaws and len(flaws) == len(table.lines) + len(table.misfits):
            line, why = min(flaws)
            raise table.refuse(line, f"{why} No other row can be read either.")

    def make_preemptible(self) -> None:
        self.jobs = [structs.replace(job, preemptible=True) for job in self.jobs]

    def sort(self) -> None:
        """By arrival. In a file that is out of order, ties go by id and not by the rows' order."""
        jobs = self.jobs
        if any(a.submit > b.submit for a, b in pairwise(jobs)):
            jobs.sort(key=lambda job: (job.submit, _natural(job.id)))


def _natural(text: str) -> list[str | int]:
    parts = re.split(r"([0-9]{1,18})", text)
    return [int(part) if at % 2 else part for at, part in enumerate(parts)]


def given(cell: Cell, name: str) -> float | None:
    if isinstance(cell, Unreadable):
        raise BadCell(f"Its {name} is not {cell.wanted}.", cell.text)
    return cell


def needed(cell: Cell, name: str) -> float:
    if (value := given(cell, name)) is None:
        raise BadCell(f"It has no {name}.", "")
    return value


def arrival(cell: Cell, name: str) -> float:
    if abs(value := needed(cell, name)) > _FURTHEST_S:
        raise BadCell(
            f"Its {name} is over 3,000 years of seconds. For milliseconds, name the column "
            f"'{name} (ms)'.",
            f"{value:.15g}",
        )
    return value


def whole(cell: Cell, name: str) -> int:
    value = needed(cell, name)
    if value < 0 or not value.is_integer():
        raise BadCell(f"Its {name} is not a whole number from 0.", f"{value:g}")
    return int(value)


def devices(cell: Cell, name: str) -> float:
    """A count, or a share of one card."""
    value = needed(cell, name)
    return value if 0 < value < 1 else whole(value, name)


def run_time(seconds: float) -> float:
    if seconds < _SHORTEST_S:
        raise Skip("It ran for no time." if seconds >= 0 else "Its run time is negative.")
    if seconds > YEAR_S:
        raise Skip("It ran for over a year, the longest limit that a job may have.")
    return seconds


def limit(seconds: float | None) -> int | None:
    """Logs write 0 or -1 for a job without one."""
    return min(math.ceil(seconds), YEAR_S) if seconds and seconds > 0 else None


def org_name(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold() or DEFAULT_ORG
