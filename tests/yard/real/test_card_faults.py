"""A sick card, or a sick driver, costs no more than it must."""

import asyncio
import os
import re
import signal

import pytest

from podyard.base.errors import PodyardError
from programs import ended, python, run, shell, started
from real_yard import matmul, until
from stand_in_cards import USES_ITS_CARDS

pytestmark = pytest.mark.heavy  # Each starts a yard of its own.

WORKS_UNTIL_AN_XID = f"""{USES_ITS_CARDS}
    import glob, os, sys, time
    (node,) = glob.glob("/dev/nvidia[0-9]")
    xids = lambda: open(node, "rb").read(4096).partition(b"xids=")[2].split(b"\\n")[0]
    before = xids()
    print(uuids[0], "ready", flush=True)
    while xids() == before and os.environ["PODYARD_ATTEMPT"] == "1":
        time.sleep(0.01)
    sys.exit(xids() != before)
"""


def up(yard, patience_s=60):
    """At a price, so that a free attempt can be told from another."""
    fleet = yard.cli("discover").stdout.replace('hourly = "0"', 'hourly = "3.60"')
    yard.up(fleet=f"{fleet}[limits]\ncard_patience_s = {patience_s}\n")
    yard.cli("admin", "credit", "demo", "100")
    return yard.client()


def out(yard):
    return " ".join(each["reason"] for each in yard.json("admin", "hosts"))


def until_it_is_out(yard, words):
    return until(lambda: words in (reasons := out(yard)) and reasons)


def resume(yard):
    yard.cli("admin", "resume", "*")


async def at_work(client, machine, source=WORKS_UNTIL_AN_XID):
    job = await started(client, python(source, gpu="h100"))
    log = b"".join([data async for data in client.logs(job.id)]).decode()
    return job, next(card for card in machine.cards if card.uuid in log)


async def test_one_card_of_four_falls_off_the_bus(own_yard, machine):
    for _ in range(4):
        machine.add()
    async with up(own_yard) as client:
        (job, card), (neighbour, _) = await at_work(client, machine), await at_work(client, machine)
        card.set(lost=1)
        ran = await ended(client, job)
        assert (ran.job.attempts, card.uuid in ran.text) == (2, False)
        first = await client.certificate(job.id, 1)
        assert own_yard.json("verify", job.id)["predicate"]["billedSeconds"] == ran.job.billed_s
        assert first != await client.certificate(job.id)
        assert f"{card.uuid} is withdrawn. It has vanished" in out(own_yard)
        checks = own_yard.json("doctor", status=1)["checks"]
        problems = {each["check"] for each in checks if each["status"] == "problem"}
        assert problems == {"lost cards", ran.job.hosts[0]}
        assert (await client.get(neighbour.id)).attempts == 1
        await client.stop(neighbour.id)

        await asyncio.to_thread(own_yard.cli, "restart")
        resume(own_yard)
        until_it_is_out(own_yard, "It has vanished")
        assert (await run(client, shell("true", gpu="h100:3"))).job.state == "succeeded"
        too_large = await client.submit(shell("true", gpu="h100:4"))
        assert "out of service" in until(lambda: own_yard.json("status", too_large.id)["reason"])
    own_yard.assert_audit_is_clean()


async def test_xid_31_fails_only_its_job_and_xid_79_outlasts_a_restart(own_yard, machine):
    machine.add(), machine.add()
    async with up(own_yard) as client:
        job, card = await at_work(client, machine)
        card.has_xid(31)
        job = await client.wait(job)
        assert (job.state, job.attempts, out(own_yard)) == ("failed", 1, "")
        assert "XID 31" in job.reason and job.charge_ticks > 0

        job, card = await at_work(client, machine)
        card.has_xid(79)  # The job dies of it before the worker's next look.
        job = await client.wait(job)
        assert (job.state, job.attempts) == ("succeeded", 2)
        assert own_yard.json("verify", job.id)["predicate"]["billedSeconds"] == job.billed_s

        os.kill(killed := own_yard.pids()["local-1"], signal.SIGKILL)
        until(lambda: own_yard.pids().get("local-1", killed) != killed)
        needs_both = await client.submit(shell("true", gpu="h100:2"))
        assert (await run(client, shell("true", gpu="h100"))).job.state == "succeeded"
        until_it_is_out(own_yard, f"{card.uuid} is withdrawn. It had XID 79")

        card.set(cuda_error=999)
        resume(own_yard)
        until_it_is_out(own_yard, "CUDA failed at cuInit, with error 999")
        assert (await client.get(needs_both.id)).attempts == 0
        card.set(cuda_error=0)
        await asyncio.to_thread(own_yard.cli, "restart")
        assert (await client.wait(needs_both)).state == "succeeded"
    own_yard.assert_audit_is_clean()


