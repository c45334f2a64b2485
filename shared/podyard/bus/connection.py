"""A connection to the bus, and typed requests over it."""

import asyncio
import base64
import math
import random
import re
import ssl
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import cache
from typing import Any
from urllib.parse import urlparse

import msgspec
import nats.errors
from nats.aio.client import Client as Nats
from nats.aio.msg import Msg

from podyard.base.errors import Code, PodyardError
from podyard.base.retries import retry
from podyard.base.sockets import is_loopback
from podyard.base.units import format_size
from podyard.bus import tls
from podyard.bus.credentials import INBOX_HEADER, Credentials
from podyard.messages.api import Endpoint, Q, R

PATIENCE_S = 30.0
"""How long a request is tried again while a service or the bus restarts."""

TRANSIENT = (nats.errors.Error, TimeoutError, OSError)
"""What a call into nats-py raises while the bus is away. The call may still have taken effect."""

_TRY_S = 5.0
_WORTH_A_RETRY = frozenset({Code.UNAVAILABLE, Code.RATE_LIMITED})

# OpenSSL's reasons for refusing a certificate.
_OTHER_NAME = frozenset({62, 64})
_OTHER_AUTHORITY = frozenset({18, 19, 20, 21})

_SILENCE_S = 4.0
"""A connection whose requests have failed for this long tries the next node."""
_SHORTEST_STAY_S = 3.0
_JETSTREAM_API = "$JS.API."
_CONSUMER_API = "$JS.API.CONSUMER."
_JETSTREAM_UNAVAILABLE = re.compile(rb'\{"type":"[\w.]+","error":\{"code":503\b')


class _Refusal(msgspec.Struct):
    error: dict[str, Any]


class _Nats(Nats):
    """Leaves a node at which requests go unanswered.

    A node that is cut from its peers still answers pings, so nats-py would stay there. Every
    request passes through here, whether it is for a service or for JetStream.
    """

    def __init__(self, nodes: int) -> None:
        super().__init__()
        self._has_other_nodes = nodes > 1
        self._arrived_at = time.monotonic()
        self._in_touch_at = self._arrived_at
        """When this node last gave an answer that a node on its own could not."""
        self._failing_since: dict[str, float] = {}

    async def try_next_node(self) -> None:
        if self._has_other_nodes and time.monotonic() - self._arrived_at >= _SHORTEST_STAY_S:
            await self.force_reconnect()

    async def request(self, subject: str, *arguments: Any, **options: Any) -> Msg:
        sent_at = time.monotonic()
        try:
            reply = await super().request(subject, *arguments, **options)
        except (nats.errors.TimeoutError, nats.errors.NoRespondersError):
            await self._note_failure(subject, sent_at)
            raise
        if not subject.startswith(_JETSTREAM_API):
            self._note_in_touch()
        elif _JETSTREAM_UNAVAILABLE.match(reply.data):
            await self._note_failure(subject, sent_at)
        else:  # A node that has just been cut off still answers reads of the streams that it led.
            self._failing_since.pop(subject, None)
        return reply

    def _note_in_touch(self) -> None:
        self._in_touch_at = time.monotonic()
        self._failing_since.clear()

    async def _note_failure(self, subject: str, sent_at: float) -> None:
        if subject.startswith(_CONSUMER_API):
            return  # While any node is away, these may fail at every node.
        since = self._failing_since.setdefault(subject, sent_at)
        if time.monotonic() - max(since, self._in_touch_at, self._arrived_at) >= _SILENCE_S:
            await self.try_next_node()

    async def _attempt_reconnect(self) -> None:
        """nats-py first closes the old connection in good order, which takes half a minute if the
        machine at its other end has died."""
        if writer := getattr(self._transport, "_io_writer", None):
            writer.transport.abort()
        self._arrived_at = math.inf  # nats-py says that it is connected before it has finished.
        await super()._attempt_reconnect()
        self._arrived_at = time.monotonic()
        self._failing_since.clear()


