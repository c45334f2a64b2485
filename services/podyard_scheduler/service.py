"""The scheduler's process."""

import secrets
import sqlite3
import time
from contextlib import suppress
from functools import partial

import anyio

from podyard.base.clock import Clock
from podyard.base.home import Home
from podyard.bus.connection import TRANSIENT, Bus
from podyard.bus.vault import Vault
from podyard.domain.sealing import Sealer
from podyard.messages import work
from podyard.runtime.leader import Leader
from podyard.runtime.service import Service
from podyard_scheduler.core import Scheduler, SchedulerState
from podyard_scheduler.storage.surveyor import Surveyor
from podyard_scheduler.storage.sweeper import Sweeper

_TICK_PATIENCE_S = 10.0


async def serve(home: Home) -> None:
    sealer: Sealer

    async def open_the_vault(bus: Bus) -> None:
        nonlocal sealer
        sealer = await Vault.of(bus, home).sealer()

    def build(state: SchedulerState, history: sqlite3.Connection) -> Scheduler:
        return Scheduler(
            state,
            history,
            entropy=secrets.token_bytes,
            sealer=sealer,
            stopwatch=time.thread_time,
            skipped=Clock(home.clock).skipped,
        )

    await Service(home, "scheduler", Scheduler, build, partial(_duties, home), open_the_vault).run()


async def _duties(home: Home, leader: Leader[Scheduler]) -> None:
    leader.tasks.start_soon(_tick, leader.bus)
    await Sweeper(leader, home).start()
    await Surveyor(leader, home).start()


async def _tick(bus: Bus) -> None:
    """Each waits for the last to come back, or they would pile up in an outage and come at once."""
    while True:
        await anyio.sleep(1)
        if bus.nats.is_connected:
            with suppress(*TRANSIENT):
                await bus.nats.request(work.TICK.subject, b"{}", timeout=_TICK_PATIENCE_S)
