"""The one exception that users see, and its codes."""

import heapq
from collections.abc import Iterable
from difflib import get_close_matches
from enum import StrEnum
from itertools import pairwise


class Code(StrEnum):
    """Why something was refused. These are public: add to them, and never rename one."""

    BAD_REQUEST = "bad_request"
    BAD_FILE = "bad_file"
    BAD_FLEET = "bad_fleet"
    BAD_ARRAY = "bad_array"
    BAD_SHAPE = "bad_shape"
    UNKNOWN_GPU = "unknown_gpu"
    TOO_LARGE = "too_large"

    NEVER_FITS = "never_fits"
    OUT_OF_MEMORY = "out_of_memory"
    INSUFFICIENT_CREDIT = "insufficient_credit"
    QUEUE_FULL = "queue_full"
    QUOTA_EXCEEDED = "quota_exceeded"
    NO_SANDBOX = "no_sandbox"
    RATE_LIMITED = "rate_limited"
    DISK_FULL = "disk_full"
    NOT_FREE = "not_free"
    KEY_CONFLICT = "key_conflict"
    NOT_FOUND = "not_found"
    ALREADY_EXISTS = "already_exists"
    IN_USE = "in_use"
    STALE = "stale"
    UNAUTHENTICATED = "unauthenticated"
    FORBIDDEN = "forbidden"
    NOT_VERIFIED = "not_verified"
    EXPIRED = "expired"
    REFUSED = "refused"
    STREAM_CLOSED = "stream_closed"
    CALL_FAILED = "call_failed"

    NOT_RUNNING = "not_running"
    CANNOT_START = "cannot_start"
    PORT_IN_USE = "port_in_use"
    UNAVAILABLE = "unavailable"
    INTERNAL = "internal"


# The input itself is wrong: no yard, at any time, would take it.
BAD_INPUT = frozenset(
    {
        Code.BAD_REQUEST,
        Code.BAD_FILE,
        Code.BAD_FLEET,
        Code.BAD_ARRAY,
        Code.BAD_SHAPE,
        Code.UNKNOWN_GPU,
        Code.TOO_LARGE,
    }
)


class PodyardError(Exception):
    """A refusal: a stable `code` for programs, and a `message` with the cause and the remedy."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message

    def at(self, place: object) -> "PodyardError":
        """The same error, with the file, line or field that it concerns in front."""
        return PodyardError(self.code, f"{place}: {self.message}")

    def document(self) -> dict[str, dict[str, str]]:
        """The error as the bus and `--json` carry it."""
        return {"error": {"code": self.code, "message": self.message}}


INTERNAL = PodyardError(
    Code.INTERNAL, "The yard failed on this request. The operator can see why in its logs."
)

_MAX_COMPARED, _MAX_WORD = 40, 100
"""To compare two words takes time by the square of their length, and tenants choose them."""


def nearest(word: str, known: Iterable[str], most: int = 3, cutoff: float = 0.6) -> list[str]:
    """The known words that are most like `word`, best first."""
    word = word[-_MAX_WORD:]
    candidates = {each[-_MAX_WORD:]: each for each in known}
    pairs = set(pairwise(word))

    def unlikeness(each: str) -> int:
        return len(pairs.symmetric_difference(pairwise(each)))

    likely = heapq.nsmallest(_MAX_COMPARED, candidates, key=unlikeness)
    return [candidates[each] for each in get_close_matches(word, likely, most, cutoff)]


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence with the nearest known words, to append to a message; empty if none is near."""
    near = nearest(word, known)
    return f" Did you mean {either(map(repr, near))}?" if near else ""


def abridged(text: str, most: int = 600) -> str:
    """A message that quotes its input, with the middle left out if the input was very long."""
    return text if len(text) <= most else f"{text[: most // 2]} ... {text[-most // 2 :]}"


def both(items: Iterable[object]) -> str:
    """`a, b and c`."""
    *others, last = map(str, items)
    return f"{', '.join(others)} and {last}" if others else last


def either(choices: Iterable[object]) -> str:
    """`a, b or c`."""
    *others, last = map(str, choices)
    return f"{', '.join(others)} or {last}" if others else last
