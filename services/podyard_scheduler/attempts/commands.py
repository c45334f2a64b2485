"""What a job's owner, an admin or the operator may do to it: stop, keep or bump it."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from msgspec import Raw

from podyard.base.errors import Code, PodyardError
from podyard.base.indexes import array_or_job
from podyard.base.units import Instant
from podyard.domain.core import Afterwards, Answer, Handler
from podyard.messages import api
from podyard.messages import events as ev
from podyard.messages.api import Caller, Endpoint
from podyard.messages.facts import LIVE, State
from podyard.messages.requests import JobId
from podyard_scheduler.admission.arrays import Arrays
from podyard_scheduler.attempts.stopping import stop
from podyard_scheduler.stage import Stage
from podyard_scheduler.state import SchedulerState
from podyard_scheduler.storage.catalogue import Storage
from podyard_scheduler.views.listing import Listing
from podyard_scheduler.views.stage import Views


class Commands(Stage):
    def __init__(
        self, state: SchedulerState, arrays: Arrays, storage: Storage, views: Views
    ) -> None:
        self._live, self._arrays, self._storage = state.jobs.live, arrays, storage
        self._views, self._listing = views, views.listing

    def handlers(self) -> Mapping[Endpoint[Any, Any], Handler]:
        return {
            api.STOP: self._stop,
            api.STOP_ANY_JOB: self._stop,
            api.KEEP: self._keep,
            api.BUMP: self._bump,
        }

    def _stop(self, caller: Caller, request: JobId, now: Instant) -> Answer[Afterwards[Raw]]:
        org, state = self._listing.require(caller, request.id)
        if state in LIVE:
            made = self._live.get(request.id) or self._live[array_or_job(request.id)]
            if made.submitted.instance and caller.role != "admin":
                raise PodyardError(
                    Code.FORBIDDEN, f"{made.id} is a group's instance. Only an admin may stop it."
                )
            caller.check_owns(made.submitted.user, request.id, "stop")
            if early := self._arrays.submit_early(org, request.id):
                yield early
            who = "the operator" if caller.is_operator else caller.user
            yield from stop(self._live[request.id], f"Stopped by {who}.", user=caller.user)
        return Afterwards(partial(self._views.get, caller, request, now))

    def _keep(self, caller: Caller, request: JobId, now: Instant) -> Answer[Raw]:
        """An array's results include those of the arrays that it completes."""
        org, job_id = caller.org, request.id
        caller.check_owns(self._listing.original(org, job_id).user, job_id, "keep")
        require_a_record(self._listing, org, job_id, "Keep")
        if self._storage.remains(org, job_id) is None:
            raise PodyardError(Code.EXPIRED, f"The files of {job_id} are gone already.")
        completed = [each for each, _ in self._listing.lineage(org, job_id)][1:]
        for each in (job_id, *completed):
            live = self._live.get(each)
            is_kept = live.kept if live else self._storage.has_kept_files(each)
            if not is_kept and self._storage.remains(org, each) is not None:
                yield ev.FilesKept(each, org, caller.user)
        return self._views.get(caller, request, now)

    def _bump(self, caller: Caller, request: JobId, now: Instant) -> Answer[Afterwards[Raw]]:
        org, state = self._listing.require(caller, request.id)
        if state != State.QUEUED:
            raise PodyardError(
                Code.BAD_REQUEST, f"{request.id} is not queued: its state is {state}."
            )
        require_a_record(self._listing, org, request.id, "Bump")
        yield ev.JobBumped(request.id, org)
        return Afterwards(partial(self._views.get, caller, request, now))


def require_a_record(listing: Listing, org: str, job_id: str, verb: str) -> None:
    if listing.is_yet_to_be_submitted(org, job_id):
        raise PodyardError(
            Code.BAD_REQUEST,
            f"{job_id} has not had its turn. {verb} the whole array, {array_or_job(job_id)}.",
        )
