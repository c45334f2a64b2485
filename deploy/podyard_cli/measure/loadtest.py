"""`podyard loadtest`."""

import math
import os
import secrets
from pathlib import Path
from typing import Annotated, Literal

import uvloop
from cyclopts import Parameter

from podyard.base import disk
from podyard.base.errors import Code, PodyardError
from podyard_cli import output
from podyard_cli.options import Count, Json, Whole
from podyard_loadtest.cluster import namespace
from podyard_loadtest.load.results import in_words
from podyard_loadtest.load.traffic import TaskName
from podyard_loadtest.load.trial import Load, run_load

_JOBS_A_FAULT = 600
_SERVICES = 6
"""With the bus, and without workers."""
_KINDS_OF_PARTITION = 2


def loadtest(
    *,
    jobs: Count = 2000,
    task: TaskName = "matmul",
    orgs: Count = 1,
    workers: Count | None = None,
    nodes: Literal[1, 3] = 1,
    in_flight: Count = 512,
    batch: Count = 1,
    rate: float | None = None,
    chaos: Annotated[bool, Parameter(show_default=False)] = False,
    faults: Count | None = None,
    seed: Whole | None = None,
    history: Count | None = None,
    report: Path | None = None,
    json: Json = False,
) -> int:
    """Start a throwaway yard and drive it as tenants would.

    A job counts once it is charged and certified.

    Example: `podyard loadtest --jobs 20000 --chaos --report chaos.html`

    Parameters
    ----------
    jobs
        How many.
    task
        `matmul` is 16x16 from seeds; `sleep` is for no time; `command` is `true` in a sandbox.
    orgs
        How many orgs send them.
    workers
        How many worker processes: one, or two under chaos.
    nodes
        With 3, a cluster with TLS, in network namespaces of its own. Chaos then partitions it too.
    in_flight
        How many jobs are outstanding at once.
    batch
        How many jobs go in one request.
    rate
        Send this many a second, whatever is outstanding. Latency counts from when each was due.
    chaos
        Kill and freeze the yard's processes meanwhile, and then check every job as its tenant.
    faults
        How many, under chaos. By default one in 600 jobs, or enough to do both to every process.
    seed
        Repeats an earlier run's order of faults.
    history
        Run the load on a fresh yard and again with this many jobs behind it, and compare them.
    report
        Write a page of throughput and latency over time, with the faults marked.
    """
    chaos = chaos or faults is not None
    clustered = nodes > 1
    workers = workers or 1 + chaos
    if rate is not None and not 0 < rate < math.inf:
        raise PodyardError(Code.BAD_REQUEST, f"--rate must be a number above 0, not {rate:g}.")
    if rate and batch > 1:
        raise PodyardError(Code.BAD_REQUEST, "--rate sends each job on time. Leave out --batch.")
    if chaos and history:
        raise PodyardError(Code.BAD_REQUEST, "--history compares calm runs. Leave out --chaos.")
    if clustered and history:
        raise PodyardError(Code.BAD_REQUEST, "--history measures one machine. Leave out --nodes.")
    if chaos:
        one_round = 2 * (_SERVICES + workers) + (_KINDS_OF_PARTITION if clustered else 0)
        faults = faults or min(jobs, max(one_round, jobs // _JOBS_A_FAULT))
        if faults > jobs:
            raise PodyardError(Code.BAD_REQUEST, "--faults may not be more than --jobs.")
        in_flight = min(in_flight, jobs // faults)  # Or the faults would all come at the start.
    if report:  # A bad path is better found before the run.
        disk.make_folder(report.parent)
        if report.is_dir() or not os.access(report.parent, os.W_OK):
            why = "it is a folder" if report.is_dir() else "its folder is read-only"
            raise PodyardError(Code.BAD_FILE, f"Cannot write {report}: {why}.")
    if clustered:
        namespace.enter(output.tell)
    seed = secrets.randbelow(10**6) if seed is None else seed
    load = Load(
        jobs,
        task,
        orgs,
        workers,
        in_flight,
        rate,
        faults or 0,
        seed,
        history or 0,
        clustered,
        batch,
    )

    with output.bars("items") as progress:
        results = uvloop.run(run_load(load, output.tell, progress, report))
    if json:
        output.print_json(results)
    else:
        output.show_fields({**in_words(results)})
    for problem in results.problems:
        output.complain(problem)
    if report:
        output.tell(f"Wrote {report}.")
    return int(not results.ok)
