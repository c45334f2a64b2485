"""Takes jobs, closes their attempts, and places what is queued."""

import heapq
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

from msgspec import field

from podyard.bus.core import Answer, Core, CoreState, Handler
from podyard.errors import Code, PodyardError
from podyard.lifecycle import JobRecord, Jobs
from podyard.messages import api
from podyard.messages import events as ev
from podyard.messages.api import Caller, Endpoint
from podyard.messages.facts import LIVE, File, Materials, State
from podyard.messages.replies import Job, JobPage, Pools
from podyard.messages.requests import JobId, JobRequest, ListJobs, Nothing
from podyard.messages.tasks import Kernel, Program
from podyard.storage import Storage
from podyard.units import Instant
from podyard_scheduler import intake
from podyard_scheduler.closing import close
from podyard_scheduler.credit import Credit
from podyard_scheduler.history import SettledJobs, fingerprint
from podyard_scheduler.hosts import Hosts
from podyard_scheduler.offers import Demand, Offers
from podyard_scheduler.programs import read_materials
from podyard_scheduler.queue import Queue, shortfall
from podyard_scheduler.views import job_view, pool_views

_ID_LETTERS = "0123456789abcdefghjkmnpqrstvwxyz"
_MAY_END_AN_ATTEMPT = {ev.AttemptEnded, ev.AttemptRejected, ev.CreditRefused}
_CHANGES_THE_QUEUE = {ev.JobSubmitted, ev.JobPlaced, ev.JobWithdrawn, ev.AttemptClosed}
_SHOWS_IN_THE_FEED = _CHANGES_THE_QUEUE | {ev.AttemptStarted}


class SchedulerState(CoreState):
    jobs: Jobs = field(default_factory=Jobs)
    credit: dict[str, Credit] = {}


