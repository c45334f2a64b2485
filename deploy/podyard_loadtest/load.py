"""Drives a yard of its own through the tenants' interface, one request a job."""

import asyncio
import math
import time
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass
from typing import Literal

import msgspec

import podyard
from podyard.client import Client
from podyard.messages.facts import State
from podyard.messages.requests import AddCredit, JobRequest
from podyard.messages.tasks import Array, Command, Matmul, Sleep
from podyard_launcher import admin, yard
from podyard_launcher.nats_server import Say

TaskName = Literal["matmul", "sleep", "command"]

_LIMIT_S = 60
_FLEET = """
[prices]
l4 = { hourly = "4.55", billed_by = "second" }

[[blocks]]
name = "load"
zone = "load-a"
machine = "g6.48xlarge"
hosts = 128
"""


@dataclass(frozen=True)
class Load:
    jobs: int
    task: TaskName = "matmul"
    orgs: int = 1
    in_flight: int = 512


class Results(msgspec.Struct):
    jobs: int
    completed: int
    """Succeeded, charged and certified."""
    jobs_per_s: float
    p50_ms: float | None
    p99_ms: float | None
    audit_ok: bool
    problems: list[str]


async def run_load(load: Load, say: Say, on_job: Callable[[], None]) -> Results:
    async with AsyncExitStack() as stack:
        home = (await stack.enter_async_context(yard.throwaway(say, _FLEET))).home
        operator = await stack.enter_async_context(admin.operate(home))
        clients = []
        for number in range(load.orgs):
            org = f"load-{number + 1}"
            creds = await operator.add_org(org)
            await operator.credit(AddCredit(org, 10 * (load.jobs + load.in_flight), "load"))
            client = podyard.connect(url=operator.bus.url, creds=creds)
            clients.append(await stack.enter_async_context(client))

        latencies_s: list[float] = []
        problems: list[str] = []
        numbers = iter(range(load.jobs))

        async def one_after_another(client: Client) -> None:
            for number in numbers:
                sent = time.perf_counter()
                try:
                    job = await client.wait(await client.submit(_request(load.task, number)))
                    if job.state == State.SUCCEEDED and job.certified:
                        latencies_s.append(time.perf_counter() - sent)
                    else:
                        problems.append(f"{job.id} {job.state}: {job.reason}")
                except podyard.PodyardError as refusal:
                    problems.append(refusal.message)
                on_job()

        began = time.perf_counter()
        async with asyncio.TaskGroup() as tasks:
            for lane in range(load.in_flight):
                tasks.create_task(one_after_another(clients[lane % load.orgs]))
        took_s = time.perf_counter() - began
        audit = await operator.audit()

    latencies_s.sort()
    return Results(
        jobs=load.jobs,
        completed=len(latencies_s),
        jobs_per_s=round(len(latencies_s) / took_s, 1),
        p50_ms=_percentile_ms(latencies_s, 50),
        p99_ms=_percentile_ms(latencies_s, 99),
        audit_ok=audit.ok,
        problems=(audit.problems + problems)[:100],
    )


def _request(task: TaskName, number: int) -> JobRequest:
    if task == "command":
        return JobRequest(Command(argv=("true",)), "l4", limit_s=_LIMIT_S)
    a, b = (Array(shape=(16, 16), seed=2 * number + side) for side in (0, 1))
    return JobRequest(Matmul(a, b) if task == "matmul" else Sleep(0), "l4", limit_s=_LIMIT_S)


def _percentile_ms(ordered_s: list[float], percent: int) -> float | None:
    """By nearest rank."""
    if not ordered_s:
        return None
    return round(1000 * ordered_s[math.ceil(len(ordered_s) * percent / 100) - 1], 2)
