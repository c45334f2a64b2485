"""Freeing jobs' files and uploads before they expire: who may, and a large array step by step."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from podyard.base.errors import Code, PodyardError
from podyard.base.indexes import array_or_job
from podyard.base.units import Instant
from podyard.domain.core import Afterwards, Answer, Handler
from podyard.messages import events as ev
from podyard.messages import programs
from podyard.messages.api import Caller, Endpoint
from podyard.messages.facts import LIVE
from podyard.messages.programs import FreeStorage, Usage
from podyard_scheduler.stage import Stage, on
from podyard_scheduler.state import SchedulerState
from podyard_scheduler.storage.catalogue import Storage
from podyard_scheduler.views.listing import Listing

_JOBS_A_STEP = 200


class Freeing(Stage):
    def __init__(
        self,
        state: SchedulerState,
        storage: Storage,
        listing: Listing,
        reader_of: Callable[[str], str | None],
    ) -> None:
        """`reader_of` names a job that awaits all the outputs of an array."""
        self._listing, self._reader_of = listing, reader_of
        self._roster, self._freeing, self._storage = state.roster, state.freeing, storage

    @on(ev.StorageFreed)
    def _begin_arrays(self, event: ev.StorageFreed, at: Instant) -> None:
        for job in event.jobs:
            if self._storage.settled_in_array(job, after="", most=1):
                self._freeing.setdefault(event.org, {}).setdefault(job, "")

    @on(ev.ArrayFilesFreed)
    def _take_a_step(self, event: ev.ArrayFilesFreed, at: Instant) -> None:
        storage, arrays = self._storage, self._freeing[event.org]
        for job in storage.settled_in_array(event.array, arrays[event.array], event.count):
            if not storage.has_kept_files(job):
                storage.free_job(event.org, job)
        arrays[event.array] = event.through
        if not storage.settled_in_array(event.array, event.through, most=1):
            del arrays[event.array]
            if not arrays:
                del self._freeing[event.org]

    def decide(self, now: Instant) -> Iterator[ev.Event]:
        while self._freeing:
            for org, arrays in list(self._freeing.items()):
                array, done = next(iter(arrays.items()))
                jobs = self._storage.settled_in_array(array, done, _JOBS_A_STEP)
                yield ev.ArrayFilesFreed(org, array, through=jobs[-1], count=len(jobs))

    def handlers(self) -> Mapping[Endpoint[Any, Any], Handler]:
        return {programs.FREE_STORAGE: self._free}

    def _free(
        self, caller: Caller, request: FreeStorage, now: Instant
    ) -> Answer[Afterwards[Usage]]:
        org = caller.org
        for job_id in request.jobs:
            caller.check_owns(self._listing.original(org, job_id).user, job_id, "free")
            if self._storage.live_job(org, job_id) or self._listing.state_of(org, job_id) in LIVE:
                raise PodyardError(
                    Code.NOT_FOUND, f"{job_id} has not ended. `podyard wait {job_id}` first."
                )
            if self._storage.has_kept_files(job_id) and not request.kept:
                raise PodyardError(
                    Code.IN_USE,
                    f"{job_id} is kept. To delete its files all the same, set `kept` in the "
                    f"request, or run `podyard storage free {job_id}`.",
                )
            if reader := self._reader_of(array_or_job(job_id)):
                raise PodyardError(
                    Code.IN_USE,
                    f"{reader} is to read the outputs of {job_id}, when its array ends.",
                )
        only_own = request.uploads and caller.role != "admin"
        yield ev.StorageFreed(org, request.jobs, request.uploads, caller.user, only_own)
        return Afterwards(lambda: self._storage.usage(org, self._roster.limits))
