"""No request can hurt a yard. A seed makes them from the structs, for every subject of tenants.

PODYARD_FUZZ_S makes it run for that many seconds, and PODYARD_SEED chooses the requests.
"""

import base64
import hashlib
import json
import os
import random
import secrets
import time
from collections import Counter
from contextlib import closing

import msgspec
import pytest

from fuzzing import FUZZ_S
from odd_files import odd_npy, odd_tar
from odd_values import INTEGERS, OddValues
from podyard.certificates.signing import Signer
from podyard.journal.replica import Replica
from podyard.journal.stream import Journal
from podyard.messages import api
from podyard.messages.schemas import tenants_endpoints
from podyard.messages.tasks import Conv2d, Matmul
from podyard.runtime.store import Store
from podyard_attestation.core import Attestation
from podyard_billing.core import Billing
from podyard_capacity.compute.links import KINDS
from podyard_capacity.compute.schema import InstanceNames, Properties
from podyard_capacity.core import Capacity
from podyard_gateway.core import Gateway
from podyard_launcher import admin
from podyard_launcher.supervision.log_reader import LogReader
from podyard_scheduler.core import Scheduler
from virtual_yard import SEALER

FLEET = """
timezone = "Australia/Sydney"
prices.none = { hourly = "0.10" }
prices.l4 = { hourly = "4.00" }
prices.h100 = { hourly = "10.00", billed_by = "minute" }
prices.v5e = { hourly = "2.00" }
limits = { worker_memory_mib = 512, file_mib = 8 }
blocks = [
    {name = "s", zone = "lab-a", machine = "g6.xlarge", hosts = 4, shares = true, cpu_jobs = true},
    { name = "large", zone = "lab-b", machine = "p5.48xlarge", hosts = 3 },
    { name = "pod", zone = "lab-a", machine = "v5litepod", topology = "4x4" },
]
"""
GPUS = ["l4", "l4", "l4-fraction", "l4:0.001", "none", "any", "any:8", "h100:2", "h100:16"]
GPUS += ["v5e-4", "v5e-16", ["h100", "l4"], "l4:99999999999999999999", "v5e:9999999x9999999"]
TIMES = ["now", "now", "+1s", "+2h", "22:00", "tomorrow 9:30", "+364d", "+99999999999d"]
TIMES += ["0001-01-01", "0001-01-01T00:00+14:00", "9999-12-31 24:00", "9999-12-31T23:59-12:00"]
SIZES = [0, 1, 1, 2, 2, 3, 2**31 - 1]
NAMES = ["a", "a", "b", "default"]
GROUPS = "zones/lab-a/instanceGroupManagers"
ROUND = 400
SEED = int(os.environ.get("PODYARD_SEED", 1))


