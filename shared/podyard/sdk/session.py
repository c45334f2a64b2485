"""One run of an app, on the program's side. A thread of its own talks to the yard, so that calls,
timeouts and output go on whatever the program is doing."""

import asyncio
import secrets
import sys
import threading
from collections import defaultdict, deque
from collections.abc import Coroutine, Mapping
from concurrent.futures import Future
from contextlib import suppress
from itertools import count
from typing import Any

from podyard.base.errors import PodyardError
from podyard.client import Client, connect
from podyard.exception import InternalFailure, NotFoundError, RemoteError
from podyard.messages.replies import Job
from podyard.sdk import context, values
from podyard.sdk import protocol as p
from podyard.sdk.concurrency import concurrency_of
from podyard.sdk.concurrent_pool import ConcurrentPool
from podyard.sdk.definitions import Definition
from podyard.sdk.instance import Instance, Phase, Ticket
from podyard.sdk.pool import Pool
from podyard.sdk.reporting import Reporter

_CANCELLED = values.failure(RemoteError, "The call was cancelled.")
_OVER = values.failure(RemoteError, "The call was cancelled, because its app stopped running.")


class Session:
    """Only `new_id`, `send` and `close` are for other threads."""

    client: Client
    _loop: asyncio.AbstractEventLoop
    _tasks: asyncio.TaskGroup

    def __init__(self, definitions: Mapping[str, Definition], labels: Mapping[str, str]) -> None:
        self.run = secrets.token_hex(6)
        self.labels = {**labels, "run": self.run}
        self.reporter = Reporter(context.shows_output)
        self.jobs: dict[str, Job] = {}
        self.is_over = False
        self._definitions = definitions
        self._prefix, self._numbers = context.call_prefix(self.run), count(1)
        self._pools: dict[p.Target, Pool] = {}
        self._tickets: dict[str, Ticket] = {}
        self._spawned: dict[str, p.Ended] = {}
        self._unfetched: dict[str, Instance] = {}
        self._watchers: defaultdict[str, dict[str, p.Deliver]] = defaultdict(dict)
        self._over = _OVER

        self._inbox: deque[tuple[p.Request, p.Deliver | None]] = deque()
        self._handing_over = threading.RLock()
        self._woken = self._loop_is_gone = False
        self._ending, self._hurry = asyncio.Event(), asyncio.Event()
        self._closed = threading.Event()

        sys.modules.setdefault(context.MAIN, sys.modules["__main__"])
        opened: Future[None] = Future()
        threading.Thread(target=self._host, args=(opened,), name="podyard", daemon=True).start()
        opened.result()
        context.runs[self.run] = self

    def new_id(self) -> str:
        return f"{self._prefix}{next(self._numbers)}"

    def send(self, request: p.Request, deliver: p.Deliver | None = None) -> None:
        with self._handing_over:
            if self._loop_is_gone:
                self.handle(request, deliver)
                return
            self._inbox.append((request, deliver))
            if not self._woken:
                self._loop.call_soon_threadsafe(self._empty_inbox)
                self._woken = True

    def close(self) -> list[Job]:
        """Give back every instance, and wait for their charges. Ctrl-C stops them instead."""
        try:
            self._signal(self._ending)
            self._closed.wait()
        except KeyboardInterrupt:
            self._signal(self._hurry)
            self._closed.wait()
            raise
        finally:
            del context.runs[self.run]
        return list(self.jobs.values())

    def start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        return self._tasks.create_task(work)

    def handle(self, request: p.Request, deliver: p.Deliver | None) -> None:
        ticket = self._tickets.get(request.id)
        match request:
            case p.Call():
                self._take(request, deliver)
            case p.Watch() if deliver:
                self._watch(request, deliver)
            case p.Cancel() if ticket:
                self._pools[ticket.call.target].withdraw(ticket, request.terminate)
                self.finish(ticket, p.Ended(request.id, failure=_CANCELLED))
            case p.Read() if ticket and ticket.instance:
                ticket.instance.send(request)

    def finish(self, ticket: Ticket, ended: p.Ended) -> None:
        """The last word on a call."""
        if self._tickets.pop(ended.id, None) is None:
            return
        ticket.is_done = True
        if ticket.deliver:
            ticket.deliver(ended)
        if ticket.call.spawned:
            self._spawned[ended.id] = ended
            if ticket.kept_by:
                self._unfetched[ended.id] = ticket.kept_by
            if ended.kept == "no":
                self.reporter.not_kept(ended.id)
            for watch, deliver in self._watchers.pop(ended.id, {}).items():
                self._hand_over(ended, watch, deliver)
            if ended.failure and (pool := self._pools.get(ticket.call.target)):
                pool.keep(ended)

    def _take(self, call: p.Call, deliver: p.Deliver | None) -> None:
        ticket = self._tickets[call.id] = Ticket(call, deliver)
        definition = self._definitions.get(call.target.name)
        if self.is_over:
            self.finish(ticket, p.Ended(call.id, failure=self._over))
        elif definition is None:
            unknown = f"{call.target.name} is not a function of the app that is running."
            self.finish(ticket, p.Ended(call.id, failure=values.failure(NotFoundError, unknown)))
        else:
            if call.target not in self._pools:
                kind = ConcurrentPool if concurrency_of(definition.raw).most > 1 else Pool
                self._pools[call.target] = kind(self, definition, call.target.parameters)
            self._pools[call.target].add(ticket)

    def _watch(self, watch: p.Watch, deliver: p.Deliver) -> None:
        def give_up() -> None:
            if self._watchers.get(watch.call, {}).pop(watch.id, None):
                deliver(p.Unfinished(watch.id))

        if ended := self._spawned.get(watch.call):
            self._hand_over(ended, watch.id, deliver)
        elif watch.call in self._tickets:
            self._watchers[watch.call][watch.id] = deliver
            if watch.wait_s is not None:
                self._loop.call_later(watch.wait_s, give_up)
        else:
            unknown = f"The run {self.run} has spawned no call {watch.call}."
            deliver(p.Ended(watch.id, failure=values.failure(NotFoundError, unknown)))

    def _hand_over(self, ended: p.Ended, watch: str, deliver: p.Deliver) -> None:
        instance = self._unfetched.pop(ended.id, None)
        if instance and instance.phase == Phase.READY:
            instance.send(p.Fetched(ended.id))
            self.reporter.released()
        deliver(p.Ended(watch, ended.value, ended.failure))

    def _empty_inbox(self) -> None:
        with self._handing_over:
            requests, self._inbox, self._woken = self._inbox, deque(), False
        for request, deliver in requests:
            self.handle(request, deliver)

    def _signal(self, event: asyncio.Event) -> None:
        with suppress(RuntimeError):  # The loop has already ended.
            self._loop.call_soon_threadsafe(event.set)

    def _host(self, opened: Future[None]) -> None:
        try:
            asyncio.run(self._live(opened))
        except BaseException as error:
            if opened.done():
                raise
            opened.set_exception(
                values.as_exception(error) if isinstance(error, PodyardError) else error
            )
        finally:
            self._closed.set()

    async def _live(self, opened: Future[None]) -> None:
        self._loop = asyncio.get_running_loop()
        try:
            async with connect() as self.client:
                async with asyncio.TaskGroup() as self._tasks:
                    opened.set_result(None)
                    await self._ending.wait()
                    spawned = sum(ticket.call.spawned for ticket in self._tickets.values())
                    self.reporter.abandoned(spawned)
                    self._end()
                    hurry = asyncio.create_task(self._stop_when_hurried())
                hurry.cancel()
            self.reporter.summarise(list(self.jobs.values()))
        except Exception as error:  # Nobody must be left waiting for ever.
            self._over = values.failure(InternalFailure, f"The app's own thread failed: {error!r}")
            raise
        finally:
            with self._handing_over:
                self._end()
                self._empty_inbox()
                self._loop_is_gone = True

    def _end(self) -> None:
        self.is_over = True
        for ticket in list(self._tickets.values()):
            self.finish(ticket, p.Ended(ticket.call.id, failure=self._over))
        for pool in self._pools.values():
            pool.close()

    async def _stop_when_hurried(self) -> None:
        await self._hurry.wait()
        for pool in self._pools.values():
            pool.stop()
