"""What a program and its instances say to each other: MessagePack, each message after its length.

Requests travel towards whoever runs the call, and replies travel back. Both go either way on one
stream, because a function may itself call functions: its instance asks the program to deal them.
"""

from collections.abc import Callable, Iterator
from typing import Literal, Protocol

import msgspec
from msgspec import Struct

from podyard.base.units import GIB, MIB

GENERATOR_WINDOW = 8 * MIB
"""How far a generator runs ahead of its reader, by `Yielded.weight`."""
KEPT_NAME = "calls.msgpack"
"""The output in which an instance leaves the endings of spawned calls."""
LASTING_BYTES = 64 * MIB
"""The most that it holds."""
UNFETCHED_BYTES = 16 * GIB
"""Of the further results that an instance keeps, each until it is fetched."""

Keeping = Literal["lasting", "until fetched", "no"]


def own_name(call_id: str) -> str:
    """The output that holds one of those further results."""
    return f"calls/{call_id}.msgpack"


class _Record(Struct, frozen=True, array_like=True, gc=False):
    pass


class _Message(_Record, frozen=True, tag=True):
    pass


class Frame(_Record, frozen=True):
    file: str
    function: str
    span: tuple[int, int, int, int]
    """The first and last line, and the first and last column."""


class Raised(_Record, frozen=True):
    pickled: bytes
    frames: list[Frame]
    is_cause: bool
    """Whether the exception before it in the chain was raised `from` it."""


class Failure(_Record, frozen=True):
    """The exception in `chain`, or if there is none to be had, this one of `podyard.exception`."""

    error: str
    message: str
    code: str | None = None
    chain: list[Raised] = []


class Target(_Record, frozen=True):
    """Calls with the same target share instances."""

    name: str
    parameters: bytes = b""


class Call(_Message, frozen=True):
    id: str
    target: Target
    method: str
    arguments: bytes
    spawned: bool = False
    is_generator: bool = False


class Watch(_Message, frozen=True):
    """Answered with the ending of a spawned call, or after `wait_s` with `Unfinished`."""

    id: str
    call: str
    wait_s: float | None


class Cancel(_Message, frozen=True):
    id: str
    terminate: bool = False


class Read(_Message, frozen=True):
    """A generator's reader has taken this much more."""

    id: str
    weight: int


class Yielded(_Message, frozen=True):
    id: str
    value: bytes

    @property
    def weight(self) -> int:
        return len(self.value) + 256


class Ended(_Message, frozen=True):
    id: str
    value: bytes = b""
    failure: Failure | None = None
    took_s: float = 0.0
    printed: int = 0
    """The bytes that Python has written to the instance's log so far."""
    kept: Keeping | None = None
    """Whether the instance has kept it, if it is a spawned call's result."""


class Unfinished(_Message, frozen=True):
    id: str


class Load(_Message, frozen=True):
    """The program's first word, which marks its stream apart from those of onlookers."""

    run: str
    parameters: bytes
    paths: dict[str, str]
    """Where each file of the source lies on the program's machine, for tracebacks."""
    pickled: bytes = b""
    """The function or class, if it is not to be imported."""
    source_folder: str | None = None
    mounts: dict[str, str] = {}
    is_concurrent: bool = False


class Loaded(_Message, frozen=True):
    failure: Failure | None = None
    python_version: str = ""


class Recall(_Message, frozen=True):
    """Hand back the calls that have not begun."""


class Recalled(_Message, frozen=True):
    ids: list[str]


class Keep(_Message, frozen=True):
    """A spawned call has failed for good, which only the program can know."""

    ended: Ended


class Fetched(_Message, frozen=True):
    """Somebody has had this result, which was kept only until then."""

    id: str


class Leave(_Message, frozen=True):
    """Run the exit hooks, and end the job."""


Request = Call | Watch | Cancel | Read
Reply = Yielded | Ended | Unfinished
Message = Request | Reply | Load | Loaded | Recall | Recalled | Keep | Fetched | Leave

Deliver = Callable[[Reply], object]
"""Called on any thread, so it must not block."""


class Line(Protocol):
    """A way to whoever deals out a run's calls."""

    def new_id(self) -> str: ...

    def send(self, request: Request, deliver: Deliver | None = None) -> None:
        """Safe on any thread. Every reply with the request's id goes to `deliver`."""


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Message).decode
_HEAD = 8


def frame(message: Message) -> bytes:
    body = _encode(message)
    return len(body).to_bytes(_HEAD) + body


class Unframer:
    """Turns a stream's bytes, however they are cut, back into messages."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> Iterator[Message]:
        buffer = self._buffer
        buffer += data
        while len(buffer) >= (end := _HEAD + int.from_bytes(buffer[:_HEAD])):
            with memoryview(buffer) as view:
                message: Message = _decode(view[_HEAD:end])
            del buffer[:end]
            yield message
