"""Setting and reading quotas, and telling colleagues' jobs apart, from the command line."""

import json
import re

import pytest

from podyard.base.errors import PodyardError
from podyard_cli.money.quotas import CapOptions
from real_yard import sleep


def member(yard, org, name):
    return {"PODYARD_CREDS": yard.json("admin", "user", "add", org, name)["creds"]}


def test_flags_become_changes():
    caps = CapOptions(devices=["8", "H100=none,l4=default"], longest="90", monthly="12.50")
    assert caps.changes() == {
        "devices": {"all": 8, "h100": None, "l4": "default"},
        "longest_s": 5400,
        "monthly_cents": 1250,
    }


@pytest.mark.parametrize(
    ("caps", "words"),
    [
        (CapOptions(devices=["h100:8"]), "or h100=8"),
        (CapOptions(devices=["1.5"]), "whole number"),
        (CapOptions(devices=["2", "all=3"]), "two caps"),
        (CapOptions(longest="2:30"), "--longest: .* 2h30m or 2m30s"),
        (CapOptions(monthly="1,000"), "--monthly: .* `none` lifts"),
    ],
)
def test_a_bad_cap_is_named(caps, words):
    with pytest.raises(PodyardError, match=words):
        caps.changes()


@pytest.mark.heavy
def test_caps_are_set_inherited_and_lifted(yard):
    org = yard.new_org()
    admin, student = {"PODYARD_ORG": org}, member(yard, org, "student")
    yard.cli("admin", "quota", org, "--devices", "8", "--devices", "h100=2", "--monthly", "50")
    yard.cli("quota", "set", "default", "--devices", "2", "--longest", "1h", env=admin)
    yard.cli("quota", "set", "student", "--longest", "none", env=admin)
    shown = yard.cli("quota", env=student).stdout
    assert re.search(rf"the org {org} +0 of 8; h100: 0 of 2 +no cap +0.00 of 50.00", shown)
    assert re.search(r"student +0 of 2 +no cap", shown)
    assert re.search(r"default +up to 2 +1h", yard.cli("quota", env=admin).stdout)

    yard.cli("quota", "set", "student", "--longest", "default", env=admin)
    assert yard.json("quota", env=student)["user_quota"]["longest_s"] == 3600
    yard.cli("admin", "quota", org, "--devices", "none")
    assert yard.json("admin", "quota", org)["org_quota"]["devices"] == {"h100": 2}

    raising = "quota", "set", "student", "--devices", "9"
    assert yard.refusal(*raising, env=student, status=1)[0] == "forbidden"
    assert (
        "student"
        in yard.refusal("quota", "set", "studnet", "--devices", "1", env=admin, status=1)[1]
    )
    assert "h100" in yard.refusal("admin", "quota", org, "--devices", "h10=1")[1]
    assert yard.refusal("admin", "quota", "no-such-org", status=1)[0] == "not_found"


@pytest.mark.heavy
def test_a_member_lists_and_stops_their_own_jobs_among_colleagues(yard):
    org = yard.new_org()
    admin, student = {"PODYARD_ORG": org}, member(yard, org, "student")
    request = json.dumps(sleep(600, limit_s=600, labels={"run": "a"}))
    theirs, own = (yard.json("submit", "-", input=request, env=who)[0] for who in (admin, student))
    assert [job["id"] for job in yard.json("status", "--mine", env=student)] == [own["id"]]
    listed = yard.cli("status", "--user", "admin", env=student).stdout
    assert re.findall(r"^(job-\w+) +(\w+)", listed, re.M) == [(theirs["id"], "admin")]

    lowered = yard.cli("admin", "quota", org, "--devices", "1")
    assert "is past a cap" in lowered.stderr
    assert yard.refusal("extend", theirs["id"], "1h", env=student, status=1)[0] == "forbidden"
    assert [job["id"] for job in yard.json("keep", "--label", "run=a", env=student)] == [own["id"]]
    assert "left alone: 1" in yard.cli("stop", "--label", "run=a", env=student).stderr
    states = {job["user"]: job["state"] for job in yard.json("status", env=admin)}
    assert states == {"student": "stopped", "admin": "running"}
    yard.cli("stop", theirs["id"], env=admin)
