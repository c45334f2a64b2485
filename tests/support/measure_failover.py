"""How long a cluster on loopback pauses: from a fault until a job sent after it is certified.

python tests/support/measure_failover.py [FAULT...]
"""

import asyncio
import os
import signal
import sys
import tempfile
import time
from pathlib import Path

from real_cluster import RealCluster
from real_yard import sleep

PROCESSES = ("capacity", "scheduler", "billing", "attestation", "gateway", "local-1")
FAULTS = (*PROCESSES, "rack-1", "bus", "machine", "silent-machine")


async def pause_s(client, zone):
    """Jobs arrive four times a second, so that no one client's timeout is what is measured."""

    async def one(delay_s):
        await asyncio.sleep(delay_s)
        job = await client.submit(sleep(zone=zone))
        while not (job := await client.get(job.id)).settled:
            await asyncio.sleep(0.1)
        assert job.state == "succeeded", job
        await client.files(job.id)

    began, jobs = time.monotonic(), [asyncio.create_task(one(n / 4)) for n in range(240)]
    done, _ = await asyncio.wait(jobs, return_when=asyncio.FIRST_COMPLETED)
    for job in jobs:
        job.cancel()
    done.pop().result()
    return time.monotonic() - began


async def measure(cluster, faults):
    async with cluster.client() as client:
        for fault in faults:
            for zone in ("lab-a", "lab-b"):
                await pause_s(client, zone)
            await asyncio.sleep(1)
            node = fault if fault == "rack-1" else await cluster.journal_leader()
            node = cluster.leader_of(fault) if fault in PROCESSES else node
            if fault.endswith("machine"):
                cluster.signal(node, signal.SIGKILL if fault == "machine" else signal.SIGSTOP)
            else:
                os.kill(cluster[node].pids()[fault], signal.SIGKILL)
            zone = "lab-b" if fault == "rack-1" else "lab-a"
            print(f"{fault:16}{await pause_s(client, zone):5.1f} s", flush=True)
            if fault == "machine":
                cluster[node].up()
            elif fault == "silent-machine":
                cluster.signal(node, signal.SIGCONT)
                await asyncio.sleep(5)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        cluster = RealCluster(Path(folder))
        try:
            cluster.follow("Start the nodes")
            cluster.follow("Add a worker")
            asyncio.run(measure(cluster, sys.argv[1:] or FAULTS))
            cluster["a"].assert_audit_is_clean()
        finally:
            cluster.close()
