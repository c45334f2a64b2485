"""Jobs, for people."""

import shlex
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime, tzinfo

from rich.text import Text

from podyard.base.units import format_duration, format_size
from podyard.hardware.model import format_time
from podyard.messages.facts import State
from podyard.messages.replies import Job
from podyard.messages.scheduling import Quote
from podyard_cli import output

_CARDS_SHOWN = 16
REPORTED = 20
_ARRAY_QUIET_S = 10
_COLOURS = {
    State.QUEUED: "yellow",
    State.STARTING: "cyan",
    State.RUNNING: "cyan",
    State.SUCCEEDED: "green",
    State.STOPPED: "magenta",
}


def state(job: Job) -> Text:
    return output.text(job.state, _COLOURS.get(job.state, "red"))


def devices(job: Job | Quote) -> str:
    if job.slice:
        return f"{job.gpu} {job.slice.shape}"
    if job.share and not job.gpu.endswith("-fraction"):
        return f"{job.gpu}:{job.share:g}"
    return f"{job.gpu}:{job.count}" if job.count > 1 else job.gpu


def place(job: Job | Quote) -> str:
    hosts = ", ".join(job.hosts[:4]) + (f" and {len(job.hosts) - 4} more" if job.hosts[4:] else "")
    span = f", in one {job.span}" if job.hosts[1:] else ""
    return f" on {job.instance_type} in {job.zone} ({hosts}{span})" if job.hosts else ""


def _wraparound(job: Job) -> str | None:
    if job.slice is None:
        return None
    axes = [axis for axis, wraps in zip("xyz", job.slice.wraparound, strict=False) if wraps]
    return ", ".join(axes) or "none"


def _usage(job: Job) -> dict[str, str]:
    if (usage := job.usage) is None:
        return {}
    memory = format_size(usage.peak_memory_bytes)
    fields = {"used": f"{format_time(usage.cpu_s)} of processor time, and up to {memory} of memory"}
    for number, card in enumerate(usage.cards[:_CARDS_SHOWN]):
        figures = [card.uuid]
        if card.utilisation_percent is not None:
            figures.append(f"{card.utilisation_percent:.0f}% busy")
        if card.peak_memory_bytes is not None:
            figures.append(f"up to {format_size(card.peak_memory_bytes)}")
        if card.energy_j is not None:
            figures.append(f"{card.energy_j / 3600:,.2f} Wh")
        fields[f"card {number}"] = ", ".join(figures)
    return fields


def local_time(time: datetime | None, zone: tzinfo | None = None) -> str | None:
    """With its zone beside it, which by default is this machine's."""
    return time.astimezone(zone).strftime("%Y-%m-%d %H:%M:%S %Z") if time else None


def total(jobs: Sequence[Job]) -> str:
    """Such as `400 jobs: 2 running, 398 succeeded.` An array counts as one."""
    arrays = sum(job.is_array for job in jobs)
    kinds = {"job": len(jobs) - arrays, "array": arrays}
    what = " and ".join(_counted(count, kind) for kind, count in kinds.items() if count)
    return f"{what}: {_by_state(Counter(job.state for job in jobs))}."


def tally(counts: Mapping[State, int]) -> str:
    """Such as `400 jobs: 2 running, 398 succeeded`."""
    return f"{_counted(sum(counts.values()), 'job')}: {_by_state(counts)}"


def _by_state(counts: Mapping[State, int]) -> str:
    return ", ".join(f"{counts[each]:,} {each}" for each in State if counts.get(each))


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


@contextmanager
def watching(job: Job) -> Iterator[Callable[[Job], None]]:
    """Shows how a job or an array stands, as the yielded function is told of it."""
    quiet_s = _ARRAY_QUIET_S if job.is_array else 0
    with output.waiting(progress_line(job), quiet_s=quiet_s) as say:
        yield lambda news: say(progress_line(news))


def progress_line(job: Job) -> str:
    if job.states and not job.ended:
        why = job.reason if job.state == State.QUEUED else None
        return f"{job.id} has {tally(job.states)}. {why or ''}".strip()
    if job.state == State.QUEUED:
        return f"{job.id} is queued. {job.reason or ''}".strip()
    if job.ended:
        return f"{job.id} has ended"
    where = f"{job.id} is {job.state} on {job.instance_type} in {job.zone}"
    return f"{where}. {job.reason}" if job.reason else where


