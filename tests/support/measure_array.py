"""What an array costs, and how fast it runs beside batches: `python measure_array.py`."""

import asyncio
import tempfile
import time
from pathlib import Path

import psutil

from real_yard import RealYard

SIZE, JOBS, ROUNDS = 100_000, 8192, 5
FLEET = """
prices.l4 = { hourly = "4.55" }
blocks = [{ name = "lab", zone = "a", machine = "g6.48xlarge", hosts = 64 }]
"""
SQUARE = {"shape": [16, 16], "seed": 0}
REQUEST = {"gpu": "l4", "limit_s": 60, "task": {"kind": "matmul", "a": SQUARE, "b": SQUARE}}


async def as_an_array(client):
    assert (await client.wait(await client.submit(REQUEST | {"array": f"1-{JOBS}"}))).certified


async def in_batches(client):
    """256 to a batch, and four batches in flight."""

    async def lane():
        for _ in range(JOBS // 1024):
            jobs = await client.submit_many([REQUEST] * 256)
            assert all(job.certified for job in await asyncio.gather(*map(client.wait, jobs)))

    await asyncio.gather(*(lane() for _ in range(4)))


async def measure(yard):
    processes = [psutil.Process(pid) for pid in yard.pids().values()]

    def memory_mib():
        return sum(each.memory_info().rss for each in processes) / 2**20

    async with yard.client() as client:
        await client.wait(await client.submit(REQUEST))
        yard.cli("admin", "drain", "*")
        before_mib, began = memory_mib(), time.perf_counter()
        array = await client.submit(REQUEST | {"array": f"1-{SIZE}"})
        took_s = time.perf_counter() - began
        await asyncio.sleep(5)
        print(f"{array.size:,} jobs: taken in {took_s:.3f} s, {memory_mib() - before_mib:.1f} MiB")
        await client.stop(array.id)
        yard.cli("admin", "resume", "*")
        for _ in range(ROUNDS):
            for way in (in_batches, as_an_array):
                began = time.perf_counter()
                await way(client)
                print(f"{way.__name__}: {JOBS / (time.perf_counter() - began):.0f} jobs a second")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        yard = RealYard(Path(folder))
        try:
            yard.up(fleet=FLEET)
            yard.cli("admin", "credit", "demo", 100_000)
            asyncio.run(measure(yard))
        finally:
            yard.close()
