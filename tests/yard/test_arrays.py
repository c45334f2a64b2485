"""Arrays, chains, retries and extensions, from the command line."""

import json
import re
import shutil
import signal
from functools import partial
from subprocess import DEVNULL, PIPE

import numpy as np
import pytest

from podyard import PodyardError
from programs import shell
from real_yard import PODYARD, sleep, until

RUN = "run", "--gpu", "l4", "--limit", "2", "python:base"
SQUARES = """
echo $((PODYARD_INDEX * PODYARD_INDEX)) > $PODYARD_OUTPUT/square
printf "I am $PODYARD_INDEX"; test $PODYARD_INDEX != 3
"""


@pytest.fixture(scope="module")
def array(yard):
    """Of the indexes 1, 3 and 10, of which 3 failed."""
    ran = yard.cli(*RUN, "--array", "1,3,10%2", "--json", "--", "sh", "-c", SQUARES, status=1)
    ended = json.loads(ran.stdout)
    assert (ended["size"], ended["states"]) == (3, {"succeeded": 2, "failed": 1})
    return ended["id"]


def submit(yard, request, *flags):
    (job,) = yard.json("submit", "-", *flags, input=json.dumps(request))
    return job


def test_wait_status_and_logs_take_an_array(yard, array):
    jobs = yard.json("wait", array, status=1)
    assert [(job["id"], job["index"], job["state"]) for job in jobs] == [
        (f"{array}_1", 1, "succeeded"),
        (f"{array}_3", 3, "failed"),
        (f"{array}_10", 10, "succeeded"),
    ]
    shown = yard.cli("status", array).stdout
    assert "3 jobs: 2 succeeded, 1 failed" in shown
    assert re.findall(rf"^{array}_(\d+) .* admin +failed", shown, re.M) == ["3"]
    logs = "\n".join(f"==> {array}_{index} <==\nI am {index}" for index in (1, 3, 10))
    assert yard.cli("logs", array).stdout == logs


def test_an_array_is_pulled_by_index_and_verifies(yard, array, tmp_path):
    yard.cli("pull", array, tmp_path)
    squares = {each.name: (each / "outputs/square").read_text() for each in tmp_path.iterdir()}
    assert squares == {"1": "1\n", "3": "9\n", "10": "100\n"}
    assert "2 succeeded, 1 failed" in yard.cli("verify", tmp_path).stdout
    (tmp_path / "3").rename(tmp_path / "4")
    assert f"holds another job, {array}_3" in yard.refusal("verify", tmp_path, status=1)[1]


@pytest.mark.heavy
def test_the_failures_of_an_array_are_found_and_run_again(yard, array, tmp_path):
    (failed,) = yard.json("status", "--array", array, "--state", "failed")
    assert yard.cli("logs", failed["id"]).stdout == "I am 3"
    assert [job["job"] for job in yard.json("verify", array)["jobs"]] == [
        f"{array}_{index}" for index in (1, 3, 10)
    ]
    alone = yard.json("rerun", failed["id"], status=1)
    assert [job["index"] for job in yard.json("wait", alone["id"], status=1)] == [3]
    assert "is one job of the array" in yard.refusal("rerun", failed["id"], "--failed")[1]
    mended = "--", "sh", "-c", SQUARES.replace("!= 3", "= 3")
    again = json.loads(yard.cli("rerun", array, "--failed", "--json", *mended).stdout)
    assert again["states"] == {"succeeded": 1}
    assert "has none to run" in yard.refusal("rerun", again["id"], "--failed")[1]
    assert "not go with --array" in yard.refusal("rerun", array, "--failed", "--array", "3")[1]
    for each in (array, again["id"]):
        yard.cli("pull", each, tmp_path)
    outcomes = [job["outcome"] for job in yard.json("verify", tmp_path)["jobs"]]
    assert outcomes == ["succeeded"] * 3