def announce(job: Job) -> None:
    """Before any wait, so that whoever loses the terminal can find the job again."""
    output.tell(f"submitted {job.id}")


def tell_notes(jobs: Iterable[Job]) -> None:
    """What the yard said of new jobs, each thing once."""
    for note in dict.fromkeys(note for job in jobs for note in job.notes):
        output.tell(f"note: {note}")


def show_job(job: Job, zone: tzinfo | None = None) -> None:
    charge = None
    if job.charge is not None:
        charge = f"{job.currency} {job.charge} for {format_duration(job.billed_s or 0)}"
    output.show_fields(
        {
            "array" if job.is_array else "job": job.id,
            "index": job.array and f"{job.index} of the array {job.array}",
            "completes": job.completes,
            "name": job.name,
            "labels": " ".join(f"{name}={value}" for name, value in job.labels.items()),
            "state": state(job),
            "has": tally(job.states) if job.states else None,
            "reason": job.reason,
            "task": job.task,
            "command": shlex.join(job.command or []),
            "image": job.image,
            "from": job.base,
            "inputs": " ".join(f"{name}={source}" for name, source in job.inputs.items()),
            "volumes": " ".join(job.volumes),
            "secrets": " ".join(job.secrets),
            "resumes": job.resumes and f"from the checkpoint of {job.resumes}",
            "after": " ".join(job.after),
            "after any": " ".join(job.after_any),
            "gpu": devices(job) + place(job),
            "wraparound": _wraparound(job),
            "booking": job.booking,
            "group": job.group,
            "priority": job.priority or None,
            "limit": job.limit_s and format_duration(job.limit_s)
            if job.task != "instance"
            else None,
            "retries": f"up to {job.retries}" if job.retries else None,
            "preemptible": "yes" if job.preemptible else None,
            "attempts": job.attempts if job.attempts > 1 else None,
            "submitted": f"{local_time(job.submitted_at, zone)} by {job.user}",
            "expected": local_time(job.expected_start, zone),
            "started": local_time(job.started_at, zone),
            "ended": local_time(job.ended_at, zone),
            "modelled": f"{format_time(job.modelled_s)} on real devices"
            if job.modelled_s
            else None,
            **_usage(job),
            "charge": charge,
            "expires": f"{local_time(job.expires_at, zone)}, unless `podyard keep {job.id}`"
            if job.expires_at
            else None,
            "kept": f"until `podyard storage free {job.id}`" if job.kept else None,
            "certificate": f"podyard verify {job.id}" if job.certified else None,
        }
    )


def show_jobs(jobs: Sequence[Job], zone: tzinfo | None = None) -> None:
    """A table. A column that no job has anything for is left out."""
    columns: dict[str, list[output.Cell]] = {
        "JOB": [job.id for job in jobs],
        "NAME*": [job.name for job in jobs],
        "USER": [job.user for job in jobs],
        "STATE": [state(job) for job in jobs],
        "ARRAY*": [tally(job.states) if job.states else None for job in jobs],
        "TASK": [job.task for job in jobs],
        "GPU": [devices(job) for job in jobs],
        "BILLED>": [None if j.billed_s is None else format_duration(j.billed_s) for j in jobs],
        f"{jobs[0].currency}>": [job.charge for job in jobs],
        "EXPECTED": [local_time(job.expected_start, zone) for job in jobs],
        "REASON*": [job.reason for job in jobs],
    }
    columns = {header: cells for header, cells in columns.items() if any(cells)}
    output.show_table(list(columns), zip(*columns.values(), strict=True))


def report(
    jobs: Sequence[Job], zone: tzinfo | None = None, *, counts: Mapping[State, int] | None = None
) -> None:
    """How jobs ended. Of many, a few are shown, and first those that did not succeed.

    If `jobs` are only some of them, `counts` has all.
    """
    how_many = sum(counts.values()) if counts else len(jobs)
    if how_many == len(jobs) == 1:
        show_job(jobs[0], zone)
        return
    if how_many <= REPORTED:
        show_jobs(jobs, zone)
    else:
        worst_first = sorted(
            jobs, key=lambda job: (job.state == State.SUCCEEDED, job.state == State.STOPPED)
        )
        show_jobs(worst_first[:REPORTED], zone)
        output.tell(f"... and {how_many - REPORTED:,} more. --json lists them all.")
    output.tell(f"{tally(counts)}." if counts else total(jobs))
