"""What tenants see of jobs, pools and hosts: in replies, and on their feeds."""

from collections.abc import Callable, Iterator, Mapping
from itertools import chain
from typing import Any

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from podyard.base.errors import Code, PodyardError
from podyard.base.units import Instant, to_datetime
from podyard.domain.core import Answer, Handler
from podyard.domain.faults import Blame, JobFault
from podyard.domain.lifecycle import JobRecord
from podyard.messages import api
from podyard.messages import events as ev
from podyard.messages.api import Caller, Endpoint
from podyard.messages.facts import LIVE, State
from podyard.messages.replies import Job, Pools
from podyard.messages.requests import FindJob, JobId, JobIds, ListJobs, Nothing
from podyard.messages.scheduling import HostPage, MapHosts
from podyard_scheduler.attempts.stopping import stop
from podyard_scheduler.budget import Budget, Stopwatch
from podyard_scheduler.planning.dispatch import Dispatcher
from podyard_scheduler.planning.stage import Planning
from podyard_scheduler.stage import Settled, Stage, on_job
from podyard_scheduler.state import SchedulerState
from podyard_scheduler.storage.catalogue import Storage
from podyard_scheduler.views.feed import Feed
from podyard_scheduler.views.history import SettledJobs, with_expiry
from podyard_scheduler.views.host_map import host_map
from podyard_scheduler.views.listing import EncodedPage, Listing, View
from podyard_scheduler.views.pools import pool_views
from podyard_scheduler.views.replies import job_view
from podyard_scheduler.workers.progress import Progresses

_READ_S = 0.03
"""A request that has taken this long starts no more forecasts."""

_encode = msgspec.json.Encoder().encode


class Views(Stage):
    def __init__(
        self,
        state: SchedulerState,
        settled: SettledJobs,
        planning: Planning,
        storage: Storage,
        progress: Progresses,
        stopwatch: Stopwatch,
    ) -> None:
        self._storage, self._progress = storage, progress
        self.settled = settled
        self._state, self._planning, self._stopwatch = state, planning, stopwatch
        self._listing, self._feed = Listing(state.jobs.live, settled), Feed()
        self._last_words: list[tuple[str, bytes]] = []
        """That a job has settled is never held back from the feed."""

    @on_job(ev.JobSubmitted)
    def _list(self, job: JobRecord, *_: object) -> None:
        self._listing.add(job)

    @on_job(
        ev.JobSubmitted,
        ev.JobPromised,
        ev.JobPlaced,
        ev.AttemptStarted,
        ev.AttemptClosed,
        ev.JobWithdrawn,
    )
    def _tell(self, job: JobRecord, *_: object) -> None:
        self._feed.changed(job)

    @on_job(Settled)
    def _put_away(self, job: JobRecord, event: ev.JobEvent, at: Instant) -> None:
        """Its view is encoded this once, for the history, the feed and every reply."""
        self._listing.remove(job)
        self._feed.forget(job)
        view = _encode(self._view(job))
        self.settled.add(job, view)
        expires_at = None if job.kept else self._storage.expiry_from(at)
        self._last_words.append((_subject(job), with_expiry(view, expires_at)))

    @property
    def due(self) -> Instant | None:
        return self._feed.due

    def decide(self, now: Instant) -> tuple[()]:
        for job in self._progress.take_news():
            self._feed.changed(job)
        self._feed.advance(now)
        return ()

    def take_news(self) -> Iterator[tuple[str, object]]:
        last_words, self._last_words = self._last_words, []
        return chain(last_words, ((_subject(job), self._view(job)) for job in self._feed.take()))

    def first(self, job: JobRecord) -> Job:
        """The job is taken, so its owner must learn its id whatever else fails."""
        try:
            if job.settled and job.ended_at:  # It ended as it came, as in a stopped booking.
                expires_at = to_datetime(self._storage.expiry_from(job.ended_at))
                return replace(self._view(job), expires_at=expires_at)
            return self._view(job)
        except JobFault:
            return job_view(job, self._state.roster.require_fleet().currency)

    def handlers(self) -> Mapping[Endpoint[Any, Any], Handler]:
        return {
            api.GET: self._get,
            api.ANY_JOB: self._get,
            api.FIND: self._find,
            api.STOP: self._stop,
            api.KEEP: self._keep,
            api.GET_MANY: self._get_many,
            api.LIST: self._newest,
            api.ALL_JOBS: self._newest,
            api.POOLS: self._pools,
            api.HOSTS: self._hosts,
            api.ALL_HOSTS: self._hosts,
        }

    def _get(self, caller: Caller, request: JobId, now: Instant) -> Raw:
        if (view := self._listing.find(caller, request.id, self._viewer(now))) is None:
            raise api.no_such_job(caller, request.id)
        return view

    def _stop(self, caller: Caller, request: JobId, now: Instant) -> Answer[Raw]:
        if (job := self._state.jobs.live.get(request.id)) and job.org == caller.org:
            if job.submitted.instance and caller.role != "admin":
                raise PodyardError(
                    Code.FORBIDDEN, f"{job.id} is a group's instance. Only an admin may stop it."
                )
            yield from stop(job, f"Stopped by {caller.user}.")
        return self._get(caller, request, now)

    def _find(self, caller: Caller, request: FindJob, now: Instant) -> Raw:
        return self._get(caller, JobId(self._listing.identify(caller, request.name)), now)

    def _keep(self, caller: Caller, request: JobId, now: Instant) -> Answer[Raw]:
        if self._storage.remains(caller.org, request.id) is None:
            raise PodyardError(Code.EXPIRED, f"The files of {request.id} are gone already.")
        live = self._state.jobs.live.get(request.id)
        if not live.kept if live else self._storage.expires_at(request.id):
            yield ev.FilesKept(request.id, caller.org, caller.user)
        return self._get(caller, request, now)

    def _get_many(self, caller: Caller, request: JobIds, now: Instant) -> EncodedPage:
        return self._listing.find_many(caller, request.ids, self._viewer(now))

    def _newest(self, caller: Caller, wanted: ListJobs, now: Instant) -> EncodedPage:
        return self._listing.newest(caller, wanted, self._viewer(now))

    def _pools(self, caller: Caller, request: Nothing, now: Instant) -> Pools:
        return Pools(pool_views(self._planning.plan.timeline, caller.org, now))

    def _hosts(self, caller: Caller, request: MapHosts, now: Instant) -> HostPage:
        return host_map(self._state, self._planning.plan.timeline, caller, request)

    def _viewer(self, now: Instant) -> View:
        """For one request, whose views share a budget for their forecasts."""
        budget = Budget(self._stopwatch, _READ_S)

        def view(job: JobRecord) -> Raw:
            return Raw(_encode(self._view(job, lambda plan: plan.expected_start(job, now, budget))))

        return view

    def _view(
        self, job: JobRecord, foresee: Callable[[Dispatcher], Instant | None] | None = None
    ) -> Job:
        """Without `foresee`, only a job with a promise has an expected start, which is cheaper."""
        currency = self._state.roster.require_fleet().currency
        if job.state not in LIVE or job.faulted_in:
            return job_view(job, currency)
        if job.state != State.QUEUED:
            view = job_view(job, currency, self._progress.reason(job))
            return replace(view, usage=usage) if (usage := self._progress.usage(job)) else view
        plan = self._planning.plan
        with Blame(job):
            reason = plan.reason(job)
        expected = foresee(plan) if foresee else plan.promised_start(job)
        return job_view(job, currency, reason, expected)


def _subject(job: JobRecord) -> str:
    return f"out.{job.org}.jobs.{job.id}"
