"""Whole programs of the Python API, each in a process of its own."""

import json
import os
import pickle
import signal
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import pytest

from podyard.sdk import protocol
from real_yard import PODYARD, SMALL_FLEET, until

EXAMPLE = Path(__file__).parents[2] / "deploy" / "examples" / "app.py"

SLEEPER = """
import os, pathlib, time
import podyard

app = podyard.App()

@app.cls(gpu="l4")
class Sleeper:
    @podyard.method()
    def sleep(self, seconds):
        print(os.environ["PODYARD_JOB"])
        time.sleep(seconds)
        return os.environ["PODYARD_JOB"]

    @podyard.exit()
    def save(self):
        pathlib.Path(os.environ["PODYARD_OUTPUT"], "saved").touch()

@app.local_entrypoint()
def main(seconds: float = 3600):
    print(Sleeper().sleep.remote(seconds))
"""


def write(yard, name, text):
    path = yard.folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(dedent(text))
    return path


def python(yard, *arguments):
    how = {"cwd": yard.folder, "env": yard.env, "capture_output": True, "text": True}
    done = subprocess.run([sys.executable, *arguments], **how)
    assert done.returncode == 0, done.stderr
    return done


def start_sleeper(yard, *arguments, source=SLEEPER):
    """The program, once its call is running, and the call's job."""
    command = PODYARD, "run", write(yard, "sleeper.py", source), *arguments
    program = yard.spawn(*command, stdout=subprocess.PIPE, text=True)
    return program, program.stdout.readline().strip()


def test_the_example_ends_with_a_charge_and_a_certificate_for_each_instance(yard):
    done = yard.cli("run", "--json", EXAMPLE, "--n", 100)
    assert "pi is about 3.14" in done.stderr
    assert ", or 22/7" in done.stderr
    assert done.stderr.count("loaded 10 denominators") == 1
    jobs = json.loads(done.stdout)
    ran = [job for job in jobs if job["started_at"]]
    assert {(job["name"], job["gpu"]) for job in ran} == {
        ("hits", "l4"),
        ("Fractions", "l4-fraction"),
    }
    assert all(job["charge_ticks"] > 0 and job["certified"] for job in ran)
    assert (jobs[-1]["state"], jobs[-1]["labels"]["app"]) == ("succeeded", "darts")
    yard.cli("verify", jobs[-1]["id"])


def test_a_script_ships_its_neighbours_and_gets_back_its_own_types(yard):
    write(yard, "project/neighbour.py", "WORD = 'next door'")
    script = """
        import enum, sys
        import podyard as modal
        import neighbour

        app = modal.App()

        class Answer(enum.Enum):
            YES, NO = 1, 2

        @app.function()
        def flip(answer):
            print(neighbour.WORD)
            print("to stderr", file=sys.stderr)
            return Answer.NO if answer is Answer.YES else Answer.YES

        if __name__ == "__main__":
            with modal.enable_output(), app.run():
                print(flip.remote(Answer.YES) is Answer.NO)
        """
    done = python(yard, write(yard, "project/my script.py", script))
    assert sorted(done.stdout.splitlines()) == ["True", "next door"]
    assert "to stderr\n" in done.stderr


def test_a_spawned_call_is_found_by_another_process_while_its_app_runs_and_after(yard):
    write(yard, "shop/__init__.py", "")
    write(yard, "shop/prices.py", "PRICE = 21")
    module = """
        import subprocess, sys, time
        import podyard

        app = podyard.App()

        @app.function(max_containers=1)
        def double(seconds):
            from .prices import PRICE
            time.sleep(seconds)
            return 2 * PRICE

        if __name__ == "__main__":
            with app.run():
                ids = [double.spawn(seconds).object_id for seconds in (0, 3600)]
                subprocess.run([sys.executable, "look.py", *ids], check=True)
            print(*ids)
        """
    look = """
        import sys
        import podyard

        quick, slow = map(podyard.FunctionCall.from_id, sys.argv[1:])
        print(quick.get())
        slow.cancel()
        try:
            slow.get()
        except podyard.exception.RemoteError as error:
            print(error)
        """
    write(yard, "shop/till.py", module)
    write(yard, "look.py", look)
    *during, ids = python(yard, "-m", "shop.till").stdout.splitlines()
    after = python(yard, "look.py", *ids.split()).stdout.splitlines()
    assert during == after == ["42", "The call was cancelled."]


def test_large_results_are_kept_until_fetched_and_every_loss_is_told(yard):
    source = """
        import time
        import podyard

        app = podyard.App()

        @app.function(max_containers=1)
        def make(mib, seconds=0):
            time.sleep(seconds)
            return bytes(mib * 2**20)

        if __name__ == "__main__":
            with app.run():
                calls = [make.spawn(mib) for mib in (63, 2, 3)]
                calls[2].get()
                make.spawn(0, 3600)
            print(*(call.object_id for call in calls[1:]))
        """
    look = """
        import sys
        import podyard

        for call in map(podyard.FunctionCall.from_id, sys.argv[1:]):
            try:
                print(len(call.get()) // 2**20)
            except podyard.exception.OutputExpiredError:
                print("gone")
        """
    done = python(yard, write(yard, "large.py", source))
    found = python(yard, write(yard, "fetch.py", look), *done.stdout.split())
    assert found.stdout.split() == ["2", "gone"]
    assert "cancelling 1 spawned call," in done.stderr
    assert "drops further ones as they are fetched" in done.stderr