async def test_a_process_that_outlives_its_job_keeps_the_card_from_sale(own_yard, machine):
    card = machine.add()
    async with up(own_yard, patience_s=5) as client:
        job, _ = await at_work(client, machine)
        card.set(pid=os.getpid())
        await client.stop(job.id)
        assert (await client.wait(job)).settled
        following = await client.submit(shell("true", gpu="h100"))
        reason = until_it_is_out(own_yard, "is withdrawn")
        assert f"It still had process {os.getpid()} (" in reason
        assert (await client.get(following.id)).started_at is None
        card.set(pid=0)
        resume(own_yard)
        assert (await client.wait(following)).state == "succeeded"


async def test_a_host_on_which_cuda_cannot_start_takes_no_gpu_jobs(own_yard, machine):
    card = machine.add()
    (machine.dev / "nvidia-uvm").unlink()
    async with up(own_yard, patience_s=3) as client:
        assert "nvidia-modprobe -u" in out(own_yard)
        job = await client.submit(shell("true", gpu="h100"))
        assert (await run(client, shell("true", gpu="none"))).job.state == "succeeded"
        card.set(cuda_error=803)
        machine.load_uvm()
        until_it_is_out(own_yard, "of different versions")
        assert (await client.get(job.id)).attempts == 0
        card.set(cuda_error=0)
        assert (await client.wait(job)).state == "succeeded"


async def test_memory_that_will_not_be_zeroed_withdraws_its_card_alone(own_yard, machine):
    bad = min(machine.add(), machine.add(), key=lambda card: card.uuid)
    async with up(own_yard) as client:
        bad.set(last_byte_sticks=1)
        ran = await run(client, python(f"{USES_ITS_CARDS}\n    print(*uuids)", gpu="h100"))
    assert (ran.job.attempts, bad.uuid in ran.text) == (2, False)
    assert f"{bad.uuid} is withdrawn. 1 of its bytes did not read back" in out(own_yard)


@pytest.mark.parametrize("illness", ["hangs", "crashes", "cuda_hangs"])
async def test_a_library_that_hangs_or_crashes_takes_one_card_and_no_worker(
    own_yard, machine, illness
):
    sick = min(machine.add(), machine.add(), key=lambda card: card.uuid)
    async with up(own_yard, patience_s=5) as client:
        worker = own_yard.pids()["local-1"]
        sick.set(memory_mib=sick.facts["memory_mib"], **{illness: 1})
        job = (await run(client, shell("true", gpu="h100", limit_s=600))).job
        assert job.state == "succeeded"
        assert sick.uuid in out(own_yard)
        assert own_yard.pids()["local-1"] == worker
        sick.set(**{illness: 0})
        resume(own_yard)
        assert (await run(client, shell("true", gpu="h100:2"))).job.state == "succeeded"


async def test_a_job_and_its_figures_outlast_a_restart_onto_a_broken_driver(own_yard, machine):
    card = machine.add()
    async with up(own_yard) as client:
        job, _ = await at_work(client, machine)
        card.set(nvml_error=18, energy_mj=5001)
        await asyncio.to_thread(own_yard.cli, "restart")
        assert "Reboot the machine" in out(own_yard)
        card.set(nvml_error=0)
        until(lambda: "Reboot" not in out(own_yard))
        assert out(own_yard) == ""
        await client.stop(job.id)
        job = await client.wait(job)
        assert (job.attempts, job.usage.cards[0].energy_j) == (1, 5)
        assert (await run(client, shell("true", gpu="h100"))).job.state == "succeeded"


async def test_a_success_on_a_card_whose_memory_failed_is_not_believed(own_yard, machine):
    machine.add(), machine.add()
    shrugs = WORKS_UNTIL_AN_XID.replace("sys.exit(xids() != before)", "")
    async with up(own_yard) as client:
        job, card = await at_work(client, machine, shrugs)
        card.has_xid(48)
        ran = await ended(client, job)
    assert (ran.job.attempts, card.uuid in ran.text) == (2, False)


