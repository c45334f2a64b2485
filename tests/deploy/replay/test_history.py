"""A yard's journal as a trace."""

import pytest

from fleets import HOUR, block, fleet
from podyard_replay import driver
from podyard_replay.traces.history import History
from virtual_yard import START, VirtualYard


@pytest.fixture
def yard():
    return VirtualYard(fleet(block(hosts=1)), "100000")


def history_of(yard):
    yard.advance(HOUR)
    history = History()
    for event, at in zip(yard.events, yard.times, strict=True):
        history.apply(event, at)
    return history.finish()


def test_an_arrays_jobs_arrive_with_it_and_it_is_no_job_itself(yard):
    yard.add_users("ada")
    array = yard.submit(60, "h100", asker="ada", array="0-2%1")
    trace, _ = history_of(yard)
    assert [(job.id, job.user, job.submit) for job in trace.jobs] == [
        (f"{array}_{index}", "ada", START) for index in range(3)
    ]
    assert trace.skipped.reasons() == []


def test_a_job_that_came_after_another_arrives_when_that_had_ended(yard):
    first = yard.submit(600, "h100")
    yard.submit(60, "h100", after=[first])
    yard.submit(60, "h100", after=[first], array="0-0")
    trace, _ = history_of(yard)
    assert [job.submit - START for job in trace.jobs] == [0, 600, 600]


def test_a_preempted_job_has_the_work_of_all_its_attempts(yard):
    yard.submit(600, "h100:8", limit_s=650, preemptible=True)
    yard.advance(100)
    yard.submit(60, "h100:8")
    trace, its_fleet = history_of(yard)
    assert [(job.duration, job.preemptible) for job in trace.jobs] == [(700, True), (60, False)]
    runs = driver.replay(trace, its_fleet).runs
    assert [(run.start - START, run.end - START) for run in runs] == [
        (0, 130),
        (130, 190),
        (190, 790),
    ]
