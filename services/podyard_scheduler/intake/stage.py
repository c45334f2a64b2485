"""Is it valid? Takes a request as a job, or refuses it before it has cost anything."""

from collections import Counter
from collections.abc import Mapping
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import msgspec

from podyard.base.decoding import convert
from podyard.base.errors import Code, PodyardError
from podyard.base.units import KIB, MIB, Instant, format_size
from podyard.domain.core import Afterwards, Answer, Handler
from podyard.domain.lifecycle import JobRecord
from podyard.domain.payloads import Packer, split_request
from podyard.domain.sealing import Sealer
from podyard.hardware.names import Ask
from podyard.messages import api
from podyard.messages import events as ev
from podyard.messages.api import Caller, Endpoint
from podyard.messages.facts import File, State
from podyard.messages.replies import Job, Submitted
from podyard.messages.requests import JobRequest, JobRequests, check_size
from podyard.messages.tasks import Kernel, Program
from podyard_scheduler.admission.quotas import Quotas
from podyard_scheduler.bookings.groups import Groups
from podyard_scheduler.bookings.windows import Bookings
from podyard_scheduler.budget import Budget, Stopwatch
from podyard_scheduler.intake import checks
from podyard_scheduler.intake.affordability import check_affordable
from podyard_scheduler.intake.ids import Ids
from podyard_scheduler.intake.notes import notes_on
from podyard_scheduler.intake.offers import Choices
from podyard_scheduler.intake.programs import MaterialsReader
from podyard_scheduler.planning.queue import MAX_TEAMS
from podyard_scheduler.planning.stage import Planning
from podyard_scheduler.stage import Settled, Stage, on_job
from podyard_scheduler.state import SchedulerState
from podyard_scheduler.storage.catalogue import Storage
from podyard_scheduler.views.history import fingerprint
from podyard_scheduler.views.stage import Views

_BATCH_S = 0.15
_BATCH_BYTES = 2 * MIB
"""Past either of these, in processor time and in events, the rest of a batch must be sent again."""
_MAX_LINEAGE = 100
_PUT_OFF = PodyardError(Code.UNAVAILABLE, "The batch was too much at once. Send this one again.")

_encode = msgspec.json.Encoder().encode


class _Taken(NamedTuple):
    job: JobRecord | Job
    """A new job, or the one that has its key."""
    notes: list[str]


