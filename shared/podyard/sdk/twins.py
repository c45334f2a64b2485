"""Blocking calls with an `.aio` twin, and the inboxes in which either kind waits for replies."""

from collections.abc import Callable
from contextlib import suppress
from typing import Generic, ParamSpec, TypeVar

from podyard.sdk.protocol import Reply

P = ParamSpec("P")
_Blocking = TypeVar("_Blocking", covariant=True)
_Async = TypeVar("_Async", covariant=True)


class Twin(Generic[P, _Blocking, _Async]):
    """Call it to block, or call its `aio` from async code."""

    def __init__(self, blocking: Callable[P, _Blocking], aio: Callable[P, _Async]) -> None:
        self._blocking, self.aio = blocking, aio

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> _Blocking:
        return self._blocking(*args, **kwargs)


class AsyncInbox:
    """As `queue.SimpleQueue`, with a `get` to await. Any thread may `put`."""

    def __init__(self) -> None:
        import asyncio  # An instance starts sooner without it.

        self._loop = asyncio.get_running_loop()
        self._queue: asyncio.Queue[Reply] = asyncio.Queue()
        self.get, self.empty = self._queue.get, self._queue.empty

    def put(self, reply: Reply) -> None:
        with suppress(RuntimeError):  # The loop has closed, and nobody is waiting.
            self._loop.call_soon_threadsafe(self._queue.put_nowait, reply)
