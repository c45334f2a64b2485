"""The one loop: take what has arrived, run the core, commit one entry, and only then reply.

Batches form by themselves under load, and an idle yard waits on no timer.
"""

import asyncio
import secrets
import time
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from typing import Any, Generic

import structlog
from anyio.abc import TaskGroup
from nats.aio.msg import Msg

from podyard import logs
from podyard.bus.calls import INTERNAL, Call, encode_reply
from podyard.bus.core import Afterwards
from podyard.bus.intake import DiskReserve, Rates, Waiting
from podyard.bus.journal import Journal, Reader
from podyard.bus.replica import C, Draft, Replica
from podyard.bus.store import is_damage
from podyard.bus.streams import Fenced
from podyard.errors import Code, PodyardError
from podyard.messages import api
from podyard.messages.api import Caller, Endpoint, Q, R
from podyard.messages.events import Event
from podyard.messages.replies import Pong

_MAX_IN_A_TURN = 2_000
_OWN_FAULT = frozenset({Code.BAD_REQUEST, Code.UNKNOWN_GPU, Code.BAD_SHAPE, Code.QUEUE_FULL})
"""Refusals that no entry on its way here could change."""

log = structlog.get_logger()


class Spoiled(Exception):
    """A handler failed between its events, so the state must be loaded afresh."""


