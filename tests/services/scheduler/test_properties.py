"""Seeded workloads on a mixed fleet, judged from the journal alone."""

import math
import random
from collections import Counter
from contextlib import suppress
from itertools import combinations, product
from typing import NamedTuple

import pytest

from fleets import DAY, block, fleet
from podyard.base.errors import PodyardError
from podyard.hardware.catalogue import MACHINES
from podyard.messages import api
from podyard.messages import events as ev
from podyard.messages.facts import Grant
from virtual_worker import GRACE_S, SleepingWorker, SlowToLeave
from virtual_yard import START, VirtualYard

FLEET = fleet(
    block(name="a", hosts=2, sub_blocks=2, shares=True, cpu_jobs=True),
    block(name="b", hosts=2, shares=True, cpu_jobs=True),
    block("p5.4xlarge", "single", "lab-b", hosts=2),
    block("v5e", "flat", topology="8x8"),
    block("v5p", "cubes", topology="4x4x8"),
)
POOLS = [
    ["h100", "h100:2", "h100:5", "h100:8", "h100:16", "h100:24", "h100:48", "h100:0.3", "none"],
    ["h100:0.5", "h100:0.7", "h100-fraction", "h100:4", "h100:8", "h100:32,h100:8", "h100:40"],
    [f"v5litepod-{chips}" for chips in (1, 4, 8, 16, 32, 64)],
    [f"v5p-{cores}" for cores in (8, 16, 32, 64, 128, 256)],
]
ORGS = ["demo", "other", "third"]
QUICK = {*range(12), 22, 186}  # In 186, a promised window ends just as a booking begins.
SEEDS = [
    pytest.param(seed, marks=() if seed in QUICK else pytest.mark.heavy) for seed in range(200)
]


class Hold(NamedTuple):
    """What a job or a booking had, and the window for which it had a right to it."""

    name: str
    grant: Grant
    start: float
    end: float


def play(seed, steps=70, to_the_limit=False, sharing=False, worker=SleepingWorker):
    yard, draw = VirtualYard(FLEET, "10000000", worker), random.Random(seed)
    for org in ORGS[1:]:
        yard.add_org(org, "10000000")
    if sharing:
        yard.ask(api.SET_ORG_QUOTA, "other", devices={"all": 64})
        yard.ask(api.SET_USER_QUOTA, user="default", devices={"all": 32})
    gpus, jobs, bookings = POOLS[seed % len(POOLS)], [], []
    for _ in range(steps):
        org, gpu, limit_s = draw.choice(ORGS), draw.choice(gpus), draw.randint(1, 30) * 60
        fields = {"within": draw.choice([None, None, "sub-block", "block"])}
        action = draw.random()
        with suppress(PodyardError):
            if action < 0.12:
                start_s = yard.now - START + draw.randint(0, 90) * 60
                bookings.append((org, yard.book(gpu, start_s, 2 * limit_s, org, **fields).id))
            elif action < 0.15 and jobs:
                org, job = draw.choice(jobs)
                yard.ask(api.STOP, org, id=job)
            elif action < 0.17 and bookings:
                org, booking = draw.choice(bookings)
                yard.ask(api.STOP_BOOKING, org, id=booking)
            elif action < 0.2:
                yard.restart_scheduler()
            elif sharing and action < 0.28 and jobs:
                org, job = draw.choice(jobs)
                yard.ask(api.EXTEND, org, id=job, by_s=limit_s)
            else:
                if action < 0.35 and bookings:
                    org, fields["booking"] = draw.choice(bookings)
                    gpu = draw.choice([None, gpu])
                if draw.random() < 0.25:
                    fields["cpu"] = draw.choice([1, 60, 150])
                fields["priority"] = draw.randint(0, 2) if org == "third" else 0
                if sharing:
                    fields |= sharing_fields(draw, [job for owner, job in jobs if owner == org])
                seconds = limit_s if to_the_limit else draw.randint(1, limit_s)
                jobs.append((org, yard.submit(seconds, gpu, org, limit_s=limit_s, **fields)))
        yard.advance(draw.choice([0, 0, 30, 120]))
    return yard, jobs


def sharing_fields(draw, earlier):
    fields = {"asker": draw.choice(["admin", "ada"]), "preemptible": draw.random() < 0.5}
    if draw.random() < 0.15:
        fields["array"] = draw.choice(["0-2", "0-4%2"])
    if earlier and draw.random() < 0.15:
        fields[draw.choice(["after", "after_any"])] = [draw.choice(earlier)]
    return fields


def journal(yard, *kinds):
    return [(e, at) for e, at in zip(yard.events, yard.times, strict=True) if isinstance(e, kinds)]


def devices(grant):
    return {(each.host, device) for each in grant.instances for device in each.devices}


def check_nothing_is_oversold(yard):
    sold, grants = Counter(), {}
    for event, _ in journal(yard, ev.JobPlaced, ev.AttemptClosed):
        sign = 1 if isinstance(event, ev.JobPlaced) else -1
        grant = grants.setdefault((event.job, event.attempt), getattr(event, "grant", None))
        machine = MACHINES[grant.instance_type]
        for each in grant.instances:
            amounts = dict.fromkeys(each.devices, (each.milli, 1000))
            amounts["cpu"] = each.cpu_milli, machine.cpus * 1000
            amounts["memory"] = each.memory_mib, machine.memory_mib
            for what, (amount, most) in amounts.items():
                sold[each.host, what] += sign * amount
                assert sold[each.host, what] <= most, (event, what)
    assert not any(sold.values())


