"""Preemptible jobs: who gives way to whom, and what it costs."""

import random
from itertools import combinations

import pytest

from fleets import DAY, HOUR, block, fleet, since_start
from podyard.messages import api
from podyard.messages import events as ev
from virtual_worker import GRACE_S, SlowToLeave
from virtual_yard import VirtualYard


def lab(hosts=2, **settings):
    return VirtualYard(fleet(block(hosts=hosts, **settings)), "1000000", SlowToLeave)


def spare(yard, gpu="h100", seconds=DAY, **fields):
    job = yard.submit(seconds, gpu, limit_s=DAY, preemptible=True, **fields)
    yard.advance(1)
    return job


def victims(yard):
    return [event.job for event in yard.events if isinstance(event, ev.AttemptPreempted)]


def test_it_pays_half_for_the_time_that_it_ran_and_runs_again():
    yard = lab(1)
    job = spare(yard, "h100:8", HOUR)
    yard.advance(589)
    urgent = yard.submit(60, "h100")
    assert yard.job(urgent).reason_code == "preempting"
    yard.advance(GRACE_S)
    assert yard.job(urgent).state == "running"
    assert "It was preempted" in yard.job(job).reason
    yard.advance(2 * HOUR)
    job = yard.job(job)
    assert (job.state, job.attempts, job.billed_s) == ("succeeded", 2, 600 + HOUR)
    assert job.charge == "46.666667"  # Eight cards at 5.00 an hour.


def test_the_fleet_file_may_set_its_price():
    text = fleet(block("g6.xlarge", hosts=1)).replace('"4.00"', '"4.00", preemptible_hourly = 0.9')
    assert VirtualYard(text).run(HOUR, preemptible=True).charge == "0.900000"


def test_nobody_is_preempted_if_that_would_free_too_little():
    yard = lab()
    for _ in range(2):
        for _ in range(6):
            yard.submit(HOUR, "h100")
        spare(yard), spare(yard)
    job = yard.submit(60, "h100:4")
    yard.advance(HOUR / 2)
    assert (victims(yard), since_start(yard.job(job).expected_start)) == ([], HOUR)


@pytest.mark.parametrize("seed", range(25))
def test_the_fewest_that_make_room_are_chosen(seed):
    yard, draw, hosts = lab(3), random.Random(seed), {}
    for _ in range(30):
        gpu, preemptible = f"h100:{draw.choice([1, 1, 2, 3, 4])}", draw.random() < 0.7
        before = len(yard.events)
        if (job := yard.job(yard.submit(DAY, gpu, limit_s=DAY, preemptible=True))).hosts:
            if not preemptible:  # It takes the place that was just seen to be free.
                yard.ask(api.STOP, id=job.id)
                yard.advance(GRACE_S)
                job = yard.job(yard.submit(DAY, gpu, limit_s=DAY))
            hosts.setdefault(job.hosts[0], []).append(job)
        else:
            yard.ask(api.STOP, id=job.id)
        assert not any(isinstance(e, ev.AttemptPreempted) for e in yard.events[before:])
    wanted = draw.randint(2, 6)
    enough = [
        len(some)
        for jobs in hosts.values()
        for size in range(len(jobs) + 1)
        for some in combinations([job for job in jobs if job.preemptible], size)
        if 8 - sum(job.count for job in jobs if job not in some) >= wanted
    ]
    job = yard.submit(60, f"h100:{wanted}")
    yard.advance(GRACE_S)
    assert len(victims(yard)) == min(enough, default=0)
    assert yard.job(job).state == ("running" if enough else "queued")


def test_of_jobs_that_are_alike_the_newest_goes_and_of_others_the_smallest_that_will_do():
    yard = lab(1)
    spare(yard, "h100:4"), spare(yard, "h100:2")
    small = [spare(yard), spare(yard)]
    yard.submit(60, "h100")
    assert victims(yard) == small[1:]


@pytest.mark.parametrize("restart", [False, True])
def test_many_jobs_are_cleared_for_at_once_and_nothing_takes_their_seats(restart):
    yard = lab()
    spare(yard, array="0-99")
    jobs = [yard.submit(HOUR, gpu) for gpu in ("h100:8", "h100:2", "h100", "h100")]
    yard.advance(GRACE_S / 2)
    if restart:
        yard.restart_scheduler()
    yard.advance(GRACE_S / 2)
    assert [yard.job(job).state for job in jobs] == ["running"] * 4
    assert len(victims(yard)) == 12


