"""What an instance runs: `python -m podyard.sdk.runner MODULE FILE NAME [DIGEST]`.

The tenant's code runs on the main thread, one call at a time, as it would in a script. Other
threads listen, and reach it by a signal when a call is cancelled. For a `@concurrent` function, the
main thread runs an event loop instead, and `ConcurrentCalls` has the calls.
"""

import ast
import inspect
import io
import os
import signal
import sys
import threading
import time
import traceback
import warnings
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from podyard.exception import DeprecationError, InputCancellation, RemoteError
from podyard.sdk import classes, context, loading, values
from podyard.sdk import protocol as p
from podyard.sdk.kept_results import KeptResults
from podyard.sdk.relay import Relay

if TYPE_CHECKING:
    import asyncio

    from podyard.sdk.concurrent_calls import ConcurrentCalls

_LEAVING_S = 30.0
"""How long a call that will not be cancelled, and the exit hooks, may hold up the end."""
_LINGERING_S = 3.0
_PYTHON = "{}.{}.{}".format(*sys.version_info)
_MACHINERY = (
    str(Path(__file__).parent),
    str(Path(inspect.__file__).with_name("asyncio") / "base_events.py"),
    "<frozen ",
)
"""The files that a traceback leaves out."""
_CANCELLED = values.failure(RemoteError, "The call was cancelled.")


class _Counted(io.FileIO):
    """A standard stream. Its count lets the program show a call's prints before its result."""

    written = 0

    @classmethod
    def text(cls, descriptor: int) -> io.TextIOWrapper:
        raw = cls(descriptor, "w", closefd=False)
        return io.TextIOWrapper(raw, "utf-8", "backslashreplace", write_through=True)

    def write(self, data: Any) -> int:
        _Counted.written += (size := super().write(data) or 0)
        return size


