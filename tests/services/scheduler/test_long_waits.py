"""What the default policy does for jobs that have waited for days."""

import pytest

from fleets import DAY, HOUR, block, fleet
from podyard.config.fleet_file import parse_fleet
from podyard_replay import driver
from podyard_replay.traces.trace import Trace, TraceJob


def replay(jobs):
    trace = Trace("", sorted(jobs, key=lambda job: job.submit))
    return driver.replay(trace, parse_fleet(fleet(block(hosts=1)), "fleet")).last_runs


@pytest.mark.parametrize("short_jobs", [40, 60])
def test_a_job_that_would_outlast_the_backlog_does_not_start_last(short_jobs):
    backlog = [TraceJob("short", 0, DAY, gpu="h100") for _ in range(short_jobs)]
    runs = replay([*backlog, TraceJob("long", 1, 2.5 * DAY, gpu="h100")])
    [long] = [run for run in runs if run.job.id == "long"]
    assert long.start >= 2.5 * DAY
    assert long.start < max(run.start for run in runs)
    assert long.end <= max(run.end for run in runs if run is not long) + DAY / 2


def test_a_large_preemptible_job_stays_first_in_line_while_its_user_fills_the_gaps():
    def backlog(user, at):
        return [
            TraceJob(user, at, 4 * HOUR + 1000 * (n % 7), gpu="h100", user=user, preemptible=True)
            for n in range(100)
        ]

    large = TraceJob("large", 1, HOUR, gpu="h100:8", user="ada", preemptible=True)
    runs = replay([*backlog("ben", 0), large, *backlog("ada", 2)])
    [run] = [run for run in runs if run.job is large]
    assert run.start < 2 * DAY