class Tenant:
    """It remembers the ids in its replies, so that later requests are about things that exist."""

    def __init__(self, client, chance):
        self.nats, self.chance, self.answers = client._bus.nats, chance, Counter()
        self.values = OddValues(
            chance,
            {
                "JobRequest.gpu": GPUS,
                "JobRequest.task": [self.task],
                "JobRequests.requests": [self.batch],
                "gpu": GPUS,
                "zone": ["lab-a", "lab-b"],
                "start": TIMES,
                "end": TIMES,
                "BookingRequest.for_s": [1, 60, 3600, 366 * 86400],
                "month": [time.strftime("%Y-%m"), "2000-01", "2999-12", "0001-01"],
                "hosts": ["*", "large", "s/0/[0-1]"],
                "GetFile.name": ["job.log", "outputs/result.npy"],
                "size": [1, 2],
                "argv": [["true"], ["sh", "-c", "echo > $PODYARD_OUTPUT/x"], ["./a"]],
                "inputs.*": [lambda: self.one_of("file", "folder", "job")],
                "image": ["python:base"],
                "ids": [lambda: self.values.likely["id"][-200:]],
                "group": NAMES,
                "name": NAMES,
                "volumes": [["a"], ["a:ro", "b:/b"], ["a:/usr"]],
                "secrets": [["a"], ["a", "b"]],
                "variables": [{"A": "1"}, {"A": "é", "B": ""}],
                "path": ["", "a", "a/b", "/b", "..", "é" * 128],
                "draft": ["0" * 32],
                "resume": [lambda: self.one_of("job")["job"], True, False],
                "changes": [{}, {"gpu": "l4"}, {"task": {"env": {"A": "1"}}}, {"task": 1}],
            },
        )
        self.resources = OddValues(
            chance,
            {
                "name": NAMES,
                "network": NAMES,
                "instanceTemplate": NAMES,
                "machineType": ["g6.xlarge", "p5.48xlarge"],
                "targetSize": [0, 1, 3, 40],
                "InstanceNames.skipInstancesOnValidationError": [True],
                "Template.properties": [{"machineType": "g6.xlarge"}, self.properties],
                "ipCidrRange": ["10.1.0.0/24", "0.0.0.0/0", "::/0"],
                "IPProtocol": ["tcp", "all", "255"],
            },
        )

    def batch(self):
        return [self.values.make(api.SUBMIT.request) for _ in range(self.chance.randrange(4))]

    def properties(self):
        return self.resources.make(Properties)

    def one_of(self, *forms):
        form = self.chance.choice(forms)
        return {
            form: self.chance.choice(
                self.values.likely["id" if form == "job" else "file"][-20:] or ["x"]
            )
        }

    def array(self, shape):
        chance = self.chance
        if chance.random() < 0.25:
            return self.one_of("file")
        if chance.random() < 0.3 and max(shape) < 4:
            values = chance.choice([1, 0.5, 1e308, True, *INTEGERS])
            for size in reversed(shape):
                values = [values] * size
            return {"values": values}
        return {"shape": shape, "seed": chance.choice(INTEGERS)}

    def task(self):
        """Any task, but with operands that are likely to go together."""
        chance, size = self.chance, lambda: self.chance.choice(SIZES)
        task = self.values.make(api.SUBMIT.request.__annotations__["task"])
        kind, shared = task.get("kind") if isinstance(task, dict) else None, size()
        if kind == Matmul.__struct_config__.tag and chance.random() < 0.9:
            task |= {"a": self.array([size(), shared]), "b": self.array([shared, size()])}
        if kind == Conv2d.__struct_config__.tag and chance.random() < 0.9:
            x, w = [size(), size(), size(), shared], [chance.randint(1, 3), 1, shared, size()]
            task |= {"x": self.array(x), "w": self.array(w), "layout": "nhwc"}
        return task

    def compute_call(self):
        chance, call = self.chance, self.values.make(api.COMPUTE.request)
        resource, kind = chance.choice(list(KINDS.items()))
        scope = {"zones": "zones/lab-a", "regions": "regions/lab"}.get(kind.scopes[0], "global")
        item = f"/{chance.choice(NAMES)}"
        verb = chance.choice(
            ["resize", "listManagedInstances", "deleteInstances", "recreateInstances"]
        )
        method, rest = chance.choice(
            [
                *[("POST", "")] * 4,
                *[(method, item) for method in ("GET", "PATCH", "DELETE")],
                ("GET", ""),
                ("POST", f"{item}/{verb}"),
            ]
        )
        parameter = chance.choice(["size", "filter", "pageToken", "maxResults", "requestId"])
        value = chance.choice(["2", "0", "name:a", "name=[", "W10=", "é", "9" * 5000])
        sensible = {
            "method": method,
            "path": f"{scope}/{kind.collection}{rest}",
            "body": self.resources.make(InstanceNames if "Instances" in rest else resource),
            "query": {parameter: value} if rest or method == "GET" else {},
        }
        if method == "PATCH" and isinstance(body := sensible["body"], dict):
            sensible["body"] = {name: body[name] for name in body if name in kind.mutable}
        return sensible if chance.random() < 0.9 else call

    async def ask(self, subject, request):
        data = json.dumps(request).encode()
        if len(data) > 2**21:
            return {}
        private = {"Podyard-Inbox": "_PRIVATE.admin"}
        reply = json.loads((await self.nats.request(subject, data, 60, headers=private)).data)
        code = reply["error"]["code"] if "error" in reply else "answered"
        codes = [code, *(each.get("error", {}).get("code") for each in reply.get("results", ()))]
        assert "internal" not in codes, (subject, data[:2000])
        self.answers[subject, code] += 1
        if subject.endswith(("submit", "create")) and "id" in reply:
            self.values.learn("id", reply["id"])
            if subject.endswith("create"):
                self.values.learn("booking", reply["id"])
        if "stream" in reply:
            self.values.learn("stream", reply["stream"])
        return reply

    async def upload(self):
        is_tar = self.chance.random() < 0.4
        data = odd_tar(self.chance) if is_tar else odd_npy(self.chance)
        digest = f"sha256:{hashlib.sha256(data).hexdigest()}"
        page = {"file": digest, "size": len(data), "data": base64.b64encode(data).decode()}
        await self.ask(api.PUT_FILE.subject, page)
        self.values.learn("file", digest)
        if is_tar:
            image = f"i{self.chance.randrange(20)}"
            await self.ask("podyard.images.put", {"name": image, "file": digest})
            self.values.learn("image", image)

    async def round(self, subjects):
        template = {"name": "a", "properties": {"machineType": "g6.xlarge"}}
        group = {"name": "a", "instanceTemplate": "a", "targetSize": 1}
        for path, body in (("global/instanceTemplates", template), (GROUPS, group)):
            await self.ask(api.COMPUTE.subject, {"method": "POST", "path": path, "body": body})
        for _ in range(ROUND):
            draw = self.chance.random()
            if draw < 0.1:
                await self.upload()
            elif draw < 0.4:
                await self.ask(api.SUBMIT.subject, self.values.make(api.SUBMIT.request))
            elif draw < 0.55:
                await self.ask(api.COMPUTE.subject, self.compute_call())
            else:
                subject, kind = self.chance.choice(subjects)
                await self.ask(subject, self.values.make(kind))


