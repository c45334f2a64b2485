"""A lab in full use, for looking at every page of the console.

One host is real, with stand-in cards, and the rest are simulated. It serves HTTPS on loopback.
"""

import asyncio
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

import stand_in_cards
from programs import python, run, shell, started
from real_yard import RealYard, matmul, sleep, until_state

FLEET = """
currency = "AUD"
timezone = "Australia/Sydney"

blocks = [
    { name = "basement", zone = "campus", machine = "tower", hosts = 1, physical = true },
    { name = "rehearsal", zone = "campus", machine = "p5.4xlarge", hosts = 2 },
    { name = "l4-shared", zone = "campus", machine = "g6.48xlarge", hosts = 2, shares = true },
    { name = "h200-racks", zone = "campus", machine = "a3-ultragpu-8g", hosts = 8, sub_blocks = 2 },
    { name = "nvl72", zone = "west", machine = "a4x-maxgpu-4g-metal", hosts = 18, sub_blocks = 4 },
    { name = "v5p-pod", zone = "west", machine = "v5p", topology = "8x8x16" },
    { name = "v6e-pod", zone = "west", machine = "v6e", topology = "16x16" },
]

[machines.tower]
cpus = 1
memory_gib = 2
gpu = "h100"
gpus = 4

[prices]
l4 = { hourly = "4.55", billed_by = "second" }
h100 = { hourly = "9.95", billed_by = "minute" }
h200 = { hourly = "11.45", billed_by = "minute" }
gb300 = { hourly = "18.95", billed_by = "minute" }
v5p = { hourly = "7.10", billed_by = "second" }
v6e = { hourly = "4.60", billed_by = "second" }
"""
ORG = "vision"
"""The one that has some of everything."""

_RUNNING = {
    ORG: {"pretrain-7b": "v5p-512", "distil": "gb300:72", "eval": "h200:16", "probe": "l4:0.5"},
    "speech": {"asr-large": "v5p-256", "align": "v6e-64", "decode": "l4:4", "tts": "gb300:36"},
    "robotics": {"policy": "h200:32", "sim-to-real": "v6e-16", "replay": "l4"},
}
_ENDED = {ORG: ("gb300:144", "h200:8"), "speech": ("gb300:72",), "robotics": ("h200:32",)}
_BOOKED = {
    ORG: {"deadline": "h200:16", "workshop": "v5p-256"},
    "speech": {"benchmark": "v6e-64"},
    "robotics": {"field-trial": "h200:24"},
}
_TRAINS = """
    import itertools, time
    batches = []
    print("ready", flush=True)
    for step in itertools.count(1):
        batches = [*batches[-20:], b"x" * 2**21]
        sum(range(500_000))
        print(f"step {step}: loss {4 / step**0.3:.3f}", flush=True)
        time.sleep(1)
"""


@dataclass
class Lab:
    yard: RealYard
    cards: list[stand_in_cards.Card]
    jobs: dict[str, str] = field(default_factory=dict)
    """Ids by name."""

    def pages(self, *, operator):
        """The address of every page that its visitor has, with what shows that it has loaded."""
        pages = {
            "fleet": ("/fleet", "canvas"),
            "out-of-service": ("/fleet/out-of-service", "tbody tr"),
            "jobs": ("/jobs", "tbody tr"),
            "job-real": (f"/jobs/{self.jobs['finetune']}", ".metrics .chart"),
            "job-simulated": (f"/jobs/{self.jobs['tokenise']}", ".metrics .chart"),
            "job-ended": (f"/jobs/{self.jobs['smoke-test']}", "main .send button"),
            "job-queued": (f"/jobs/{self.jobs['next-run']}", ".reason"),
            "array": (f"/jobs/{self.jobs['lr-sweep']}", ".more a"),
            "array-jobs": (f"/jobs?array={self.jobs['lr-sweep']}", "tbody tr"),
            "run": ("/run", "tbody tr, .empty"),
            "bookings": ("/bookings", "tbody tr"),
            "credit": ("/credit", "tbody tr"),
            "verify": ("/verify", ".drop"),
            "storage": ("/storage", "tbody tr, .empty"),
        }
        if operator:
            pages |= {"hosts": ("/hosts", "tbody tr"), "usage": ("/usage?by=user", "tbody tr")}
        return pages


@contextmanager
def busy_lab(folder, driver):
    """`driver` is where `stand_in_cards.build_driver` has built one."""
    yard, machine = RealYard(folder), stand_in_cards.Machine(folder / "machine", driver)
    yard.env |= machine.env
    lab = Lab(yard, [machine.add() for _ in range(4)])
    try:
        yard.up("--host", "127.0.0.2", "--https-port", 0, fleet=FLEET)
        for org in _RUNNING:
            yard.cli("admin", "org", "add", org)
            yard.cli("admin", "credit", org, 90_000)
        yard.cli("admin", "quota", ORG, "--devices", "gb300=400", "--monthly", 50_000)
        yard.cli("admin", "drain", "h200-racks/1/[67]", "--reason", "New fans, back on Friday.")
        yard.cli("secret", "set", "HF_TOKEN", "--org", ORG, input="not a real token")
        yard.cli("volume", "create", "checkpoints", "--shared", "--org", ORG)
        yard.cli("volume", "put", "checkpoints", "fleet.toml", "--org", ORG)
        asyncio.run(_set_to_work(lab))
        yield lab
    finally:
        yard.close()


async def _set_to_work(lab):
    async with lab.yard.client(ORG) as client:
        for name, gpu in (("finetune", "h100:2"), ("tokenise", "l4")):
            request = python(_TRAINS, gpu=gpu, limit_s=7200, job={"name": name})
            lab.jobs[name] = (await started(client, request)).id
    for org, gpus in _ENDED.items():
        async with lab.yard.client(org) as client:
            for gpu in gpus:
                await client.wait(await client.submit(sleep(0.1, gpu, limit_s=60)))
    async with lab.yard.new_user(ORG, "ci") as client:
        await client.wait(await client.submit(sleep(0.1, "gb300:36", limit_s=60)))
        await client.wait(await client.submit(matmul(256, name="kernel-check")))
        script = "echo checking; date > $PODYARD_OUTPUT/finished.txt"
        ran = await run(client, shell(script, job={"name": "smoke-test"}))
        lab.jobs["smoke-test"] = ran.job.id
    for org, jobs in _RUNNING.items():
        async with lab.yard.client(org) as client:
            for name, gpu in jobs.items():
                job = await client.submit(sleep(7000, gpu, name=name, limit_s=7200))
                lab.jobs[name] = (await until_state(client, job, "running")).id
    start = (datetime.now(UTC) + timedelta(hours=1)).isoformat()
    for org, bookings in _BOOKED.items():
        async with lab.yard.client(org) as client:
            for name, gpu in bookings.items():
                await client.book({"gpu": gpu, "start": start, "for_s": 7200, "name": name})
    async with lab.yard.client(ORG) as client:
        for request in (
            sleep(7000, "v6e-8", name="lr-sweep", array="0-11%4", limit_s=7200),
            sleep(60, "gb300:288", name="next-run", limit_s=600, labels={"stage": "final"}),
        ):
            lab.jobs[request["name"]] = (await client.submit(request)).id
