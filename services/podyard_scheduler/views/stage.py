"""What tenants see of jobs, pools and hosts: in replies, and on their feeds."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import chain
from typing import Any

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from podyard.base.units import Instant
from podyard.domain.core import Handler
from podyard.domain.faults import Blame, JobFault
from podyard.domain.lifecycle import JobRecord
from podyard.messages import api
from podyard.messages import events as ev
from podyard.messages.api import OPERATOR, Caller, Endpoint
from podyard.messages.facts import LIVE, State
from podyard.messages.reasons import ReasonCode
from podyard.messages.replies import Job, Pools
from podyard.messages.requests import FindJob, JobId, JobIds, ListJobs, Nothing
from podyard.messages.scheduling import HostPage, MapHosts
from podyard_scheduler.admission.arrays import Array, Arrays
from podyard_scheduler.admission.dependencies import Dependencies
from podyard_scheduler.budget import Budget, Stopwatch
from podyard_scheduler.planning.outlook import Outlook
from podyard_scheduler.planning.stage import Planning
from podyard_scheduler.stage import Settled, Stage, on_job
from podyard_scheduler.state import SchedulerState
from podyard_scheduler.storage.catalogue import Storage
from podyard_scheduler.views.array_views import array_view
from podyard_scheduler.views.feed import Feed
from podyard_scheduler.views.history import SettledJobs, with_expiry
from podyard_scheduler.views.host_map import host_map
from podyard_scheduler.views.listing import EncodedPage, Listing, View
from podyard_scheduler.views.pools import pool_views
from podyard_scheduler.views.reasons import Reason
from podyard_scheduler.views.replies import job_view
from podyard_scheduler.workers.progress import Progresses

_READ_S = 0.03
"""A request that has taken this long starts no more forecasts."""

_Foresee = Callable[[Outlook, JobRecord], Instant | None]

_encode = msgspec.json.Encoder().encode


class Views(Stage):
    def __init__(
        self,
        state: SchedulerState,
        settled: SettledJobs,
        listing: Listing,
        arrays: Arrays,
        dependencies: Dependencies,
        planning: Planning,
        storage: Storage,
        progress: Progresses,
        stopwatch: Stopwatch,
    ) -> None:
        self._storage, self._progress = storage, progress
        self.settled = settled
        self._state, self._planning, self._stopwatch = state, planning, stopwatch
        self.listing, self._arrays, self._dependencies = listing, arrays, dependencies
        self._feed = Feed()
        self._last_words: list[tuple[str, bytes]] = []
        """That a job has settled is never held back from the feed."""

    @on_job(ev.JobSubmitted)
    def _list(self, job: JobRecord, *_: object) -> None:
        self.listing.add(job)

    @on_job(
        ev.JobSubmitted,
        ev.JobReleased,
        ev.JobExtended,
        ev.JobPromised,
        ev.JobPlaced,
        ev.AttemptStarted,
        ev.AttemptClosed,
        ev.JobWithdrawn,
    )
    def _tell(self, job: JobRecord, *_: object) -> None:
        self._feed.changed(job)
        if array := self._state.array_of(job):
            self._feed.changed(array)

    @on_job(Settled)
    def _put_away(self, job: JobRecord, event: ev.JobEvent, at: Instant) -> None:
        """Its view is encoded this once, for the history, the feed and every reply."""
        self.listing.remove(job)
        self._feed.forget(job)
        view = _encode(self._view(job))
        self.settled.add(job, view)
        self._arrays.forget(job)
        expires_at = math.inf if self._storage.is_kept(job) else self._storage.expiry_from(at)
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
            if job.settled:  # It ended as it came, as in a stopped booking.
                settled = self.settled.find(OPERATOR, job.id)
                return msgspec.json.decode(settled or b"", type=Job)
            return self._view(job)
        except JobFault:
            return job_view(job, self._state.roster.require_fleet().currency)

    def handlers(self) -> Mapping[Endpoint[Any, Any], Handler]:
        return {
            api.GET: self.get,
            api.ANY_JOB: self.get,
            api.FIND: self._find,
            api.FIND_ANY_JOB: self._find,
            api.GET_MANY: self._get_many,
            api.LIST: self._newest,
            api.ALL_JOBS: self._newest,
            api.POOLS: self._pools,
            api.HOSTS: self._hosts,
            api.ALL_HOSTS: self._hosts,
        }

    def get(self, caller: Caller, request: JobId, now: Instant) -> Raw:
        if (view := self.listing.find(caller, request.id, self._viewer(now))) is None:
            raise api.no_such_job(caller, request.id)
        return view

    def _find(self, caller: Caller, request: FindJob, now: Instant) -> Raw:
        return self.get(caller, JobId(self.listing.identify(caller, request.name)), now)

    def _get_many(self, caller: Caller, request: JobIds, now: Instant) -> EncodedPage:
        return self.listing.find_many(caller, request.ids, self._viewer(now))

    def _newest(self, caller: Caller, wanted: ListJobs, now: Instant) -> EncodedPage:
        return self.listing.newest(caller, wanted, self._viewer(now))

    def _pools(self, caller: Caller, request: Nothing, now: Instant) -> Pools:
        return Pools(pool_views(self._planning.plan.timeline, caller.org, now))

    def _hosts(self, caller: Caller, request: MapHosts, now: Instant) -> HostPage:
        return host_map(self._state, self._planning.plan.timeline, caller, request)

    def _viewer(self, now: Instant) -> View:
        """For one request, whose views share a budget for their forecasts."""
        budget = Budget(self._stopwatch, _READ_S)

        def view(job: JobRecord) -> Raw:
            return Raw(
                _encode(self._view(job, partial(Outlook.expected_start, now=now, request=budget)))
            )

        return view

    def _view(self, job: JobRecord, foresee: _Foresee = Outlook.promised_start) -> Job:
        """By default only a job with a promise has an expected start, which is cheaper."""
        currency, array = self._state.roster.require_fleet().currency, self._arrays.get(job.id)
        if job.state not in LIVE or job.faulted_in:
            view = job_view(job, currency)
        elif job.state != State.QUEUED:
            view = job_view(job, currency, self._progress.reason(job))
            return replace(view, usage=usage) if (usage := self._progress.usage(job)) else view
        elif job.is_held:
            reason = Reason(ReasonCode.DEPENDENCY, self._dependencies.reason(job))
            view = job_view(job, currency, reason)
        elif first := self._first_queued(array) if array else job:
            outlook = self._planning.plan.outlook
            with Blame(first):
                reason = outlook.reason(first)
            view = job_view(job, currency, reason, foresee(outlook, first))
        else:
            view = job_view(job, currency)
        return array_view(view, array) if array else view

    def _first_queued(self, array: Array) -> JobRecord | None:
        """An array waits for what that job waits for."""
        queued = (job for job, state in array.unsettled.items() if state == State.QUEUED)
        first = next(queued, None) if array.counts[State.QUEUED] else None
        return self._state.jobs.live[first] if first else None


def _subject(job: JobRecord) -> str:
    return f"out.{job.org}.jobs.{job.id}"
