"""A job's way through the queue, and how each of its attempts ends."""

from typing import Any

from podyard.base.units import Instant
from podyard.hardware.names import Ask
from podyard.messages.events.base import AttemptEvent, Event, JobEvent
from podyard.messages.facts import (
    Bundle,
    File,
    Grant,
    Materials,
    Operands,
    Outcome,
    Payload,
    State,
)
from podyard.messages.reasons import ReasonCode
from podyard.messages.requests import JobSpec
from podyard.messages.tasks import GroupInstance

WRITER = "scheduler"


class JobSubmitted(JobEvent, frozen=True):
    user: str
    request: JobSpec
    """Without its bulk, which is in `payload`."""
    asks: tuple[Ask, ...]
    inputs: dict[str, File] = {}
    operands: Operands | None = None
    materials: Materials | None = None
    unranked: bool = False
    """Its `asks` are equally good, and not an order of preference."""
    payload: Payload | None = None
    awaits: dict[str, bool] = {}
    """The jobs that must end before it may run, each with whether it must have succeeded."""
    array: str | None = None
    index: int | None = None
    """The array that it is a job of, whose payload it shares, and its index there."""

    @property
    def is_array(self) -> bool:
        """It is never placed. Each of its jobs is submitted in its turn, and it ends after them."""
        return self.request.array is not None

    def payload_files(self) -> list[File]:
        """Those that it keeps in the store."""
        return self.payload.files() if self.payload and self.array is None else []

    @property
    def instance(self) -> GroupInstance | None:
        task = self.request.task
        return task if isinstance(task, GroupInstance) else None

    @property
    def writes_a_volume(self) -> bool:
        return self.materials is not None and any(each.writable for each in self.materials.mounts)

    def given_files(self) -> list[File]:
        """All that its worker may read."""
        files = [*self.inputs.values()]
        if self.materials:
            files += self.materials.files()
        if self.payload and self.payload.task:
            files.append(self.payload.task)
        return files

    def summary(self) -> dict[str, Any]:
        asked = ",".join(map(str, self.asks))
        return Event.summary(self) | {"task": self.request.task.kind, "gpu": asked}


class JobReleased(JobEvent, frozen=True):
    """All that it awaited has ended. Its wait counts from now."""


class InputsFixed(JobEvent, frozen=True):
    """A job that it awaited has left these for it, which are now kept for as long as it is."""

    inputs: dict[str, dict[str, File]] = {}
    bundles: dict[str, tuple[Bundle, ...]] = {}


class JobBumped(JobEvent, frozen=True):
    """The operator puts it ahead of all that waits."""


class JobExtended(JobEvent, frozen=True):
    """The limit of its attempts from now on. An open one gets it by `LimitExtended`."""

    limit_s: int
    user: str
    key: str | None = None


class ArrayCut(JobEvent, frozen=True):
    """No more of its jobs are submitted. They count as having ended in this state, as it will."""

    state: State
    reason: str
    code: ReasonCode | None = None


class JobPromised(JobEvent, frozen=True):
    """The job heads its queue, and no later job may delay it past `start`. None takes that back."""

    start: Instant | None


class JobPlaced(AttemptEvent, frozen=True):
    grant: Grant
    out_of_turn: bool = False
    """It is preemptible, and has passed another that is. So it gives way to that one too."""

    def summary(self) -> dict[str, Any]:
        return Event.summary(self) | {"gpu": str(self.grant.ask), "host": self.grant.hosts[0]}


class StopRequested(JobEvent, frozen=True):
    """Asks the lead worker to end a placed job. The job is never tried again."""

    reason: str
    user: str | None = None
    """Who asked, if anyone did."""


class StopOrdered(Event, frozen=True):
    """Each job that the org has now with all these labels is to be stopped, a few at a time."""

    org: str
    labels: dict[str, str]
    reason: str
    user: str | None = None
    only_own: bool = False
    """It is for that user's own jobs alone."""


class AttemptRecalled(AttemptEvent, frozen=True):
    """Asks the attempt's workers to end it as `interrupted`, so that it runs again."""

    reason: str


class AttemptPreempted(AttemptEvent, frozen=True):
    """Asks the attempt's workers to end it as `preempted`."""

    wanted_by: str
    """A job or a booking, which may be another org's."""


class AttemptEntered(AttemptEvent, frozen=True):
    """Its owner may now run other commands in it, which its certificate is to say."""

    user: str


class LimitExtended(AttemptEvent, frozen=True):
    """Gives an open attempt a longer limit, and adds `ticks` to its hold."""

    limit_s: int
    ticks: int


class StretchClosed(AttemptEvent, frozen=True):
    """A group's instance owes for its first `through_s` seconds, however the attempt ends."""

    through_s: int


class JobWithdrawn(JobEvent, frozen=True):
    """Ends a job that is in the queue, or an array whose jobs have all settled."""

    state: State
    reason: str
    code: ReasonCode | None = None
    """If it says more than the state does."""
    user: str | None = None
    """Who stopped it, if anyone did."""


class AttemptClosed(AttemptEvent, frozen=True):
    """The one word on how an attempt ended. Later events about it change nothing."""

    outcome: Outcome
    state: State
    """The job's, from now on: `queued` if it runs again."""
    ran: bool
    reported: bool
    """The lead's report stands. Without it, any outputs are dropped."""
    billed_s: int = 0
    """In all, with any stretches that were closed before."""
    reason: str | None = None
    code: ReasonCode | None = None
