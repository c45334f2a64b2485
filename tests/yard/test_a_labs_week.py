"""A lab's week on four cards, with the commands alone."""

import json
import re
from decimal import Decimal
from subprocess import DEVNULL, PIPE

import pytest

from real_yard import PODYARD, SMALL_FLEET, until

pytestmark = pytest.mark.heavy

FLEET = SMALL_FLEET.replace("hosts = 2", "hosts = 4")
GROUPS = "vision", "language", "robotics"

TRAINING = """
step=$(cat $PODYARD_CHECKPOINT/step 2>/dev/null || echo 0)
echo attempt $PODYARD_ATTEMPT begins at step $step
test $step = 0 || exit 0
trap 'echo 500 > $PODYARD_CHECKPOINT/step; exit 143' TERM
echo training
sleep 600 & wait
"""


class User:
    def __init__(self, yard, org, name, role="member"):
        self.yard = yard
        creds = yard.json("admin", "user", "add", org, name, "--role", role)["creds"]
        self.env = {"PODYARD_CREDS": creds}

    def cli(self, *arguments, **how):
        return self.yard.cli(*arguments, env=self.env, **how)

    def json(self, *arguments, **how):
        return self.yard.json(*arguments, env=self.env, **how)

    def refusal(self, *arguments):
        return self.yard.refusal(*arguments, env=self.env, status=1)

    def start(self, script, *flags, limit="10min", status=0):
        """The job's id, or with another status, the refusal."""
        options = "--gpu", "l4", "--limit", limit, "--detach", "--json", *flags
        done = self.cli("run", *options, "python:base", "--", "sh", "-c", script, status=status)
        return json.loads(done.stdout)["error" if status else "id"]

    def until(self, job, **fields):
        return until(lambda: fields.items() <= (now := self.json("status", job)).items() and now)


class Lab:
    def __init__(self, yard):
        self.yard = yard
        for group in GROUPS:
            yard.cli("admin", "org", "add", group)
            yard.cli("admin", "credit", group, "100")
        self.lead = User(yard, "vision", "lead", "admin")
        self.student = User(yard, "vision", "student")
        self.linguist = User(yard, "language", "postdoc")
        self.roboticist = User(yard, "robotics", "engineer")

    def admin(self, *arguments):
        return self.yard.json("admin", *arguments)


@pytest.mark.timeout(600)
def test_a_labs_week(own_yard):
    lab = Lab(own_yard.up(fleet=FLEET))
    the_groups_get_quotas(lab)
    a_sweep_feeds_a_chain(lab)
    spare_cards_are_lent_and_taken_back(lab)
    extended = a_job_is_given_more_time(lab)
    an_urgent_job_goes_first(lab)
    a_host_is_serviced(lab)
    the_month_is_accounted_for(lab, extended)
    own_yard.assert_audit_is_clean()


def the_groups_get_quotas(lab):
    lab.admin("quota", "vision", "--devices", "3", "--monthly", "50")
    lab.admin("quota", "language", "--devices", "l4=1")
    lab.admin("quota", "robotics", "--longest", "1h")
    lab.lead.cli("quota", "set", "default", "--devices", "2")

    assert "1h" in lab.roboticist.start("true", limit="2h", status=125)["message"]
    jobs = [lab.student.start("sleep 600") for _ in range(3)]
    lab.student.until(jobs[2], state="queued", reason_code="quota")
    assert lab.student.json("quota")["user_quota"]["devices_in_use"]["all"] == 2
    assert lab.lead.json("wait", lab.lead.start("true"))[0]["state"] == "succeeded"
    lab.lead.cli("stop", *jobs)
    assert "lead" in lab.student.json("status", jobs[0])["reason"]


def a_sweep_feeds_a_chain(lab):
    """It is all queued before the first step ends, and one job of the sweep needs a retry."""
    student = lab.student
    waiting = "until test -e /tmp/go; do sleep 0.1; done; echo 10 > $PODYARD_OUTPUT/scale"
    student.start(waiting, "--name", "prepare")
    scoring = """
        test $PODYARD_INDEX.$PODYARD_ATTEMPT = 2.1 && exit 1
        echo $((PODYARD_INDEX * $(cat $PODYARD_INPUT/data/scale))) > $PODYARD_OUTPUT/score
    """
    flags = "--array", "1-5", "--retries", "1", "--input", "data=prepare"
    sweep = student.start(scoring, "--name", "sweep", *flags)
    best = student.start("sort -n $PODYARD_INPUT/all/*/score | tail -1", "--input", "all=sweep")
    assert student.json("status", best)["reason_code"] == "dependency"

    student.cli("exec", "prepare", "--", "touch", "/tmp/go")
    student.cli("wait", best)
    assert student.cli("logs", best).stdout == "50\n"
    assert [job["attempts"] for job in student.json("wait", sweep)] == [1, 2, 1, 1, 1]
    student.cli("pull", sweep, "scores")
    assert (lab.yard.folder / "scores/2/outputs/score").read_text() == "20\n"
    assert len(student.json("verify", "scores")["jobs"]) == 5


