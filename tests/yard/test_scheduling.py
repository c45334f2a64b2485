"""Gangs, bookings and drains, through real processes and the command line."""

import json
import time

import pytest

from fleets import block, fleet
from programs import shell, started
from real_yard import sleep, until, until_state


@pytest.mark.heavy
def test_a_booking_from_its_making_to_its_certificates(yard):
    org = ("--org", yard.new_org())
    later = yard.json("book", "--gpu", "t4:2", "--start", "tomorrow 22:00", "--for", "2h", *org)
    assert (later["charge"], later["hosts"]) == ("13.400000", ["syd-t4/0/0"])
    clash = ("book", "--gpu", "t4:16", "--start", later["start"], "--for", "10", *org)
    code, message = yard.refusal(*clash, status=1)
    assert (code, " 00:00+1" in message.partition("earliest")[2]) == ("not_free", True)
    assert yard.json("stop", later["id"], *org)[0]["charge"] == "0.000000"

    booking = yard.json("book", "--gpu", "t4", "--start", "now", "--for", "1h", *org)["id"]
    request = json.dumps(sleep(gpu=None, booking=booking))
    (job,) = yard.json("submit", "-", *org, input=request)
    assert yard.json("wait", booking, *org)[0]["charge"] == "0.000000"
    assert yard.json("status", booking, *org)["jobs"] == [job["id"]]
    assert f"{job['id']}/job.log" in yard.json("pull", booking, "out", *org)["files"]
    for target in (booking, "out"):
        assert [each["job"] for each in yard.json("verify", target, *org)["jobs"]] == [job["id"]]
    assert "stopped" in yard.cli("stop", booking, *org).stdout
    charged = yard.json("status", booking, *org)["charge_ticks"]
    assert 0 < charged == yard.json("balance", *org)["spent_ticks"] < later["charge_ticks"] / 4

    assert "add `--booking none --gpu t4`" in yard.refusal("rerun", job["id"], *org, status=125)[1]
    leave = "rerun", job["id"], "--booking", "none", "--group", "none", *org
    assert "from its booking, so add `--gpu t4`" in yard.refusal(*leave)[1]
    outside = yard.json(*leave, "--gpu", "t4")
    assert (outside["state"], outside["booking"]) == ("succeeded", None)
    header, row, _ = yard.cli("bookings", *org).stdout.splitlines()
    assert (header.split()[:2], row.split()[:2]) == (["BOOKING", "USER"], [booking, "admin"])


@pytest.mark.heavy
async def test_a_bookings_end_stops_a_command_that_has_a_longer_limit(yard):
    script = "trap 'touch $PODYARD_OUTPUT/saved; exit 0' TERM; sleep 600 & wait"
    async with yard.client() as client:
        booking = await client.book({"gpu": "l40s", "start": "now", "for_s": 8})
        request = shell(script, gpu=None, limit_s=600, job={"booking": booking.id})
        job = await client.wait(await client.submit(request))
        names = {file.name for file in (await client.files(job.id))[0].files}
    assert (job.state, job.charge_ticks, job.certified) == ("timed_out", 0, True)
    assert "a booking ended" in job.reason
    assert (job.ended_at - booking.end).total_seconds() > -0.1
    assert "outputs/saved" in names


@pytest.mark.heavy
async def test_a_gang_that_exits_0_on_a_forced_drain_runs_again(own_yard):
    own_yard.up("--workers", "2", fleet=fleet(block(hosts=3)))
    own_yard.cli("admin", "credit", "demo", "1000")
    async with own_yard.client() as client:
        script = "trap 'exit 0' TERM; echo ready; sleep 600 & wait"
        job = await started(client, shell(script, gpu="h100:16"))
        assert (await client.get(job.id)).hosts == ["lab/0/0", "lab/0/1"]
        own_yard.cli("admin", "drain", "lab/0/1", "--force")
        until(lambda: own_yard.json("status", job.id)["attempts"] == 2)
        assert (await until_state(client, job, "running")).hosts == ["lab/0/0", "lab/0/2"]
        await client.stop(job.id)
        assert (await client.wait(job)).billed_s == 60
        assert [each.outcome for each in await client.files(job.id)] == ["interrupted", "stopped"]
    own_yard.assert_audit_is_clean()


@pytest.mark.heavy
def test_a_booking_is_refunded_for_the_time_that_the_yard_was_down(own_yard):
    own_yard.up()
    booking = own_yard.json("book", "--gpu", "l4", "--start", "now", "--for", "1h")["id"]
    own_yard.cli("down")
    time.sleep(2)
    own_yard.up()
    assert "the yard was not running" in own_yard.json("stop", booking)[0]["reason"]
    own_yard.assert_audit_is_clean()
