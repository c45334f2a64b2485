"""Slurm's accounting, as `sacct --parsable2` prints it."""

import math
import re
from collections.abc import Iterator

from podyard.base.errors import Code, PodyardError
from podyard.base.units import MIB
from podyard_replay.tables import LONGEST, Layout, Table, Unreadable, fill
from podyard_replay.traces import trace as t
from podyard_replay.traces.trace import Cell, Skip, Trace, TraceJob

COMMAND = (
    "TZ=UTC sacct --allusers --allocations --duplicates --parsable2 --starttime 2026-01-01 "
    "--format JobID,Account,User,Submit,Start,Elapsed,Timelimit,State,AllocTRES"
)

_TRES = ("AllocTRES", "ReqTRES")
_TEXTS = ("State", "Cluster", "Account", "User", *_TRES, "AllocGRES", "ReqGRES", "ReqMem")
_COUNTS = ("NNodes", "NCPUS", "AllocCPUS", "ReqCPUS")
_DURATIONS = ("Elapsed", "ElapsedRaw", "Timelimit", "TimelimitRaw")
_FREE_TEXT = (
    *("JobName", "SubmitLine", "Constraints", "WorkDir", "StdIn", "StdOut", "StdErr", "Container"),
    *("Comment", "AdminComment", "SystemComment", "Extra", "Licenses", "WCKey"),
)
_FORMS = {
    name: re.compile(form)
    for names, form in [
        (("JobID", "JobIDRaw"), r"\d+(?:[._+][^\s>]+)?"),
        (("Submit", "Start", "End"), r"\d{4}-\d\d-\d\dT[\d:]+|\d{9,10}|Unknown|None"),
        (_DURATIONS, r"\d[\d:-]*|UNLIMITED|Partition_Limit|INVALID"),
        (("State",), r"[A-Z_]{6,}(?: by \d+)?"),
        (("Cluster", "Account", "User"), r"[\w.@-]+"),
        (_TRES, r"(?:billing|cpu)=\d\S*|"),
        (_COUNTS, r"\d[\d.]*[KM]?"),
        (("WorkDir",), r"/.*"),
        (("SubmitLine",), r"(?:\S*/)?(?:sbatch|srun|salloc)\b.*"),
    ]
    for name in names
}
LAYOUTS = [
    Layout(
        "sacct's output",
        (id, "Submit"),
        (*_TEXTS, *_COUNTS, "Start", "End", *_DURATIONS, *_FREE_TEXT),
        free_text=_FREE_TEXT,
        forms=_FORMS,
        open_ended=True,
    )
    for id in ("JobID", "JobIDRaw")
]
_XDMOD = (
    "JobID|JobIDRaw|Cluster|Partition|QOS|Account|Group|GID|User|UID|Submit|Eligible|Start|End|"
    "Elapsed|ExitCode|State|NNodes|NCPUS|ReqCPUS|ReqMem|ReqTRES|AllocTRES|Timelimit|NodeList|JobName"
)
"""The fields that Open XDMoD has sites collect, without a header."""

_ID = re.compile(r"[0-9]+(?:\+[0-9]+|_[0-9]+|_\[([0-9,:-]+)(?:%[0-9]+)?\])?")
_GRES = re.compile(r"gpu(?::([^:=(]*[^:=(0-9][^:=(]*))?(?:[:=]([0-9]{1,15}))?(?:\(.*)?")
_AMOUNT = re.compile(r"([0-9]{1,15}(?:\.[0-9]+)?)([kmgtp]?)([nc]?)")
_COUNT = re.compile(r"[0-9]{1,15}(?:\.0+)?|[0-9]{1,15}(?:\.[0-9]+)?[km]")
_UNFINISHED = ("RUNNING", "SUSPENDED", "COMPLETING", "CONFIGURING", "R", "S")
_BETWEEN_RUNS = ("REQUEUED", "RESIZING", "RQ", "RS")
"""They mark a run that has ended, or one that is ending if the row has no End."""
_NO_LIMIT = ("unlimited", "partition_limit", "invalid", "infinite")
_MOST_IN_RANGES = 100_000
"""Slurm gives each task that starts a row of its own, so real files have next to none."""


