"""Replays side by side, for people: their figures in words, and the page of plots."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from podyard.base.money import to_cents
from podyard.hardware.catalogue import WHOLE
from podyard_replay.fleets import capacity_milli
from podyard_replay.pages import layout, plots
from podyard_replay.pages.plots import Axis
from podyard_replay.results import Figures, Packing, Waits
from podyard_replay.runs import Replayed, Run
from podyard_replay.traces.trace import Trace

_STEPS = 240
_MOST_SIZES = 9


class Outcome(NamedTuple):
    label: str
    result: Replayed
    figures: Figures
    curve: list[tuple[int, int]]
    """Of a packing."""


def columns(outcomes: Sequence[Outcome]) -> list[dict[str, str]]:
    """Each one's figures, by the same names."""
    prices = (price for each in outcomes for price in each.result.fleet.prices.values())
    priced = any(price.cents_per_hour for price in prices)
    preemptible = any(run.job.preemptible for each in outcomes for run in each.result.runs)
    return [_column(outcome.figures, priced, preemptible) for outcome in outcomes]


def _column(figures: Figures, priced: bool, preemptible: bool) -> dict[str, str]:
    shown = {"jobs": f"{figures.jobs:,}", "skipped": f"{figures.skipped:,}"}
    if isinstance(figures, Packing):
        at_100 = figures.allocated_at_100
        return shown | {
            "dropped": f"{figures.dropped:,}",
            "allocated at 100%": "not reached" if at_100 is None else f"{at_100:.2f}%",
            "allocated at the end": f"{figures.allocated_at_end:.2f}%",
        }
    assert isinstance(figures, Waits)
    whole, cents = divmod(to_cents(figures.cost_ticks), 100)
    cost = {"cost": f"{figures.currency} {whole:,}.{cents:02d}"} if priced else {}
    if preemptible:
        shown["preemptions"] = f"{figures.preemptions:,}"
    return shown | {
        "mean wait": plots.span(figures.mean_wait_s),
        "p99 wait": plots.span(figures.p99_wait_s),
        "longest wait": plots.span(figures.max_wait_s),
        "mean bounded slowdown": f"{figures.mean_bounded_slowdown:,.2f}",
        "utilisation": f"{figures.utilisation:.1%}",
        "all done after": plots.span(figures.makespan_s),
        **cost,
    }


def remarks(outcomes: Sequence[Outcome], most_reasons: int) -> list[str]:
    """What was skipped and assumed. What holds for every replay is said once."""
    said = [list(_remarks(outcome.figures, most_reasons)) for outcome in outcomes]
    common = [remark for remark in said[0] if all(remark in each for each in said)]
    return common + [
        f"{outcome.label}: {remark}"
        for outcome, each in zip(outcomes, said, strict=True)
        for remark in each
        if remark not in common
    ]


def _remarks(figures: Figures, most: int) -> Iterator[str]:
    for entry in figures.skipped_reasons[:most]:
        where = ", ".join(entry.examples) + " and more" * (entry.count > len(entry.examples))
        yield f"Skipped {entry.count:,}: {entry.reason} See {where}."
    if others := figures.skipped_reasons[most:]:
        yield f"Skipped {sum(e.count for e in others):,} for other reasons, which --json lists."
    yield from figures.notes


def write_report(path: Path, trace: Trace, outcomes: Sequence[Outcome]) -> None:
    shown = columns(outcomes)
    rows = [[name, *(column[name] for column in shown)] for name in shown[0]]
    parts: list[layout.Part] = [
        layout.Table(["", *(outcome.label for outcome in outcomes)], rows)
        if len(outcomes) > 1
        else layout.Tiles(shown[0])
    ]
    if isinstance(outcomes[0].figures, Packing):
        parts += _packing(outcomes)
    elif any(outcome.result.runs for outcome in outcomes):
        parts += [*_over_time(outcomes, trace.dated), _waits_by_size(outcomes)]
    if said := remarks(outcomes, most_reasons=50):
        parts.append(layout.Section("Skipped and assumed", "", layout.Bullets(said)))
    fleets = ", ".join(dict.fromkeys(outcome.figures.fleet for outcome in outcomes))
    policies = ", ".join(dict.fromkeys(outcome.figures.policy for outcome in outcomes))
    about = f"Podyard's scheduler in virtual time. Fleet: {fleets}. Policy: {policies}."
    layout.write(path, f"Replay of {Path(trace.source).name}", about, parts)