class Scheduler(Core[SchedulerState]):
    state_type = SchedulerState

    def __init__(
        self, state: SchedulerState, history: sqlite3.Connection, *, entropy: Callable[[int], bytes]
    ) -> None:
        super().__init__(state, history)
        self._entropy = entropy
        self._roster, self._live = state.roster, state.jobs.live
        self._credit = state.credit = defaultdict(Credit, state.credit)
        self._settled, self._storage = SettledJobs(history), Storage(history)
        self._queue = Queue()
        self._by_key: dict[tuple[str, str | None], JobRecord] = {}
        self._news: dict[str, JobRecord] = {}
        for job in self._live.values():
            self._queue.update(job)
            self._by_key[job.org, job.submitted.request.key] = job
        self._forget_the_fleet()

    # Folding

    def apply(self, event: ev.Event, at: Instant) -> None:
        if self._roster.apply(event):
            self._forget_the_fleet()
        if isinstance(event, ev.JobEvent):
            if job := self.state.jobs.apply(event, at):
                self._follow(job, event)
                if job.id not in self._live:
                    self._storage.keep(job, at)
        elif isinstance(event, ev.CreditAdded):
            self._change_credit(event.org, event.ticks, 0)
        else:
            self._storage.apply(event, at)

    def _follow(self, job: JobRecord, event: ev.JobEvent) -> None:
        """Keep all that derives from the jobs in step with an event that has changed one."""
        match event:
            case ev.JobSubmitted():
                self._by_key[job.org, event.request.key] = job
            case ev.JobPlaced():
                self._credit[job.org].held_ticks += event.grant.hold_ticks
                for instance in event.grant.instances if self._hosts else ():
                    self.hosts.take(instance)
            case ev.AttemptClosed():
                self._to_close.pop(job.id, None)
                for instance in job.attempts[-1].grant.instances if self._hosts else ():
                    self.hosts.give_back(instance)
            case ev.CreditRefused():
                self._credit[job.org].refused = True
            case ev.JobCharged():
                attempt = job.attempts[event.attempt - 1]
                self._change_credit(job.org, -event.ticks, -attempt.grant.hold_ticks)
                self._credit[job.org].refused |= attempt.refused

        kind, settled = type(event), job.id not in self._live
        if kind in _MAY_END_AN_ATTEMPT:
            self._to_close[job.id] = job
        if kind in _CHANGES_THE_QUEUE:
            self._queue.update(job)
            self._pass_due = True
        if settled or kind in _SHOWS_IN_THE_FEED:
            self._news[job.id] = job
        if settled:
            self._settled.add(job, self._view(job))
            self._by_key.pop((job.org, job.submitted.request.key), None)

    def _change_credit(self, org: str, balance_ticks: int, held_ticks: int) -> None:
        credit = self._credit[org]
        credit.balance_ticks += balance_ticks
        credit.held_ticks += held_ticks
        credit.refused, self._pass_due = False, True

    def _forget_the_fleet(self) -> None:
        """What exists has changed: look at everything again."""
        self._hosts: Hosts | None = None
        self._offers: Offers | None = None
        self._to_close = {job.id: job for job in self._live.values() if job.attempts}
        self._pass_due = True

    @property
    def hosts(self) -> Hosts:
        if self._hosts is None:
            attempts = (job.attempts[-1] for job in self._live.values() if job.attempts)
            grants = (attempt.grant for attempt in attempts if not attempt.closed)
            self._hosts = Hosts(self._roster, (one for grant in grants for one in grant.instances))
        return self._hosts

    @property
    def offers(self) -> Offers:
        if self._offers is None:
            self._offers = Offers(self._roster.require_fleet())
        return self._offers

    # Deciding

    def decide(self, now: Instant) -> Iterator[ev.Event]:
        """Close what has ended, which frees its devices, and then place what fits."""
        for job in list(self._to_close.values()):
            if closed := close(job, self._roster):
                yield closed
            self._to_close.pop(job.id, None)
        if self._pass_due and (fleet := self._roster.fleet):
            yield from self._queue.serve(fleet, self.offers, self.hosts, self._credit)
            self._pass_due = False

    def announce(self) -> Iterable[tuple[str, object]]:
        news, self._news = self._news, {}
        return ((f"out.{job.org}.jobs.{job.id}", self._view(job)) for job in news.values())

    # Answering

    def handlers(self) -> Mapping[Endpoint[Any, Any], Handler]:
        return {
            api.SUBMIT: self.submit,
            api.STOP: self.stop,
            api.GET: self.get,
            api.LIST: self.list_jobs,
            api.POOLS: self.pools,
        }

    def submit(self, caller: Caller, request: JobRequest, now: Instant) -> Answer[Job]:
        if request.key and (earlier := self._repeat_of(caller.org, request.key, request)):
            return earlier
        fleet, org = self._roster.require_fleet(), caller.org
        asks, operands = intake.read_asks(request, self._roster), None
        inputs: dict[str, File] = {}
        if isinstance(request.task, Kernel):
            self._storage.check_room(org, fleet.limits)
            inputs, operands = intake.read_operands(request.task, org, self._storage, self._roster)
        materials = self._materials(caller, request, now)
        event = ev.JobSubmitted(
            self._new_id(), org, caller.user, request, asks, inputs, operands, materials
        )

        tiers = self.offers.find(Demand.of(event))
        if operands:
            intake.check_real_size(operands, self._roster)
        if short := shortfall(tiers, self._credit[org], request.limit_s, fleet):
            raise PodyardError(Code.INSUFFICIENT_CREDIT, short)
        if self._queue.lengths[org] >= fleet.limits.queued_jobs:
            raise PodyardError(
                Code.QUEUE_FULL,
                f"{org} has {fleet.limits.queued_jobs:,} jobs queued, the most that this yard "
                "takes. Wait for some to start, or stop some.",
            )
        yield event
        return self._view(self._live[event.job])

    def _materials(self, caller: Caller, request: JobRequest, now: Instant) -> Materials | None:
        def find_job(job_id: str) -> JobRecord | None:
            return self._live.get(self.get(caller, JobId(job_id), now).id)

        if isinstance(request.task, Program):
            return read_materials(request.task, caller.org, self._storage, self._roster, find_job)
        return None

    def stop(self, caller: Caller, request: JobId, now: Instant) -> Answer[Job]:
        job = self._live.get(request.id)
        if job and job.org == caller.org and job.state in LIVE and not job.stop_reason:
            reason = f"Stopped by {caller.user}."
            if job.state == State.QUEUED:
                yield ev.JobWithdrawn(job.id, job.org, State.STOPPED, reason)
            else:
                yield ev.StopRequested(job.id, job.org, reason)
        return self.get(caller, request, now)

    def get(self, caller: Caller, request: JobId, now: Instant) -> Job:
        live = self._live.get(request.id)
        view = self._view(live) if live else self._settled.find(request.id)
        if view is None or view.org != caller.org:
            raise api.no_such_job(caller, request.id)
        return view

    def list_jobs(self, caller: Caller, wanted: ListJobs, now: Instant) -> JobPage:
        live = (
            (job.number, self._view(job))
            for job in reversed(self._live.values())
            if job.org == caller.org
            and (wanted.before is None or job.number < wanted.before)
            and wanted.state in (None, job.state)
            and wanted.labels.items() <= job.submitted.request.labels.items()
        )
        merged = heapq.merge(live, self._settled.newest(caller.org, wanted), key=lambda n: -n[0])
        page = list(islice(merged, wanted.limit))
        more = next(merged, None) is not None
        return JobPage([view for _, view in page], page[-1][0] if more else None)

    def pools(self, caller: Caller, request: Nothing, now: Instant) -> Pools:
        return Pools(pool_views(self._roster.require_fleet(), self.hosts, caller.org))

    def _repeat_of(self, org: str, key: str, request: JobRequest) -> Job | None:
        if live := self._by_key.get((org, key)):
            job, original = self._view(live), fingerprint(live.submitted.request)
        elif settled := self._settled.find_by_key(org, key):
            job, original = settled
        else:
            return None
        if original != fingerprint(request):
            raise PodyardError(
                Code.KEY_CONFLICT,
                f"The key {key!r} belongs to {job.id}, whose request differs. Use another key.",
            )
        return job

    def _new_id(self) -> str:
        while True:
            job_id = "job-" + "".join([_ID_LETTERS[byte & 31] for byte in self._entropy(10)])
            if job_id not in self._live and self._settled.find(job_id) is None:
                return job_id

    def _view(self, job: JobRecord) -> Job:
        waiting = self._queue.reason(job) if job.state == State.QUEUED else None
        return job_view(job, self._roster.require_fleet().currency, waiting)
