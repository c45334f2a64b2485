import csv
import json
import sys
from datetime import datetime, timedelta
from decimal import Decimal
from html.parser import HTMLParser
from pathlib import Path

import pytest

from podyard_cli.main import main
from real_yard import sleep

EXAMPLES = Path(__file__).parents[3] / "deploy" / "examples" / "replay"
FLEET = """
[prices]
h100 = {{ hourly = "3.60", billed_by = "minute" }}
[[blocks]]
name = "a"
zone = "z-a"
machine = "p5.48xlarge"
hosts = {hosts}
"""
NODES = "sn,cpu_milli,memory_mib,gpu,model\nn1,8000,8192,2,T4\nn2,8000,8192,2,G2\n"
BACKFILL = """id,submit,duration,gpu,limit
half,100,3600,h100:4,3600
=all,160,30,h100:8,600
short,200,9000,h100:2,1200
long,220,5000,h100,5000
"""


@pytest.fixture
def replay(tmp_path, monkeypatch, capsys):
    """Runs the command on a trace's text, beside the fleets `1.toml`, `2.toml` and `nodes.csv`."""
    monkeypatch.chdir(tmp_path)
    for hosts in (1, 2):
        Path(f"{hosts}.toml").write_text(FLEET.format(hosts=hosts))
    Path("nodes.csv").write_text(NODES)

    def replay(trace, words="", status=0):
        Path("trace.csv").write_text(trace)
        monkeypatch.setattr(sys, "argv", f"podyard replay trace.csv --json {words}".split())
        with pytest.raises(SystemExit) as exit:
            main()
        out, err = capsys.readouterr()
        assert exit.value.code == status, err
        return json.loads(out)

    return replay


def schedule(name="out.csv"):
    return list(csv.reader(Path(name).read_text().splitlines()))[1:]


def test_the_figures_and_the_schedule_of_a_small_trace(replay):
    figures = replay(BACKFILL, "--fleet 1.toml --policy easy --schedule out.csv")
    assert schedule() == [
        ["half", "100", "100", "3700", "a/0/0", "0-3"],
        ["short", "200", "200", "1400", "a/0/0", "4-5"],
        ["'=all", "160", "3700", "3730", "a/0/0", "0-7"],
        ["long", "220", "3730", "8730", "a/0/0", "0"],
    ]
    device_seconds = 4 * 3600 + 2 * 1200 + 8 * 30 + 5000
    billed_minutes = 4 * 60 + 2 * 20 + 8 * 1 + 84
    assert Decimal(figures.pop("cost")) == billed_minutes * Decimal("0.06")
    wanted = {
        "jobs": 4,
        "skipped": 0,
        "mean_wait_s": (3540 + 3510) / 4,
        "p99_wait_s": 3540,
        "max_wait_s": 3540,
        "mean_bounded_slowdown": (1 + 1 + 3570 / 30 + 8510 / 5000) / 4,
        "utilisation": device_seconds / (8 * 8630),
    }
    assert {name: figures[name] for name in wanted} == pytest.approx(wanted, abs=1e-6)


def test_a_preempted_job_keeps_its_work_and_loses_30_seconds(replay):
    trace = "id,submit,duration,gpu\nfirst,0,600,h100:4\nlarge,10,60,h100:8\npasser,20,1000,h100:4"
    figures = replay(trace, "--fleet 1.toml --preemptible --schedule out.csv --report out.html")
    assert [row[:4] for row in schedule()] == [
        ["first", "0", "0", "600"],
        ["passer", "20", "20", "630"],
        ["large", "10", "630", "690"],
        ["passer", "20", "690", "1110"],
    ]
    billed_minutes = 4 * 10 + 4 * 11 + 8 * 1 + 4 * 7
    assert Decimal(figures.pop("cost")) == billed_minutes * Decimal("0.03")
    wanted = {
        "jobs": 3,
        "preemptions": 1,
        "mean_wait_s": (0 + 620 + 90) / 3,
        "max_wait_s": 620,
        "mean_bounded_slowdown": (1 + 680 / 60 + 1090 / 1000) / 3,
        "utilisation": (4 * 600 + 4 * 1030 + 8 * 60) / (8 * 1110),
    }
    assert {name: figures[name] for name in wanted} == pytest.approx(wanted, abs=1e-6)
    page = Path("out.html").read_text()
    assert "preemptions" in page
    assert "2 jobs" in page
    assert "3 jobs" not in page


