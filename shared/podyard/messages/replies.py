"""What the yard answers. Clients ignore fields that they do not know."""

from datetime import datetime
from typing import Any

from msgspec import Struct

from podyard.messages.facts import LIVE, Outcome, Role, Span, State, Usage


class Reply(Struct, frozen=True):
    pass


class Done(Reply, frozen=True):
    pass


class Pong(Reply, frozen=True):
    cursor: int | None = None
    """The last journal entry that a service has read. A worker reads none."""


class Cause(Reply, frozen=True):
    code: str
    message: str


class Refusal(Reply, frozen=True):
    """What comes in place of a reply. Codes never change."""

    error: Cause


class Swept(Reply, frozen=True):
    done: bool
    count: int = 0
    """The entries that left the journal's stream, or the files that were erased."""


class Slice(Reply, frozen=True):
    shape: str
    wraparound: tuple[bool, ...] = ()
    """For each axis of the shape."""
    origin: tuple[int, ...] | None = None
    extent: tuple[int, ...] | None = None
    """Once placed, the box of chips that it has in its hosts' sub-block."""
    cubes: tuple[int, ...] = ()
    """Or else, the whole cubes that it has."""


class EndedAttempt(Reply, frozen=True, kw_only=True):
    number: int
    outcome: Outcome
    reason: str | None
    exit_code: int | None
    instance_type: str
    zone: str
    physical: bool = False
    started_at: datetime | None
    ended_at: datetime | None
    billed_s: int
    charge: str | None
    certified: bool


class Job(Reply, frozen=True, kw_only=True):
    """A job, or an array of them. An array ends once all its jobs have settled. It has succeeded if
    they all have, and its charge is the sum of theirs."""

    id: str
    org: str
    user: str
    name: str | None
    labels: dict[str, str]
    task: str
    state: State
    reason: str | None
    reason_code: str | None = None
    """A `ReasonCode`. It is a string, so that a client can read codes that are newer than it."""
    exit_code: int | None
    gpu: str
    count: int
    share: float | None
    slice: Slice | None
    instance_type: str | None
    zone: str | None
    hosts: list[str]
    physical: bool | None = None
    """Once it is placed: whether its hosts are real, and not simulated."""
    span: Span | None = None
    booking: str | None = None
    group: str | None = None
    priority: int = 0
    submitted_at: datetime
    expected_start: datetime | None
    started_at: datetime | None
    ended_at: datetime | None
    attempts: int
    limit_s: int | None
    modelled_s: float | None = None
    sharding: dict[str, int] | None = None
    billed_s: int | None
    charge: str | None
    charge_ticks: int | None
    currency: str
    certified: bool
    settled: bool
    """It has ended, is charged, and has a certificate for every attempt that ran."""
    command: list[str] | None = None
    """Of a very long one, only the start."""
    image: str | None = None
    inputs: dict[str, str] = {}
    """Each one's digest, or the job whose outputs it is."""
    volumes: list[str] = []
    secrets: list[str] = []
    resumes: str | None = None
    """The job from whose checkpoint it starts."""
    base: str | None = None
    """The container image on top of which its `image`, a folder, lies."""
    usage: Usage | None = None
    """Of a program's latest attempt: so far, if it is running."""
    after: list[str] = []
    after_any: list[str] = []
    retries: int = 0
    preemptible: bool = False
    array: str | None = None
    index: int | None = None
    """The array that it is a job of, and its index there. Its id is `ARRAY_INDEX`."""
    size: int | None = None
    states: dict[State, int] | None = None
    """Only an array has these: how many jobs it has, and how many of them are in each state."""
    completes: str | None = None
    """An earlier array, whose jobs stand in for the indexes that this one lacks."""
    history: list[EndedAttempt] = []
    """Of a job that has been sent back to the queue: its last attempts, oldest first."""
    notes: list[str] = []
    """Only in the reply to its submission: the defaults that its owner may not expect."""
    kept: bool = False
    """It has settled, and its files do not expire."""
    expires_at: datetime | None = None
    """When its files go. None until it has settled, and once they are kept or freed.

    These must be the last two fields: the scheduler writes them over the end of an encoded job."""

    @property
    def ended(self) -> bool:
        return self.state not in LIVE

    @property
    def is_array(self) -> bool:
        return self.size is not None


class JobPage(Reply, frozen=True):
    jobs: list[Job]
    next: int | None


class Submitted(Reply, frozen=True):
    results: list[Any]
    """For each request, in order, a job or a refusal."""


class Stopping(Reply, frozen=True):
    jobs: int
    """How many are being stopped."""


class Pool(Reply, frozen=True):
    gpu: str
    total: int
    free: int
    hourly: str
    billed_by: str
    currency: str
    zones: list[str]
    free_singly: int = 0
    """How many of the free ones could go to jobs that each ask for one. The rest are in blocks that
    take only larger jobs, or on hosts that are short of cores or memory."""
    physical: int = 0
    """How many of the total are real. The rest are simulated."""


class Pools(Reply, frozen=True):
    pools: list[Pool]


class TaxPaid(Reply, frozen=True):
    name: str
    percent: str
    amount: str


class Balance(Reply, frozen=True, kw_only=True):
    org: str
    balance: str
    held: str
    available: str
    spent: str
    currency: str
    balance_ticks: int
    held_ticks: int
    available_ticks: int
    spent_ticks: int
    tax: TaxPaid | None
    """What `spent` includes."""


class Upload(Reply, frozen=True):
    received: int
    """The offset to go on from."""
    stored: bool


class Joined(Reply, frozen=True):
    file: str | None
    """Its digest, unless some parts are yet to be sent."""
    missing: list[int] = []
    """Their places in the list."""


class Page(Reply, frozen=True):
    data: bytes
    attempt: int
    end: bool
    """Nothing follows, and nothing ever will."""
    stderr: list[tuple[int, int]] = []
    """In a log, the spans of `data` that went to stderr, each as its start and its end."""
    next: int | None = None
    """In a log whose middle was dropped, where to go on from if not from the end of `data`."""
    size: int | None = None
    """Of a log: its length so far, counted as the offset is."""


class FileInfo(Reply, frozen=True):
    name: str
    digest: str
    size: int


class AttemptFiles(Reply, frozen=True):
    attempt: int
    outcome: Outcome
    files: list[FileInfo]


class Salt(Reply, frozen=True):
    salt: str


class JobFiles(Reply, frozen=True):
    attempts: list[AttemptFiles]
    """Those that ran, oldest first."""


class LogKey(Reply, frozen=True):
    key: str


class Consistency(Reply, frozen=True):
    hashes: list[bytes]


class Org(Reply, frozen=True):
    org: str
    users: dict[str, Role]
    balance: str
    balance_ticks: int
    currency: str


class Orgs(Reply, frozen=True):
    orgs: list[Org]


class WorkerView(Reply, frozen=True):
    name: str
    serves: tuple[str, ...]
    hosts: int
    up: bool


class Workers(Reply, frozen=True):
    workers: list[WorkerView]


class HostList(Reply, frozen=True):
    hosts: dict[str, str]
    """Each with why it is, or was, out of service."""
