"""What a replay comes to: its figures, and its schedule."""

import csv
import io
import math
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from msgspec import Struct

from podyard.base import disk
from podyard.base.money import format_ticks
from podyard.base.units import to_datetime
from podyard_replay.fleets import capacity_milli
from podyard_replay.runs import Replayed, Run
from podyard_replay.traces.trace import Reason

_SLOWDOWN_FLOOR_S = 10
_FORMULA = re.compile(r"[=@\t\r]|[+-](?![0-9.]+$)")


class Figures(Struct, kw_only=True):
    fleet: str
    policy: str
    jobs: int
    """Those that ran."""
    skipped: int
    skipped_reasons: list[Reason]
    notes: list[str]


class Waits(Figures, kw_only=True):
    mean_wait_s: float
    p99_wait_s: float
    max_wait_s: float
    mean_bounded_slowdown: float
    utilisation: float
    makespan_s: float
    preemptions: int
    cost: str
    cost_ticks: int
    currency: str


class Packing(Figures, kw_only=True):
    allocated_at_100: float | None
    """None if the jobs never come to as much as the fleet has."""
    allocated_at_end: float
    dropped: int


def waits(result: Replayed, fleet: str, policy: str) -> Waits:
    runs, jobs = result.runs, result.last_runs
    waited = sorted(job.wait for job in jobs) or [0.0]
    slowdowns = [max(1, (j.wait + j.work_s) / max(j.work_s, _SLOWDOWN_FLOOR_S)) for j in jobs]
    span = max(r.end for r in runs) - min(r.job.submit for r in runs) if runs else 0
    offered = capacity_milli(result.fleet) * span
    ticks = sum(run.price.ticks_for(run.seconds) for run in runs)
    return Waits(
        **_common(result, fleet, policy),
        mean_wait_s=round(fmean(waited), 6),
        p99_wait_s=round(waited[-(-len(waited) * 99 // 100) - 1], 6),
        max_wait_s=round(waited[-1], 6),
        mean_bounded_slowdown=round(fmean(slowdowns or [1]), 6),
        utilisation=round(math.fsum(r.seconds * r.milli for r in runs) / (offered or 1), 6),
        makespan_s=round(span, 6),
        preemptions=len(runs) - len(jobs),
        cost=format_ticks(ticks),
        cost_ticks=ticks,
        currency=result.fleet.currency,
    )


def packing(result: Replayed, curve: Sequence[tuple[int, int]], fleet: str, policy: str) -> Packing:
    """The figure at 100 is the mean over the arrivals after which demand rounds to 100%."""
    percent = 100 / (capacity_milli(result.fleet) or 1)
    steps = [(round(asked * percent), round(given * percent, 2)) for asked, given in curve]
    at_100 = [given for asked, given in steps if asked == 100]
    # On a small fleet, one job may step right over it.
    at_100 = at_100 or [given for asked, given in steps if asked > 100][:1]
    return Packing(
        **_common(result, fleet, policy),
        allocated_at_100=round(fmean(at_100), 2) if at_100 else None,
        allocated_at_end=steps[-1][1] if steps else 0,
        dropped=len(curve) - len(result.runs),
    )


def _common(result: Replayed, fleet: str, policy: str) -> dict[str, Any]:
    reasons = result.skipped.reasons()
    return {
        "fleet": fleet,
        "policy": policy,
        "jobs": len(result.last_runs),
        "skipped": sum(reason.count for reason in reasons),
        "skipped_reasons": reasons,
        "notes": _sentences(result.notes),
    }


def _sentences(notes: Counter[str]) -> list[str]:
    return [f"{note} ({count:,})." if count else f"{note}." for note, count in notes.items()]


def write_schedule(path: Path, runs: Sequence[Run], *, dated: bool, packed: bool = False) -> None:
    """A row for each run. For packed jobs, `submit` and `start` are 0, and `end` is empty."""
    clock = _date if dated else _seconds
    text = io.StringIO()
    rows = csv.writer(text, lineterminator="\n")
    rows.writerow(["id", "submit", "start", "end", "hosts", "devices"])
    for run in runs:
        times = (0, 0, "") if packed else map(clock, (run.job.submit, run.start, run.end))
        rows.writerow([_inert(run.job.id), *times, _inert(" ".join(run.hosts)), run.devices])
    with disk.writing(path) as file:
        file.write(text.getvalue().encode(errors="replace"))


def _seconds(instant: float) -> str:
    return f"{instant:.6f}".rstrip("0").rstrip(".")


def _date(instant: float) -> str:
    return to_datetime(instant).replace(tzinfo=None).isoformat()


def _inert(text: str) -> str:
    """A spreadsheet would run a cell that looks like a formula."""
    return "'" + text if _FORMULA.match(text) else text
