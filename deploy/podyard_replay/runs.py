"""What a replay takes down: each time that a job held devices."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from podyard.base.money import Price
from podyard.config.fleet import Fleet
from podyard.messages.facts import Grant
from podyard_replay.traces.trace import Skipped, TraceJob

PREEMPTION_S = 30
"""A job that is preempted holds its devices for so long, and gets no work done meanwhile."""


@dataclass(slots=True)
class Run:
    """One turn of a job on the fleet. It keeps no grant, which may list many thousand devices."""

    job: TraceJob
    queued_at: float
    """When the job arrived, or its last run ended."""
    start: float
    seconds: float
    """For how long it held its devices."""
    done_s: float
    """The work that the job's earlier runs did."""
    price: Price
    milli: int
    """The thousandths of devices that it held."""
    hosts: list[str]
    devices: str
    """The first host's, as ranges."""
    preempted: bool = False

    @classmethod
    def of(cls, job: TraceJob, start: float, grant: Grant, last: "Run | None") -> "Run":
        """`last` is the job's run before this one."""
        done_s = last.work_s if last else 0
        return cls(
            job=job,
            queued_at=last.end if last else job.submit,
            start=start,
            seconds=max(0, min(job.duration, grant.limit_s) - done_s),
            done_s=done_s,
            price=grant.price,
            milli=sum(len(instance.devices) * instance.milli for instance in grant.instances),
            hosts=grant.hosts,
            devices=" ".join(_ranges(sorted(grant.instances[0].devices))),
        )

    def preempt(self, now: float) -> None:
        self.seconds, self.preempted = now - self.start + PREEMPTION_S, True

    @property
    def end(self) -> float:
        return self.start + self.seconds

    @property
    def work_s(self) -> float:
        """The job's, by the end of this run."""
        return self.done_s + self.seconds - PREEMPTION_S * self.preempted

    @property
    def wait(self) -> float:
        """All the time before this run in which the job had arrived, and got no work done."""
        return self.start - self.job.submit - self.done_s


@dataclass
class Replayed:
    fleet: Fleet
    skipped: Skipped
    notes: Counter[str]
    runs: list[Run] = field(default_factory=list)
    """In the order of their starts."""

    @property
    def last_runs(self) -> list[Run]:
        """One for each job that ran to its end."""
        return [run for run in self.runs if not run.preempted]


def _ranges(devices: list[int]) -> Iterator[str]:
    at = 0
    while at < len(devices):
        # Within a range, a device's number stays the same distance ahead of its place.
        end = bisect_right(range(len(devices)), devices[at] - at, at, key=lambda n: devices[n] - n)
        yield f"{devices[at]}-{devices[end - 1]}" if end - at > 1 else str(devices[at])
        at = end
