"""Waiting for one call: its result, a generator's values, or a spawned call's handle."""

import re
from collections.abc import AsyncIterator, Coroutine, Iterator
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

from podyard.exception import InvalidError
from podyard.sdk import context, values
from podyard.sdk.lacking import no_attribute
from podyard.sdk.protocol import (
    GENERATOR_WINDOW,
    Call,
    Cancel,
    Ended,
    Line,
    Read,
    Reply,
    Watch,
    Yielded,
)
from podyard.sdk.twins import AsyncInbox, Twin

R = TypeVar("R", covariant=True)


def ask(line: Line, request: Call | Watch) -> Any:
    """The result. Giving up on it, as Ctrl-C does, cancels the request."""
    inbox: SimpleQueue[Reply] = SimpleQueue()
    try:
        line.send(request, inbox.put)
        reply = inbox.get()
    except BaseException:
        line.send(Cancel(request.id))
        raise
    return _result(reply)


async def ask_async(line: Line, request: Call | Watch) -> Any:
    inbox = AsyncInbox()
    try:
        line.send(request, inbox.put)
        reply = await inbox.get()
    except BaseException:
        line.send(Cancel(request.id))
        raise
    return _result(reply)


def _result(reply: Reply) -> Any:
    if not isinstance(reply, Ended):
        raise TimeoutError("The call has not ended yet.")
    return values.result_of(reply)


def iterate(line: Line, call: Call) -> Iterator[Any]:
    inbox: SimpleQueue[Reply] = SimpleQueue()
    reader = _Reader(line)
    try:
        line.send(call, inbox.put)
        while isinstance(reply := inbox.get(), Yielded):
            yield reader.take(reply)
    except BaseException:
        line.send(Cancel(call.id))
        raise
    _result(reply)


async def iterate_async(line: Line, call: Call) -> AsyncIterator[Any]:
    inbox, reader = AsyncInbox(), _Reader(line)
    try:
        line.send(call, inbox.put)
        while isinstance(reply := await inbox.get(), Yielded):
            yield reader.take(reply)
    except BaseException:
        line.send(Cancel(call.id))
        raise
    _result(reply)


class _Reader:
    """Tells a generator how much has been read, so that it stays only a window ahead."""

    def __init__(self, line: Line) -> None:
        self._line, self._untold = line, 0

    def take(self, item: Yielded) -> Any:
        self._untold += item.weight
        if self._untold >= GENERATOR_WINDOW // 2:
            self._line.send(Read(item.id, self._untold))
            self._untold = 0
        return values.load(item.value, "A yielded value")


def _from_id(function_call_id: str) -> "FunctionCall[Any]":
    shape = r"fc-[0-9a-f]+-[0-9a-f.]+"
    if not (isinstance(function_call_id, str) and re.fullmatch(shape, function_call_id)):
        raise InvalidError(f"{function_call_id!r} is not the `object_id` of a FunctionCall.")
    return FunctionCall(function_call_id, None)


async def _from_id_async(function_call_id: str) -> "FunctionCall[Any]":
    return _from_id(function_call_id)


def _gather(*calls: "FunctionCall[Any]") -> list[Any]:
    return [call.get() for call in _handles(calls)]


async def _gather_async(*calls: "FunctionCall[Any]") -> list[Any]:
    return [await call.get.aio() for call in _handles(calls)]


def _handles(calls: tuple["FunctionCall[Any]", ...]) -> tuple["FunctionCall[Any]", ...]:
    if not all(isinstance(call, FunctionCall) for call in calls):
        raise InvalidError("`gather` takes what `spawn` returns, one by one: gather(*calls).")
    return calls


class FunctionCall(Generic[R]):
    """A spawned call. Its `object_id` finds it again from any process of the same user."""

    from_id = Twin(_from_id, _from_id_async)
    gather = Twin(_gather, _gather_async)
    """The results of several calls, in the order given."""

    def __init__(self, object_id: str, line: Line | None) -> None:
        self.object_id, self._known_line = object_id, line

    def __repr__(self) -> str:
        return f"FunctionCall.from_id({self.object_id!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_id, (self.object_id,)

    def __getattr__(self, name: str) -> Any:
        raise no_attribute("FunctionCall", name)

    @property
    def get(self) -> Twin[..., R, Coroutine[Any, Any, R]]:
        """`get(timeout=None)`: the result, or the builtin `TimeoutError` if there is none yet."""
        return Twin(self._get, self._get_async)

    @property
    def cancel(self) -> Twin[..., None, Coroutine[Any, Any, None]]:
        """`cancel(terminate_containers=False)`: after it, `get` raises `RemoteError`."""
        return Twin(self._cancel, self._cancel_async)

    def _get(self, timeout: float | None = None) -> Any:
        line = self._line()
        return ask(line, Watch(line.new_id(), self.object_id, timeout))

    async def _get_async(self, timeout: float | None = None) -> Any:
        line = self._line()
        return await ask_async(line, Watch(line.new_id(), self.object_id, timeout))

    def _cancel(self, terminate_containers: bool = False) -> None:
        self._line().send(Cancel(self.object_id, terminate_containers))

    async def _cancel_async(self, terminate_containers: bool = False) -> None:
        import asyncio

        await asyncio.to_thread(self._cancel, terminate_containers)

    def _line(self) -> Line:
        line = self._known_line or context.relay or context.runs.get(context.run_of(self.object_id))
        if line is None:
            from podyard.sdk.onlooker import Onlooker

            line = self._known_line = Onlooker()
        return line