def test_a_slurm_sites_users_share_their_account_fairly(replay):
    rows = (
        f"{id}|lab|{user}|2026-03-01T09:00:0{id}|00:10:00|gres/gpu=8"
        for id, user in enumerate(["ada", "ada", "ada", "ada", "ben"])
    )
    trace = "\n".join(["JobID|Account|User|Submit|Elapsed|AllocTRES", *rows])
    replay(trace, "--fleet 1.toml --schedule out.csv")
    assert [row[0] for row in schedule()] == ["0", "1", "4", "2", "3"]


def test_an_swf_log_runs_on_its_own_machine(replay):
    jobs = [(0, 50, 4), (1, 5, 2), (2, 50, 1), (3, 5, 1), (9, 5, 3), (9, 5, 9)]
    lines = (
        f"{id} {at} 0 {run} {size} -1 -1 {size} 60 -1 1" + " -1" * 7
        for id, (at, run, size) in enumerate(jobs)
    )
    figures = replay("\n".join(["; MaxProcs: 8", *lines]), "--schedule out.csv")
    assert (figures["jobs"], figures["skipped"]) == (5, 1)
    assert [row[5] for row in schedule()] == ["0-3", "4-5", "6", "7", "4-5 7"]


def test_a_machine_too_large_to_replay_is_refused_unless_a_fleet_takes_its_place(replay):
    log = "; MaxProcs: 2000000000\n1 0 0 50 4 -1 -1 4 60 -1 1" + " -1" * 7
    assert "up to 1,000,000" in replay(log, status=2)["error"]["message"]
    assert replay(log, "--fleet 1.toml")["jobs"] == 1


def test_a_queue_that_outlasts_the_calendar_is_refused(replay):
    trace = "JobID|Submit|Elapsed|AllocTRES\n7_[1-7100]|2999-01-01T00:00:00|365-00:00:00|gres/gpu=8"
    refusal = replay(trace, "--fleet 1.toml --policy fcfs --schedule out.csv", status=2)
    assert "past the year 9000" in refusal["error"]["message"]


def test_fleets_and_policies_are_compared_side_by_side(replay):
    words = "--fleet 1.toml --fleet 2.toml --policy FCFS,easy --schedule out.csv"
    assert [(f["fleet"], f["policy"], f["mean_wait_s"]) for f in replay(BACKFILL, words)] == [
        ("1.toml", "fcfs", (3540 + 3530 + 3510) / 4),
        ("1.toml", "easy", (3540 + 3510) / 4),
        ("2.toml", "fcfs", 0),
        ("2.toml", "easy", 0),
    ]
    assert schedule("out-1-fcfs.csv") != schedule("out-1-easy.csv")


def test_rows_that_cannot_run_are_counted_with_their_reasons(replay):
    rows = "a,0,5,h100:12", "b,0,5,h101", "c,0,0,h100", "d,0,5,l4", "e,0,5,h100:24", "f,0,5,h100"
    figures = replay("\n".join(["id,submit,duration,gpu", *rows]), "--fleet 2.toml")
    assert (figures["jobs"], figures["skipped"]) == (1, 5)
    why = {line: e["reason"] for e in figures["skipped_reasons"] for line in e["examples"]}
    assert "16" in why["line 2"]
    assert "Did you mean 'h100'" in why["line 3"]
    assert "no 'l4'" in why["line 5"]


def test_counts_are_of_the_fleets_type_and_round_up_to_whole_hosts(replay):
    philly = "timestamp,duration,num_gpus,cluster\n2017-10-09 07:01:55,66.0,12,x\n"
    assert "rounded up" in " ".join(replay(philly, "--fleet 2.toml --schedule out.csv")["notes"])
    start, end = "2017-10-09T07:01:55", "2017-10-09T07:03:01"
    assert schedule() == [["1", start, start, end, "a/0/0 a/0/1", "0-7"]]
    assert "--gpu" in replay(philly, status=2)["error"]["message"]
    assert replay(philly, "--gpu v5p")["jobs"] == 1


def test_a_slurm_sites_types_and_sizes_yield_to_the_fleet(replay):
    tres = "gres/gpu:nvidia_t4_pcie=2,cpu=64", "gres/gpu:tesla=2", "cpu=4,mem=1G", "cpu=64,node=8"
    rows = (f"{id}|2026-03-01T09:00:00|00:10:00|{each}" for id, each in enumerate(tres))
    trace = "\n".join(["JobID|Submit|Elapsed|AllocTRES", *rows])
    figures = replay(trace, "--nodes nodes.csv --gpu g2 --schedule out.csv")
    assert (figures["jobs"], figures["skipped"]) == (3, 1)
    assert {row[0]: row[4] for row in schedule() if row[5]} == {"0": "n1/0/0", "1": "n2/0/0"}


