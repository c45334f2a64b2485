"""A busy fleet, for looking at the console."""

from datetime import UTC, datetime, timedelta

from real_yard import matmul, sleep, until_state

_GROUP = (
    "resource-policies create workload-policy domain --type=high-throughput"
    " --accelerator-topology=1x72 --region=us-central1",
    "instance-templates create quick --machine-type=a4x-maxgpu-4g-metal"
    " --network-interface=nic-type=IDPF --reservation-affinity=specific --reservation=demo-a4x"
    " --provisioning-model=RESERVATION_BOUND",
    "instance-groups managed create train --template=quick --size=18 --workload-policy=domain"
    " --zone=us-central1-a",
)
_WORK = {
    "demo": [
        *("v5p-2048", "v5p-512", "v5p-128", "v5p-32", "v5p-8", "v4-1024", "v4-64", "v4-16"),
        *("v3-512", "v3-128", "v3-32", "v6e-64", "v6e-16", "v6e-4", "v5litepod-32", "v2-32"),
        *("gb300:72", "gb300:72", "gb300:144", "gb300:288", "gb300:16", "gb300:8", "gb300:36"),
        *("h100:16", "h100:4", "h100", "l4", "l4", "l4:0.25", "l4:0.5", "l4-fraction", "l4:4"),
        *("a100-80gb:4", "b200:16", "trn2:16", "t4:2", "none"),
    ],
    "acme": ["v5p-4096", "v4-2048", "v3-256", "v6e-32", "v5litepod-64", "h100:24", "l4", "a10g:8"],
    "kestrel": ["v5p-1024", "v4-512", "v2-128", "v6e-8", "l4", "l4-fraction", "l40s:4", "a100:8"],
}
_NAMES = ("pretrain-7b", "eval-sweep", "distil", "tokenise", "finetune-lora", "ablation")


def add_orgs(yard):
    for org in _WORK:
        if org != "demo":
            yard.cli("admin", "org", "add", org)
        yard.cli("admin", "credit", org, 900_000)


async def make_busy(yard):
    """Slices, gangs, shares, a group, a queue, bookings and drains, on the built-in fleet."""
    yard.cli("admin", "drain", "usc-a4x/24/*", "syd-t4/0/1")
    for command in _GROUP:
        yard.cli("compute", *command.split())
    for org, gpus in _WORK.items():
        async with yard.client(org) as client:
            for number, gpu in enumerate(gpus):
                named = {"name": f"{_NAMES[number % len(_NAMES)]}-{number}", "limit_s": 7200}
                job = await client.submit(sleep(7000, gpu, labels={"team": "vision"}, **named))
                await until_state(client, job, "running")
    async with yard.client() as client:
        for gpu, start_s in (("h200:8", 3), ("v4-256", 3), ("v5p-1024", 3000), ("h200:8", 9000)):
            start = datetime.now(UTC) + timedelta(seconds=start_s)
            await client.book({"gpu": gpu, "start": start.isoformat(), "for_s": 7200})
        await client.wait(await client.submit(matmul(256, name="smoke test")))
        await client.submit(sleep(60, "b200:8", name="waits-its-turn"))
