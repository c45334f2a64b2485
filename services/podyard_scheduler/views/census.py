"""What `/metrics` tells of jobs."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from podyard.base.units import Instant
from podyard.domain.core import Handler
from podyard.domain.lifecycle import JobRecord
from podyard.messages import events as ev
from podyard.messages.api import Caller, Endpoint
from podyard.messages.facts import State
from podyard.messages.lookups import CENSUS, WAIT_BOUNDS_S, CardCensus, Census, Waits
from podyard.messages.requests import Nothing
from podyard_scheduler.admission.arrays import Arrays
from podyard_scheduler.stage import Stage, on_job
from podyard_scheduler.state import SchedulerState
from podyard_scheduler.workers.hardware import RealMachines


class Counting(Stage):
    def __init__(self, state: SchedulerState, machines: RealMachines, arrays: Arrays) -> None:
        self._roster, self._machines, self._arrays = state.roster, machines, arrays
        self._live, self._tally = state.jobs.live, state.tally

    @on_job(ev.JobPlaced)
    def _count_wait(self, job: JobRecord, event: ev.JobPlaced, at: Instant) -> None:
        if event.attempt == 1:
            tally, gpu, waited_s = self._tally, event.grant.ask.gpu, max(at - job.admitted_at, 0)
            if gpu not in tally.waited_s:
                tally.wait_counts[gpu], tally.waited_s[gpu] = [0] * (len(WAIT_BOUNDS_S) + 1), 0
            tally.wait_counts[gpu][bisect_left(WAIT_BOUNDS_S, waited_s)] += 1
            tally.waited_s[gpu] += waited_s

    @on_job(ev.AttemptClosed)
    def _count_outcome(self, job: JobRecord, event: ev.AttemptClosed, at: Instant) -> None:
        self._tally.outcomes[event.outcome] = self._tally.outcomes.get(event.outcome, 0) + 1

    @on_job(ev.AttemptRejected)
    def _count_rejection(self, *_: object) -> None:
        self._tally.failed_attestations += 1

    def handlers(self) -> Mapping[Endpoint[Any, Any], Handler]:
        return {CENSUS: self._census}

    def _census(self, _: Caller, __: Nothing, now: Instant) -> Census:
        states, queued, used_milli = Counter[State](), Counter[str](), Counter[str]()
        oldest_s: dict[str, float] = {}
        held: set[str] = set()
        for job in self._live.values():
            if array := self._arrays.get(job.id):
                rest = array.rest if array.rest_state == State.QUEUED else 0
                states[State.QUEUED] += rest
                queued[job.submitted.asks[0].gpu] += rest
                continue
            states[job.state] += 1
            if job.state == State.QUEUED:
                gpu = job.submitted.asks[0].gpu
                queued[gpu] += 1
                if not job.is_held:
                    oldest_s[gpu] = max(now - job.admitted_at, oldest_s.get(gpu, 0))
            # A job in a group runs on devices that the group's instances are counted for.
            elif job.state in (State.STARTING, State.RUNNING) and not job.submitted.request.group:
                grant = job.attempts[-1].grant
                used_milli[grant.ask.gpu] += sum(len(i.devices) * i.milli for i in grant.instances)
                held.update(card for instance in grant.instances for card in instance.cards)
        tally = self._tally
        return Census(
            jobs=dict(states),
            queued=dict(queued),
            oldest_s=oldest_s,
            used_milli=dict(used_milli),
            waits={gpu: Waits(n, tally.waited_s[gpu]) for gpu, n in tally.wait_counts.items()},
            outcomes=tally.outcomes,
            failed_attestations=tally.failed_attestations,
            cards=list(self._cards(held)),
        )

    def _cards(self, held: set[str]) -> Iterator[CardCensus]:
        roster = self._roster
        for host, slots in roster.slots.items():
            is_up = roster.workers[roster.assignment()[host]].incarnation is not None
            is_whole, out = is_up and not roster.shortfall(host), roster.cards_out(host)
            for at, uuid in enumerate(slots):
                if uuid:
                    gauges = self._machines.gauges(host, uuid)
                    is_sound = is_whole and at not in out
                    yield CardCensus(host, uuid, uuid in held, is_sound, gauges)