def test_packing(replay):
    pods = [
        "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec",
        "pair,1000,512,2,1000,G2",
        "cores,6000,512,0,0,",
        "share,1000,512,1,600,T4|V100M16",
        "unknown,1000,512,1,400,P100",
        "too-wide,1000,512,1,1000,G2",
        "last,1000,512,1,1000,",
    ]
    figures = replay("\n".join(pods), "--nodes nodes.csv --pack --report out.html")
    assert [figures[n] for n in ("allocated_at_100", "allocated_at_end", "dropped")] == [65, 90, 2]
    assert Path("out.html").read_text().count("<svg") == 2


@pytest.mark.parametrize("pack", ["--pack", ""])
def test_a_pod_is_never_split(replay, pack):
    nodes = [f"t{number},8000,8192,2,T4" for number in range(4)] + ["big,8000,8192,4,G2"]
    Path("nodes.csv").write_text("\n".join(["sn,cpu_milli,memory_mib,gpu,model", *nodes]))
    pods = [
        "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,creation_time,deletion_time",
        "first,1000,512,4,1000,,0,10",
        "second,1000,512,4,1000,,1,11",
        "listed,1000,512,4,1000,T4|G2,2,12",
        "small-type,1000,512,4,1000,T4,3,13",
        "odd,1000,512,3,1000,T4,4,14",
        "too-big,1000,512,8,1000,,5,15",
    ]
    replay("\n".join(pods), f"--nodes nodes.csv {pack} --schedule out.csv")
    ran = ["first"] if pack else ["first", "second", "listed"]
    assert [(row[0], row[4]) for row in schedule()] == [(name, "big/0/0") for name in ran]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--policy sjf", "no policy 'sjf'"),
        ("--pack --preemptible", "either --pack or --preemptible"),
        ("--history", "either a trace or --history"),
        ("--fleet 1.toml --nodes nodes.csv", "either --fleet or --nodes"),
        ("--fleet 1.toml --gpu l4", "the fleet has h100"),
        ("--schedule trace.csv", "Cannot write trace.csv"),
    ],
)
def test_bad_usage(replay, words, message):
    assert message in replay(BACKFILL, words, status=2)["error"]["message"]
    assert Path("trace.csv").read_text() == BACKFILL


def test_the_example_runs_and_its_report_stands_alone(replay):
    Path("<b>.toml").write_text((EXAMPLES / "bigger.toml").read_text())
    words = f"--fleet {EXAMPLES / 'fleet.toml'} --fleet <b>.toml --report out.html"
    today, bigger = replay((EXAMPLES / "week.csv").read_text(), words)
    assert today["skipped"] == bigger["skipped"] == 0
    assert bigger["mean_wait_s"] < today["mean_wait_s"]

    tags, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.extend([tag, *dict(attributes)])
    parser.feed(Path("out.html").read_text())
    assert (tags.count("svg"), tags.count("polyline")) == (3, 4)
    assert not {"b", "script", "link", "src", "href"} & set(tags)


def test_a_yards_history_is_a_trace(yard):
    [job] = yard.json("submit", "-", input=json.dumps(sleep(0.2, "h100:2")))
    [job] = yard.json("wait", job["id"])
    yard.json("replay", "--history", "--schedule", "history.csv")
    [row] = [row for row in schedule(yard.folder / "history.csv") if row[0] == job["id"]]
    assert job["submitted_at"].startswith(row[1][:19])
    assert datetime.fromisoformat(row[3]) - datetime.fromisoformat(row[2]) > timedelta(seconds=0.19)


@pytest.mark.heavy
def test_a_yards_history_costs_what_the_yard_charged(own_yard):
    fleet = FLEET.format(hosts=1).replace("minute", "second")
    yard = own_yard.up(fleet=fleet)
    yard.cli("admin", "credit", "demo", "100")
    requests = [sleep(0, "h100:8"), sleep(1.2, "h100:2"), sleep(0.1, "h100")]
    ids = [job["id"] for job in yard.json("submit", "-", input=json.dumps(requests))]
    jobs = yard.json("wait", *ids)
    yard.json("submit", "-", input=json.dumps(sleep(600, "h100")))

    figures = yard.json("replay", "--history", "--schedule", "out.csv")
    assert (figures["jobs"], figures["skipped"]) == (3, 1)
    assert figures["cost_ticks"] == sum(job["charge_ticks"] for job in jobs)
    assert {row[0] for row in schedule(yard.folder / "out.csv")} == set(ids)