class Bus:
    """Fails at once if nothing is listening; once open, it reconnects for ever."""

    def __init__(self, url: str) -> None:
        self.url = url
        self.nodes = [node.strip() for node in url.split(",")]
        self.nats = _Nats(len(self.nodes))
        self.reconnects = 0
        self._inbox = ""

    @classmethod
    async def open(cls, url: str, credentials: Credentials, name: str) -> "Bus":
        bus = cls(url)
        bus._inbox = credentials.inbox

        async def count_reconnect() -> None:
            bus.reconnects += 1

        async def ignore(_: Exception) -> None:
            """Each caller sees its own failure; nats-py would print them all."""

        try:
            await bus.nats.connect(
                random.sample(bus.nodes, len(bus.nodes)),
                dont_randomize=True,  # So the node that has just failed is the last to be tried.
                name=name,
                tls=tls.client_context(bus.nodes, credentials.ca),
                inbox_prefix=bus._inbox,
                user_jwt_cb=credentials.jwt.encode,
                signature_cb=lambda nonce: base64.b64encode(credentials.key.sign(nonce.encode())),
                allow_reconnect=False,
                max_reconnect_attempts=1,
                reconnect_time_wait=0,
                # A machine that dies closes no socket. With another node to go to, go soon.
                ping_interval=1 if len(bus.nodes) > 1 else 5,
                max_outstanding_pings=3,
                pending_size=32 * 2**20,
                reconnected_cb=count_reconnect,
                error_cb=ignore,
            )
        except TRANSIENT as error:
            raise _unreachable(url, error) from None
        # Given to `connect`, these would make it wait for ever for a yard that is not running.
        bus.nats.options.update(
            allow_reconnect=True, max_reconnect_attempts=-1, reconnect_time_wait=0.1
        )
        return bus

    def hosts(self) -> set[str]:
        """The names or addresses of the nodes: those that were given, and those that they told."""
        # nats-py forgets a node that was down at the first connection.
        servers = [*map(urlparse, self.nodes), *self.nats.servers]
        return {server.hostname for server in servers if server.hostname}

    async def close(self) -> None:
        # If it is cancelled, nats-py reports that it closed, and leaves the socket open.
        await asyncio.shield(_tidy_up(self.nats.close()))

    async def __aenter__(self) -> "Bus":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def try_next_node(self) -> None:
        """Start to move to the next node, because this one seems cut off from the rest.

        It returns at once, and may be called as often as you like: it does nothing with one node,
        during a move, or for 3 s after one. Subscriptions move too, but miss what is sent on the
        way. Requests that go unanswered call it themselves, those to JetStream included.
        """
        await self.nats.try_next_node()

    async def subscribe(
        self, subject: str, receive: Callable[[Msg], Awaitable[None]]
    ) -> Callable[[], Awaitable[None]]:
        """Hear a subject until the function that this returns is called."""
        subscription = await self.nats.subscribe(subject, cb=receive)

        return lambda: asyncio.shield(_tidy_up(subscription.unsubscribe()))

    async def send(self, subject: str, data: bytes) -> None:
        """Publish something that may be lost: a reply that is asked for again, or a hint."""
        try:
            await self.nats.publish(subject, data)
        except TRANSIENT:
            return

    async def ask(
        self,
        endpoint: Endpoint[Q, R],
        request: Q,
        patience_s: float = PATIENCE_S,
        *,
        subject: str | None = None,
    ) -> R:
        """A request's reply. It may be sent more than once, so it must be safe to repeat."""
        data = encode(request)
        if len(data) > self.nats.max_payload:
            raise PodyardError(
                Code.TOO_LARGE,
                f"The request is {format_size(len(data))}, too large for the bus. "
                "Upload large arrays as files.",
            )

        headers = {INBOX_HEADER: self._inbox} if endpoint.private else None

        async def attempt() -> R:
            try:
                reply = await self.nats.request(
                    subject or endpoint.subject, data, timeout=_TRY_S, headers=headers
                )
            except nats.errors.ConnectionClosedError as error:
                raise _unreachable(self.url, self.nats.last_error or error) from None
            return decode_reply(reply.data, endpoint.reply)

        try:
            return await retry(attempt, when=_may_pass, first_pause_s=0.02, patience_s=patience_s)
        except TRANSIENT:
            raise self._silence(endpoint, patience_s) from None

    def _silence(self, endpoint: Endpoint[Any, Any], patience_s: float) -> PodyardError:
        if not (self.nats.is_connected or _is_on_this_machine(self.url)):
            return _no_answer(self.url)
        if not self.nats.is_connected:
            return PodyardError(
                Code.NOT_RUNNING, f"The yard at {self.url} has stopped. Start it with `podyard up`."
            )
        return PodyardError(
            Code.UNAVAILABLE,
            f"No service answered {endpoint.subject} within {patience_s:g} s. "
            "The operator can see why with `podyard admin ps` and `podyard admin logs`.",
        )