def test_what_one_victim_frees_serves_several_jobs():
    yard = lab(1)
    spare(yard, "h100:4"), spare(yard, "h100:4")
    jobs = [yard.submit(HOUR, "h100") for _ in range(4)]
    yard.advance(GRACE_S)
    assert ({yard.job(job).state for job in jobs}, len(victims(yard))) == ({"running"}, 1)


def test_a_gang_takes_the_hosts_with_the_fewest_victims():
    yard = lab(3)
    spare(yard, array="0-7")
    whole = {spare(yard, "h100:8"), spare(yard, "h100:8")}
    gang = yard.submit(60, "h100:16")
    yard.advance(GRACE_S)
    assert (yard.job(gang).state, set(victims(yard))) == ("running", whole)


def test_a_groups_instance_displaces_them_and_counts_against_a_quota():
    yard = lab(1)
    job = spare(yard)
    template = {"name": "t", "properties": {"machineType": "p5.48xlarge"}}
    group = {"name": "g", "instanceTemplate": "global/instanceTemplates/t", "targetSize": 1}
    for path, body in [
        ("global/instanceTemplates", template),
        ("zones/lab-a/instanceGroupManagers", group),
    ]:
        yard.ask(api.COMPUTE, method="POST", path=path, body=body)
    yard.advance(GRACE_S)
    (instance,) = yard.ask(api.LIST, instances=True).jobs
    assert (instance.state, victims(yard)) == ("running", [job])

    yard.ask(api.SET_ORG_QUOTA, devices={"all": 8})
    assert yard.job(yard.submit(60, "h100")).reason_code == "quota"
    assert yard.job(yard.submit(60, "h100", group="g")).state == "running"


def test_shares_of_one_card_go_together():
    yard = lab(1, shares=True)
    yard.submit(DAY, "h100:6", limit_s=DAY)
    halves = {spare(yard, "h100:0.5") for _ in range(2)}
    for _ in range(4):
        spare(yard, "h100:0.25")
    job = yard.submit(60, "h100")
    yard.advance(GRACE_S)
    assert (yard.job(job).state, set(victims(yard))) == ("running", halves)


def test_it_takes_any_gap_and_the_promise_holds():
    yard = lab(1)
    yard.submit(HOUR, "h100:4", limit_s=HOUR)
    head = yard.submit(60, "h100:8")
    in_the_gap = spare(yard, "h100:4")
    assert yard.job(in_the_gap).state == "running"
    yard.advance(2 * HOUR)
    assert since_start(yard.job(head).started_at) == HOUR
    assert victims(yard) == [in_the_gap]


def test_a_head_keeps_its_turn_though_a_job_before_it_is_slow_to_end():
    yard = lab(1)
    yard.submit(DAY, "h100:4", limit_s=HOUR)
    head, second = yard.submit(60, "h100:8"), yard.submit(60, "h100:8")
    spare(yard, "h100:4")
    yard.advance(2 * HOUR)
    starts = [since_start(yard.job(job).started_at) for job in (head, second)]
    assert starts == [HOUR + GRACE_S, HOUR + GRACE_S + 60]


def test_it_has_left_when_a_booking_begins():
    yard = lab(1)
    jobs = [spare(yard, "h100:4"), spare(yard, "h100:4")]
    booking = yard.book("h100:4", HOUR, HOUR)
    booked = yard.submit(60, None, booking=booking.id)
    yard.advance(1.5 * HOUR)
    assert since_start(yard.job(booked).started_at) == HOUR
    assert sorted(yard.job(job).state for job in jobs) == ["queued", "running"]


def test_it_may_pass_a_quota_of_devices_and_takes_none_of_it():
    yard = lab()
    yard.ask(api.SET_ORG_QUOTA, devices={"all": 1})
    jobs = [spare(yard, "h100:8"), yard.submit(60, "h100")]
    assert [yard.job(job).state for job in jobs] == ["running"] * 2


def test_nobody_is_preempted_for_a_job_that_could_not_pay_or_is_past_its_quota():
    yard = lab(1)
    yard.add_org("poor", "15")
    spare(yard, array="0-7")
    for _ in range(3):
        yard.submit(HOUR, "h100", "poor")
    yard.ask(api.SET_ORG_QUOTA, devices={"all": 1})
    for _ in range(3):
        yard.submit(HOUR, "h100")
    yard.advance(600)
    assert len(victims(yard)) == 2


def test_a_large_one_displaces_those_that_passed_it_and_is_then_left_alone():
    yard = lab(1)
    first = spare(yard, "h100:4", 600)
    large = spare(yard, "h100:8", HOUR)
    passer = spare(yard, "h100:4")
    yard.advance(2 * HOUR)
    assert victims(yard) == [passer]
    assert [yard.job(job).attempts for job in (first, large, passer)] == [1, 1, 2]