class Runner:
    def __init__(self, module: str, file: str, name: str, digest: str | None = None) -> None:
        self._module, self._file, self._name, self._digest = module, file, name, digest
        self._source = Path(os.environ["PODYARD_INPUT"], "source")
        self._kept = KeptResults(Path(os.environ["PODYARD_OUTPUT"]))
        self._relay = Relay(self._hear, self._leave, self._shielded)
        self._subject: Any = None
        self._loop: asyncio.AbstractEventLoop | None = None
        self._concurrent: ConcurrentCalls | None = None

        self._changed = threading.Condition()
        self._load: p.Load | None = None
        self._waiting: deque[p.Call] = deque()
        self._current: str | None = None
        self._unread = 0
        self._leaving = False

        self._cancelled = False
        self._interrupt: Callable[[], object] | None = None
        """How to interrupt the tenant's code. None while the runner's own is running."""

    def run(self) -> int:
        signal.signal(signal.SIGUSR1, lambda *_: self._take_cancellation())
        signal.signal(signal.SIGTERM, lambda *_: self._leave())
        os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))
        self._relay.start()
        with self._changed:
            self._changed.wait_for(lambda: self._load or self._leaving)
        if not self._load:
            return 0
        context.relay = self._relay
        try:
            self._prepare(self._load)
        except BaseException as error:
            if not self._leaving:
                self._print(error)
                self._relay.tell(p.Loaded(self._capture(error), _PYTHON))
            return 1
        self._relay.tell(p.Loaded(python_version=_PYTHON))
        if self._concurrent:
            self._serve_concurrently(self._concurrent)
        while call := self._next():
            self._answer(call)
        return self._run_exit_hooks()

    def _prepare(self, load: p.Load) -> None:
        self._source = Path(load.source_folder or self._source)
        context.mounts = load.mounts
        sys.path[:0] = [str(self._source), str(Path.cwd())]
        sys.argv = [str(self._source / self._file)]
        warnings.simplefilter("ignore", DeprecationError)  # The program has been told already.
        with self._interruptible(_raise_cancellation):
            if self._digest:
                found = loading.from_pickle(load.pickled, self._digest, self._name)
            else:
                found = loading.by_import(self._module, self._source, self._file, self._name)
        context.is_loaded, self._subject = True, found
        if isinstance(found, type):
            self._subject = found(**ast.literal_eval(load.parameters.decode()))
            for hook in classes.take_hooks(self._subject, "enter"):
                self._invoke(hook)
        if load.is_concurrent:
            from podyard.sdk.concurrent_calls import ConcurrentCalls

            self._concurrent = ConcurrentCalls(
                self._event_loop(), self._name, self._function_of, self._relay.tell, self._end
            )

    def _serve_concurrently(self, calls: "ConcurrentCalls") -> None:
        import asyncio

        with suppress(asyncio.CancelledError):  # That is how it hears that it is to leave.
            self._await(asyncio.Event().wait())
        self._event_loop().run_until_complete(calls.unwind())

    def _function_of(self, call: p.Call) -> Any:
        return getattr(self._subject, call.method).local if call.method else self._subject

    def _next(self) -> p.Call | None:
        with self._changed:
            self._current = None
            self._changed.wait_for(lambda: self._waiting or self._leaving)
            call = None if self._leaving else self._waiting.popleft()
            self._current, self._unread, self._cancelled = call.id if call else None, 0, False
            return call

    def _answer(self, call: p.Call) -> None:
        began = time.perf_counter()
        value, error = b"", None
        try:
            value = values.dump(self._perform(call), f"The result of {self._name}")
        except BaseException as raised:
            error = raised
        self._end(call, value, error, self._cancelled, time.perf_counter() - began)
        del error  # Its traceback holds this frame, and the call's own with all their memory.

    def _end(
        self,
        call: p.Call,
        value: bytes,
        error: BaseException | None,
        cancelled: bool,
        took_s: float,
    ) -> None:
        failure = None if error is None else self._capture(error)
        if cancelled:  # Even if it caught that and returned: its work is not whole.
            value, failure = b"", _CANCELLED
        ended = p.Ended(call.id, value, failure, took_s, _Counted.written)
        if call.spawned and not failure:
            ended = replace(ended, kept=self._kept.keep(ended))
        if not self._leaving:
            self._relay.tell(ended)

    def _perform(self, call: p.Call) -> object:
        args, kwargs = values.load(call.arguments, "An argument")
        function = self._function_of(call)
        result = self._invoke(lambda: function(*args, **kwargs))
        if not call.is_generator:
            return result
        with closing(self._values_of(result)) as generated:
            for value in generated:
                item = p.Yielded(call.id, values.dump(value, f"A value that {self._name} yields"))
                self._relay.tell(item)
                with self._changed:
                    self._unread += item.weight
                    self._changed.wait_for(
                        lambda: self._unread < p.GENERATOR_WINDOW or self._cancelled
                    )
        return None

    def _values_of(self, source: Any) -> Any:
        is_async, end = hasattr(source, "__anext__"), object()
        source, step = (source, anext) if is_async else (iter(source), next)
        try:
            while (value := self._invoke(lambda: step(source, end))) is not end:
                yield value
        finally:
            if hasattr(source, "aclose"):
                self._event_loop().run_until_complete(source.aclose())
            elif hasattr(source, "close"):
                source.close()

    def _invoke(self, function: Callable[[], Any]) -> Any:
        """Run the tenant's code. All that is async shares one loop, which `enter` may set up."""
        with self._interruptible(_raise_cancellation):
            result = function()
        return self._await(result) if inspect.isawaitable(result) else result

    def _await(self, awaitable: Awaitable[Any]) -> Any:
        import asyncio

        loop = self._event_loop()
        task = asyncio.ensure_future(awaitable, loop=loop)
        self._interrupt = lambda: loop.call_soon_threadsafe(task.cancel)
        try:
            self._take_cancellation()
            return loop.run_until_complete(task)
        finally:
            self._interrupt = None

    def _event_loop(self) -> "asyncio.AbstractEventLoop":
        import asyncio

        if not self._loop:
            self._loop = asyncio.new_event_loop()
            asyncio.set_event_loop(self._loop)
        return self._loop

    def _interruptible(self, interrupt: Callable[[], object]) -> ExitStack:
        """No `@contextmanager`, which assigns to a passing exception, and a frozen one refuses."""
        with ExitStack() as region:
            region.callback(setattr, self, "_interrupt", None)
            self._interrupt = interrupt
            self._take_cancellation()
            return region.pop_all()

    @contextmanager
    def _shielded(self) -> Iterator[None]:
        """Hold a cancellation back, as while a message is half written."""
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        interrupt, self._interrupt = self._interrupt, None
        try:
            yield
        finally:
            self._interrupt = interrupt
            self._take_cancellation()

    def _take_cancellation(self) -> None:
        """Once only, so that the tenant's `finally` runs undisturbed."""
        if self._cancelled and (interrupt := self._interrupt):
            self._interrupt = None
            interrupt()

    def _run_exit_hooks(self) -> int:
        status = 0
        for hook in classes.take_hooks(self._subject, "exit"):
            try:
                self._invoke(hook)
            except Exception as error:
                self._print(error)
                status = 1
        return status

    def _hear(self, message: p.Message) -> None:
        with self._changed:
            match message:
                case p.Call() | p.Cancel() | p.Read() if self._concurrent:
                    self._concurrent.hear(message)
                case p.Call():
                    self._waiting.append(message)
                case p.Load():
                    self._load = message
                case p.Read() if message.id == self._current:
                    self._unread -= message.weight
                case p.Cancel() if message.id == self._current:
                    self._cancel()
                case p.Cancel():
                    self._hand_back(lambda call: call.id == message.id)
                case p.Recall():
                    self._hand_back(lambda _: True)
                case p.Keep():
                    self._kept.keep(message.ended)
                case p.Fetched():
                    self._kept.release(message.id)
                case p.Leave():
                    self._leave()
            self._changed.notify()

    def _hand_back(self, chosen: Callable[[p.Call], bool]) -> None:
        ids = [call.id for call in self._waiting if chosen(call)]
        self._waiting = deque(call for call in self._waiting if not chosen(call))
        if ids:
            self._relay.tell(p.Recalled(ids))

    def _cancel(self) -> None:
        self._cancelled = True
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGUSR1)

    def _leave(self) -> None:
        """It waits on a thread of its own, because a signal's handler must take no lock."""

        def leave() -> None:
            with self._changed:
                if self._leaving:
                    return
                self._leaving = True
                self._cancel()
                self._changed.notify()
            time.sleep(_LEAVING_S)
            print(f"It did not end within {_LEAVING_S:g} s.", file=sys.stderr, flush=True)
            os._exit(1)

        threading.Thread(target=leave, daemon=True).start()

    def _capture(self, error: BaseException) -> p.Failure:
        assert self._load
        paths = {str(self._source / place): path for place, path in self._load.paths.items()}
        return values.capture(
            error, lambda file: None if file.startswith(_MACHINERY) else paths.get(file, file)
        )

    def _print(self, error: BaseException) -> None:
        report = traceback.TracebackException.from_exception(error)
        report.stack[:] = [at for at in report.stack if not at.filename.startswith(_MACHINERY)]
        report.print()


def _raise_cancellation() -> None:
    raise InputCancellation


if __name__ == "__main__":
    sys.stdout, sys.stderr = _Counted.text(1), _Counted.text(2)
    exit_status = Runner(*sys.argv[1:]).run()
    # A thread that the tenant left running would keep the meter going.
    last_resort = threading.Timer(_LINGERING_S, os._exit, [exit_status])
    last_resort.daemon = True
    last_resort.start()
    sys.exit(exit_status)
