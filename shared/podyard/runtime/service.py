"""The life of a service's process: load, follow the journal, take over, lead, and reload."""

import asyncio
import math
import sqlite3
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import AsyncExitStack, closing
from functools import partial
from typing import Any, Generic

import anyio
import anyio.abc
import structlog

from podyard.base.clock import Clock
from podyard.base.home import Home
from podyard.bus.connection import Bus
from podyard.bus.credentials import Credentials
from podyard.bus.jetstream import Fenced
from podyard.domain.faults import is_damage, is_full
from podyard.journal.draft import Draft
from podyard.journal.reader import Reader
from podyard.journal.replica import C, Replica
from podyard.journal.stream import Journal
from podyard.messages import api
from podyard.messages.api import Caller
from podyard.messages.replies import Done
from podyard.messages.requests import Nothing
from podyard.runtime.collector import collect_seldom, collect_young
from podyard.runtime.intake import DiskReserve
from podyard.runtime.leader import HalfChanged, Leader, commit
from podyard.runtime.lease import Lease
from podyard.runtime.process import join_bus, stop_signal
from podyard.runtime.server import Server
from podyard.runtime.slots import Slot
from podyard.runtime.store import Store
from podyard.runtime.view import View

_SAVE_EVERY_S = 2.0

log = structlog.get_logger()


class Service(Generic[C]):
    """Runs a core as `writer` until SIGTERM or SIGINT.

    `duties` is called each time that this process starts to lead, to start the service's own tasks.
    `always` runs from each load to the next, in a standby too.
    `first` is called once, with the bus. In it one service makes the streams, for which all wait.
    """

    def __init__(
        self,
        home: Home,
        writer: str,
        kind: type[C],
        build: Callable[[Any, sqlite3.Connection], C] | None = None,
        duties: Callable[[Leader[C]], Awaitable[None]] | None = None,
        first: Callable[[Bus], Awaitable[None]] | None = None,
        always: Callable[[View[C]], Coroutine[Any, Any, None]] | None = None,
    ) -> None:
        self._first, self._always = first, always
        self._home, self._writer, self._duties = home, writer, duties
        self._state_type, self._build = kind.state_type, build or kind
        self._save_due, self._saved_head, self._tidy_wanted = 0.0, 0, False
        self._clock = Clock(home.clock)

    async def run(self) -> None:
        collect_seldom()
        asked_to_stop = stop_signal()
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._live)
            await asked_to_stop.wait()
            tasks.cancel_scope.cancel()
        log.info("stopped")

    async def _live(self) -> None:
        credentials = Credentials.load(self._home.process_creds(self._writer))
        async with await join_bus(self._home, credentials, self._writer) as bus:
            if self._first:
                await self._first(bus)
            journal = Journal(bus)
            await journal.until_founded()
            with (
                closing(Slot(self._home.state, self._writer)) as slot,
                closing(Store(slot.state_file)) as store,
            ):
                await self._serve(
                    journal, store, await Lease.open(bus, self._writer, slot.identity)
                )

    async def _serve(self, journal: Journal, store: Store, lease: Lease) -> None:
        try:
            while True:
                try:
                    await self._term(journal, store, lease)
                except* Fenced:
                    log.warning("another process leads now; reloading")
                except* HalfChanged:
                    log.warning("reloading after a failure in the middle of a change")
                except* sqlite3.DatabaseError as errors:
                    if errors.subgroup(is_damage):
                        log.warning("the state file is damaged; rebuilding it from the journal")
                        store.discard()
                    elif errors.subgroup(is_full):
                        log.warning("the disk is full; reloading")
                        await anyio.sleep(1)
                    else:
                        raise
        finally:
            if journal.bus.nats.is_connected:
                await lease.release()

    async def _term(self, journal: Journal, store: Store, lease: Lease) -> None:
        replica = await self._load(journal, store)
        resumed_at, wake = replica.cursor, asyncio.Event()
        reader = Reader(journal.stream, replica.cursor, wake.set, replica.core.ignores)

        async def follow_through(seq: float) -> None:
            while True:
                wake.clear()
                for item in reader.drain():
                    replica.follow(*item)
                replica.core.announce()  # What a follower learns is old news.
                self._save_if_due(store, replica)
                if replica.cursor >= seq:
                    return
                await wake.wait()

        async with AsyncExitStack() as cleanup, anyio.create_task_group() as tasks:
            tasks.start_soon(reader.run)
            await follow_through(await journal.last_seq())
            if self._always:
                tasks.start_soon(self._always, View(journal, replica, self._clock))
            while not await lease.claim():
                with anyio.move_on_after(0.2):
                    await (follow_through(math.inf) if self._always else anyio.sleep_forever())
                await follow_through(await journal.last_seq())
            tasks.start_soon(lease.keep)

            # An empty entry fences the last leader, so that nothing of its can land after ours.
            await follow_through(await journal.last_seq())
            if replica.position.stamp or not replica.cursor:  # Else it is new, and knows no past.
                self._clock.recall(replica.position.stamp or self._clock.now())
            fence = await journal.fence(replica.position.own)
            await commit(journal, replica, Draft(replica, self._clock.now()), fence)
            await follow_through(replica.position.own)
            replica.take_over()
            replica.core.term = replica.position.own
            log.info("leading", journal=replica.cursor, resumed_at=resumed_at)

            disk = DiskReserve(self._home.bus)
            server = Server(journal.bus, tasks, cleanup, lambda: replica.core.limits, disk)
            leader = Leader(journal, replica, reader, wake, tasks, server, self._clock)
            try:
                await leader.answer(api.checkpoint(self._writer), partial(self._save_now, leader))
                if self._duties:
                    await self._duties(leader)
                await leader.run(lambda: self._save_if_due(store, replica))
            except asyncio.CancelledError:
                if leader.in_step:
                    store.save(replica)
                raise

    async def _load(self, journal: Journal, store: Store) -> Replica[C]:
        state, position = store.load(self._state_type)
        if position.head and await journal.id_at(position.head) != position.head_id:
            log.warning("the state file is of another journal; rebuilding it")
            store.discard()
            state, position = store.load(self._state_type)
        return Replica(self._build(state, store.db), self._writer, position)

    async def _save_now(self, leader: Leader[C], _: Caller, __: Nothing) -> Done:
        """The loop saves between two turns, and so before it is through with the second."""
        await leader.mark()
        self._tidy_wanted = True
        await leader.commit()
        await leader.commit()
        return Done()

    def _save_if_due(self, store: Store, replica: Replica[C]) -> None:
        began = time.monotonic()
        has_news = replica.position.head != self._saved_head
        if self._tidy_wanted or (has_news and began >= self._save_due):
            store.save(replica, tidy=self._tidy_wanted)
            collect_young()
            # A large fleet makes a large checkpoint, which then gets a twentieth of the time.
            self._save_due = began + max(_SAVE_EVERY_S, 20 * (time.monotonic() - began))
            self._saved_head, self._tidy_wanted = replica.position.head, False