def _over_time(outcomes: Sequence[Outcome], dated: bool) -> Iterator[layout.Section]:
    runs = [run for outcome in outcomes for run in outcome.result.runs]
    first, last = min(run.job.submit for run in runs), max(run.end for run in runs)
    step, origin = (last - first) / _STEPS or 1, first if dated else 0
    clock = Axis("", "date") if dated else Axis("since the first arrival", "seconds")

    def means(spans: Iterable[tuple[float, float, float]]) -> list[tuple[float, float]]:
        levels = _mean_levels(((a - first) / step, (b - first) / step, h) for a, b, h in spans)
        return [(origin + (at + 0.5) * step, level) for at, level in enumerate(levels)]

    used, queued = [], []
    for label, result, *_ in outcomes:
        percent = 100 / (capacity_milli(result.fleet) or 1)
        used.append((label, means((r.start, r.end, r.milli * percent) for r in result.runs)))
        queued.append((label, means((r.queued_at, r.start, 1) for r in result.runs)))
    each = f"Each point is the mean of {plots.span(step)}."
    yield layout.Section(
        "Utilisation",
        f"The share of the fleet's devices that jobs held. {each}",
        plots.lines(used, clock, Axis("", "percent")),
    )
    yield layout.Section(
        "Queue length",
        f"Jobs that were waiting to start, or to resume. {each}",
        plots.lines(queued, clock, Axis()),
    )


def _mean_levels(spans: Iterable[tuple[float, float, float]]) -> list[float]:
    """For each step of time, the mean of the summed heights of (from, to, height) spans."""
    within, onward = [0.0] * (_STEPS + 2), [0.0] * (_STEPS + 2)
    for start, end, height in spans:
        for at, change in ((start, height), (end, -height)):
            within[int(at)] += change * (1 - at % 1)
            onward[int(at) + 1] += change
    levels = zip(accumulate(onward), within[:_STEPS], strict=False)
    return [max(0, before + part) for before, part in levels]


def _waits_by_size(outcomes: Sequence[Outcome]) -> layout.Section:
    largest = max(run.milli for outcome in outcomes for run in outcome.result.runs) / WHOLE
    base = 2 ** max(1, math.ceil(math.log2(max(1, largest)) / _MOST_SIZES))
    waits: list[dict[tuple[float, str], list[float]]] = [defaultdict(list) for _ in outcomes]
    for by_size, outcome in zip(waits, outcomes, strict=True):
        for run in outcome.result.last_runs:
            by_size[_size(run, base)].append(run.wait)
    sizes = sorted({size for by_size in waits for size in by_size})
    counts = {size: max(len(by_size[size]) for by_size in waits) for size in sizes}
    series = [
        (outcome.label, [fmean(by_size[size]) if by_size[size] else None for size in sizes])
        for outcome, by_size in zip(outcomes, waits, strict=True)
    ]
    groups = [f"{size[1]}\n{counts[size]:,} job{'s' * (counts[size] > 1)}" for size in sizes]
    return layout.Section(
        "Waits by job size",
        "The mean wait of the jobs that held this many devices.",
        plots.bars(groups, series, Axis("", "seconds")),
    )


def _size(run: Run, base: int) -> tuple[float, str]:
    """The class of a job's size: its place among the others, and its name."""
    if (milli := run.milli) < WHOLE:
        return (0.5, "a share") if milli else (0, "none")
    least = most = 1
    while most * WHOLE < milli:
        least, most = most + 1, most * base
    return most, str(most) if least == most else f"{least:,}\u2013{most:,}"


def _packing(outcomes: Sequence[Outcome]) -> Iterator[layout.Section]:
    given, stranded = [], []
    for label, result, _, curve in outcomes:
        percent = 100 / (capacity_milli(result.fleet) or 1)
        sample = [(0, 0), *curve[:: len(curve) // _STEPS or 1], *curve[-1:]]
        given.append((label, [(asked * percent, got * percent) for asked, got in sample]))
        stranded.append((label, [(x, min(x, 100) - y) for x, y in given[-1][1]]))
    demand, share = Axis("devices asked for, of the fleet's", "percent"), Axis("", "percent")
    full = [(100.0, "demand equals the fleet")]
    yield layout.Section(
        "Allocation",
        "The share of the fleet's devices given out, as jobs arrive and none leaves.",
        plots.lines(given, demand, share, full),
    )
    yield layout.Section(
        "Lost to fragments",
        "The share of the fleet's devices that was asked for, and stayed idle all the same.",
        plots.lines(stranded, demand, share, full),
    )
