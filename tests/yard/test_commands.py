import json
import subprocess
import sys

import pytest

from real_yard import RealYard, matmul, sleep, until_state

# Runs the command line with an audit hook that ends it at any use of the network.
OFFLINE = """
import os, sys
sys.addaudithook(lambda event, _: event.startswith("socket.") and os._exit(99))
from podyard_cli.main import main
main()
"""


def test_submit_wait_stop_and_status_work_by_label(yard):
    labels = {"batch": "one"}
    requests = [sleep(600, labels=labels), sleep(gpu="l40"), matmul(labels=labels)]
    long, refused, short = yard.json(
        "submit", "-", input="\n".join(map(json.dumps, requests)), status=2
    )
    assert refused["error"]["code"] == "unknown_gpu"
    assert yard.json("wait", short["id"])[0]["state"] == "succeeded"
    assert "GFLOP/s" in yard.cli("logs", short["id"]).stdout
    yard.cli("stop", "--label", "batch=one")
    assert yard.json("wait", long["id"], status=1)[0]["state"] == "stopped"
    listed = yard.json("status", "--label", "batch=one")
    assert [job["id"] for job in listed] == [short["id"], long["id"]]


def test_pools_and_balance(yard):
    pools = {pool["gpu"]: pool for pool in yard.json("status", "--pools")}
    assert (pools["l4"]["hourly"], pools["h100"]["billed_by"]) == ("4.550000", "minute")
    assert pools["gb300"]["total"] == 1800
    assert "SINGLY" in yard.cli("status", "--pools").stdout
    balance = yard.json("balance", "--org", yard.new_org("12.50"))
    assert (balance["available"], balance["currency"]) == ("12.500000", "AUD")


async def test_a_name_stays_text_in_a_table(yard):
    async with yard.client() as client:
        job = await client.wait(await client.submit(sleep(name="[red]x\x1b[2J")))
    for shown in (yard.cli("status").stdout, yard.cli("status", job.id).stdout):
        assert "[red]x" in shown
        assert "\x1b" not in shown


async def test_a_pulled_folder_verifies_on_another_machine(yard, tmp_path):
    async with yard.client() as client:
        job = await client.wait(await client.submit(matmul()))
    yard.cli("pull", job.id, tmp_path / "got")
    (tmp_path / "yard.vkey").write_text(yard.cli("key").stdout)
    elsewhere = RealYard(tmp_path)
    verify = "verify", "got", "--trust", "yard.vkey"
    subprocess.run(
        [sys.executable, "-c", OFFLINE, *verify], cwd=tmp_path, env=elsewhere.env, check=True
    )
    assert "no key to trust" in elsewhere.refusal("verify", "got", status=1)[1]

    result = tmp_path / "got/outputs/result.npy"
    result.write_bytes(result.read_bytes()[:-1] + b"?")
    (tmp_path / "got/job.log").rename(tmp_path / "got/other")
    _, message = elsewhere.refusal(*verify, status=1)
    assert "changed: outputs/result.npy; missing: job.log; extra: other" in message


async def test_a_job_that_reaches_its_limit_is_charged_and_certified(yard):
    async with yard.client() as client:
        job = await client.wait(await client.submit(sleep(600, limit_s=1)))
    assert (job.state, job.charge) == ("timed_out", "0.001264")
    assert yard.json("verify", job.id)["outcome"] == "timed_out"


async def test_credit_that_runs_out_ends_the_job(yard):
    async with yard.client(yard.new_org("0.02")) as client:
        job = await client.wait(await client.submit(sleep(600, "l4:8")))
        assert (job.state, job.billed_s, job.certified) == ("out_of_credit", 1, True)
        assert (await client.balance()).balance_ticks == 2 * 3600 - 8 * 455


async def test_the_yard_answers_during_a_long_kernel_and_stops_it(yard):
    async with yard.client() as client:
        job = await until_state(client, await client.submit(matmul(12_000)), "running")
        async for data in client.logs(job.id, follow=True):
            assert b"12000x12000" in data
            break
        job = await client.wait(await client.stop(job.id))
        assert job.state == "stopped"
        assert [file.name for file in (await client.files(job.id))[0].files] == ["job.log"]


async def test_one_job_can_be_followed_through_every_services_log(yard):
    async with yard.client() as client:
        job = await client.wait(await client.submit(matmul()))
    lines = yard.json("admin", "logs", "--job", job.id)
    assert {line["service"] for line in lines} == {"scheduler", "billing", "attestation", "worker"}
    assert {(line["job"], line["org"]) for line in lines} == {(job.id, "demo")}


def test_no_log_holds_a_secret(yard):
    logged = "".join(path.read_text() for path in yard.home.logs.iterdir())
    for path in (*yard.home.keys.iterdir(), *yard.home.orgs.glob("*.creds")):
        assert path.stat().st_mode & 0o077 == 0
        for secret in (word for word in path.read_text().split() if len(word) > 40):
            assert secret not in logged


@pytest.mark.parametrize(
    ("command", "status", "words"),
    [
        ("status job-0000000000", 1, "has no job"),
        ("balance --org dmeo", 1, "Did you mean 'demo'"),
        ("admin credit demo 1,50", 2, "decimal point"),
        ("admin org add demo", 1, "exists already"),
        ("admin org add a.b", 2, "an org"),
        ("submit missing.json", 2, "missing.json"),
        ("up", 1, "already running"),
        ("matmul", 2, "--help"),
    ],
)
def test_a_refusal_names_its_cause(yard, command, status, words):
    assert words in yard.refusal(*command.split(), status=status)[1]
