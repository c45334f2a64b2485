"""Makes this version's yard in tests/stored, which every later version must open whole.

    python tests/support/stored_yard.py

Run it for each release, and never change a released version's folder.
"""

import asyncio
import hashlib
import json
import shlex
import shutil
import tempfile
import zipfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

import msgspec
import numpy as np

from container_images import docker_archive, layer
from podyard import __version__
from podyard.base import disk
from podyard.bus.credentials import Kind, NKey
from podyard.certificates import verify_folder
from podyard.messages.events import EVENT_TYPES
from podyard_launcher.admin import operate
from real_yard import SMALL_FLEET, RealYard, matmul, sleep, until_state

STORED = Path(__file__).parents[1] / "stored"
ORGS = ("demo", "acme")
PASSPHRASE = "passphrase.txt"
SECRET = "not a real token"

SAVES = (
    "cat $PODYARD_CHECKPOINT/step; echo $STEP > $PODYARD_CHECKPOINT/step; "
    "echo $STEP ${#TOKEN}; cat /volumes/data/main.py"
)

FLEET = f"""{SMALL_FLEET}
[[blocks]]
name = "spare"
zone = "lab-b"
machine = "g6.xlarge"
hosts = 2

[limits]
keep_days = 36500
"""

WARNING = """TEST KEYS ONLY

Every key and credentials file in this folder was made for Podyard's tests and is public.
They protect nothing. Never restore this yard for real use.
"""