async def test_a_reruns_pull_replaces_only_what_the_earlier_pull_wrote(yard, tmp_path):
    script = "cd $PODYARD_OUTPUT; mkdir deep; echo $PODYARD_ATTEMPT > deep/old; false"
    folder = tmp_path / "3"
    async with yard.client() as client:
        first = await client.wait(await client.submit(shell(script) | {"array": "3", "retries": 1}))
        mended = {"task": {"argv": ["sh", "-c", "echo 1 > $PODYARD_OUTPUT/deep"]}}
        again = await client.wait(await client.rerun(first.id, mended))
        for name, cause in {
            "attempts/1/outputs/deep/old": "has changed since",
            "job.log": "has changed since",
            "outputs/plot.png": "is not one of them",
        }.items():
            pulled = await client.pull(first.id, tmp_path)
            (folder / name).write_text("mine")
            with pytest.raises(PodyardError, match=f"its '{name}' {cause}"):
                await client.pull(again.id, tmp_path)
            assert all(path.exists() for path in pulled)
            (folder / name).rename(folder / "notes")
        pulled = await client.pull(again.id, tmp_path)
        with pytest.raises(PodyardError, match="its 'outputs/deep' would pass for"):
            await client.pull(first.id, tmp_path)  # What succeeded is not cleared away.
    assert set(folder.rglob("*")) == {*pulled, folder / "outputs", folder / "notes"}
    assert (folder / "outputs/deep").read_text() == "1\n"


@pytest.mark.heavy
def test_a_label_stands_for_an_array_beside_other_jobs(yard, tmp_path):
    org = "--org", yard.new_org()
    labelled = sleep(labels={"sweep": "a"})
    lone, array = submit(yard, labelled, *org), submit(yard, labelled, "--array", "0-29", *org)
    report = yard.cli("wait", "--label", "sweep=a", *org)
    assert "31 jobs: 31 succeeded." in report.stderr
    assert len(report.stdout.splitlines()) == 1 + 20
    listed = yard.cli("status", *org)
    assert "1 job and 1 array" in listed.stderr
    assert re.findall(r"^job-\w+", listed.stdout, re.M) == [array["id"], lone["id"]]

    yard.cli("pull", "--label", "sweep=a", tmp_path, *org)
    assert len(yard.json("verify", tmp_path)["jobs"]) == 31
    shutil.move(tmp_path / array["id"], tmp_path / "job-0000000000")
    assert "holds another job" in yard.refusal("verify", tmp_path, status=1)[1]

    yard.cli("storage", "free", f"{array['id']}_0", *org)
    assert yard.refusal("pull", array["id"], tmp_path / "rest", *org, status=1)[0] == "expired"
    assert (tmp_path / "rest/29/job.log").exists()


@pytest.mark.heavy
def test_a_huge_array_is_stopped_and_only_what_ran_is_pulled(yard, tmp_path):
    org = "--org", yard.new_org()
    array = submit(yard, sleep(600, limit_s=600), "--array", "0-99999%2", *org)["id"]
    until(lambda: yard.json("status", array, *org)["states"].get("running") == 2)
    assert "has not ended" in yard.refusal("rerun", array, "--failed", *org)[1]
    assert yard.json("stop", f"{array}_77777", *org)[0]["state"] == "stopped"
    assert yard.json("stop", array, *org)[0]["states"] == {"stopped": 100_000}
    assert "99,980 more" in yard.cli("wait", array, *org, status=1).stderr
    assert [job["index"] for job in yard.json("wait", array, *org, status=1)] == [*range(100_000)]
    yard.cli("pull", array, tmp_path, *org)
    assert {folder.name for folder in tmp_path.iterdir()} == {"0", "1"}


@pytest.mark.heavy
def test_ctrl_c_stops_a_whole_array(yard):
    command = PODYARD, *RUN, "--array", "0-9%1", "--", "sleep", "100"
    process = yard.spawn(*command, stdin=DEVNULL, stderr=PIPE, text=True)
    array = process.stderr.readline().split()[1]
    process.send_signal(signal.SIGINT)
    assert ("10 stopped" in process.stderr.read(), process.wait()) == (True, 130)
    assert yard.json("status", array)["state"] == "stopped"


