import os
import subprocess
from pathlib import Path

import pytest

from compute_yard import reserved
from podyard.certificates import verify_certificate
from real_yard import PODYARD, SMALL_FLEET, until

SCRIPT = Path(__file__).parents[3] / "deploy" / "examples" / "nvlink-domain.sh"
GROUPS = "zones/us-central1-a/instanceGroupManagers"
MANAGED = "compute", "instance-groups", "managed"


def script(yard, *arguments):
    env = yard.env | {"PATH": f"{Path(PODYARD).parent}{os.pathsep}{yard.env['PATH']}"}
    done = subprocess.run([SCRIPT, *arguments], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.heavy
def test_the_walkthrough_script_runs_a_job_on_72_gpus_and_cleans_up(yard):
    assert script(yard).count("GB300") == 72
    members = yard.json(*MANAGED, "list-instances", "train")
    assert {each["host"].rpartition("/")[0] for each in members} == {"usc-a4x/0"}
    assert "at most 18" in yard.refusal(*MANAGED, "resize", "train", "--size=19")[1]

    script(yard, "delete")
    assert yard.cli("compute", "networks", "list", "--format=value(name)").stdout == "default\n"
    ended = yard.json("wait", *(each["job"] for each in members), status=1)
    assert all(job["certified"] for job in ended)
    assert yard.json("verify", members[0]["job"])

    job = next(job["id"] for job in yard.json("status") if job["group"] == "train")
    assert "add `--group none --gpu gb300:72`" in yard.refusal("rerun", job, status=125)[1]
    outside = yard.json("rerun", job, "--group", "none", "--gpu", "l4", "--detach")
    assert (outside["group"], outside["gpu"]) == (None, "l4")
    yard.cli("stop", outside["id"])


@pytest.mark.parametrize(
    ("command", "status", "words"),
    [
        ("networks describe defalt", 1, "Did you mean 'default'"),
        ("instance-templates create t --machine-type=g6.xlarge --preemptible", 2, "--preemptible"),
        ("instance-templates create t --machine-type=x --network-interface=vlan=3", 2, "'vlan'"),
    ],
)
def test_a_refused_command_names_its_cause(yard, command, status, words):
    assert words in yard.refusal("compute", *command.split(), status=status)[1]


@pytest.mark.heavy
async def test_25_groups_fill_the_block_and_a_26th_waits_through_a_restart(own_yard):
    yard = own_yard.up()

    async def layout(running):
        """Each group's hosts by instance, once that many instances run."""
        wanted = "--filter", "status=RUNNING", "--format=value(name)"
        until(
            lambda: yard.cli("compute", "instances", "list", *wanted).stdout.count("\n") == running
        )
        async with yard.client() as client:
            groups = (await client.compute("GET", GROUPS))["items"]
            lists = {g["name"]: f"{GROUPS}/{g['name']}/listManagedInstances" for g in groups}
            pages = {name: await client.compute("POST", path) for name, path in lists.items()}
        return {
            name: {each["name"]: each.get("host", "").rpartition("/")[0] for each in members}
            for name, page in pages.items()
            for members in [page["managedInstances"]]
        }

    async with yard.client() as client:
        policy = {"type": "HIGH_THROUGHPUT", "acceleratorTopology": "1x72"}
        body = {"name": "domain", "workloadPolicy": policy}
        await client.compute("POST", "regions/us-central1/resourcePolicies", body)
        body = {"name": "quick", "properties": reserved("demo-a4x")}
        await client.compute("POST", "global/instanceTemplates", body)
        group = {"instanceTemplate": "quick", "resourcePolicies": {"workloadPolicy": "domain"}}
        for number in range(26):
            await client.compute("POST", GROUPS, group | {"name": f"g{number}", "targetSize": 18})

    before = await layout(450)
    places = [set(before[f"g{number}"].values()) for number in range(26)]
    assert places == [{f"usc-a4x/{number}"} for number in range(25)] + [{""}]

    yard.cli("down")
    yard.up()
    assert await layout(450) == before
    _, why = yard.refusal(*MANAGED, "wait-until", "g25", "--stable", "--timeout=1", status=1)
    assert "18 creating. All 25 sub-blocks that it may use belong to other groups" in why

    yard.cli(*MANAGED, "delete", "g7")
    yard.cli(*MANAGED, "wait-until", "g25", "--stable", "--timeout=120")
    assert set((await layout(450))["g25"].values()) == {"usc-a4x/7"}
    yard.assert_audit_is_clean()


@pytest.mark.heavy
def test_a_top_up_lets_a_running_instance_outlive_its_first_limit(yard):
    org = "--org", yard.new_org(credit="0.04")  # 31 s of an L4.
    yard.cli("compute", "instance-templates", "create", "l4", "--machine-type=g6.xlarge", *org)
    yard.cli(*MANAGED, "create", "paid", "--template=l4", "--size=1", "--zone=sydney-a", *org)
    yard.cli(*MANAGED, "wait-until", "paid", "--stable", *org)
    yard.cli("admin", "credit", org[1], "0.01")
    (instance,) = yard.json(*MANAGED, "list-instances", "paid", *org)
    (job,) = yard.json("wait", instance["job"], *org, status=1)
    assert (job["state"], job["billed_s"], job["certified"]) == ("out_of_credit", 39, True)
    yard.cli(*MANAGED, "delete", "paid", *org)


@pytest.mark.heavy
def test_an_instance_has_paid_up_to_its_last_renewal_when_the_yard_stops(own_yard):
    yard = own_yard.up(fleet=SMALL_FLEET)
    yard.cli("admin", "credit", "demo", "0.50")  # So little that each top-up renews it at once.
    yard.cli("compute", "instance-templates", "create", "l4", "--machine-type=g6.xlarge")
    yard.cli(*MANAGED, "create", "paid", "--template=l4", "--size=1", "--zone=lab-a")
    yard.cli(*MANAGED, "wait-until", "paid", "--stable")
    (instance,) = yard.json(*MANAGED, "list-instances", "paid")
    until(lambda: yard.json("admin", "credit", "demo", "0.01")["spent_ticks"])

    yard.cli("down")
    yard.up()
    yard.cli(*MANAGED, "delete", "paid")
    (job,) = yard.json("wait", instance["job"], status=1)
    yard.cli("pull", job["id"], "pulled")
    said = [
        verify_certificate(path.read_text(), yard.cli("key").stdout.strip()).predicate
        for path in (yard.folder / "pulled").rglob("certificate.json")
    ]
    (cut_short,) = (each for each in said if each["attempt"] == 1)
    lines = [line for line in yard.json("statement")["lines"] if line["attempt"] == 1]
    assert cut_short["outcome"] == "interrupted" and "last renewed is free" in cut_short["reason"]
    assert int(cut_short["chargeTicks"]) == -sum(line["amount_ticks"] for line in lines) > 0
    balance = yard.json("balance")
    assert (balance["spent_ticks"], balance["held_ticks"]) == (job["charge_ticks"], 0)
    yard.assert_audit_is_clean()
