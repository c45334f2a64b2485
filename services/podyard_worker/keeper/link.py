"""The worker's side: it starts a keeper, finds those of its predecessors, and talks to them."""

import asyncio
import os
import secrets
import socket
import subprocess
import sys
import time
from contextlib import suppress
from itertools import count
from pathlib import Path
from types import NoneType
from typing import TypeVar

import anyio
import msgspec
import structlog

from podyard.base.errors import Code, PodyardError
from podyard.base.home import Home
from podyard.base.units import KIB
from podyard.folders.guarded import remove_tree
from podyard.messages.work import AttemptId
from podyard_worker.keeper import protocol as p
from podyard_worker.keeper.scratch import Scratch
from podyard_worker.streams.sockets import readable

_R = TypeVar("_R")

_encode = msgspec.json.Encoder().encode
_decode_reply = msgspec.json.Decoder(p.Reply).decode

log = structlog.get_logger()


class KeeperGone(Exception):
    pass


class KeeperFailed(Exception):
    """Its own log has more."""


class _Link:
    def __init__(
        self, name: str, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self.name, self._writer = name, writer
        self._numbers = count(1)
        self._waiting: dict[int, asyncio.Future[p.Reply | None]] = {}
        self._listening = asyncio.create_task(self._listen(reader))

    @property
    def is_alive(self) -> bool:
        return not self._listening.done()

    def tell(self, request: p.Request, number: int = 0) -> None:
        if not self._writer.is_closing():
            self._writer.write(_encode(p.Call(number, request)) + b"\n")

    async def ask(self, request: p.Request, kind: type[_R]) -> _R:
        number, reply = next(self._numbers), None
        if self.is_alive:
            self._waiting[number] = asyncio.get_running_loop().create_future()
            self.tell(request, number)
            try:
                reply = await self._waiting[number]
            finally:
                del self._waiting[number]
        if reply is None:
            raise KeeperGone(self.name)
        if reply.error:
            raise KeeperFailed(reply.error)
        return msgspec.json.decode(reply.result, type=kind)

    def close(self) -> None:
        self._writer.close()

    async def _listen(self, reader: asyncio.StreamReader) -> None:
        with suppress(ConnectionError):
            while (line := await reader.readline()).endswith(b"\n"):
                reply = _decode_reply(line)
                if (waiting := self._waiting.get(reply.number)) and not waiting.done():
                    waiting.set_result(reply)
        self.close()
        for waiting in self._waiting.values():
            if not waiting.done():
                waiting.set_result(None)


class Keepers:
    """An attempt whose keeper dies is taken up by another, as one that was lost."""

    greeting: p.Greeting
    _own: _Link

    def __init__(self, home: Home, cache: Path, scratch: Scratch, log_bytes: int) -> None:
        self.scratch = scratch
        self.found: dict[AttemptId, p.Holding] = {}
        """What earlier workers began, and this one is yet to resume or discard."""
        self.found_at = time.monotonic()
        self._home, self._cache, self._log_bytes = home, cache, log_bytes
        self._holders: dict[AttemptId, _Link] = {}
        self._processes: list[subprocess.Popen[bytes]] = []
        self._starting = asyncio.Lock()

    async def start(self) -> None:
        for name in self.scratch.keepers():
            try:
                link = await self._connect(name)
                holdings = (await link.ask(p.Hello(), p.Greeting)).holdings
            except (OSError, KeeperGone):
                self._forget(name)
                continue
            for holding in holdings:
                self.found[holding.attempt], self._holders[holding.attempt] = holding, link
            self._let_go_if_idle(link)
        self.found_at = time.monotonic()
        await self._start_one()
        for attempt in set(self.scratch.attempts()) - self.found.keys():
            self.found[attempt] = await self._reopen(attempt)

    async def make(self, attempt: AttemptId, plan: p.Plan) -> p.Made:
        link = self._holders[attempt] = await self._living()
        return await link.ask(p.Make(attempt, plan), p.Made)

    async def ask(self, request: p.About, kind: type[_R]) -> _R:
        while True:
            try:
                return await self._holders[request.attempt].ask(request, kind)  # type: ignore[arg-type]
            except KeeperGone:
                await self._reopen(request.attempt)

    def tell(self, request: p.End | p.Extend) -> None:
        if link := self._holders.get(request.attempt):
            link.tell(request)

    async def discard(self, attempt: AttemptId) -> None:
        """When this returns, nothing of it runs."""
        self.found.pop(attempt, None)
        link = self._holders.pop(attempt, None) or await self._living()
        try:
            await link.ask(p.Discard(attempt), NoneType)
        except KeeperGone:
            await (await self._living()).ask(p.Discard(attempt), NoneType)
        if link is not self._own:
            self._let_go_if_idle(link)

    async def measure(self, room_bytes: dict[str, int]) -> p.Sizes:
        sizes = p.Sizes({}, {})
        for link in set(self._holders.values()):
            with suppress(KeeperGone):
                its_own = await link.ask(p.Measure(room_bytes), p.Sizes)
                sizes.unstored_bytes.update(its_own.unstored_bytes)
                sizes.usage.update(its_own.usage)
                sizes.memory_bytes.update(its_own.memory_bytes)
        return sizes

    async def open(self, request: p.Open) -> socket.socket:
        try:
            with self._dial(self._holders[request.attempt].name) as line:
                line.sendall(_encode(p.Call(0, request)) + b"\n")
                await readable(line)
                data, fds, *_ = socket.recv_fds(line, 4 * KIB, 1)
        except (OSError, KeyError):
            data, fds = b"", []
        if fds:
            os.set_inheritable(fds[0], False)
            return socket.socket(fileno=fds[0])
        refusal = _decode_reply(data).error if data else None
        raise PodyardError(Code.REFUSED, refusal or f"{request.attempt[0]} is not running here.")

    async def quit(self) -> None:
        for link in {self._own, *self._holders.values()}:
            with suppress(KeeperGone), anyio.move_on_after(1):
                await link.ask(p.Quit(), NoneType)

    async def _reopen(self, attempt: AttemptId) -> p.Holding:
        link = self._holders[attempt] = await self._living()
        return await link.ask(p.Reopen(attempt, self._log_bytes), p.Holding)

    async def _living(self) -> _Link:
        if not self._own.is_alive:
            async with self._starting:
                if not self._own.is_alive:
                    log.warning("the keeper has died, and its commands with it")
                    self._forget(self._own.name)
                    await self._start_one()
        return self._own

    async def _start_one(self) -> None:
        name = f"keeper-{secrets.token_hex(4)}"
        self._processes = [each for each in self._processes if each.poll() is None]
        with socket.socket(socket.AF_UNIX) as listener, self.scratch.address_of(name) as address:
            listener.bind(address)
            self.scratch.socket_of(name).chmod(0o600)
            listener.listen(1024)
            arguments = self._home.root, self._cache, self.scratch.path, name, listener.fileno()
            with (self._home.logs / "keeper.txt").open("ab") as last_words:
                self._processes.append(
                    subprocess.Popen(
                        [
                            sys.executable,
                            "-P",
                            "-m",
                            "podyard.runtime.start",
                            "podyard_worker.keeper.main",
                            *map(str, arguments),
                        ],
                        stdin=subprocess.DEVNULL,
                        stdout=last_words,
                        stderr=last_words,
                        pass_fds=[listener.fileno()],
                        cwd="/",
                        start_new_session=True,
                    )
                )
        link = await self._connect(name)
        self.greeting = await link.ask(p.Hello(), p.Greeting)
        self._own = link

    async def _connect(self, name: str) -> _Link:
        ends = await asyncio.open_unix_connection(sock=self._dial(name), limit=p.MAX_LINE_BYTES)
        return _Link(name, *ends)

    def _dial(self, name: str) -> socket.socket:
        line = socket.socket(socket.AF_UNIX)
        try:
            with self.scratch.address_of(name) as address:
                line.connect(address)
        except OSError:
            line.close()
            raise
        return line

    def _let_go_if_idle(self, earlier: _Link) -> None:
        if earlier not in self._holders.values():
            earlier.close()

    def _forget(self, name: str) -> None:
        self.scratch.socket_of(name).unlink(missing_ok=True)
        remove_tree(self.scratch.system_of(name))