@pytest.mark.heavy
def test_an_arrays_logs_are_followed_to_their_end(yard):
    flags = "--array", "0-2%1", "--detach", "--json"
    started = yard.cli(*RUN, *flags, "--", "sh", "-c", "sleep 0.5; echo $PODYARD_INDEX")
    array = json.loads(started.stdout)["id"]
    logs = "".join(f"==> {array}_{index} <==\n{index}\n" for index in range(3))
    assert yard.cli("logs", "-f", array).stdout == logs


@pytest.mark.heavy
def test_a_kernel_runs_as_an_array(yard, tmp_path):
    np.save(a := tmp_path / "a.npy", 2 * np.eye(2))
    done = yard.json("matmul", a, a, "-o", tmp_path / "c.npy", "--gpu", "l4", "--array", "1-2")
    assert done["states"] == {"succeeded": 2}
    assert np.array_equal(np.load(tmp_path / "c.npy"), 4 * np.eye(2))


def test_a_run_is_followed_through_its_retries(yard):
    script = "echo try $PODYARD_ATTEMPT; test $PODYARD_ATTEMPT = 3"
    ran = yard.cli(*RUN, "--retries", "5", "--", "sh", "-c", script)
    assert ran.stdout == "try 1\ntry 2\ntry 3\n"
    assert "attempt 2 failed. This is attempt 3." in ran.stderr


@pytest.mark.heavy
def test_a_broken_chain_costs_nothing_and_is_mended_by_a_rerun(yard):
    org = "--org", yard.new_org()
    first = submit(yard, sleep(600, limit_s=60, name="first"), *org)["id"]
    second = submit(yard, sleep(), "--after", "first", *org)["id"]
    tidy = submit(yard, sleep(after_any=[first]), "--after-any", second, *org)
    assert (tidy["after_any"], tidy["reason_code"]) == ([first, second], "dependency")
    assert re.search(rf"after +{first}", yard.cli("status", second, *org).stdout)

    for _ in range(2):
        assert yard.json("extend", "first", "1min", "--key", "once", *org)["limit_s"] == 120
    yard.cli("stop", first, *org)
    failed, tidied = yard.json("wait", second, tidy["id"], *org, status=1)
    assert (failed["reason_code"], failed["attempts"]) == ("dependency_failed", 0)
    assert (first in failed["reason"], tidied["state"]) == (True, "succeeded")
    assert "ended" in yard.refusal("extend", first, "1h", *org)[1]

    assert "is no array" in yard.refusal("rerun", second, "--failed", *org)[1]
    again = yard.json("rerun", second, "--after", tidy["id"], "--detach", *org)
    assert yard.json("wait", again["id"], *org)[0]["after"] == [tidy["id"]]


@pytest.mark.heavy
def test_an_input_that_is_both_a_folder_and_a_jobs_name_is_refused(yard):
    org = "--org", yard.new_org()

    def run_with(source, status=0):
        flags = "--input", f"m={source}", "--detach", "--json", *org
        return json.loads(yard.cli(*RUN, *flags, "--", "true", status=status).stdout)

    (yard.folder / "train").mkdir()
    uploaded = run_with("train")["inputs"]
    for _ in range(2):  # Two live jobs of one name are a clash too.
        job = submit(yard, sleep(600, name="train"), *org)["id"]
        assert f"m=./train for the first, or m={job}" in run_with("train", 2)["error"]["message"]
    (yard.folder / job[4:-1]).mkdir()
    assert run_with("./train")["inputs"] == run_with(job[4:-1])["inputs"] == uploaded
    yard.cli("stop", *(each["id"] for each in yard.json("status", *org)), *org)


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        (("--array", "9-0"), 2, "runs backwards"),
        (("--array", "0-1000000"), 2, "up to 1,000,000"),
        (("--array", "0-3", "-i"), 2, "do not go with --array"),
        (("--after", ""), 2, "--after is empty"),
        (("--after", "job-0000000000"), 125, "has no job"),
        (("--retries", "101"), 2, "retries"),
        (("--dependency=afterok:7",), 2, "--after JOB"),
    ],
)
def test_a_refusal_names_its_cause(yard, flags, status, words):
    assert words in yard.cli(*RUN, *flags, "--", "true", status=status).stderr