def check_gangs_are_whole(grant, within):
    assert len(devices(grant)) == grant.ask.count
    if grant.hosts[1:]:
        assert {len(e.devices) for e in grant.instances} == {MACHINES[grant.instance_type].gpus}
    if within:
        depth = 1 if within == "block" else 2
        assert len({tuple(host.split("/")[:depth]) for host in grant.hosts}) == 1


def chips(grant):
    """The cube or pod, and the coordinates in it, of each chip."""
    for host, device in devices(grant):
        cell, number = map(int, host.split("/")[1:])
        if grant.ask.gpu == "v5e":
            yield cell, number // 2 * 2 + device % 2, number % 2 * 4 + device // 2
        else:
            yield cell, number // 8 * 2 + device % 2, number // 4 % 2 * 2 + device // 2, number % 4


def check_the_slice_is_contiguous(grant):
    place, found = grant.slice, set(chips(grant))
    assert math.prod(place.shape) == len(found)
    if place.cubes:
        assert found == set(product(place.cubes, range(4), range(4), range(4)))
    else:
        assert sorted(place.extent) == sorted(place.shape)
        box = (range(at, at + n) for at, n in zip(place.origin, place.extent, strict=True))
        assert found == set(product([min(found)[0]], *box))


def check_promises_are_kept(yard):
    """Only an org's own job of higher priority may take a promise away."""
    starts = {event.job: at for event, at in journal(yard, ev.JobPlaced, ev.JobWithdrawn)}
    promises = [e for e, _ in journal(yard, ev.JobPromised) if e.org != "third" and e.start]
    assert promises or any(journal(yard, ev.AttemptPreempted))
    in_bookings = {e.job for e, _ in journal(yard, ev.JobSubmitted) if e.request.booking}
    for promise in promises:
        if promise.job not in in_bookings:
            assert starts[promise.job] <= promise.start, promise


def check_bookings_are_kept(yard):
    cut = {event.booking: at for event, at in journal(yard, ev.BookingStopped)}
    booked = {
        e.booking: Hold(
            e.booking,
            e.grant,
            e.start,
            min(e.start + e.grant.limit_s, cut.get(e.booking, math.inf)),
        )
        for e, _ in journal(yard, ev.BookingMade)
    }
    inside = {e.job: e.request.booking for e, _ in journal(yard, ev.JobSubmitted)}
    ends = {(e.job, e.attempt): at for e, at in journal(yard, ev.AttemptClosed)}
    holds = [hold for hold in booked.values() if hold.start < hold.end]
    for event, at in journal(yard, ev.JobPlaced):
        end = ends[event.job, event.attempt]
        if booking := booked.get(inside[event.job]):
            assert booking.start <= at <= end <= booking.end
        elif at < end:
            holds.append(Hold(event.job, event.grant, at, end))
    for a, b in combinations(holds, 2):
        if a.start < b.end and b.start < a.end and devices(a.grant) & devices(b.grant):
            assert a.grant.ask.milli + b.grant.ask.milli <= 1000, (a, b)


@pytest.mark.parametrize("seed", SEEDS)
def test_every_guarantee_holds(seed):
    check_every_guarantee(seed, sharing=False)


@pytest.mark.parametrize("seed", SEEDS[6:120])
def test_they_hold_with_quotas_preemption_arrays_chains_and_extensions(seed):
    check_every_guarantee(seed, sharing=True)


def check_every_guarantee(seed, sharing):
    yard, jobs = play(seed, to_the_limit=seed % 3 == 0, sharing=sharing)
    yard.advance(3 * DAY)
    assert all(yard.job(job, org).settled for org, job in jobs)

    check_nothing_is_oversold(yard)
    within = {e.job: e.request.within for e, _ in journal(yard, ev.JobSubmitted)}
    for event, _ in journal(yard, ev.JobPlaced):
        check_gangs_are_whole(event.grant, within[event.job])
        if event.grant.ask.shape:
            check_the_slice_is_contiguous(event.grant)
    check_promises_are_kept(yard)
    check_bookings_are_kept(yard)

    assert all(pool.free == pool.total for pool in yard.ask(api.POOLS).pools)
    for everything in ("h100:48", "v5litepod-64", "v5p-256"):
        assert yard.job(yard.submit(1, everything, "third"), "third").state == "running"


@pytest.mark.parametrize("seed", range(4))
def test_expected_starts_come_true_if_nothing_else_happens(seed):
    yard, jobs = play(seed, steps=40, to_the_limit=True)
    foreseen = {(org, job): yard.job(job, org) for org, job in jobs}
    foreseen = {key: job.expected_start for key, job in foreseen.items() if job.state == "queued"}
    assert len(foreseen) > 5
    yard.advance(3 * DAY)
    assert {(org, job): yard.job(job, org).started_at for org, job in foreseen} == foreseen


@pytest.mark.parametrize("seed", [19, 37, 68, 87, 91])
def test_no_preemption_is_in_vain_though_every_job_takes_its_grace(seed):
    yard, jobs = play(seed, sharing=True, worker=SlowToLeave)
    yard.advance(3 * DAY)
    assert all(yard.job(job, org).settled for org, job in jobs)
    check_nothing_is_oversold(yard)
    ends = journal(yard, ev.JobPlaced, ev.JobWithdrawn)
    for event, at in journal(yard, ev.AttemptPreempted):
        if event.wanted_by.startswith("job-"):
            assert any(e.job == event.wanted_by and 0 <= t - at <= 2 * GRACE_S for e, t in ends)
