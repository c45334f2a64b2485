"""A tenant with nothing of Podyard's: nats-py, and the org's credentials file."""

import asyncio
import base64
import io
import json
from contextlib import asynccontextmanager

import nats
import numpy as np
import pytest

from real_yard import sleep


@asynccontextmanager
async def tenant(yard, creds, **options):
    bus = await nats.connect(yard.home.address().url, user_credentials=str(creds), **options)

    async def ask(subject, body=b"{}", headers=None):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        reply = await bus.request(f"podyard.{subject}", data, timeout=20, headers=headers)
        return json.loads(reply.data)

    try:
        yield bus, ask
    finally:
        await bus.close()


async def settled(ask, job):
    while not (job := await ask("jobs.get", {"id": job["id"]}))["settled"]:
        await asyncio.sleep(0.02)
    return job


async def test_it_publishes_a_job_and_reads_its_result(yard):
    task = {"kind": "matmul", "a": {"values": [[1, 2], [3, 4]]}, "b": {"values": [[1], [1]]}}
    async with tenant(yard, yard.home.creds("demo")) as (bus, ask):
        feed = await bus.subscribe("podyard.events.>")
        job = await settled(ask, await ask("jobs.submit", {"gpu": "l4", "task": task}))
        page = await ask("files.get", {"id": job["id"], "name": "outputs/result.npy"})
        assert np.load(io.BytesIO(base64.b64decode(page["data"]))).tolist() == [[3], [7]]
        while (await feed.next_msg(20)).subject != f"podyard.events.jobs.{job['id']}":
            pass


async def test_what_is_private_to_a_user_needs_that_users_own_inbox(yard):
    creds, inbox = yard.home.creds(yard.new_org()), "_PRIVATE.admin"
    async with tenant(yard, creds) as (_, ask), tenant(yard, creds, inbox_prefix=inbox) as (_, own):
        job = await settled(ask, await ask("jobs.submit", sleep()))
        private = {
            "jobs.salt": {"id": job["id"]},
            "streams.open": {"id": job["id"], "to": "exec"},
            "streams.local-1.read": {"stream": "0"},
            "streams.local-1.write": {"stream": "0"},
        }
        for subject, body in private.items():
            for headers in (None, {"Podyard-Inbox": "_INBOX"}, {"Podyard-Inbox": "_PRIVATE.ben"}):
                error = (await ask(subject, body, headers))["error"]
                assert (error["code"], inbox in error["message"]) == ("forbidden", True)
            assert inbox not in str(await own(subject, body, {"Podyard-Inbox": inbox}))


async def test_it_cannot_see_stop_or_spend_anything_of_another_orgs(yard, tmp_path):
    np.save(tmp_path / "secret.npy", np.eye(2))
    penniless = yard.home.creds(yard.new_org(credit=None))
    async with yard.client() as owner, tenant(yard, penniless) as (bus, ask):
        everything = await bus.subscribe("podyard.events.>")
        secret = {"file": await owner.upload(tmp_path / "secret.npy")}
        ended = await owner.wait(await owner.submit(sleep()))
        running = await owner.submit(sleep(600))
        for subject in ("jobs.get", "jobs.stop", "files.list", "logs.get", "certificates.get"):
            for job in (ended, running):
                assert (await ask(subject, {"id": job.id}))["error"]["code"] == "not_found"
        assert (await ask("jobs.list"))["jobs"] == []
        theft = {"gpu": "l4", "task": {"kind": "matmul", "a": secret, "b": secret}}
        for request, code in (
            (theft, "not_found"),
            (sleep(), "insufficient_credit"),
            (sleep(org="demo"), "bad_request"),
        ):
            assert (await ask("jobs.submit", request))["error"]["code"] == code
        for subject in ("in.demo.jobs.list", "ops.orgs.list", "$JS.API.STREAM.NAMES"):
            with pytest.raises((nats.errors.NoRespondersError, TimeoutError)):
                await bus.request(subject, b"{}", timeout=0.3)
        assert everything.pending_msgs == 0
        assert not (await owner.get(running.id)).ended
        await owner.wait(await owner.stop(running.id))


@pytest.mark.parametrize(
    ("subject", "body", "code"),
    [
        ("jobs.submit", b'{"gpu": "l4",', "bad_request"),
        ("jobs.submit", b"\xff\xfe", "bad_request"),
        (
            "jobs.submit",
            b'{"task": {"kind": "matmul", "a": {"values": ' + b"[" * 9000,
            "bad_request",
        ),
        ("jobs.submit", b" " * 256 * 1024 + b"{}", "too_large"),
        ("files.put", {"file": "sha256:" + "0" * 64, "size": 2**37 + 1}, "too_large"),
        ("files.put", {"file": "sha256:" + "0" * 64, "size": 1, "data": "AA=="}, "bad_file"),
    ],
    ids=["cut short", "not text", "deep", "long request", "long file", "wrong digest"],
)
async def test_a_bad_message_is_refused_and_the_yard_serves_on(yard, subject, body, code):
    async with tenant(yard, yard.home.creds("demo")) as (_, ask):
        assert (await ask(subject, body))["error"]["code"] == code
        assert (await settled(ask, await ask("jobs.submit", sleep())))["state"] == "succeeded"