async def test_a_result_is_taken_only_from_the_users_own_instances(yard):
    """A job that has the run's label and a file of results, as a colleague's or as a rerun."""
    org, call = yard.new_org(), "fc-0123abcd-1"
    results = protocol.frame(protocol.Ended(call, pickle.dumps("a colleague's")))
    path = f"os.environ['PODYARD_OUTPUT'] + '/{protocol.KEPT_NAME}'"
    leave = f"import os; open({path}, 'wb').write({results!r})"
    task = {"kind": "command", "argv": ["python", "-c", leave]}
    async with yard.new_user(org, "ben") as ben, yard.client(org) as me:
        request = {"gpu": "l4", "task": task, "labels": {"run": "0123abcd"}}
        jobs = [await each.submit(request) for each in (ben, me)]
        assert {(await me.wait(job)).state for job in jobs} == {"succeeded"}
    look = f"import podyard; print(podyard.FunctionCall.from_id({call!r}).get())"
    how = {"env": yard.env | {"PODYARD_ORG": org}, "stderr": subprocess.PIPE, "text": True}
    assert "admin has run no app" in yard.spawn(sys.executable, "-c", look, **how).stderr.read()


def test_an_exception_shows_only_the_users_own_frames(yard):
    source = """
        import podyard
        app = podyard.App()

        @app.function()
        def divide(a: int, b: int):
            return a / b
        """
    stderr = yard.cli("run", write(yard, "divide.py", source), "--a=1", "--b=0", status=1).stderr
    frames = [line.strip() for line in stderr.splitlines() if line.startswith("  File")]
    assert frames == [f'File "{yard.folder / "divide.py"}", line 7, in divide']
    assert "ZeroDivisionError" in stderr


def test_ctrl_c_gives_the_instances_back(yard):
    program, job = start_sleeper(yard)
    program.send_signal(signal.SIGINT)
    assert program.wait() == 130
    yard.cli("pull", job, job)
    assert (yard.folder / job / "outputs" / "saved").exists()


def test_without_credit_a_call_is_refused(yard):
    org = yard.new_org(credit=None)
    done = yard.cli("run", "--org", org, write(yard, "sleeper.py", SLEEPER), status=125)
    assert "credit" in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.heavy
def test_the_instances_of_a_killed_program_end(yard):
    program, job = start_sleeper(yard)
    program.kill()
    (ended,) = yard.json("wait", job)
    assert ended["certified"]
    assert "has gone" in yard.cli("logs", job).stdout


@pytest.mark.heavy
async def test_an_instance_whose_program_died_while_it_was_queued_costs_nothing(yard):
    task = {"kind": "function", "module": "gone", "file": "gone.py", "name": "f"}
    async with yard.client() as client:
        job = await client.wait(await client.submit({"gpu": "h100", "task": task}))
    assert (job.state, job.started_at, job.charge_ticks) == ("stopped", None, 0)
    assert "has gone" in job.reason


@pytest.mark.heavy
def test_an_instance_that_is_stuck_in_c_code_ends_with_its_program_too(yard):
    holding_the_gil = SLEEPER.replace("time.sleep", "__import__('ctypes').PyDLL(None).sleep")
    program, job = start_sleeper(yard, source=holding_the_gil.replace("float", "int"))
    program.kill()
    (ended,) = yard.json("wait", job, status=1)
    assert "has gone" in ended["reason"]


@pytest.mark.heavy
def test_a_call_runs_again_when_its_worker_dies_and_leaves_no_job_behind(own_yard):
    yard = own_yard.up(fleet=SMALL_FLEET)
    yard.cli("admin", "credit", "demo", 100)
    program, lost = start_sleeper(yard, "--seconds", "10")
    (worker,) = [each for each in yard.json("admin", "ps") if each["service"] == "worker"]
    os.kill(worker["pid"], signal.SIGKILL)
    assert program.wait() == 0
    assert program.stdout.read().split()[-1] != lost
    until(lambda: all(job["settled"] for job in yard.json("status")))
    yard.assert_audit_is_clean()


@pytest.mark.heavy
def test_a_gpu_that_only_the_fleet_file_knows_passes_the_decorator(own_yard):
    fleet = """
        [prices]
        mi300x = { hourly = "1", billed_by = "second" }
        [gpus.mi300x]
        memory_gb = 192
        [machines.box]
        gpu = "mi300x"
        gpus = 1
        cpus = 8
        memory_gib = 64
        [[blocks]]
        name = "lab"
        zone = "lab-a"
        machine = "box"
        hosts = 1
        """
    yard = own_yard.up(fleet=dedent(fleet))
    yard.cli("admin", "credit", "demo", 100)
    program = write(yard, "sleeper.py", SLEEPER.replace('"l4"', '"MI300X"'))
    assert (
        json.loads(yard.cli("run", "--json", program, "--seconds", 0).stdout)[0]["gpu"] == "mi300x"
    )


@pytest.mark.heavy
def test_the_benchmark_runs(own_yard):
    results = own_yard.json("bench", "calls", "--calls", 20, "--inputs", 100)
    assert [(each["inputs"], each["in_order"]) for each in results["maps"]] == [
        (size, True) for size in (10, 100, 1000)
    ]
