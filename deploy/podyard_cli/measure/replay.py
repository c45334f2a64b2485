"""`podyard replay`."""

import asyncio
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from podyard.base.errors import Code, PodyardError, either
from podyard.base.home import Home
from podyard.config.fleet import Fleet
from podyard.config.fleet_file import builtin_fleet, load_fleet
from podyard_cli import output
from podyard_cli.options import Json
from podyard_replay import driver, fleets, results
from podyard_replay.report import Outcome, columns, remarks, write_report
from podyard_replay.traces.formats import read_trace
from podyard_replay.traces.trace import Trace
from podyard_scheduler.planning.policies import POLICIES

_Flag = Annotated[bool, Parameter(show_default=False)]
_QUIET_S = 10
_REASONS_SHOWN = 8


def replay(
    trace: Path | None = None,
    /,
    *,
    fleet: list[Path] | None = None,
    nodes: list[Path] | None = None,
    policy: list[str] | None = None,
    gpu: str | None = None,
    history: _Flag = False,
    preemptible: _Flag = False,
    pack: _Flag = False,
    schedule: Path | None = None,
    report: Path | None = None,
    json: Json = False,
) -> None:
    """Put a trace of jobs through the real scheduler, at the real prices, in virtual time.

    Example: `podyard replay week.csv --fleet now.toml --fleet bigger.toml --report week.html`

    Parameters
    ----------
    trace
        SWF, `sacct -P` output, a Philly or Alibaba CSV, or a CSV of `id,submit,duration,gpu` and
        optionally `limit,org`.
    fleet
        A fleet file. Repeat it to compare. By default the built-in fleet, or an SWF log's machine.
    nodes
        In place of a fleet file, a CSV of `sn,cpu_milli,memory_mib,gpu,model`.
    policy
        `default`, `fcfs` or `easy`. Repeat it to compare.
    gpu
        The type that a trace's bare counts are of, if the fleet has several.
    history
        Replay the running yard's own jobs, by default on its own fleet.
    preemptible
        Every job is preemptible, and keeps its work. A preemption costs it 30 s.
    pack
        Jobs arrive in file order and never leave. One that fits nowhere is dropped.
    schedule
        Write a CSV with each run's start, end, hosts and devices.
    report
        Write an HTML page with plots.
    """
    policies = _policies(policy or ["default"])
    if history == (trace is not None):
        raise _usage("Give either a trace or --history")
    if fleet and nodes:
        raise _usage("Give either --fleet or --nodes")
    if pack and preemptible:
        raise _usage("Give either --pack or --preemptible")
    _protect([trace, *(fleet or nodes or ())], schedule, report)
    named = [(str(path), load_fleet(path)) for path in fleet or ()]
    named += [(str(path), fleets.read_nodes(path)) for path in nodes or ()]
    jobs, yards_fleet = _read(trace, pack)
    if preemptible:
        jobs.make_preemptible()
    named = named or [_usual_fleet(jobs, yards_fleet)]

    outcomes = []
    cases = [(name, each, one) for name, each in named for one in policies]
    with _progress() as progress:
        for (name, each, one), label in zip(cases, _labels(cases), strict=True):
            arguments = jobs, each, one, gpu, partial(progress, label)
            if pack:
                result, curve = driver.pack(*arguments)
                figures: results.Figures = results.packing(result, curve, name, one)
            else:
                result, curve = driver.replay(*arguments), []
                figures = results.waits(result, name, one)
            outcomes.append(Outcome(label, result, figures, curve))

    if schedule:
        for outcome in outcomes:
            path = schedule if len(outcomes) == 1 else _beside(schedule, outcome.label)
            results.write_schedule(path, outcome.result.runs, dated=jobs.dated, packed=pack)
            output.tell(f"Wrote {path}.")
    if report:
        write_report(report, jobs, outcomes)
        output.tell(f"Wrote {report}.")
    if json:
        documents = [outcome.figures for outcome in outcomes]
        output.print_json(documents if len(documents) > 1 else documents[0])
    else:
        _show(outcomes)


def _usage(message: str) -> PodyardError:
    return PodyardError(Code.BAD_REQUEST, f"{message}. See `podyard replay --help`.")


def _policies(given: list[str]) -> list[str]:
    names = [name.strip().lower() for item in given for name in item.split(",")]
    for name in names:
        if name not in POLICIES:
            raise _usage(f"There is no policy {name!r}, only {either(POLICIES)}")
    return names


def _protect(inputs: list[Path | None], *outputs: Path | None) -> None:
    """Refuse, before the work, an output that is a folder or would replace another file of ours."""
    taken = {path.resolve() for path in inputs if path}
    for path in filter(None, outputs):
        if path.is_dir() or path.resolve() in taken:
            what = "a folder" if path.is_dir() else "already named in this command"
            raise PodyardError(Code.BAD_REQUEST, f"Cannot write {path}: it is {what}.")
        taken.add(path.resolve())


def _read(path: Path | None, pack: bool) -> tuple[Trace, Fleet | None]:
    """The trace and, if it is a yard's history, that yard's fleet."""
    if path is None:
        from podyard_replay.traces.history import read_history

        return asyncio.run(read_history(Home.locate()))
    return read_trace(path, timeless=pack), None


def _usual_fleet(trace: Trace, yards_fleet: Fleet | None) -> tuple[str, Fleet]:
    """The fleet that a trace runs on if none is named."""
    if yards_fleet:
        return "the yard's fleet", yards_fleet
    if trace.processors:
        return f"{trace.processors:,} processors", fleets.one_host(trace.processors)
    return "the built-in fleet", builtin_fleet()


def _labels(cases: list[tuple[str, Fleet, str]]) -> list[str]:
    """Each names only what tells it from the others."""
    names, policies = {case[0] for case in cases}, {case[2] for case in cases}
    stems = {name: Path(name).stem for name in names}
    short = stems if len(set(stems.values())) == len(names) else {name: name for name in names}
    if len(names) == 1:
        return [policy for _, _, policy in cases]
    return [short[name] + f", {policy}" * (len(policies) > 1) for name, _, policy in cases]


def _beside(path: Path, label: str) -> Path:
    return path.with_stem("-".join([path.stem, *re.findall(r"\w+", label)]))


@contextmanager
def _progress() -> Iterator[Callable[[str, int, int], None]]:
    """Bars on a terminal. A log gets a line now and then, and none from a short replay."""
    said_at = time.monotonic()

    def say(label: str, done: int, total: int) -> None:
        nonlocal said_at
        if time.monotonic() - said_at > _QUIET_S:
            said_at = time.monotonic()
            output.tell(f"{label}: {done:,} of {total:,} jobs")

    with output.bars("items") as bars:
        yield bars if sys.stderr.isatty() else say


def _show(outcomes: list[Outcome]) -> None:
    shown = columns(outcomes)
    if len(outcomes) == 1:
        first = outcomes[0].figures
        output.show_fields({"fleet": first.fleet, "policy": first.policy, **shown[0]})
    else:
        rows = [[name, *(column[name] for column in shown)] for name in shown[0]]
        output.show_table(["", *(f"{outcome.label}>" for outcome in outcomes)], rows)
    for remark in remarks(outcomes, _REASONS_SHOWN):
        output.tell(remark)
