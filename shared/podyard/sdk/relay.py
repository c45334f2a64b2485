"""An instance's streams: one to the program that started it, and any from onlookers.

The sandbox cannot reach the bus. So when a function calls another, or an onlooker asks after a
spawned call, the request is relayed to the program, which deals it out like one of its own.
"""

import os
import secrets
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress
from itertools import count

from podyard.exception import InvalidError
from podyard.sdk import context
from podyard.sdk import protocol as p

_UNCLAIMED_S = 10.0
_READ_BYTES = 256 * 1024


class _Stream:
    def __init__(self, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)
        self.socket = socket.socket(fileno=descriptor)
        self._writing = threading.Lock()

    def write(self, message: p.Message) -> None:
        data = p.frame(message)
        with self._writing, suppress(OSError):  # Its reader hears of the end.
            self.socket.sendall(data)

    def messages(self) -> Iterator[p.Message]:
        unframer = p.Unframer()
        with suppress(OSError):
            while data := self.socket.recv(_READ_BYTES):
                yield from unframer.feed(data)


class Relay:
    def __init__(
        self,
        hear: Callable[[p.Message], None],
        leave: Callable[[], None],
        shielded: Callable[[], AbstractContextManager[None]],
    ) -> None:
        self._hear, self._leave, self._shielded = hear, leave, shielded
        self._program: _Stream | None = None
        self._claimed = threading.Event()
        self._awaited: dict[str, p.Deliver] = {}
        self._prefix, self._numbers, self._pid = "", count(1), os.getpid()

    def start(self) -> None:
        door = socket.socket(fileno=int(os.environ.pop("PODYARD_DOOR_FD")))
        door.set_inheritable(False)
        _in_thread(self._admit, door)
        _in_thread(self._await_the_program)

    def new_id(self) -> str:
        if os.getpid() != self._pid:
            raise InvalidError("A process that a function has forked cannot call functions.")
        return f"{self._prefix}{next(self._numbers)}"

    def send(self, request: p.Request, deliver: p.Deliver | None = None) -> None:
        if deliver:
            self._awaited[request.id] = deliver
        self.tell(request)

    def tell(self, message: p.Message) -> None:
        assert self._program
        with self._shielded():
            self._program.write(message)

    def _admit(self, door: socket.socket) -> None:
        while descriptors := socket.recv_fds(door, 1, 1)[1]:
            _in_thread(self._listen, _Stream(descriptors[0]))

    def _await_the_program(self) -> None:
        if not self._claimed.wait(_UNCLAIMED_S):
            self._give_up()

    def _listen(self, stream: _Stream) -> None:
        try:
            for message in stream.messages():
                if isinstance(message, p.Load) and not self._program:
                    self._prefix = context.call_prefix(message.run, f"{secrets.token_hex(4)}.")
                    self._program = stream
                    self._claimed.set()
                if stream is self._program:
                    self._from_the_program(message)
                elif isinstance(message, p.Watch | p.Cancel) and self._claimed.wait(_UNCLAIMED_S):
                    self.send(message, stream.write if isinstance(message, p.Watch) else None)
        finally:
            stream.socket.close()
            if stream is self._program:
                self._give_up()

    def _from_the_program(self, message: p.Message) -> None:
        if not isinstance(message, p.Reply):
            self._hear(message)
            return
        find = self._awaited.get if isinstance(message, p.Yielded) else self._awaited.pop
        if deliver := find(message.id, None):
            deliver(message)

    def _give_up(self) -> None:
        print("The program that started this instance has gone.", file=sys.stderr, flush=True)
        self._leave()


def _in_thread(function: Callable[..., None], *args: object) -> None:
    threading.Thread(target=function, args=args, daemon=True).start()
