"""JetStream calls that outlast an outage of the bus."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

import anyio
import nats.errors
import structlog
from nats.js import JetStreamContext
from nats.js.api import Header, RawStreamMsg, StreamConfig
from nats.js.errors import APIError, NotFoundError

from podyard.bus.connection import TRANSIENT, Bus

_T = TypeVar("_T")
_WRONG_LAST_SEQUENCE = 10071
_TIMEOUT_S = 3.0

log = structlog.get_logger()


class Fenced(Exception):
    """Another process has written in this one's place."""


def jetstream(bus: Bus) -> JetStreamContext:
    return bus.nats.jetstream(timeout=_TIMEOUT_S)


async def persist(call: Callable[[], Awaitable[_T]]) -> _T:
    """Repeat a call until the bus answers it. "Not found" is an answer."""
    failures = 0
    while True:
        try:
            return await call()
        except (NotFoundError, nats.errors.ConnectionClosedError, nats.errors.MaxPayloadError):
            raise
        except TRANSIENT as error:
            failures += 1
            if failures.bit_count() == 1 and failures > 1:
                log.warning("waiting for the bus", tries=failures, error=str(error))
            await anyio.sleep(min(0.05 * failures, 0.5))


class Stream:
    def __init__(self, bus: Bus, name: str) -> None:
        self.name = name
        self.js = jetstream(bus)

    async def ensure(self, config: StreamConfig) -> None:
        """Create the stream, unless it exists. An existing one keeps its settings."""

        async def attempt() -> None:
            try:
                await self.js.stream_info(self.name)
            except NotFoundError:
                await self.js.add_stream(config)

        await persist(attempt)

    async def last_seq(self) -> int:
        return (await persist(lambda: self.js.stream_info(self.name))).state.last_seq

    async def at(self, seq: int) -> RawStreamMsg | None:
        return await _found(lambda: self.js.get_msg(self.name, seq))

    async def last_on(self, subject: str) -> RawStreamMsg | None:
        return await _found(lambda: self.js.get_last_msg(self.name, subject))

    async def next_on(self, subject: str, after: int) -> RawStreamMsg | None:
        """The subject's first message past `after`, in a stream that allows direct reads."""
        return await _found(
            lambda: self.js.get_msg(self.name, after + 1, subject, direct=True, next=True)
        )

    async def append(self, subject: str, data: bytes, after: int) -> int:
        """Store `data` exactly once, if the subject's last message is still number `after`."""
        fence = {Header.EXPECTED_LAST_SUBJECT_SEQUENCE.value: str(after)}

        async def attempt() -> int:
            try:
                return (await self.js.publish(subject, data, headers=fence)).seq
            except APIError as error:
                if error.err_code != _WRONG_LAST_SEQUENCE:
                    raise
            # A publish that timed out may have been stored, and then we are our own rival.
            last = await self.last_on(subject)
            if last and last.seq and last.data == data:
                return last.seq
            raise Fenced(subject)

        return await persist(attempt)


async def _found(call: Callable[[], Awaitable[_T]]) -> _T | None:
    try:
        return await persist(call)
    except NotFoundError:
        return None
