"""The scheduler is a line of stages. This joins them, and hands each the events it follows."""

import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain
from typing import Any

from podyard.base.units import Instant
from podyard.domain.core import Core, Handler
from podyard.domain.payloads import Pack, Packer
from podyard.domain.roster import ABOUT_THE_ROSTER
from podyard.domain.sealing import Sealer
from podyard.messages import events as ev
from podyard.messages.api import Endpoint
from podyard_scheduler.admission.arrays import Arrays
from podyard_scheduler.admission.debits import Debits
from podyard_scheduler.admission.dependencies import Dependencies
from podyard_scheduler.admission.quota_requests import QuotaRequests
from podyard_scheduler.admission.quotas import Quotas
from podyard_scheduler.admission.shares import Shares
from podyard_scheduler.admission.stage import Admission
from podyard_scheduler.attempts.closing import Closing
from podyard_scheduler.attempts.commands import Commands
from podyard_scheduler.attempts.extensions import Extensions
from podyard_scheduler.attempts.renewals import Renewals
from podyard_scheduler.bookings.groups import Groups, Shortfalls
from podyard_scheduler.bookings.outages import Skipped
from podyard_scheduler.bookings.windows import Bookings
from podyard_scheduler.budget import Stopwatch, no_stopwatch
from podyard_scheduler.intake.ids import Ids
from podyard_scheduler.intake.programs import MaterialsReader
from podyard_scheduler.intake.stage import Intake
from podyard_scheduler.placement.host import NEVER, PRESENT
from podyard_scheduler.planning.policies import POLICIES
from podyard_scheduler.planning.stage import Planning
from podyard_scheduler.stage import Settled, Stage
from podyard_scheduler.state import SchedulerState
from podyard_scheduler.storage.arrivals import Arrivals
from podyard_scheduler.storage.catalogue import Storage
from podyard_scheduler.storage.freeing import Freeing
from podyard_scheduler.storage.lookups import Lookups
from podyard_scheduler.storage.requests import StorageRequests
from podyard_scheduler.storage.secrets import Secrets
from podyard_scheduler.storage.volumes import Volumes
from podyard_scheduler.views.census import Counting
from podyard_scheduler.views.history import SettledJobs
from podyard_scheduler.views.listing import Listing
from podyard_scheduler.views.stage import Views
from podyard_scheduler.workers.hardware import RealMachines
from podyard_scheduler.workers.orders import Ordering
from podyard_scheduler.workers.progress import Progresses
from podyard_scheduler.workers.roll_call import RollCall
from podyard_scheduler.workers.words import Words

__all__ = ["Scheduler", "SchedulerState"]

_Followers = dict[type, list[Callable[..., None]]]


class Scheduler(Core[SchedulerState]):
    state_type = SchedulerState

    def __init__(
        self,
        state: SchedulerState,
        history: sqlite3.Connection,
        *,
        entropy: Callable[[int], bytes],
        sealer: Sealer,
        stopwatch: Stopwatch = no_stopwatch,
        skipped: Skipped = list,
        policy: str = "default",
        only_plans: bool = False,
    ) -> None:
        """With `only_plans`, as in a replay, it has no workers, files or history."""
        super().__init__(state, history)
        self.storage = storage = Storage(history, state)
        settled = SettledJobs(history, storage.expires_at)
        ids = Ids(entropy, state.jobs.live, settled)
        self._packer = packer = Packer(ids.for_a_pack)
        self._decided_at = PRESENT

        admission, quotas = Admission(state), Quotas(state)
        self._arrays = arrays = Arrays(state, storage)
        listing = Listing(state.jobs.live, settled, arrays)
        self.planning = planning = Planning(state, quotas, POLICIES[policy], stopwatch)
        self.volumes = Volumes(state, ids, storage)
        secrets = Secrets(state, packer, sealer, storage.garbage, ids.for_a_pack)
        progress, machines = Progresses(state, storage), RealMachines(state.roster)
        reader = MaterialsReader(storage, self.volumes, secrets, listing)
        self._dependencies = dependencies = Dependencies(state, arrays, listing, reader)
        self._views = views = Views(
            state, settled, listing, arrays, dependencies, planning, storage, progress, stopwatch
        )
        self._orders = orders = Ordering(state, progress.room_bytes)
        self._bookings = bookings = Bookings(state, history, planning, ids, stopwatch, skipped)
        groups = Groups(state, planning)
        intake = Intake(
            state,
            ids,
            packer,
            sealer,
            reader,
            planning,
            storage,
            views,
            bookings,
            groups,
            quotas,
            stopwatch,
        )
        words = Words(state, packer, storage)
        self.arrivals = Arrivals(state, packer, storage)

        # Stages fold and decide in this order. What has ended frees its devices first.
        deciding: list[Stage] = [
            admission,
            quotas,
            Shares(state, quotas),
            Closing(state, groups),
            groups,
            Renewals(state, quotas),
            bookings,
            dependencies,
            arrays,
            planning,
            Shortfalls(groups, planning),
        ]
        serving: list[Stage] = [
            intake,
            Commands(state, arrays, storage, views),
            Extensions(state, arrays, quotas, planning, views),
            QuotaRequests(state, quotas),
            words,
            RollCall(state, words, orders, progress, machines, lambda: self.term),
            progress,
            orders,
            storage,
            storage.uploads,
            storage.images,
            self.volumes,
            secrets,
            self.arrivals,
            Lookups(state, storage, secrets, listing, sealer),
            StorageRequests(state, storage),
            Debits(state, history),
            Counting(state, machines, arrays),
            views,
            Freeing(
                state, storage, listing, dependencies.reader_of
            ),  # It may use all the time that the others leave.
        ]
        self._stages = deciding if only_plans else deciding + serving
        self._on, self._on_job = self._followers("on"), self._followers("on_job")

    def apply(self, event: ev.Event, at: Instant) -> None:
        jobs, kind = self.state.jobs, type(event)
        if kind in ABOUT_THE_ROSTER:
            self.state.roster.apply(event)
        job = jobs.apply(event, at) if isinstance(event, ev.JobEvent) else None
        for follow in self._on[kind]:
            follow(event, at)
        if job:
            for follow in self._on_job[kind]:
                follow(job, event, at)
            if job.id not in jobs.live:
                for follow in self._on_job[Settled]:
                    follow(job, event, at)

    def decide(self, now: Instant) -> Iterator[ev.Event]:
        if now < self._decided_at:
            for stage in self._stages:
                stage.rewind()
        self._decided_at = now
        while self.state.roster.fleet:
            for stage in self._stages:
                for event in stage.decide(now):
                    yield event
                    if type(event) is ev.JobPlaced:
                        yield from self._arrays.refill(event)
            if not (self._arrays.has_work or self._dependencies.has_work):
                return

    def next_deadline(self) -> Instant | None:
        dues = (stage.due for stage in self._stages)
        return min((due for due in dues if due and PRESENT < due < NEVER), default=None)

    def handlers(self) -> Mapping[Endpoint[Any, Any], Handler]:
        return {key: each for stage in self._stages for key, each in stage.handlers().items()}

    def announce(self) -> Iterable[tuple[str, object]]:
        return chain(
            self._orders.take(self.term), self._views.take_news(), self._bookings.take_news()
        )

    def take_packs(self) -> list[Pack]:
        return self._packer.take()

    def _followers(self, mark: str) -> _Followers:
        followers: _Followers = defaultdict(list)
        for stage in self._stages:
            for kind, follow in stage.followers(mark):
                followers[kind].append(follow)
        return followers
