"""The operator's commands on every org's jobs and on hosts."""

import json

import pytest

from real_yard import sleep, until_state

HOSTS = "syd-l40s/0/0", "syd-l40s/0/1"


async def test_the_operator_lists_bumps_and_stops_any_orgs_jobs(yard):
    org = yard.new_org()
    async with yard.new_user(org, "ana") as ana, yard.client(org) as admin:
        every_card = sleep(600, "t4:16", limit_s=600)
        running = await until_state(ana, await ana.submit(every_card), "running")
        first, urgent = await admin.submit(every_card), await ana.submit(every_card)

        header, *rows = yard.cli("admin", "jobs", "--last", "3").stdout.splitlines()
        assert header.split()[:3] == ["JOB", "ORG", "USER"]
        assert [row.split()[:3] for row in rows] == [
            [job.id, org, job.user] for job in (urgent, first, running)
        ]
        filters = "--org", org, "--user", "ana", "--state", "queued"
        assert [job["id"] for job in yard.json("admin", "jobs", *filters)] == [urgent.id]

        assert yard.json("admin", "bump", urgent.id[:-2])["id"] == urgent.id
        (stopped,) = yard.json("admin", "stop", running.id[4:-2])
        assert (stopped["state"], "operator" in stopped["reason"]) == ("stopped", True)
        await until_state(ana, urgent, "running")
        assert (await admin.stop(first.id)).attempts == 0
        await ana.wait(await ana.stop(urgent.id))


async def test_hosts_lists_what_still_runs_on_a_drained_one_and_why(yard):
    async with yard.client() as client:
        job = await until_state(client, await client.submit(sleep(600, "l40s")), "running")
        yard.cli("admin", "drain", "syd-l40s", "--reason", "new \x1b[2Jfans")
        try:
            table, listed = yard.cli("admin", "hosts").stdout, yard.json("admin", "hosts", "--all")
        finally:
            yard.cli("admin", "resume", "syd-l40s")
            await client.wait(await client.stop(job.id))
    rows = {line.split()[0]: line for line in table.splitlines()[1:]}
    assert (tuple(rows), "\x1b" in table) == (HOSTS, False)
    assert rows[job.hosts[0]].split()[1:4] == ["draining", job.id, "(demo/admin)"]
    assert all("The operator drained it: new \\x1b[2Jfans." in row for row in rows.values())
    assert len(listed) > 1000
    assert tuple(each["host"] for each in listed if each["health"] != "up") == HOSTS


@pytest.mark.heavy
async def test_the_operator_sees_bookings_and_those_that_a_drain_cannot_move(yard):
    org = yard.new_org("1000")
    async with yard.new_user(org, "ana") as ana:
        booking = await ana.book({"gpu": "l40s", "start": "+5h", "for_s": 60})
        header, row, *_ = yard.cli("admin", "bookings").stdout.splitlines()
        assert header.split()[:3] == ["BOOKING", "ORG", "USER"]
        assert row.split()[:3] == [booking.id, org, "ana"]
        try:
            assert "booking" not in yard.cli("admin", "drain", *booking.hosts).stdout
            (refuge,) = yard.json("admin", "bookings")[0]["hosts"]
            assert f"{booking.id}  {org}" in yard.cli("admin", "drain", refuge).stdout
            drained = yard.json("admin", "drain", "syd-l40s")
            named = {each["host"]: each["bookings"] for each in drained if "bookings" in each}
            assert named == {refuge: [booking.id]}
            await ana.stop_booking(booking.id)
            assert "booking" not in yard.cli("admin", "drain", refuge).stdout
        finally:
            yard.cli("admin", "resume", "syd-l40s")


@pytest.mark.parametrize(
    ("given", "events"),
    [("job-abc", "one freed"), ("abd", "array first tenth"), ("job-abdddddddd_1", "first")],
)
def test_logs_takes_the_start_of_an_id(own_yard, given, events):
    write_log(own_yard)
    lines = own_yard.json("admin", "logs", "--job", given)
    assert [line["event"] for line in lines] == events.split()


def test_logs_refuses_a_start_that_two_jobs_have(own_yard):
    write_log(own_yard)
    _, message = own_yard.refusal("admin", "logs", "--job", "job-ab")
    assert "could be job-abcccccccc or job-abdddddddd" in message


def write_log(yard):
    about = {
        "one": {"job": "job-abcccccccc"},
        "array": {"job": "job-abdddddddd"},
        "first": {"job": "job-abdddddddd_1"},
        "tenth": {"job": "job-abdddddddd_10"},
        "freed": {"jobs": ["job-abcccccccc", "job-zzzzzzzzzz"]},
        "other": {"job": "job-zzzzzzzzzz", "reason": "job-abcccccccc"},
    }
    stamp = {"time": "2027-01-01T00:00:00Z", "level": "info", "service": "scheduler"}
    lines = (json.dumps(stamp | fields | {"event": event}) for event, fields in about.items())
    yard.home.logs.mkdir(parents=True)
    (yard.home.logs / "scheduler.jsonl").write_text("".join(f"{line}\n" for line in lines))
