"""What a trace's job asks of one fleet, as the event with which intake would accept it."""

import math
from collections import Counter
from collections.abc import Iterator

from msgspec import structs

from podyard.base.errors import Code, PodyardError, either
from podyard.config.fleet import Fleet
from podyard.hardware.catalogue import ALIASES, GPUS, WHOLE
from podyard.hardware.names import NONE, Ask, parse_gpus
from podyard.hardware.tpu import GENERATIONS
from podyard.messages.events import JobSubmitted
from podyard.messages.requests import JobRequest
from podyard.messages.tasks import Sleep
from podyard_replay.tables import key
from podyard_replay.traces.trace import Skip, Trace, TraceJob
from podyard_scheduler.intake.offers import Demand, Offers

_TASK = Sleep(0)
"""The scheduler is told a job's limit, and never how long it will really run."""

_Fitted = tuple[JobSubmitted, tuple[str, ...]]


class Arrivals:
    def __init__(self, trace: Trace, fleet: Fleet, offers: Offers, gpu: str | None) -> None:
        self.notes: Counter[str] = Counter()
        self._trace, self._fleet, self._offers = trace, fleet, offers
        self._gpu = None if gpu is None else ALIASES.get(gpu.strip().lower(), gpu.strip().lower())
        self._known: dict[TraceJob, _Fitted | str] = {}
        if self._gpu is not None and self._gpu not in fleet.gpus:
            raise PodyardError(
                Code.UNKNOWN_GPU,
                f"--gpu is {gpu!r}, but the fleet has {either(fleet.gpus or ['no GPUs'])}.",
            )

    def event(self, job: TraceJob, job_id: str) -> JobSubmitted:
        """Raises `Skip` if the fleet could never run the job."""
        kind = structs.replace(job, id="", submit=0, duration=0, limit_s=None, line=None, user="")
        if (fitted := self._known.get(kind)) is None:
            fitted = self._known[kind] = self._fit(kind)
        if isinstance(fitted, str):
            raise Skip(fitted)
        event, notes = fitted
        for note in notes:
            self.notes[note] += 1
        request = structs.replace(event.request, limit_s=job.limit_s or math.ceil(job.duration))
        return structs.replace(event, job=job_id, user=job.user, request=request)

    def _fit(self, job: TraceJob) -> _Fitted | str:
        """The first reading of the job that the fleet can run, or why it cannot run the first."""
        refusals = []
        for asks, notes in self._readings(job):
            for cpu, memory_mib, said in self._cores_and_memory(job, asks[0]):
                request = JobRequest(
                    _TASK,
                    zone=job.zone,
                    cpu=cpu,
                    memory_mib=memory_mib,
                    within=job.within,
                    priority=job.priority,
                    preemptible=job.preemptible,
                )
                unranked = job.gpu is None and len(asks) > 1
                event = JobSubmitted("", job.org, job.user, request, asks, unranked=unranked)
                try:
                    return self._accepted(event), notes + said
                except PodyardError as refusal:
                    refusals.append(refusal.message)
        return refusals[0] if refusals else "No TPU slice has that many chips."

    def _accepted(self, event: JobSubmitted) -> JobSubmitted:
        """Raises if it could never run. A pod keeps only the types of which one host holds it."""
        offers = self._offers.find(Demand.of(event)).offers
        if not self._trace.one_host or all(offer.hosts == 1 for offer in offers):
            return event
        if asks := tuple(dict.fromkeys(offer.ask for offer in offers if offer.hosts == 1)):
            return structs.replace(event, asks=asks)
        raise PodyardError(
            Code.NEVER_FITS, f"A pod runs on one host, and none can hold {offers[0].ask}."
        )

    def _cores_and_memory(
        self, job: TraceJob, ask: Ask
    ) -> Iterator[tuple[float | None, int | None, tuple[str, ...]]]:
        """None is the share of a host that goes with the devices."""
        machines = self._fleet.machines.values()
        is_gang = all(ask.count > machine.gpus for machine in machines if machine.gpu == ask.gpu)
        if self._trace.sized_by_site and job.count and is_gang:
            yield None, None, ()
        yield job.cpu, job.memory_mib, ()
        if self._trace.sized_by_site:
            note = "Jobs that had more cores or memory than a host has were given the usual share"
            yield None if job.count else job.cpu, None, (note,)

    def _readings(self, job: TraceJob) -> Iterator[tuple[tuple[Ask, ...], tuple[str, ...]]]:
        """What it may be taken to ask for, best first, each with what that assumes."""
        if job.gpu is not None:
            try:
                yield parse_gpus(job.gpu, GPUS.keys() | self._fleet.gpus.keys()), ()
            except PodyardError as error:
                raise Skip(error.message) from None
            return
        if not job.count:
            if NONE not in self._fleet.prices:
                raise Skip("It has no GPU, and this fleet does not sell cores alone.")
            yield (Ask(NONE, 0),), ()
            return
        types, notes = self._types(job)
        if job.count < 1:
            milli = max(1, math.ceil(round(job.count * WHOLE, 6)))
            if not (cards := [gpu for gpu in types if gpu not in GENERATIONS]):
                raise Skip("A TPU chip cannot be shared.")
            yield tuple(Ask(gpu, milli=milli) for gpu in cards), notes
            return
        count = int(job.count)
        for size in sorted({count, *(size for gpu in types for size in self._sizes(gpu, count))}):
            rounded = ("Counts were rounded up to whole hosts or slices",) * (size > count)
            if asks := tuple(filter(None, (_ask(gpu, size) for gpu in types))):
                yield asks, notes + rounded

    def _types(self, job: TraceJob) -> tuple[list[str], tuple[str, ...]]:
        have = list(self._fleet.gpus)
        named = [ALIASES.get(model, model) for model in job.models]
        if self._trace.sized_by_site:
            named = [gpu for model in job.models if (gpu := _site_type(model, have))]
        if named:
            return named, ()
        if not have:
            raise Skip("This fleet has no GPUs.")
        if self._gpu is None and len(have) > 1:
            if self._trace.any_model:
                return have, ()
            what = f"GPUs of type {job.models[0]!r}" if job.models else "counts without a GPU type"
            raise PodyardError(
                Code.BAD_REQUEST,
                f"{self._trace.source} has {what}, and the fleet has several types. "
                f"Choose one with --gpu: {either(have)}.",
            )
        gpu = self._gpu or have[0]
        return [gpu], tuple(f"Jobs on {model!r} ran on {gpu}" for model in job.models[:1])

    def _sizes(self, gpu: str, count: int) -> Iterator[int]:
        """The sizes above `count` that the fleet sells."""
        if gpu in GENERATIONS:
            yield from (size for size in GENERATIONS[gpu].default_shapes if size > count)
            return
        for block in self._fleet.blocks:
            if (machine := self._fleet.machines[block.machine]).gpu == gpu:
                yield from (size for size in block.job_gpus or () if size > count)
                yield math.ceil(count / machine.gpus) * machine.gpus


def wanted_milli(job: TraceJob, fleet: Fleet) -> int:
    """The thousandths of devices that a job asks for, whether or not it could have them."""
    if job.gpu is None:
        return round(job.count * WHOLE)
    try:
        first = parse_gpus(job.gpu, GPUS.keys() | fleet.gpus.keys())[0]
    except PodyardError:
        return 0
    return first.count * first.milli


def _ask(gpu: str, count: int) -> Ask | None:
    if gpu not in GENERATIONS:
        return Ask(gpu, count)
    shape = GENERATIONS[gpu].default_shapes.get(count)
    return Ask(gpu, count, shape=shape) if shape else None


def _site_type(model: str, have: list[str]) -> str | None:
    """The fleet's type for a name that a site made up, such as `nvidia_a100_80gb_pcie`."""
    words = model.replace("-", "_").split("_")
    runs = (words[at : at + size] for size in (len(words), 2, 1) for at in range(len(words)))
    by_key = {key(gpu): gpu for gpu in have}
    for name in (key("".join(run)) for run in runs):
        if gpu := by_key.get(name) or by_key.get(key(ALIASES.get(name, name))):
            return gpu
    return next((gpu for gpu in have if gpu.partition("-")[0] in words), None)
