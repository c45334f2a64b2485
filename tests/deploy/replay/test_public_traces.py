"""The scheduler's promises, on others' traces. docs/figures.md credits them."""

import csv
import subprocess
import sys
from functools import cache
from statistics import fmean

import pytest

from podyard.config.fleet_file import parse_fleet
from podyard_loadtest.bench import scaling
from podyard_replay import driver, fleets, results
from podyard_replay.traces.formats import read_trace

GPUS_1024 = """
prices.h100.hourly = "9.95"
blocks = [{ name = "a", zone = "z-a", machine = "p5.48xlarge", hosts = 16, sub_blocks = 8 }]
"""


@cache
def kth(public_data, policy, jobs=None):
    trace = read_trace(public_data / "swf" / "KTH-SP2.swf")
    trace.jobs = trace.jobs[:jobs]
    return trace, driver.replay(trace, fleets.one_host(trace.processors), policy)


@pytest.mark.parametrize("jobs", [2000, pytest.param(None, marks=pytest.mark.heavy)])
@pytest.mark.parametrize("policy", ["fcfs", "easy"])
def test_kth_starts_exactly_as_the_reference_does(public_data, policy, jobs):
    trace, result = kth(public_data, policy, jobs)
    rows = csv.DictReader((public_data / "swf" / "KTH-SP2.starts.csv").read_text().splitlines())
    reference = {row["job_id"]: int(row[f"start_{policy.upper()}"]) for row in rows}
    # Jobs that were cut off the end could have changed what happened after they arrived.
    horizon = trace.jobs[-1].submit if jobs else float("inf")
    starts = {run.job.id: run.start for run in result.runs if run.start < horizon}
    assert len(starts) > 1500
    assert starts == {id: start for id, start in reference.items() if start < horizon}


@pytest.mark.heavy
def test_the_default_policy_beats_easy_on_kth_and_starves_nobody(public_data):
    easy, ours = (results.waits(kth(public_data, p, None)[1], "", p) for p in ("easy", "default"))
    assert (easy.mean_bounded_slowdown, easy.p99_wait_s) == (92.687654, 76052)
    assert ours.jobs == 28_481
    assert ours.mean_bounded_slowdown <= 60
    assert ours.max_wait_s <= 1.25 * easy.max_wait_s


@pytest.mark.heavy
@pytest.mark.timeout(900)
def test_preemptible_jobs_wait_less_on_kth_and_none_starves(public_data):
    trace = read_trace(public_data / "swf" / "KTH-SP2.swf")
    trace.make_preemptible()
    result = driver.replay(trace, fleets.one_host(trace.processors))
    easy, ours = (results.waits(r, "", "") for r in (kth(public_data, "easy", None)[1], result))
    assert (ours.jobs, ours.skipped) == (28_481, 0)
    assert ours.mean_bounded_slowdown <= 45
    assert ours.max_wait_s <= 1.25 * easy.max_wait_s
    assert ours.preemptions > 0
    held_s = sum(run.seconds for run in result.runs)
    assert held_s == sum(min(j.duration, j.limit_s) for j in trace.jobs) + 30 * ours.preemptions


@pytest.mark.heavy
@pytest.mark.timeout(1800)
def test_the_default_policy_keeps_an_overloaded_fleet_as_busy_as_easy_does(public_data):
    trace = read_trace(public_data / "philly" / "philly.csv")
    fleet = parse_fleet(GPUS_1024.replace("sub_blocks = 8", "sub_blocks = 3"), "384 GPUs")
    ours = results.waits(driver.replay(trace, fleet), "", "")
    easy_utilisation, easy_mean_wait_s = 0.846634, 1_097_452  # That replay takes twice as long.
    assert ours.jobs == 82_247
    assert ours.utilisation >= easy_utilisation - 0.02
    assert ours.mean_wait_s <= easy_mean_wait_s / 5


@pytest.mark.heavy
@pytest.mark.timeout(1800)
def test_packing_beats_the_published_means(public_data, tmp_path):
    folder, packings = public_data / "packing", []
    fleet = fleets.read_nodes(folder / "openb_node_list_gpu_node.csv")
    for name in ("default", "cpu250", "gpushare60", "gpuspec25", "multigpu30"):
        for seed in ("42", "43", "44"):
            pods = subprocess.check_output([sys.executable, folder / "arrivals.py", name, seed])
            (path := tmp_path / "pods.csv").write_bytes(pods)
            outcome = driver.pack(read_trace(path, timeless=True), fleet)
            assert all(len(run.hosts) == 1 for run in outcome[0].runs)
            packings.append(results.packing(*outcome, "", ""))
    assert fmean(packing.allocated_at_end for packing in packings) >= 94.7
    assert fmean(packing.allocated_at_100 for packing in packings) >= 94.0


@pytest.mark.heavy
@pytest.mark.timeout(900)
def test_every_philly_job_runs_on_1024_gpus(public_data):
    trace = read_trace(public_data / "philly" / "philly.csv")
    figures = results.waits(driver.replay(trace, parse_fleet(GPUS_1024, "fleet")), "", "")
    assert (figures.jobs, figures.skipped) == (82_247, 0)
    assert figures.max_wait_s > 0


@pytest.mark.parametrize(
    ("name", "jobs", "skipped"),
    [
        ("slurm2sql/test-data1.csv", 2, 0),
        ("xdmod/phillips.log", 4024, 261),
        ("xdmod/accounting-logs.log", 3, 1),
        ("xdmod/non-ended-job-state.log", 0, 2),
    ],
)
def test_every_row_of_real_sacct_output_is_accounted_for(public_data, name, jobs, skipped):
    trace = read_trace(public_data / "sacct" / name)
    assert (len(trace.jobs), sum(r.count for r in trace.skipped.reasons())) == (jobs, skipped)


def test_the_scaling_benchmark_measures_its_cases():
    cases = scaling.measure("default", scaling.Load(16, 10, 1), 1, 40, lambda *_: None)
    assert [(case.hosts, case.queue, case.users, case.preemptions > 0) for case in cases] == [
        (16, 10, 8, False),
        (160, 10, 8, False),
        (16, 100, 8, False),
        (16, 10, 80, False),
        (16, 10, 8, True),
        (112, 100, 8, True),
        (16, 100, 8, True),
    ]
    assert all(case.decision_us > 0 for case in cases)
