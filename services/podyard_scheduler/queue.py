"""First come, first served.

Jobs of one org that could run in the same places stand in one lane, so a pass looks only at the
head of each lane. Heads are taken oldest first. One that has to wait for devices claims its blocks
for the rest of the pass, so that no later job takes what it is waiting for.
"""

import heapq
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from podyard.errors import PodyardError, either
from podyard.hardware.fleet import Fleet
from podyard.lifecycle import JobRecord
from podyard.messages.events import JobPlaced, JobWithdrawn
from podyard.messages.facts import Grant, Instance, State
from podyard.money import format_ticks
from podyard_scheduler.credit import DEFAULT_LIMIT_S, Credit
from podyard_scheduler.hosts import Fit, Hosts
from podyard_scheduler.offers import Demand, Offer, Offers, Tiers


@dataclass(eq=False)
class _Lane:
    demand: Demand
    jobs: list[tuple[int, JobRecord]] = field(default_factory=list)
    """A heap by age. A job that has left the queue is dropped when it comes to the top."""
    reason: str | None = None

    def head(self) -> JobRecord | None:
        while self.jobs and self.jobs[0][1].state != State.QUEUED:
            heapq.heappop(self.jobs)
        return self.jobs[0][1] if self.jobs else None


class Queue:
    def __init__(self) -> None:
        self.lengths: Counter[str] = Counter()
        """For each org."""
        self._lanes: dict[Demand, _Lane] = {}
        self._lane_of: dict[str, _Lane] = {}

    def update(self, job: JobRecord) -> None:
        """Note that a job has joined the queue, or left it."""
        if job.state == State.QUEUED and job.id not in self._lane_of:
            demand = Demand.of(job.submitted)
            lane = self._lane_of[job.id] = self._lanes.setdefault(demand, _Lane(demand))
            heapq.heappush(lane.jobs, (job.number, job))
            self.lengths[job.org] += 1
        elif job.state != State.QUEUED and job.id in self._lane_of:
            lane = self._lane_of.pop(job.id)
            self.lengths[job.org] -= 1
            if lane.head() is None:
                del self._lanes[lane.demand]

    def reason(self, job: JobRecord) -> str | None:
        """Why a queued job waits, as the last pass found."""
        lane = self._lane_of[job.id]
        if lane.reason and lane.head() is not job:
            return f"Behind an earlier job. {lane.reason}"
        return lane.reason

    def serve(
        self, fleet: Fleet, offers: Offers, hosts: Hosts, credit: Mapping[str, Credit]
    ) -> Iterator[JobPlaced | JobWithdrawn]:
        claimed: set[str] = set()
        heads = [(lane.jobs[0][0], lane) for lane in self._lanes.values()]
        heapq.heapify(heads)
        while heads:
            _, lane = heapq.heappop(heads)
            job = lane.jobs[0][1]
            try:
                tiers = offers.find(lane.demand)
                outcome = _try(job, tiers, fleet, hosts, credit[job.org], claimed)
            except PodyardError as refusal:  # The fleet has changed since it was taken.
                outcome = JobWithdrawn(job.id, job.org, State.FAILED, refusal.message)
            if isinstance(outcome, str):
                lane.reason = outcome
                continue
            yield outcome
            if following := lane.head():
                heapq.heappush(heads, (following.number, lane))


def _try(
    job: JobRecord, tiers: Tiers, fleet: Fleet, hosts: Hosts, credit: Credit, claimed: set[str]
) -> JobPlaced | JobWithdrawn | str:
    """Place a job, end it, or say why it waits."""
    asked_s = job.submitted.request.limit_s
    busy: list[Offer] = []
    unheld_ticks = []
    for tier in tiers:
        fits: list[tuple[Fit, Offer, int]] = []
        for offer in tier:
            if (limit_s := credit.limit_s(offer.price, asked_s)) is None:
                continue
            if not credit.can_hold(ticks := offer.price.ticks_for(limit_s)):
                unheld_ticks.append(ticks)
            elif offer.block.name not in claimed and (fit := hosts.best_fit(offer)):
                fits.append((fit, offer, limit_s))
            else:
                busy.append(offer)
        if fits:
            return _placed(job, fleet, *min(fits, key=lambda each: each[0].left_over))

    if busy:
        claimed.update(offer.block.name for offer in busy)
        wanted = either(dict.fromkeys(offer.ask for offer in busy))
        if not any(True for offer in busy for _ in hosts.in_block(offer.block.name)):
            return f"Waiting for {wanted}: all such hosts are quarantined or have no worker."
        return f"Waiting for {wanted} to be free."
    if unheld_ticks:
        needed = format_ticks(min(unheld_ticks))
        return (
            f"Waiting for credit: its limit needs {fleet.currency} {needed},"
            " which is held for other jobs until they end."
        )
    return JobWithdrawn(
        job.id, job.org, State.OUT_OF_CREDIT, shortfall(tiers, credit, asked_s, fleet) or ""
    )


def shortfall(tiers: Tiers, credit: Credit, asked_s: int | None, fleet: Fleet) -> str | None:
    """Why the balance covers none of the offers, or None if it covers one."""
    if any(credit.limit_s(offer.price, asked_s) for tier in tiers for offer in tier):
        return None
    prices = (offer.price for tier in tiers for offer in tier)
    cheapest = min(prices, key=lambda price: price.ticks_for(asked_s or 0))
    return credit.shortfall(cheapest, asked_s, fleet.currency)


def _placed(job: JobRecord, fleet: Fleet, fit: Fit, offer: Offer, limit_s: int) -> JobPlaced:
    host, size = fit.host, (offer.cpu_milli, offer.memory_mib, offer.ask.milli)
    grant = Grant(
        ask=offer.ask,
        device=offer.device,
        instance_type=offer.block.machine,
        zone=offer.block.zone,
        instances=(Instance(host.name, host.worker, host.incarnation, fit.devices, *size),),
        price=offer.price,
        currency=fleet.currency,
        tax=fleet.tax,
        limit_s=limit_s,
        cut_short=job.submitted.request.limit_s is None and limit_s < DEFAULT_LIMIT_S,
    )
    return JobPlaced(job.id, job.org, len(job.attempts) + 1, grant)
