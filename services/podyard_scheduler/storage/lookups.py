"""Who may have which file, and where it is. The gateway asks before it moves any bytes."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from podyard.base.errors import Code, PodyardError, suggestion
from podyard.base.indexes import array_or_job, split_task_id
from podyard.base.units import Instant
from podyard.certificates.statement import EMPTY
from podyard.domain.core import Answer, Handler
from podyard.domain.lifecycle import JobRecord
from podyard.domain.sealing import Sealer
from podyard.messages import api, lookups
from podyard.messages import events as ev
from podyard.messages.api import Caller, Endpoint
from podyard.messages.facts import CONTENTS_NAME, LIVE, File, State
from podyard.messages.lookups import (
    Door,
    Errand,
    Found,
    FoundFolder,
    FoundOutput,
    LogPlace,
    Original,
    Rank,
    SealedVariables,
    SeriesPlace,
)
from podyard.messages.replies import AttemptFiles, Done, FileInfo, JobFiles, Salt
from podyard.messages.requests import JobId
from podyard.messages.tasks import Program
from podyard_scheduler.stage import Settled, Stage, on_job
from podyard_scheduler.state import SchedulerState
from podyard_scheduler.storage.catalogue import Storage
from podyard_scheduler.storage.errands import admitted
from podyard_scheduler.storage.remains import Result
from podyard_scheduler.storage.secrets import Secrets
from podyard_scheduler.views.listing import Listing


class Lookups(Stage):
    def __init__(
        self,
        state: SchedulerState,
        storage: Storage,
        secrets: Secrets,
        listing: Listing,
        sealer: Sealer,
    ) -> None:
        self._live, self._roster = state.jobs.live, state.roster
        self._storage, self._secrets = storage, secrets
        self._listing, self._sealer = listing, sealer
        self._given: dict[str, dict[str, File]] = {}
        """By digest, the files of each job whose workers have asked for any."""

    @on_job(Settled)
    def _forget(self, job: JobRecord, *_: object) -> None:
        self._given.pop(job.id, None)

    def handlers(self) -> Mapping[Endpoint[Any, Any], Handler]:
        return {
            api.LIST_FILES: self._list_files,
            lookups.FIND_OUTPUT: self._find_output,
            lookups.FIND_LOG: self._find_log,
            lookups.FIND_SERIES: self._find_series,
            lookups.FIND_DOOR: self._find_door,
            lookups.FIND_INPUT: self._find_input,
            lookups.FIND_PEER: self._find_peer,
            lookups.FIND_RANK: self._find_rank,
            lookups.FIND_REQUEST: self._find_request,
            lookups.FIND_VARIABLES: self._find_variables,
            lookups.FIND_CHECKPOINT: self._find_checkpoint,
            api.SALT: self._salt,
        }

    # For tenants

    def _list_files(self, caller: Caller, request: JobId, now: Instant) -> JobFiles:
        return JobFiles([_listing(result) for result in self._results(caller.org, request.id)])

    def _find_output(self, _: Caller, request: lookups.FindOutput, now: Instant) -> FoundOutput:
        wanted = request.wanted
        if (result := self._result(request.org, wanted.id, wanted.attempt)) is None:
            raise PodyardError(
                Code.NOT_FOUND, f"{wanted.id} has no files: it has not run to an end."
            )
        files = result.by_name()
        files |= {CONTENTS_NAME.format(n): b.contents for n, b in enumerate(result.bundles, 1)}
        if wanted.name in files or result.bundles:
            return FoundOutput(result.attempt, files.get(wanted.name), result.bundles)
        hint = suggestion(wanted.name, files)
        raise PodyardError(Code.NOT_FOUND, f"{wanted.id} has no file {wanted.name!r}.{hint}")

    def _find_log(self, _: Caller, request: lookups.FindLog, now: Instant) -> LogPlace:
        wanted, job = request.wanted, self._storage.live_job(request.org, request.wanted.id)
        if self._listing.is_yet_to_be_submitted(request.org, wanted.id):
            return LogPlace(1, self._listing.state_of(request.org, wanted.id) not in LIVE)
        if job and job.state in LIVE:
            current = len(job.attempts) + (job.state == State.QUEUED)
            if (number := wanted.attempt or current) >= current:
                running = job.state == State.RUNNING and number == current
                return LogPlace(number, False, job.attempts[-1].grant.lead if running else None)
        if result := self._result(request.org, wanted.id, wanted.attempt):
            return LogPlace(
                result.attempt, True, log=result.log or EMPTY, turns=result.turns, gap=result.gap
            )
        return LogPlace(wanted.attempt or 0, True)

    def _find_series(self, _: Caller, request: lookups.FindSeries, now: Instant) -> SeriesPlace:
        wanted, job = request.wanted, self._storage.live_job(request.org, request.wanted.id)
        if self._listing.is_yet_to_be_submitted(request.org, wanted.id):
            return SeriesPlace(1)
        if job and job.state in LIVE:
            current = len(job.attempts) + (job.state == State.QUEUED)
            if (number := wanted.attempt or current) >= current:
                if job.state != State.RUNNING or number > current:
                    return SeriesPlace(number)
                ranks = job.attempts[-1].grant.ranks_of(job.submitted.request.task)
                return SeriesPlace(number, tuple(dict.fromkeys(each.worker for each in ranks)))
        if result := self._result(request.org, wanted.id, wanted.attempt):
            return SeriesPlace(result.attempt, files=result.series)
        return SeriesPlace(wanted.attempt or 0)

    def _find_door(self, _: Caller, request: lookups.FindDoor, now: Instant) -> Answer[Door]:
        wanted, job = request.wanted, self._not_ended(request.org, request.wanted.id)
        if (owner := job.submitted.user) != request.user:
            raise PodyardError(
                Code.FORBIDDEN, f"Only {owner}, who submitted {job.id}, may reach into it."
            )
        if wanted.to and not isinstance(job.submitted.request.task, Program):
            raise PodyardError(Code.BAD_REQUEST, f"{job.id} has no sandbox to run anything in.")
        if wanted.dry_run:
            return Door("", 0)
        if job.state == State.QUEUED or (job.state == State.STARTING and not wanted.comes_first):
            raise PodyardError(Code.UNAVAILABLE, f"{job.id} is still {job.state}.")
        rank, attempt = _rank(job, wanted.rank), job.attempts[-1]
        if wanted.to == "exec" and not attempt.entered:
            yield ev.AttemptEntered(*job.ref(attempt), request.user)
        return Door(rank.worker, rank.attempt)

    def _find_rank(self, _: Caller, request: lookups.FindRank, now: Instant) -> Rank:
        if (job := self._not_ended(request.org, request.job)).state != State.RUNNING:
            raise PodyardError(
                Code.NOT_FOUND, f"{job.id} is still {job.state}. `podyard wait {job.id}` first."
            )
        return _rank(job, request.rank)

    def _find_request(self, _: Caller, request: lookups.FindRequest, now: Instant) -> Original:
        """For a job of an array, that of an array of its one index."""
        original = self._listing.original(request.org, request.job)
        if parts := split_task_id(request.job):
            original = replace(original, request=replace(original.request, array=str(parts[1])))
        has_files = self._storage.has_files(request.org, array_or_job(request.job))
        task = original.request.task
        failed = {
            name: source.job
            for name, source in (task.inputs.items() if isinstance(task, Program) else ())
            if source.job
            and self._listing.state_of(request.org, source.job) not in LIVE | {State.SUCCEEDED}
            and (original.awaits.get(source.job) or self._was_mended(request.org, source.job))
        }
        newest = self._listing.newest_of(request.org, array_or_job(request.job))
        return replace(original, payload_is_gone=not has_files, failed_inputs=failed, newest=newest)

    def _was_mended(self, org: str, job_id: str) -> bool:
        return self._listing.newest_of(org, job_id) not in (None, job_id)

    def _salt(self, caller: Caller, request: JobId, now: Instant) -> Salt:
        original = self._listing.original(caller.org, request.id)
        if original.user != caller.user:
            raise PodyardError(
                Code.FORBIDDEN,
                f"Only {original.user}, who submitted {request.id}, may check its variables.",
            )
        return Salt(self._sealer.salt(caller.org, original.request.key or array_or_job(request.id)))

    def _not_ended(self, org: str, job_id: str) -> JobRecord:
        if self._listing.state_of(org, job_id) not in LIVE:
            raise PodyardError(Code.STREAM_CLOSED, f"{job_id} has ended.")
        if (job := self._storage.live_job(org, job_id)) is None:
            raise PodyardError(Code.NOT_FOUND, f"{job_id} is still queued.")
        if job.submitted.is_array:
            raise PodyardError(
                Code.BAD_REQUEST, f"{job_id} is an array. Name one of its jobs, as {job_id}_INDEX."
            )
        return job

    def _results(self, org: str, job_id: str) -> list[Result]:
        if self._listing.is_yet_to_be_submitted(org, job_id):
            return []
        if (remains := self._storage.remains(org, job_id)) is None:
            raise PodyardError(
                Code.EXPIRED,
                f"The outputs and log of {job_id} are gone: they were freed, or were older than "
                f"{self._roster.limits.keep_days:g} days. Its certificate stays.",
            )
        return remains.results

    def _result(self, org: str, job_id: str, attempt: int | None) -> Result | None:
        results = reversed(self._results(org, job_id))
        return next((each for each in results if attempt in (None, each.attempt)), None)

    # For workers

    def _find_input(self, _: Caller, request: lookups.FindInput, now: Instant) -> Found:
        job, attempt = admitted(self._live, request.errand)
        if job.id not in self._given:
            self._given[job.id] = {file.digest: file for file in job.submitted.given_files()}
        file = self._given[job.id].get(
            request.digest, job.checkpoint.file if job.checkpoint else None
        )
        if file is None or file.digest != request.digest:
            raise PodyardError(Code.FORBIDDEN, f"{job.id} was not given {request.digest}.")
        part = self._storage.holdings.part_at(job.org, file.digest, request.offset)
        start, file = part or (0, file)
        return Found(job.org, attempt.number, file, start)

    def _find_peer(self, _: Caller, request: lookups.FindPeer, now: Instant) -> Done:
        job, attempt = admitted(self._live, request.errand)
        if request.errand.worker != attempt.grant.lead or not attempt.has_worker(request.peer):
            raise PodyardError(Code.FORBIDDEN, f"Only the lead of {job.id} reads its peers' logs.")
        if not self._roster.workers[request.peer].incarnation:
            raise PodyardError(Code.NOT_FOUND, f"{request.peer} is gone.")
        return Done()

    def _find_variables(self, _: Caller, errand: Errand, now: Instant) -> SealedVariables:
        """Secrets are looked up at each start, so a job that has queued gets the present ones."""
        job = admitted(self._live, errand)[0]
        task, payload, user = job.submitted.request.task, job.submitted.payload, job.submitted.user
        names = task.secrets if isinstance(task, Program) else ()
        files = [self._secrets.sealed(job.org, user, name) for name in names]
        if payload and payload.variables:
            files.append(payload.variables)
        return SealedVariables(job.org, files)

    def _find_checkpoint(self, _: Caller, errand: Errand, now: Instant) -> FoundFolder:
        job = admitted(self._live, errand)[0]
        if not (job.checkpoint and job.checkpoint.folder):
            raise PodyardError(Code.FORBIDDEN, f"{job.id} has no checkpoint in a folder.")
        return FoundFolder(job.org, job.checkpoint.folder)


def _rank(job: JobRecord, number: int) -> Rank:
    attempt = job.attempts[-1]
    ranks = attempt.grant.ranks_of(job.submitted.request.task)
    if number >= len(ranks):
        has = "only rank 0" if len(ranks) == 1 else f"ranks 0 to {len(ranks) - 1}"
        raise PodyardError(Code.NOT_FOUND, f"{job.id} has {has}.")
    return Rank(ranks[number].worker, attempt.number, len(ranks))


def _listing(result: Result) -> AttemptFiles:
    files = [FileInfo(name, file.digest, file.size) for name, file in result.by_name().items()]
    return AttemptFiles(result.attempt, result.outcome, files)