def spare_cards_are_lent_and_taken_back(lab):
    """The linguist's one card is in use, so only a preemptible job can have a second."""
    own = lab.linguist.start("sleep 600")
    lab.linguist.until(own, state="running")
    command = "run", "--gpu", "l4", "--preemptible", "python:base", "--", "sh", "-c", TRAINING
    streams = {"stdin": DEVNULL, "stdout": PIPE, "stderr": PIPE, "text": True}
    run = lab.yard.spawn(PODYARD, *command, env=lab.yard.env | lab.linguist.env, **streams)
    assert run.stdout.readline() + run.stdout.readline() == "attempt 1 begins at step 0\ntraining\n"

    robots = lab.roboticist.start("sleep 600", "--array", "1-3")
    lab.roboticist.until(robots, states={"running": 3})
    lab.roboticist.cli("stop", robots)
    assert (run.stdout.read(), run.wait()) == ("attempt 2 begins at step 500\n", 0)
    said = run.stderr.read()
    assert "attempt 1 was preempted" in said

    training = re.match(r"submitted (\S+)", said)[1]
    job = lab.linguist.json("status", training)
    assert job["charge_ticks"] == 228 * job["billed_s"]  # Half of 4.55, for both attempts.
    lab.linguist.cli("pull", training, "training")
    assert "attempt 1 (preempted)" in lab.linguist.cli("verify", "training").stdout
    lab.linguist.cli("stop", own)


def a_job_is_given_more_time(lab):
    job = lab.roboticist.start("sleep 20", limit="15s")
    lab.roboticist.until(job, state="running")
    assert lab.roboticist.json("extend", job, "5min")["limit_s"] == 315
    assert "1h" in lab.roboticist.refusal("extend", job, "2h")[1]
    (ended,) = lab.roboticist.json("wait", job)
    assert ended["billed_s"] >= 20
    return ended


def an_urgent_job_goes_first(lab):
    robots = lab.roboticist.start("sleep 600", "--array", "1-4")
    lab.roboticist.until(robots, states={"running": 4})
    routine, urgent = lab.student.start("true"), lab.roboticist.start("sleep 600")
    assert {routine, urgent, robots} <= {job["id"] for job in lab.admin("jobs")}
    lab.admin("bump", urgent)
    lab.admin("stop", f"{robots}_1")
    lab.roboticist.until(urgent, state="running")
    assert lab.student.json("status", routine)["state"] == "queued"
    lab.roboticist.cli("stop", robots, urgent)
    lab.student.cli("wait", routine)


def a_host_is_serviced(lab):
    job = lab.student.start("sleep 600")
    (host,) = lab.student.until(job, state="running")["hosts"]
    lab.admin("drain", host, "--reason", "a new fan")
    listed = lab.yard.cli("admin", "hosts").stdout
    assert all(word in listed for word in (host, "a new fan", job))
    lab.student.cli("stop", job)

    wide = lab.roboticist.start("true", "--array", "1-4")
    assert not any(host in each["hosts"] for each in lab.roboticist.json("wait", wide))
    lab.admin("resume", host)
    assert lab.admin("hosts") == []


def the_month_is_accounted_for(lab, wasted):
    before = lab.roboticist.json("balance")["balance_ticks"]
    lab.admin("refund", wasted["id"])
    assert lab.roboticist.json("balance")["balance_ticks"] == before + wasted["charge_ticks"]
    assert re.search(rf"refund.*{wasted['id']}", lab.roboticist.cli("statement").stdout)

    usage = {row["org"]: row for row in lab.admin("usage", "--by", "org")["rows"]}
    for group, user in zip(GROUPS, (lab.student, lab.linguist, lab.roboticist), strict=True):
        spent = user.json("balance")["spent"]
        assert Decimal(usage[group]["charge"]) == Decimal(spent) > 0
        assert user.json("quota")["org_quota"]["spent"] == spent
