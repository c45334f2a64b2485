"""All that passes between a worker and the yard.

The scheduler sends *orders*, each of which tells how one attempt now stands. A worker says *words*,
and repeats each until an order shows that it was heard. So either may be lost, or come twice.
"""

from typing import Annotated

from msgspec import Meta, Raw, Struct

from podyard.base.units import MIB, YEAR_S, Instant
from podyard.config.fleet import Fleet, Folder, Limits, Sandbox, Volumes
from podyard.messages.api import Endpoint
from podyard.messages.events import JobSubmitted
from podyard.messages.facts import Checkpoint, Fact, Grant, Outcome, Report, Signed, Usage
from podyard.messages.folders import Entries, ListPath, Portion, ReadPath
from podyard.messages.hardware import Duty, Hardware
from podyard.messages.replies import Done, Joined, Page, Upload
from podyard.messages.requests import JoinFile, Nothing, PutFile
from podyard.messages.tasks import Digest

BEAT_S = 2.0
"""How often a worker speaks, even with nothing to say."""
MAX_BULLETIN_BYTES = 5 * MIB
MAX_REASON = 2000

AttemptId = tuple[str, int]
"""A job, and the number of its attempt."""

_Name = Annotated[str, Meta(pattern=r"^[\w-]{1,64}\Z")]


class Rules(Fact, frozen=True):
    """The part of the fleet file that a worker enforces."""

    limits: Limits
    sandbox: Sandbox
    volumes: Volumes = Volumes()
    folders: dict[str, Folder] = {}

    @classmethod
    def of(cls, fleet: Fleet) -> "Rules":
        return cls(fleet.limits, fleet.sandbox, fleet.volumes, fleet.folders)


class Ending(Fact, frozen=True):
    outcome: Outcome
    reason: Annotated[str, Meta(max_length=MAX_REASON)] | None = None
    exit_code: Annotated[int, Meta(ge=-(2**31), lt=2**31)] | None = None


BOOKING_IS_OVER = Ending(Outcome.TIMED_OUT, "Its time was up: a booking ended or began.")


# From the scheduler


class Assignment(Fact, frozen=True):
    """What does not change during an attempt."""

    job: JobSubmitted
    submitted_at: Instant
    grant: Grant
    checkpoint: Checkpoint | None = None
    """What it starts from."""
    checkpoint_folder: str | None = None
    """Its own, under the volumes' root. With none, its checkpoint goes through the store."""
    room_bytes: int | None = None
    """What is left of the org's quota. The answers to beats bring this up to date."""


class Order(Struct, omit_defaults=True):
    job: str
    attempt: int
    assignment: Assignment | None = None
    """Left out once the worker has it."""
    nonce: str | None = None
    admitted: bool = False
    """The evidence is good and the credit is held, so the worker may fetch the job's files."""
    started_at: Instant | None = None
    rendezvous: tuple[str, int] | None = None
    halt: Ending | None = None
    limit_s: int | None = None
    """If it may have grown since the assignment."""
    stood_s: float = 0.0
    closed_s: int = 0
    """These two are an endless job's."""
    evidence: dict[str, Signed] = {}
    reports: dict[str, Report] = {}
    """A gang's lead gets its peers' evidence for the certificate, and their reports."""
    reported: bool = False
    entered: bool = False


class _Orders(Struct, omit_defaults=True, kw_only=True):
    term: int
    """Rises whenever a scheduler takes over. A worker does not obey one that was replaced."""
    number: int
    """Counts a term's messages to this worker, so that it notices one that is lost."""
    closed: list[AttemptId] = []
    present: list[AttemptId] | None = None
    """All of the worker's open attempts. With it the count begins anew, and all is told again."""
    rules: Rules | None = None


class Orders(_Orders, kw_only=True):
    orders: list[Order] = []


class EncodedOrders(_Orders, kw_only=True):
    orders: list[Raw] = []


def orders_for(worker: str, incarnation: str) -> str:
    return f"orders.{worker}.{incarnation}"


# From a worker


class _Word(Struct, frozen=True, omit_defaults=True, tag=True):
    job: str
    attempt: int


class Attested(_Word, frozen=True):
    evidence: Signed
    ready: bool = False
    """It has nothing to fetch, so the attempt may start as soon as it is admitted."""


class Ready(_Word, frozen=True):
    rendezvous: tuple[Annotated[str, Meta(max_length=255)], int] | None = None
    checkpoint_folder: Annotated[str, Meta(max_length=255)] | None = None


class Stood(_Word, frozen=True):
    run_s: Annotated[float, Meta(ge=0, le=100 * YEAR_S)]


class Halted(_Word, frozen=True):
    """Its ranks have failed, so those on other workers must end."""

    ending: Ending