class Leader(Generic[C]):
    """Drives a core for as long as this process leads, and is how a service's own tasks reach it.

    Those tasks run in `tasks`, and are cancelled when the term ends.
    """

    def __init__(
        self,
        journal: Journal,
        replica: Replica[C],
        reader: Reader,
        wake: asyncio.Event,
        tasks: TaskGroup,
        cleanup: AsyncExitStack,
        disk: DiskReserve,
    ) -> None:
        self.bus = journal.bus
        self.core = replica.core
        self.tasks = tasks
        self.watchers: list[Callable[[Event], None]] = []
        """Called with every event that the core takes, anyone's, once it is applied and durable."""
        self.farewell: Callable[[], Awaitable[None]] | None = None
        """Awaited when the process is asked to stop, while the loop still runs."""
        self.ready = True
        """A service with more to do before it can work clears this, and pings wait."""
        self.in_step = True
        """The state holds nothing that the journal lacks."""
        self._journal, self._replica, self._reader = journal, replica, reader
        self._wake, self._cleanup = wake, cleanup
        self._handlers = {api.ping(replica.writer): self._ping, **self.core.handlers()}
        self._rates, self._disk, self._calls = Rates(), disk, Waiting()
        self._proposals: deque[tuple[Event, asyncio.Future[None]]] = deque()
        self._refused: list[Call] = []

    def commit(self, event: Event) -> Awaitable[None]:
        """Put an event in the next entry. Awaiting the result waits until it is durable."""
        durable = asyncio.get_running_loop().create_future()
        self._proposals.append((event, durable))
        self._wake.set()
        return durable

    async def catch_up(self) -> None:
        """Wait until the core has applied all that the journal holds now."""
        target = await self._journal.last_seq()
        while self._replica.cursor < target:
            await asyncio.sleep(0.002)

    async def answer(
        self, endpoint: Endpoint[Q, R], handler: Callable[[Caller, Q], Awaitable[R]]
    ) -> None:
        """Answer an endpoint that needs I/O, each request in a task of its own."""

        async def respond(call: Call) -> None:
            reply: object
            try:
                reply = await handler(call.caller, call.request)
            except PodyardError as refusal:
                reply = refusal
            except Exception as error:
                reply = _failure(call, error)
            await self._reply(call.reply_to, encode_reply(reply))

        await self._listen(endpoint, lambda call: self.tasks.start_soon(respond, call))

    async def run(self, between_turns: Callable[[], None]) -> None:
        for endpoint in self._handlers:
            await self._listen(endpoint, self._calls.admit)
        timer = None
        while True:
            await self._turn()
            between_turns()
            if timer:
                timer.cancel()
            if (deadline := self.core.next_deadline()) is not None:
                # Capped, because the wall clock may step while the timer's own does not.
                delay_s = min(deadline - time.time(), 1.0)
                timer = asyncio.get_running_loop().call_later(delay_s, self._wake.set)
            await (asyncio.sleep(0) if self._wake.is_set() else self._wake.wait())
            self._wake.clear()

    def _ping(self, *_: object) -> Pong:
        if not self.ready:
            raise PodyardError(Code.UNAVAILABLE, f"{self._replica.writer} is still starting.")
        return Pong(self._replica.cursor)

    async def _turn(self) -> None:
        self._absorb()
        self.in_step = False
        draft = self._replica.draft(time.time())
        waiting = []
        while self._proposals and not draft.full:
            event, durable = self._proposals.popleft()
            draft.add(event)
            waiting.append(durable)
        replies = await self._handle_calls(draft)
        draft.decide()
        made = [(to, r if isinstance(r, bytes) else encode_reply(r.reply())) for to, r in replies]
        if draft.events or self._replica.owes_a_mark:
            await commit(self._journal, self._replica, draft)
        self.in_step = True

        if draft.events:
            logs.write_all((type(event).__name__, event.summary()) for event in draft.events)
            self._tell_watchers(draft.events)
        for durable in waiting:
            if not durable.done():
                durable.set_result(None)
        for subject, data in made:
            await self._reply(subject, data)
        for subject, message in self.core.announce():
            await self.bus.send(subject, encode_reply(message))
        if self._refused:
            self.tasks.start_soon(self._try_again, self._refused)
            self._refused = []
        if draft.full or self._calls or self._proposals:
            self._wake.set()

    def _absorb(self) -> None:
        for seq, entry in self._reader.drain():
            if not self._replica.absorb(seq, entry):
                raise Fenced(entry.writer)
            if entry.writer != self._replica.writer:
                self._tell_watchers(entry.events)

    def _tell_watchers(self, events: list[Event]) -> None:
        for watcher in self.watchers:
            for event in events:
                watcher(event)

    async def _handle_calls(self, draft: Draft) -> list[tuple[str, bytes | Afterwards[object]]]:
        replies: list[tuple[str, bytes | Afterwards[object]]] = []
        while self._calls and not draft.half_full and len(replies) < _MAX_IN_A_TURN:
            call, events_before = self._calls.take(), len(draft.events)
            try:
                reply = draft.answer(self._handlers[call.endpoint], call.caller, call.request)
            except Exception as error:
                if len(draft.events) > events_before:
                    await self._reply(call.reply_to, encode_reply(_failure(call, error)))
                    raise Spoiled from error
                reply = error if isinstance(error, PodyardError) else _failure(call, error)
            if (
                isinstance(reply, PodyardError)
                and not call.refusal
                and reply.code not in _OWN_FAULT
            ):
                call.refusal = reply
                self._refused.append(call)
            elif isinstance(reply, Afterwards):
                replies.append((call.reply_to, reply))
            else:
                replies.append((call.reply_to, encode_reply(reply)))
        return replies

    async def _try_again(self, calls: list[Call]) -> None:
        """A request can overtake the entry that allows it, such as a top-up that its sender has
        already seen acknowledged. So a refusal stands only once the core has caught up."""
        await self.catch_up()
        for call in calls:
            self._calls.add(call)
        self._wake.set()

    async def _listen(self, endpoint: Endpoint[Any, Any], accept: Callable[[Call], object]) -> None:
        async def receive(message: Msg) -> None:
            try:
                limits = self.core.limits
                if endpoint.role:  # Before the body is read, so that a refusal costs little.
                    self._rates.admit(message.subject.split(".", 2)[1], limits)
                call = Call.read(endpoint, message, limits)
                if endpoint.new_work:
                    self._disk.admit(limits)
                accept(call)
                self._wake.set()
            except PodyardError as refusal:
                await self._reply(message.reply, encode_reply(refusal))

        # No queue group: a frozen leader in one would go on swallowing requests.
        self._cleanup.push_async_callback(await self.bus.subscribe(endpoint.served_at, receive))
        if endpoint.role:
            relayed = endpoint.relayed("*", "*", "*")
            self._cleanup.push_async_callback(await self.bus.subscribe(relayed, receive))

    async def _reply(self, subject: str, data: bytes) -> None:
        if subject:
            await self.bus.send(subject, data)


async def commit(journal: Journal, replica: Replica[Any], draft: Draft) -> None:
    entry_id = secrets.token_hex(8)
    seq = await journal.append(replica.writer, draft.seal(entry_id), replica.position.own)
    replica.committed(seq, entry_id, draft.now)


def _failure(call: Call, error: Exception) -> PodyardError:
    if is_damage(error):
        raise error
    log.error("request failed", request=call.endpoint.name, org=call.caller.org, exc_info=error)
    return INTERNAL