async def clear(client):
    """Make room for the next round's jobs. None may have been lost by the yard."""
    for group in (await client.compute("GET", GROUPS))["items"]:
        await client.compute("DELETE", f"{GROUPS}/{group['name']}")
    async for booking in client.bookings():
        if booking.state in ("booked", "active"):
            await client.stop_booking(booking.id)
    for state in ("queued", "starting", "running"):
        async for job in client.jobs(state):
            await client.stop(job.id)
    assert [job async for job in client.jobs("lost")] == []


async def check_checkpoints(yard, folder):
    """Every entry decodes, every core takes it, and each state comes back whole from its file."""
    signers = {"log_signer": Signer(b"l" * 32), "own_signer": Signer(b"a" * 32)}
    needs = {
        Capacity: {"wanted": None},
        Scheduler: {"entropy": secrets.token_bytes, "sealer": SEALER},
        Attestation: {"entropy": secrets.token_bytes, **signers},
        **{kind: {} for kind in (Billing, Gateway)},
    }
    copies = []
    for kind, more in needs.items():
        store = Store(folder / f"{kind.__name__}.db")
        state, position = store.load(kind.state_type)
        copies.append((store, Replica(kind(state, store.db, **more), "copy", position)))
    async with admin.operate(yard.home) as operator:
        last = await (journal := Journal(operator.bus)).last_seq()
        async with journal.entries() as entries:
            async for seq, entry in entries:
                for store, replica in copies:
                    replica.absorb(seq, entry)
                    assert replica.take_faults() == []
                    if seq % max(last // 200, 100) == 0:
                        store.save(replica)
                        with closing(Store(store.path)) as again:
                            loaded, _ = again.load(replica.core.state_type)
                        assert msgspec.to_builtins(loaded) == msgspec.to_builtins(
                            replica.core.state
                        )
                if seq == last:
                    break
    for store, _ in copies:
        store.close()


@pytest.mark.timeout(180 + 3 * FUZZ_S)
async def test_no_request_hurts_the_yard(own_yard, tmp_path):
    yard = own_yard.up(fleet=FLEET)
    yard.cli("admin", "credit", "demo", "999999999")
    processes, until = yard.pids(), time.monotonic() + FUZZ_S
    subjects = [(e.subject.replace("*", "local-1"), e.request) for e in tenants_endpoints()]

    async with yard.client() as client:
        tenant = Tenant(client, random.Random(SEED))
        while tenant.answers.total() < 4 * ROUND or time.monotonic() < until:
            await tenant.round(subjects)
            await clear(client)
        states = Counter([job.state.value async for job in client.jobs()])

    print(f"seed {SEED}: {tenant.answers.total():,} requests, jobs {dict(states)}")
    assert {subject for subject, _ in tenant.answers} == {subject for subject, _ in subjects}
    assert states["succeeded"] > 10
    assert [line for line in LogReader(yard.home).new_lines() if line["level"] == "error"] == []
    assert yard.pids() == processes
    await check_checkpoints(yard, tmp_path)
    yard.assert_audit_is_clean()