def encode(message: object) -> bytes:
    try:
        return msgspec.json.encode(message)
    except UnicodeEncodeError as error:
        raise PodyardError(Code.BAD_REQUEST, f"{error.object!r} is not valid text.") from None


def _may_pass(error: Exception) -> bool:
    if isinstance(error, PodyardError):
        return error.code in _WORTH_A_RETRY
    return isinstance(error, TRANSIENT)


@cache
def _decoder(kind: Any) -> Callable[[bytes], Any]:
    return msgspec.json.Decoder(kind).decode


def decode_reply(data: bytes, kind: type[R]) -> R:
    if data.startswith(b'{"error":'):
        error = _decoder(_Refusal)(data).error
        raise PodyardError(error["code"], error["message"])
    reply: R = _decoder(kind)(data)  # type: ignore[arg-type]
    return reply


def _unreachable(url: str, error: Exception) -> PodyardError:
    if isinstance(error, ssl.SSLCertVerificationError):
        if "tls://" not in url:
            why = "it requires TLS, so use tls://"
        elif error.verify_code in _OTHER_NAME:
            why = "its certificate is for another name. Use the one that its operator gave it"
        elif error.verify_code in _OTHER_AUTHORITY:
            why = "another authority signed its certificate. Check the address and the file"
        else:
            why = error.verify_message
        return PodyardError(
            Code.FORBIDDEN, f"The bus at {url} is not known to be these credentials' yard: {why}."
        )
    if isinstance(error, nats.errors.SecureConnWantedError):
        return PodyardError(Code.BAD_REQUEST, f"The bus at {url} offers no TLS.")
    if "auth" in str(error).lower():
        return PodyardError(
            Code.FORBIDDEN,
            f"The yard at {url} refused these credentials: they are another yard's, "
            "or their user was removed, or renewed and given a new file.",
        )
    if not _is_on_this_machine(url):
        return _no_answer(url)
    return PodyardError(
        Code.NOT_RUNNING, f"No yard is running at {url}. Start one with `podyard up`."
    )


def _no_answer(url: str) -> PodyardError:
    return PodyardError(
        Code.NOT_RUNNING,
        f"No yard answers at {url}. Check the address, and that you are on its network. "
        "If both are right, it may be down.",
    )


def _is_on_this_machine(url: str) -> bool:
    nodes = (node.strip().rpartition("://")[2] for node in url.split(","))
    return all(is_loopback(urlparse(f"//{node}").hostname or "") for node in nodes)


async def _tidy_up(step: Awaitable[None]) -> None:
    """A bus that is gone is not waited for. This is plain asyncio, which commands load faster."""
    with suppress(TimeoutError, *TRANSIENT):
        await asyncio.wait_for(step, 2)