def without_header(text: str, source: str) -> Table | None:
    first = text.lstrip().partition("\n")[0].split("|")
    if len(first) < 4 or not _ID.fullmatch(first[0]):
        return None
    table = Table(source, _XDMOD.split("|"), delimiter="|")
    if len(first) < len(table.names) or not re.fullmatch(r"\d+:\d+", first[15]):
        raise PodyardError(
            Code.BAD_FILE,
            f"{source} looks like sacct's output without a header, so its columns are not known. "
            f"Make it with `{COMMAND}`.",
        )
    fill(table, text.split("\n"), 0, LAYOUTS[0], quoted=False)
    return table


def read(trace: Trace, table: Table) -> None:
    """Each row is a run that held its GPUs, so a requeued job is as many jobs as it had runs."""
    _check_columns(table)
    trace.sized_by_site = True
    runs: dict[tuple[str, str], set[tuple[Cell, Cell]]] = {}
    """When the runs of each cluster's id were submitted and started."""
    in_ranges = 0

    def job(
        line: int, id: str, submit: Cell, start: Cell, end: Cell, run: Cell, limit: Cell, *rest: str
    ) -> Iterator[TraceJob]:
        nonlocal in_ranges
        row = dict(zip((*_TEXTS, *_COUNTS), rest, strict=True))
        if re.fullmatch(r"[0-9][^.]*\..+", id):
            trace.notes["Steps, which run inside their jobs, were passed over"] += 1
            return
        state = row["State"].upper().partition(" ")[0]
        if state in ("REVOKED", "RV"):
            trace.notes["Revoked copies of jobs that another cluster took were passed over"] += 1
            return
        if state in ("PENDING", "PD") or ("Start" in table and start is None):
            raise Skip("It never started.")
        if state in _UNFINISHED or (
            state in ("", *_BETWEEN_RUNS) and "End" in table and end is None
        ):
            raise Skip("It had not ended.")
        if run is None:
            run = t.needed(end, "End") - t.needed(start, "Start")
        if isinstance(limit, Unreadable) and limit.text.lower() in _NO_LIMIT:
            limit = None
        times = t.arrival(submit, "Submit"), t.run_time(t.needed(run, "Elapsed"))
        limit_s, org = t.limit(t.given(limit, "Timelimit")), row["Account"] or row["User"]
        count, models, cpu, memory_mib = _resources(row)
        ranges = _ranges(id)
        in_ranges += sum(map(len, ranges))
        if in_ranges > _MOST_IN_RANGES:
            raise table.refuse(
                line,
                f"ranges of array tasks may stand for {_MOST_IN_RANGES:,} jobs in all. "
                "Add --array to the sacct command, which gives each task a row.",
            )

        earlier = runs.setdefault((row["Cluster"], id), set()) if id else set()
        if (submit, start) in earlier:
            trace.notes["Rows that repeat a run were passed over"] += 1
            return
        if earlier:
            trace.notes["Further runs under one id were jobs of their own"] += 1
        earlier.add((submit, start))

        array = id.partition("_")[0]
        tasks = [f"{array}_{number}" for numbers in ranges for number in numbers]
        for task in tasks or [id or f"line-{line}"]:
            yield TraceJob(
                task,
                *times,
                limit_s,
                t.org_name(org),
                count=count,
                models=models,
                cpu=cpu,
                memory_mib=memory_mib,
                line=line,
                user=row["User"] or t.DEFAULT_USER,
            )

    submits, trace.dated = table.instants("Submit", dates=True)
    trace.read(
        table,
        job,
        _ids(table),
        submits,
        *(table.instants(name, dates=True)[0] for name in ("Start", "End")),
        table.durations("Elapsed" if "Elapsed" in table else "ElapsedRaw", slurm=True),
        table.durations(
            "Timelimit" if "Timelimit" in table else "TimelimitRaw", unit_s=60, slurm=True
        ),
        *map(table.texts, (*_TEXTS, *_COUNTS)),
    )


