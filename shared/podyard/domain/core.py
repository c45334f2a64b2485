"""What the loop asks of a service's logic. A core has no bus, clock or entropy of its own."""

import sqlite3
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar

import msgspec

from podyard.base.units import Instant
from podyard.config.fleet import Limits
from podyard.domain.payloads import Pack
from podyard.domain.roster import Roster
from podyard.messages.api import Caller, Endpoint
from podyard.messages.events import Event


class CoreState(msgspec.Struct):
    """What a checkpoint holds: only what is live. Whatever else a core keeps derives from it."""

    roster: Roster = msgspec.field(default_factory=Roster)

    version: ClassVar[int] = 1
    """Raise it when the state or the history's tables change so that an older checkpoint would be
    wrong. The service then rebuilds from the archive. A new field with a default needs no raise."""
    by_job: ClassVar[dict[str, type]] = {}
    """The dotted paths of its dicts by job id, each with the type of its values. A checkpoint
    writes only the items that have changed, so one may change only by an event about its job."""


S = TypeVar("S", bound=CoreState)
R = TypeVar("R")

Answer = Generator[Event, None, R]
"""Events, and then the reply. Each event is applied before the generator goes on."""

Handler = Callable[[Caller, Any, Instant], Any]
"""Returns a reply or an `Answer`. It refuses by raising `PodyardError`, before any event."""


@dataclass(frozen=True, slots=True)
class Afterwards(Generic[R]):
    """A reply that is made once the core has decided, so that it tells what came of the request."""

    reply: Callable[[], R]


class Core(Generic[S]):
    """State that changes only by `apply`, and the decisions that follow from it.

    `history` takes what is no longer live. The loop commits it with each checkpoint and rolls it
    back with each reload, so the two always agree.
    """

    state_type: ClassVar[type[CoreState]]
    ignores: ClassVar[frozenset[type[Event]]] = frozenset()
    """Other writers' events that it has no use for. The loop spares itself decoding them."""
    only_reads: ClassVar[bool] = False
    """It decides nothing, so its standby need not wait to learn in what order the leader read."""

    def __init__(self, state: S, history: sqlite3.Connection) -> None:
        self.state = state
        self.history = history
        self.term = 0
        """While it leads, the number of the entry with which it took over."""

    @property
    def limits(self) -> Limits:
        return self.state.roster.limits

    def apply(self, event: Event, at: Instant) -> None:
        """Fold anyone's event, stamped `at` by its writer. This never fails on a valid event.

        If it does fail on an event about a job, the loop writes `JobFaulted` for that job.
        """
        raise NotImplementedError

    def handlers(self) -> Mapping[Endpoint[Any, Any], Handler]:
        return {}

    def decide(self, now: Instant) -> Iterator[Event]:
        """The events that the state calls for. Each is applied before the next is asked for.

        The loop may stop asking at any event, so work owed must stay visible in the state. Work on
        one job goes inside `Blame`, so that a failure in it ends that job alone.
        """
        return iter(())

    def next_deadline(self) -> Instant | None:
        """When time alone will call for more."""
        return None

    def announce(self) -> Iterable[tuple[str, object]]:
        """Subjects and messages for tenants' feeds and for workers, since the last call."""
        return ()

    def take_packs(self) -> list[Pack]:
        """The small files that its events have named since the last call."""
        return []