class Ended(_Word, frozen=True):
    report: Report
    certificate: Signed | None = None


class GaveUp(_Word, frozen=True):
    """The worker's own code has failed on the job, so that it cannot even report."""


Word = Attested | Ready | Stood | Halted | Ended | GaveUp


class Progress(Fact, frozen=True):
    """How an attempt is getting on. It goes in no event."""

    doing: Annotated[str, Meta(max_length=500)] | None = None
    """A sentence, unless it is simply running."""
    unstored_bytes: Annotated[int, Meta(ge=0, le=2**62)] = 0
    """Of its outputs and checkpoint, which will count against the quota."""
    has_ended: bool = False
    usage: Usage | None = None


class _Bulletin(Struct, omit_defaults=True, kw_only=True):
    incarnation: str
    heard: tuple[int, int]
    """The term and number up to which it has had all its orders."""
    leaving: bool = False
    progress: dict[str, Progress] = {}
    """By job."""
    hardware: Hardware | None = None


class Bulletin(_Bulletin, kw_only=True):
    words: list[Word] = []


class EncodedBulletin(_Bulletin, kw_only=True):
    words: list[Raw] = []


class Join(Fact, frozen=True):
    incarnation: _Name
    slot: _Name
    public_key: str
    software: str
    memory_bytes: Annotated[int, Meta(ge=0, le=2**62)]
    no_sandbox: Annotated[str, Meta(max_length=10 * MAX_REASON)] | None = None
    root_mark: _Name | None = None
    """What it finds at the volumes' root, which shows whether that is the yard's."""
    folders: tuple[Annotated[str, Meta(max_length=255)], ...] = ()
    """Those of the operator's that it has."""
    kept: tuple[AttemptId, ...] = ()
    """The attempts that it still has from before. Nothing is left running of any other."""
    restarted: bool = False
    """It ended the others on purpose."""
    architecture: _Name | None = None
    no_containers: Annotated[str, Meta(max_length=10 * MAX_REASON)] | None = None


class Standing(Fact, frozen=True):
    term: int
    joined: bool
    """Otherwise the worker was counted as lost, or another process works under its name."""
    may_go: bool = False
    """It has said that it leaves, and nothing of its own is still open."""
    room_bytes: dict[str, int] = {}
    """For each job whose progress it told: what that may store."""
    duty: Duty | None = None
    """If it serves a real host."""


class GetInput(Fact, frozen=True):
    job: str
    attempt: int
    file: Digest
    offset: Annotated[int, Meta(ge=0, le=2**62)] = 0


class PutOutput(Fact, frozen=True):
    job: str
    attempt: int
    page: PutFile


class OfAttempt(Fact, frozen=True):
    job: str
    attempt: int


class Variables(Fact, frozen=True):
    values: dict[str, str]


class SaveCheckpoint(OfAttempt, frozen=True):
    archive: JoinFile


class ListCheckpoint(OfAttempt, frozen=True):
    wanted: ListPath


class ReadCheckpoint(OfAttempt, frozen=True):
    wanted: ReadPath


class Source(Fact, frozen=True):
    """What something in a worker's cache was made from: an upload, an image or a job's outputs."""

    org: str
    digest: str | None = None
    job: str | None = None


class Sources(Fact, frozen=True):
    sources: list[Source] = []


class GetPeerLog(Fact, frozen=True):
    job: str
    attempt: int
    peer: str
    offset: Annotated[int, Meta(ge=0, le=2**62)] = 0


RULES = Endpoint("rules", Nothing, Rules, from_workers=True)
JOIN = Endpoint("join", Join, Standing, from_workers=True)
TELL = Endpoint("tell", Bulletin, Standing, from_workers=True)
GET_INPUT = Endpoint("inputs.get", GetInput, Page, from_workers=True)
PUT_OUTPUT = Endpoint("outputs.put", PutOutput, Upload, from_workers=True)
GET_PEER_LOG = Endpoint("logs.get", GetPeerLog, Page, from_workers=True)
GET_VARIABLES = Endpoint("variables.get", OfAttempt, Variables, from_workers=True)
SAVE_CHECKPOINT = Endpoint("checkpoint.save", SaveCheckpoint, Joined, from_workers=True)
LIST_CHECKPOINT = Endpoint("checkpoint.ls", ListCheckpoint, Entries, from_workers=True)
READ_CHECKPOINT = Endpoint("checkpoint.get", ReadCheckpoint, Portion, from_workers=True)

TICK = Endpoint("jobs.tick", Nothing, Done)
"""The scheduler sends this to itself, to count workers' silence by."""


def sweep_cache(worker: str) -> Endpoint[Sources, Sources]:
    """The worker erases what it made from these, and tells of the sources of the rest."""
    return Endpoint(f"sweep.worker.{worker}", Sources, Sources)