def only_what_was_known(now, then):
    """A later version may add fields. It may not drop or change one, or add or drop an item."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {name: only_what_was_known(now[name], then[name]) for name in then if name in now}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return list(map(only_what_was_known, now, then))
    return now


async def facts(yard, scratch, months=None):
    """All that the yard tells of its past, as plain JSON. Every certificate is verified."""
    trust, told = yard.home.pinned_key.read_text(), {}
    async with operate(yard.home) as operator:
        users = {org.org: org.users for org in await operator.orgs()}
    for org in ORGS:
        async with yard.client(org) as client:
            jobs, files = [job async for job in client.jobs() if job.ended], {}
            instances = [job async for job in client.jobs(instances=True) if job.ended]
            jobs_of_arrays = [
                job for array in jobs if array.is_array async for job in client.jobs(array=array.id)
            ]
            for job in jobs + jobs_of_arrays + instances:
                if job.is_array or not job.certified:
                    continue
                for path in await client.pull(job.id, scratch / job.id):
                    if path.name != "certificate.json":  # Its proof grows with the log.
                        files[path.relative_to(scratch).as_posix()] = disk.digest_of(path)
                verify_folder(scratch / job.id, trust)
            for volume in await client.volumes():
                await client.get_from_volume(volume.name, "/", copy := scratch / org / volume.name)
                for path in filter(Path.is_file, copy.rglob("*")):
                    files[path.relative_to(scratch).as_posix()] = disk.digest_of(path)
            months = months or sorted({f"{job.submitted_at:%Y-%m}" for job in jobs})
            told[org] = {
                "users": users[org],
                "balance_ticks": (await client.balance()).balance_ticks,
                "jobs": jobs,
                "jobs_of_arrays": jobs_of_arrays,
                "instances": instances,
                "bookings": [booking async for booking in client.bookings()],
                "secrets": await client.secrets(),
                "caps": (await client.quotas()).org_quota.devices,
                "files": files,
                "images": await client.images(),
                "statements": [(await client.statement(month)).lines for month in months],
            }
    return json.loads(msgspec.json.encode({"log_key": trust, "months": months, "orgs": told}))


def plant_test_keys(home):
    """Keys that anybody can compute, so that nobody takes them for secrets."""

    def secret(name):
        return hashlib.sha256(f"Podyard test key, not a secret: {name}".encode()).digest()

    operator = NKey(Kind.OPERATOR, secret("operator"))
    disk.write_bytes(home.keys / "operator.seed", operator.seed.encode())
    for holder in ("log", "attestation", "local-1"):
        disk.write_bytes(home.signing_key(holder), secret(holder).hex().encode())
    disk.write_bytes(home.keys / "TEST-KEYS-ONLY.txt", WARNING.encode())
    disk.write_bytes(home.orgs / "TEST-KEYS-ONLY.txt", WARNING.encode())


async def live_a_little(yard):
    """As many kinds of event as a short life can have."""
    disk.write_bytes(yard.folder / "image" / "main.py", b"print('hello')\n")
    for command in (
        "admin credit demo 50 --key first",
        "admin org add acme",
        "admin credit acme 20",
        "admin user add acme ci --role viewer",
        "admin user add acme gone",
        "admin user remove acme gone",
        "admin worker add rack-1 --serves spare",
        "admin worker remove rack-1",
        "admin drain spare",
        "admin resume spare",
        "push image tool:v1",
        "push image tool:v0",
        "images remove tool:v0",
        "run --gpu l4 tool:v1 -- python main.py",
        "compute instance-templates create small --machine-type=g6.xlarge",
        "compute instance-groups managed create pool --template=small --size=1 --zone=lab-b",
        "compute instance-groups managed wait-until pool --stable --zone=lab-b",
        "compute instance-groups managed delete pool --zone=lab-b --quiet",
    ):
        yard.cli(*command.split())
    do_a_labs_work(yard)
    start = f"{datetime.now(UTC) + timedelta(days=1):%Y-%m-%dT%H:00:00Z}"
    yard.cli("stop", yard.json("book", "--gpu", "l4", "--start", start, "--for", "1h")["id"])
    np.save(yard.folder / "a.npy", np.arange(1600, dtype="float32").reshape(40, 40))
    async with yard.client() as demo, yard.client("acme") as acme:
        array = {"file": await demo.upload(yard.folder / "a.npy")}
        x, w = {"shape": [1, 4, 4, 2], "seed": 1}, {"shape": [3, 3, 2, 2], "seed": 2}
        for client, request in (
            (
                demo,
                {"gpu": "l4", "key": "kept", "task": {"kind": "matmul", "a": array, "b": array}},
            ),
            (demo, {"gpu": "l4", "task": {"kind": "conv2d", "x": x, "w": w}}),
            (demo, sleep(60, limit_s=1, name="too slow", labels={"équipe": "nuit"})),
            (acme, matmul(gpu="l4:2")),
        ):
            await client.wait(await client.submit(request))
        running = await until_state(
            acme, await acme.submit(sleep(60, gpu="l4:2", zone="lab-a")), "running"
        )
        await acme.wait(await acme.stop((await acme.submit(sleep(zone="lab-a"))).id))
        await acme.wait(await acme.stop(running.id))


def do_a_labs_work(yard):
    container = docker_archive(yard.folder / "tiny.tar", [layer({"hello": "not a program"})])
    run = "run --gpu l4 python:base"
    yard.cli("secret", "set", "TOKEN", input=SECRET)
    for command in (
        f"push {container} tiny:1",
        "admin user renew acme ci --role member",
        "admin quota demo --devices 4",
        "admin debit demo 1 --reason mistyped",
        "volume create data",
        "volume put data image",
        "volume put data image/main.py spare.py",
        "volume rm data spare.py",
        "volume create unused",
        "volume remove unused",
        f"{run} --name saver --secret TOKEN --env STEP=7 --volume data:ro -- sh -c '{SAVES}'",
        "keep saver",
        f"{run} --name sweep --array 1-2 -- sh -c 'echo $PODYARD_INDEX > $PODYARD_OUTPUT/index'",
        f"{run} --name reader --input all=sweep -- sh -c 'cat $PODYARD_INPUT/all/*/index'",
    ):
        yard.cli(*shlex.split(command))
    yard.cli("admin", "refund", yard.json("status", "reader")["id"], "--reason", "a test")


def make():
    target = STORED / __version__
    with tempfile.TemporaryDirectory() as folder:
        yard = RealYard(Path(folder))
        try:
            plant_test_keys(yard.home)
            asyncio.run(live_a_little(yard.up(fleet=FLEET)))
            expected = asyncio.run(facts(yard, yard.folder / "pulled"))
            (yard.folder / PASSPHRASE).write_text("a public passphrase, for tests\n")
            yard.cli("admin", "backup", "yard.zip", "--passphrase-file", PASSPHRASE)
        finally:
            yard.close()
        shutil.rmtree(target, ignore_errors=True)
        with zipfile.ZipFile(yard.folder / "yard.zip") as archive:
            archive.extractall(target / "backup")
        shutil.copy(yard.folder / PASSPHRASE, target)
    settings = target / "backup" / "home" / "settings.json"
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"fleet_source": None}))
    (target / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")
    (target / "TEST-KEYS-ONLY.txt").write_text(WARNING)

    lines = (target / "backup" / "journal.jsonl").read_text().splitlines()
    seen = {event["type"] for line in lines for event in json.loads(line)["events"]}
    lacking = sorted({kind.__name__ for kind in EVENT_TYPES} - seen)
    print(f"Wrote {target}. It has no event of these kinds: {', '.join(lacking)}.")


if __name__ == "__main__":
    make()