async def test_no_xid_is_lost_to_a_hang_on_another_card_or_to_a_restart(own_yard, machine):
    cards = [machine.add() for _ in range(3)]
    async with up(own_yard, patience_s=8) as client:
        job, worn = await at_work(
            client, machine, f"{WORKS_UNTIL_AN_XID.rpartition('sys.exit')[0]}time.sleep(600)"
        )
        hung, broken = (card for card in cards if card is not worn)
        hung.set(hangs=1)
        await asyncio.sleep(3)
        broken.has_xid(48), worn.has_xid(63)
        until_it_is_out(own_yard, f"{broken.uuid} is withdrawn. It had XID 48")
        hung.set(hangs=0)
        assert worn.uuid not in out(own_yard)
        os.kill(own_yard.pids()["local-1"], signal.SIGKILL)
        await client.stop(job.id)
        until_it_is_out(own_yard, f"{worn.uuid} is withdrawn. It had XID 63")


async def test_a_card_in_use_is_not_sold_again_under_its_blocks_new_name(own_yard, machine):
    machine.add(), machine.add()
    async with up(own_yard) as client:
        holder, card = await at_work(client, machine)
        fleet = (own_yard.folder / "fleet.toml").read_text()
        own_yard.up(fleet=re.sub(r'(?m)^name = ".*"', 'name = "renamed"', fleet))
        ran = await run(
            client, python(f"{USES_ITS_CARDS}\n    print(*uuids)", gpu="h100", job={"cpu": 0.1})
        )
        assert (ran.job.hosts, ran.job.attempts) == (["renamed/0/0"], 1)
        assert card.uuid not in ran.text
        needs_both = await client.submit(shell("true", gpu="h100:2"))
        assert (await client.get(needs_both.id)).attempts == 0
        await client.stop(holder.id)
        assert (await client.wait(needs_both)).state == "succeeded"


async def test_a_booking_whose_card_is_withdrawn_is_refunded(own_yard, machine):
    card = machine.add()
    async with up(own_yard):
        booking = own_yard.json("book", "--gpu", "h100", "--start", "now", "--for", "1m")
        card.has_xid(79)
        until(lambda: own_yard.json("admin", "hosts"), 60)
        until(lambda: own_yard.json("status", booking["id"])["state"] == "ended", 120)
        assert "devices were out of service" in own_yard.json("status", booking["id"])["reason"]
        until(lambda: own_yard.json("balance")["spent_ticks"] < booking["charge_ticks"])


async def test_a_host_with_less_than_the_fleet_says_is_not_sold(own_yard, machine):
    machine.add(), machine.add(graphics_pid=1, display=1)
    fleet = own_yard.cli("discover").stdout
    (own_yard.folder / "more.toml").write_text(fleet.replace("gpus = 2", "gpus = 3"))
    said = own_yard.cli("up", "--detach", "--fleet", "more.toml").stderr
    assert "it has 3 x h100, but its worker finds 2 x NVIDIA H100 80GB HBM3" in said
    async with own_yard.client() as client:
        job = await client.submit(shell("true", gpu="h100:2"))
        assert (await client.get(job.id)).attempts == 0
        own_yard.cli("up", "--this-machine")
        assert (await client.wait(job)).state == "succeeded"
        with pytest.raises(PodyardError, match="never given a real card"):
            await client.submit(matmul(gpu="any"))


def test_the_doctor_probes_each_card_and_says_how_to_mend_it(own_yard, machine):
    cards = (
        machine.add(),
        machine.add(cuda_error=802),
        machine.add(pid=1),
        machine.add(remap_failed=1),
    )
    checks = own_yard.json("doctor", status=1)["checks"]
    sound, no_fabric, busy, worn = (
        next(check for check in checks if card.uuid in check["found"]) for card in cards
    )
    assert [each["status"] for each in (sound, no_fabric, busy, worn)] == [
        "ok",
        "problem",
        "note",
        "problem",
    ]
    assert "nvidia-fabricmanager" in no_fabric["remedy"]
    cards[0].set(nvml_error=9)
    assert "modprobe nvidia" in own_yard.cli("doctor", status=1).stdout