class Intake(Stage):
    def __init__(
        self,
        state: SchedulerState,
        ids: Ids,
        packer: Packer,
        sealer: Sealer,
        materials: MaterialsReader,
        planning: Planning,
        storage: Storage,
        views: Views,
        bookings: Bookings,
        groups: Groups,
        quotas: Quotas,
        stopwatch: Stopwatch,
    ) -> None:
        self._state, self._roster, self._live = state, state.roster, state.jobs.live
        self._ids, self._packer, self._stopwatch = ids, packer, stopwatch
        self._sealer, self._materials = sealer, materials
        self._planning, self._storage, self._views = planning, storage, views
        self._bookings, self._groups, self._quotas = bookings, groups, quotas
        self._by_key: dict[tuple[str, str | None], JobRecord] = {}
        self._sizes: dict[str, int] = {}
        """Of each queued job's event."""
        self._queued, self._queued_bytes = Counter[str](), Counter[str]()
        for job in self._live.values():
            self._remember_key(job)
            self._follow_queue(job)

    @on_job(ev.JobSubmitted)
    def _remember_key(self, job: JobRecord, *_: object) -> None:
        self._by_key[job.org, job.submitted.request.key] = job

    @on_job(Settled)
    def _forget_key(self, job: JobRecord, *_: object) -> None:
        self._by_key.pop((job.org, job.submitted.request.key), None)

    @on_job(ev.JobSubmitted, ev.JobPlaced, ev.JobWithdrawn, ev.AttemptClosed)
    def _follow_queue(self, job: JobRecord, *_: object) -> None:
        if job.state == State.QUEUED:
            self._sizes[job.id] = size = len(_encode(job.submitted))
            self._queued[job.org] += 1
            self._queued_bytes[job.org] += size
        elif size := self._sizes.pop(job.id, 0):
            self._queued[job.org] -= 1
            self._queued_bytes[job.org] -= size

    def handlers(self) -> Mapping[Endpoint[Any, Any], Handler]:
        return {api.SUBMIT: self._submit, api.SUBMIT_MANY: self._submit_many}

    def _submit(self, caller: Caller, request: JobRequest, now: Instant) -> Answer[Afterwards[Job]]:
        return Afterwards(partial(self._first_view, (yield from self._take(caller, request, now))))

    def _submit_many(
        self, caller: Caller, batch: JobRequests, now: Instant
    ) -> Answer[Afterwards[Submitted]]:
        results: list[_Taken | PodyardError] = []
        budget, most_bytes = (
            Budget(self._stopwatch, _BATCH_S),
            self._roster.limits.request_kib * KIB,
        )
        full_at_bytes = self._queued_bytes[caller.org] + _BATCH_BYTES
        for item in batch.requests:
            if budget.is_spent or self._queued_bytes[caller.org] > full_at_bytes:
                results += [_PUT_OFF] * (len(batch.requests) - len(results))
                break
            try:
                check_size(len(_encode(item)), most_bytes)
                results.append((yield from self._take(caller, convert(item, JobRequest), now)))
            except PodyardError as refusal:
                results.append(refusal)
        return Afterwards(partial(self._first_views, results))

    def _first_view(self, taken: _Taken) -> Job:
        view = self._views.first(taken.job) if isinstance(taken.job, JobRecord) else taken.job
        return msgspec.structs.replace(view, notes=taken.notes) if taken.notes else view

    def _first_views(self, results: list[_Taken | PodyardError]) -> Submitted:
        return Submitted(
            [r.document() if isinstance(r, PodyardError) else self._first_view(r) for r in results]
        )

    def _take(self, caller: Caller, request: JobRequest, now: Instant) -> Answer[_Taken]:
        org, task, limits = caller.org, request.task, self._roster.require_fleet().limits
        job_id = self._ids.new("job-")
        spec, payload = split_request(request, org, job_id, self._sealer)
        if request.key and (earlier := self._find_key(org, request.key)):
            if earlier[1] != fingerprint(spec, payload):
                raise PodyardError(
                    Code.KEY_CONFLICT,
                    f"The key {request.key!r} belongs to {earlier[0].id}, whose request differs. "
                    "Use another key.",
                )
            return _Taken(earlier[0], notes=[])

        checks.check_repeats(request)
        self._check_what_it_completes(org, request)
        awaits = self._awaits(caller, request)
        asks, operands, materials = self._asks(caller, request, now), None, None
        inputs: dict[str, File] = {}
        if isinstance(task, Kernel | Program):
            payload_bytes = sum(file.size for file in payload.files()) if payload else 0
            self._storage.check_room(org, limits, payload_bytes)
        if isinstance(task, Kernel):
            inputs, operands = checks.read_operands(task, org, self._storage, self._roster)
        elif isinstance(task, Program):
            materials, sources = self._materials.read(
                task, caller, awaits, request.array is not None
            )
            awaits = dict.fromkeys(sources, True) | awaits
            checks.check_sandbox_for(materials, self._roster)
        event = ev.JobSubmitted(
            job_id, org, caller.user, spec, asks, inputs, operands, materials, awaits=awaits
        )

        choices = self._planning.plan.choices_for(event)
        if request.booking:
            booked = self._state.bookings[request.booking].grant.instances[0]
            checks.check_booked_size(choices, request.booking, booked)
        if operands:
            checks.check_result_size(operands, self._roster)
        check_affordable(self._state, self._quotas, event, choices, request.limit_s, now)
        self._check_the_queue(org, choices, request.preemptible)
        notes = list(notes_on(event, choices, self._quotas, self._materials))

        if payload:
            payload = self._packer.stow_payload(org, job_id, payload)
            event = msgspec.structs.replace(event, payload=payload)
        yield event
        return _Taken(self._live[job_id], notes)

    def _find_key(self, org: str, key: str) -> tuple[JobRecord | Job, bytes] | None:
        if live := self._by_key.get((org, key)):
            return live, fingerprint(live.submitted.request, live.submitted.payload)
        return self._views.settled.find_by_key(org, key)

    def _check_what_it_completes(self, org: str, request: JobRequest) -> None:
        if request.completes is None:
            return
        earlier = list(islice(self._views.listing.lineage(org, request.completes), _MAX_LINEAGE))
        if request.array is None or not earlier:
            raise PodyardError(Code.BAD_REQUEST, "Only an array completes, and only an array.")
        if len(earlier) == _MAX_LINEAGE:
            raise PodyardError(
                Code.TOO_LARGE, f"An array can be completed {_MAX_LINEAGE - 1} times. Run it anew."
            )

    def _awaits(self, caller: Caller, request: JobRequest) -> dict[str, bool]:
        awaits = {}
        for field, names in (("after_any", request.after_any), ("after", request.after)):
            for name in names:
                try:
                    awaits[self._views.listing.identify(caller, name.strip())] = field == "after"
                except PodyardError as error:
                    raise error.at(f"It cannot come after {name[:80]!r}") from None
        return awaits

    def _asks(self, caller: Caller, request: JobRequest, now: Instant) -> tuple[Ask, ...]:
        fleet, booking, group = self._roster.require_fleet(), request.booking, request.group
        if booking is not None and group is not None:
            raise PodyardError(Code.BAD_REQUEST, "A job runs in a booking or a group, not both.")
        if booking is not None:
            all_of = self._bookings.require_open(caller, booking, now).ask
            return checks.read_gpus_within(request, booking, all_of, fleet)
        if group is not None:
            all_of = self._groups.capacity(caller.org, group)
            return checks.read_gpus_within(request, f"The group {group}", all_of, fleet)
        return checks.read_gpus(request.gpu, fleet)

    def _check_the_queue(self, org: str, choices: Choices, preemptible: bool) -> None:
        limits, remedy = self._roster.limits, "Wait for some to start, or stop some."
        if self._queued[org] >= limits.queued_jobs:
            has = f"{limits.queued_jobs:,} jobs"
        elif self._queued_bytes[org] >= limits.queued_mib * MIB:
            has = f"{format_size(limits.queued_mib * MIB)} of requests"
        elif not self._planning.plan.queue_for(preemptible).has_room(choices, org):
            has = f"{MAX_TEAMS:,} kinds of job"
            remedy = "Use fewer different sizes, or wait for some to start."
        else:
            return
        raise PodyardError(
            Code.QUEUE_FULL, f"{org} has {has} queued, the most that this yard takes. {remedy}"
        )
