"""What a worker says to a keeper: lines of JSON on a Unix socket.

A keeper may be older than its worker. So every request that follows `Make` keeps its meaning from
release to release, and gains only fields with defaults.
"""

from typing import Literal

from msgspec import Raw, Struct

from podyard.messages.facts import Setting, Usage
from podyard.messages.work import AttemptId, Ending
from podyard_worker.sandbox import Caps, Layout, Places

MAX_LINE_BYTES = 2**28


class _Message(Struct, frozen=True, omit_defaults=True):
    pass


class Memo(_Message, frozen=True):
    """What the next worker needs to know of an attempt."""

    setting: Setting | None = None
    cached: tuple[str, ...] = ()
    """The entries of the cache that it reads."""
    cores: dict[int, int] = {}
    """The thousandths that it has of each."""


class RankPlan(_Message, frozen=True):
    number: int
    name: str
    """How a sentence about it begins."""
    caps: Caps


class DiskRules(_Message, frozen=True):
    most_bytes: int
    """For each rank."""
    reserve_bytes: int
    room_bytes: int | None
    """What the org's quota leaves for its outputs and its checkpoint."""
    counts_checkpoint: bool
    store_is_here: bool
    """Its outputs will be copied onto this same disk."""


class Plan(_Message, frozen=True):
    argv: tuple[str, ...]
    image: str
    layout: Layout
    ranks: tuple[RankPlan, ...]
    is_gang: bool
    has_door: bool
    stdin: Literal["pipe", "terminal"] | None
    log_bytes: int
    grace_s: int
    disk: DiskRules
    memory_bytes: int | None
    """The real memory for all the jobs on simulated hosts together. None on a real host."""
    notes: tuple[str, ...]
    unlisted_scripts: frozenset[str]
    memo: Memo


# Replies


class Made(_Message, frozen=True):
    places: tuple[Places, ...] = ()
    door_fd: int | None = None
    flaw: str | None = None
    """Why it cannot run, which is no fault of the yard's."""


class Ended(_Message, frozen=True):
    ending: Ending | None
    """None if every rank succeeded."""
    run_s: float
    usage: Usage | None = None
    unkept_bytes: int = 0
    """Of the files that it had made or changed in its working folder."""


class Holding(_Message, frozen=True):
    """An attempt that has begun."""

    attempt: AttemptId
    memo: Memo
    run_s: float
    copied: dict[str, int] = {}
    """How far it has each peer's log."""
    has_ended: bool = False


class Greeting(_Message, frozen=True):
    flaw: str | None
    """Why no sandbox can be made here."""
    sandbox: str
    holdings: list[Holding]
    limited_by: str = "polling"
    pinned_by: str = "affinity"
    no_cgroups: str | None = None
    no_seccomp: str | None = None
    no_containers: str | None = None


class Sizes(_Message, frozen=True):
    unstored_bytes: dict[str, int]
    usage: dict[str, Usage] = {}
    memory_bytes: dict[str, int] = {}
    """What all of a job's ranks hold now."""


class Reply(_Message, frozen=True):
    number: int
    result: Raw = Raw(b"null")
    error: str | None = None


# Requests


class _Request(_Message, frozen=True, tag=True):
    pass


class Hello(_Request, frozen=True):
    pass


class Measure(_Request, frozen=True):
    room_bytes: dict[str, int]
    """By job, as are the sizes in its reply."""


class Quit(_Request, frozen=True):
    """End every command, as the yard is stopping."""


class About(_Request, frozen=True):
    attempt: AttemptId


class Make(About, frozen=True):
    plan: Plan


class Reopen(About, frozen=True):
    """Take up the folder of an attempt whose keeper has gone."""

    log_bytes: int


class Begin(About, frozen=True):
    """It is answered as `Wait` is."""

    environments: tuple[dict[str, str], ...]
    limit_s: float
    at_the_limit: Ending
    ends_in_s: float | None = None
    """When its booking does."""


class Extend(About, frozen=True):
    limit_s: float
    at_the_limit: Ending


class Wait(About, frozen=True):
    pass


class End(About, frozen=True):
    ending: Ending
    grace: bool = True


class Say(About, frozen=True):
    line: str


class CopyLog(About, frozen=True):
    peer: str
    pieces: tuple[tuple[int, bytes], ...]
    through: int


class Discard(About, frozen=True):
    """Kill it, and delete its folder."""


class Open(About, frozen=True):
    """It takes a connection of its own, on which the reply brings a socket."""

    rank: int
    to: Literal["door", "exec", "stdin"] | int


Request = (
    Hello
    | Measure
    | Quit
    | Make
    | Reopen
    | Begin
    | Extend
    | Wait
    | End
    | Say
    | CopyLog
    | Discard
    | Open
)


class Call(_Message, frozen=True):
    number: int
    request: Request