def run_script(yard, *options, script):
    command = "run", "--gpu", "none", "--detach", "--json", *options, "python:base"
    return json.loads(yard.cli(*command, "--", "sh", "-c", script).stdout)["id"]


COUNTS_ITS_TRIES = (
    "echo x >> $PODYARD_CHECKPOINT/tries; wc -l < $PODYARD_CHECKPOINT/tries "
    "> $PODYARD_OUTPUT/tries; test $PODYARD_INDEX = 0 -o $(cat $PODYARD_OUTPUT/tries) = 2"
)


@pytest.mark.heavy
def test_a_mended_sweep_resumes_and_is_reduced_whole_and_never_from_what_failed(yard):
    org = "--org", yard.new_org()
    run = partial(run_script, yard, *org)

    gate = submit(yard, sleep(600, limit_s=60), *org)["id"]
    first = run("--name", "s", "--array", "0-2%1", "--after-any", gate, script=COUNTS_ITS_TRIES)
    reduce = run("--input", "all=s", script="cat $PODYARD_INPUT/all/*/tries")
    yard.cli("stop", gate, *org)
    yard.json("wait", first, reduce, *org, status=1)
    assert "did not succeed. Give another job" in yard.refusal("rerun", reduce, *org)[1]

    assert yard.json("rerun", "s_1", "--resume", *org)["states"] == {"succeeded": 1}
    refusal = yard.refusal("rerun", reduce, "--input", "all=s", *org, status=125)[1]
    assert f"no job in the place of {first}_2" in refusal
    assert yard.json("status", "s_0", *org)["id"] == f"{first}_0"

    yard.json("rerun", first, "--array", "2", "--resume", *org)
    assert yard.cli("rerun", reduce, "--input", "all=s", *org).stdout.split() == ["1", "2", "2"]

    yard.cli("keep", "s", *org)
    assert yard.json("status", f"{first}_0", *org)["kept"]
    yard.cli("pull", "s", whole := yard.folder / first, *org)
    assert [(whole / f"{at}/outputs/tries").read_text() for at in "012"] == ["1\n", "2\n", "2\n"]
    late = run("--input", f"all={first}", script="true")
    assert "did not succeed. Give another job" in yard.refusal("rerun", late, *org)[1]


@pytest.mark.heavy
def test_what_a_held_job_is_to_read_outlasts_its_being_freed(yard):
    org = "--org", yard.new_org()
    run = partial(run_script, yard, *org)

    first, second = (submit(yard, sleep(600, limit_s=60), *org)["id"] for _ in range(2))
    source = run("--after-any", first, script="echo made > $PODYARD_OUTPUT/it")
    reader = run("--input", f"s={source}", "--after-any", second, script="cat $PODYARD_INPUT/s/it")
    yard.cli("stop", first, *org)
    yard.json("wait", source, *org)
    yard.cli("storage", "free", source, *org)
    yard.cli("admin", "sweep")
    yard.cli("stop", second, *org)
    yard.json("wait", reader, *org)
    assert yard.cli("logs", reader, *org).stdout == "made\n"

    array = run(
        "--array", "0-1%1", script="echo > $PODYARD_OUTPUT/it; sleep $((PODYARD_INDEX * 99))"
    )
    reader = run("--input", f"s={array}", script="true")
    yard.json("wait", f"{array}_0", *org)
    assert reader in yard.refusal("storage", "free", f"{array}_0", *org, status=1)[1]
    yard.cli("stop", array, *org)
