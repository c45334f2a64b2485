"""A large file's way to a yard and back, beside nats-py's own object store on the same bus.

python tests/support/measure_transfers.py
"""

import asyncio
import os
import tempfile
import time
from pathlib import Path

from podyard_launcher.admin import operate
from real_yard import RealYard

MIB = 128


async def timed(what, work):
    began = time.monotonic()
    await work
    print(f"{what:14}{MIB / (time.monotonic() - began):5.0f} MiB/s", flush=True)


async def measure(yard, path):
    a, b = {"shape": [MIB * 64, 2], "seed": 1}, {"shape": [2, 4096], "seed": 2}
    async with yard.client() as client, operate(yard.home) as operator:
        store = await operator.bus.nats.jetstream(timeout=60).create_object_store("peer")
        request = {"gpu": "l4", "task": {"kind": "matmul", "a": a, "b": b}}
        job = await client.wait(await client.submit(request))
        for _ in range(2):
            path.write_bytes(data := os.urandom(MIB << 20))
            await timed("upload", client.upload(path))
            await timed("nats-py put", store.put("big", data))
            await timed("download", client.download(job.id, "outputs/result.npy", path))
            with path.open("wb") as out:
                await timed("nats-py get", store.get("big", writeinto=out))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        yard = RealYard(Path(folder))
        try:
            asyncio.run(measure(yard.up(), Path(folder, "big")))
        finally:
            yard.close()