def _check_columns(table: Table) -> None:
    if table.delimiter == " ":
        problem = "is in columns, where sacct cuts values short"
    elif not ("Elapsed" in table or "ElapsedRaw" in table or {"Start", "End"} <= {*table.names}):
        problem = "has no Elapsed, nor Start and End"
    elif not any(name in table for name in ("AllocTRES", "ReqTRES", "AllocGRES", "ReqGRES")):
        problem = "has no AllocTRES or ReqTRES, which tell a job's GPUs"
    else:
        return
    raise PodyardError(Code.BAD_FILE, f"{table.source} {problem}. Make it with `{COMMAND}`.")


def _ids(table: Table) -> list[str]:
    """`7.0` is a step, unless every id is so: then a program has saved the ids as decimals."""
    ids = table.texts("JobID" if "JobID" in table else "JobIDRaw")
    if all(id.endswith(".0") for id in ids):
        return [id.removesuffix(".0") for id in ids]
    return ids


def _ranges(id: str) -> list[range]:
    """The array tasks that a row such as `7_[1-3,9]` stands for. Other rows have none."""
    if not ((match := _ID.fullmatch(id)) and match[1]):
        return []
    ranges = []
    for span in match[1].split(","):
        parts = re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9})(?::([1-9][0-9]{0,8}))?)?", span)
        if not parts or int(parts[1]) > int(parts[2] or parts[1]):
            raise t.BadCell("Its JobID is not a range of array tasks.", id)
        ranges.append(range(int(parts[1]), int(parts[2] or parts[1]) + 1, int(parts[3] or 1)))
    return ranges


def _resources(row: dict[str, str]) -> tuple[int, tuple[str, ...], float | None, int | None]:
    """The job's GPUs and their types, and its cores and memory on all its nodes."""
    tres = _tres(row["ReqTRES"]) | _tres(row["AllocTRES"])
    nodes = _amount(tres.get("node") or row["NNodes"]) or 1
    cpus = _amount(tres.get("cpu") or row["NCPUS"] or row["AllocCPUS"] or row["ReqCPUS"])
    memory = tres.get("mem") or row["ReqMem"].lower()
    total_mib = _amount(memory, bare="m") / MIB * {"n": nodes, "c": cpus}.get(memory[-1:], 1)

    typed = {
        name[9:][:LONGEST]: count for name, count in tres.items() if name.startswith("gres/gpu:")
    }
    counts = [tres["gres/gpu"]] if "gres/gpu" in tres else typed.values()
    if not all(map(_COUNT.fullmatch, counts)):
        raise t.BadCell("Its GPUs are not a count.", row["AllocTRES"] or row["ReqTRES"])
    gpus, models = sum(map(_amount, counts)), list(typed)
    if not gpus:  # Before Slurm 20.11: allocated in all, but requested for each node.
        for item in (row["AllocGRES"] or row["ReqGRES"]).lower().split(","):
            if not re.match(r"gpu(?:[:=(]|$)", item):
                continue
            if len(item) > LONGEST or not (gres := _GRES.fullmatch(item)):
                raise t.BadCell("Its GPUs are not a count.", item)
            gpus += int(gres[2] or 1) * (1 if row["AllocGRES"] else nodes)
            models += filter(None, [gres[1]])
    return int(gpus), tuple(models), cpus or None, math.ceil(total_mib) or None


def _tres(text: str) -> dict[str, str]:
    pairs = (item.partition("=") for item in text.lower().split(","))
    return {name.strip(): value.strip() for name, _, value in pairs}


def _amount(text: str, *, bare: str = "") -> float:
    """Slurm writes counts as well as sizes in powers of 1024. Zero if it gave none."""
    if not (match := _AMOUNT.fullmatch(text.lower())):
        return 0
    return float(match[1]) * (1 << 10 * " kmgtp".index(match[2] or bare or " "))
