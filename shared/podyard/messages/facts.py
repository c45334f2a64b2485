"""The parts that events, replies and certificates are made of."""

from collections.abc import Iterable
from enum import StrEnum
from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from podyard.base.money import Price, Tax
from podyard.base.shapes import Shape
from podyard.base.units import Instant
from podyard.hardware.catalogue import WHOLE, Gpu
from podyard.hardware.names import Ask
from podyard.messages.containers import Origin
from podyard.messages.tasks import GroupInstance, Task

Role = Literal["viewer", "member", "admin"]
ROLES: tuple[Role, ...] = ("viewer", "member", "admin")
"""Each may do all that those before it may."""

Span = Literal["host", "sub-block", "block", "zone"]
SPANS: tuple[Span, ...] = ("host", "sub-block", "block", "zone")
"""The domains that can hold a job, from the fastest interconnect to the slowest."""

_MOST = 2**62
_Bytes = Annotated[int, Meta(ge=0, le=_MOST)]
_Figure = Annotated[float, Meta(ge=0, le=_MOST)]

# The names in a pulled folder.
OUTPUTS, ATTEMPTS = "outputs", "attempts"
CERTIFICATE_NAME = "certificate.json"
LOG_NAME = "job.log"
RESULT_NAME = "result.npy"
LISTING_NAME, CONTENTS_NAME = "more-outputs-{}.json", "more-outputs-{}.data"
"""A bundle's two files, by its number. Only the first is pulled as it is."""


class State(StrEnum):
    QUEUED = "queued"
    STARTING = "starting"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    STOPPED = "stopped"
    TIMED_OUT = "timed_out"
    OUT_OF_CREDIT = "out_of_credit"
    LOST = "lost"


LIVE = frozenset({State.QUEUED, State.STARTING, State.RUNNING})


class Outcome(StrEnum):
    """How one attempt ended."""

    SUCCEEDED = "succeeded"
    FAILED = "failed"
    STOPPED = "stopped"
    TIMED_OUT = "timed_out"
    OUT_OF_CREDIT = "out_of_credit"
    LOST = "lost"
    """The yard failed it: its worker died, or its host did not pass attestation."""
    INTERRUPTED = "interrupted"
    """The yard took its instance back on purpose, as `podyard down` does."""
    PREEMPTED = "preempted"
    """It was preemptible, and gave way. It pays for the time that it ran, and runs again."""


FREE = frozenset({Outcome.LOST, Outcome.INTERRUPTED})
"""Nobody pays for an attempt that ends so."""


class Fact(Struct, frozen=True, omit_defaults=True):
    """A default is left out of the journal, so it is part of the format and may not change."""


class File(Fact, frozen=True):
    digest: str
    size: int
    data: bytes | None = None
    """A small file travels here on its way to the scheduler, and never in the journal."""
    pack: str | None = None
    slot: int = 0
    """Where a small file is kept. A file in no pack is empty, or lies in the object store."""

    @property
    def is_object(self) -> bool:
        return self.size > 0 and self.pack is None and self.data is None


class Part(Struct, frozen=True, array_like=True):
    """A file may be joined from others, which it then keeps in the store."""

    digest: str
    size: int


class Bundle(Fact, frozen=True):
    """Outputs that are too many for a report or a certificate to name."""

    listing: File
    """Each one's name, digest and size, as JSON."""
    contents: File
    """All of them end to end, in that order."""


class Gap(Fact, frozen=True):
    """Where a stored log has a notice in the place of its middle."""

    at: int
    dropped_bytes: int
    notice_bytes: int


class Checkpoint(Fact, frozen=True):
    """A folder under the volumes' root, or else a tar archive in the store."""

    folder: str | None = None
    file: File | None = None
    folder_bytes: int = 0
    """As of when its last attempt reported."""


class Mount(Fact, frozen=True):
    name: str
    folder: str | None
    """Under the volumes' root. None for one of the operator's own folders."""
    path: str
    writable: bool


class Payload(Fact, frozen=True):
    """Stands in the journal for a request's bulk: inline arrays, variables, a long command."""

    task: File | None = None
    """The task as JSON, whole but for its variables' values."""
    variables: File | None = None
    """Sealed."""
    env_digest: str | None = None
    """Salted."""
    argv_digest: str | None = None

    def files(self) -> list[File]:
        return [file for file in (self.task, self.variables) if file]


class Operands(Fact, frozen=True):
    """What intake worked out about a kernel's arrays."""

    shapes: dict[str, Shape]
    result: Shape
    device_bytes: int
    real_bytes: int
    """What the worker needs: the device's share, and room for the kernel's own copies."""


class Container(Fact, frozen=True):
    """A container image in the store."""

    file: File
    origin: Origin


class Materials(Fact, frozen=True):
    """What a program's image and inputs stood for when its job was taken."""

    image: File | None = None
    """The archive of a folder."""
    inputs: dict[str, dict[str, File]] = {}
    """A job's outputs by their paths, or one upload under the empty path."""
    bundles: dict[str, tuple[Bundle, ...]] = {}
    """The rest of those outputs."""
    mounts: tuple[Mount, ...] = ()
    checkpoint: Checkpoint | None = None
    container: Container | None = None

    def files(self) -> list[File]:
        given = [file for files in self.inputs.values() for file in files.values()]
        for bundles in self.bundles.values():
            given += files_of(bundles)
        others = [self.image, *(each.file for each in (self.checkpoint, self.container) if each)]
        return [*given, *filter(None, others)]


def files_of(bundles: Iterable[Bundle]) -> list[File]:
    return [file for bundle in bundles for file in (bundle.listing, bundle.contents)]


class Setting(Fact, frozen=True):
    """What a worker put around a program."""

    sandbox: str | None
    """The tool and its version; None where the operator has turned the sandbox off."""
    network: bool | Literal["outbound"]
    python: str | None
    """None in a container image, unless packages were installed for its Python."""
    packages: dict[str, str] = {}
    """The digest of the wheel of each `name==version` that the image's requirements brought."""
    limits: str | None = None
    """What held it to its memory and processes: `cgroup v2`, `cgroup v1` or `polling`."""
    cores: str | None = None
    """What held it to cores of its own, if it had any: `cpuset` or `affinity`."""
    seccomp: bool = False


class CardUsage(Struct, frozen=True):
    """A figure that the card does not give is None, as most are for a MIG slice."""

    uuid: Annotated[str, Meta(max_length=100)]
    utilisation_percent: _Figure | None
    """The share of the time in which a kernel ran."""
    peak_memory_bytes: _Bytes | None
    energy_j: _Figure | None


class Usage(Struct, frozen=True):
    """What a program has used."""

    cpu_s: _Figure = 0.0
    peak_memory_bytes: _Bytes = 0
    """Of the rank that took most."""
    cards: tuple[CardUsage, ...] = ()

    @classmethod
    def total(cls, parts: Iterable["Usage | None"]) -> "Usage | None":
        if not (known := [part for part in parts if part]):
            return None
        return cls(
            cpu_s=min(round(sum(part.cpu_s for part in known), 3), _MOST),
            peak_memory_bytes=max(part.peak_memory_bytes for part in known),
            cards=tuple(card for part in known for card in part.cards),
        )


class Instance(Fact, frozen=True):
    """What an attempt owns on one host."""

    host: str
    worker: str
    incarnation: str
    devices: tuple[int, ...]
    cpu_milli: int
    memory_mib: int
    milli: int = WHOLE
    """Of each device."""
    cards: tuple[str, ...] = ()
    """On a real host, the UUID of each device."""


class SlicePlace(Fact, frozen=True):
    """Where a TPU slice lies: a box of chips in one sub-block, or whole cubes anywhere in a pod."""

    shape: Shape
    wraps: tuple[bool, ...]
    """For each axis of `shape`, whether its ends are joined."""
    origin: Shape | None = None
    extent: Shape | None = None
    """The box's `shape` along the pod's axes, for it may lie turned."""
    cubes: tuple[int, ...] = ()


class Grant(Fact, frozen=True):
    """All that is fixed when an attempt is placed. A later fleet changes none of it."""

    ask: Ask
    """The choice that was met, with `any` resolved."""
    device: Gpu | None
    instance_type: str
    zone: str
    instances: tuple[Instance, ...]
    """One for each host, in the order of their ranks."""
    price: Price
    """For the whole attempt."""
    currency: str
    tax: Tax | None
    limit_s: int
    cut_short: bool = False
    """The limit is what the balance covered, so reaching it means `out_of_credit`."""
    span: Span = "host"
    """The tightest domain that holds all its hosts."""
    slice: SlicePlace | None = None
    ends_by: Instant | None = None
    """The end of its booking, which ends it even if its limit has not."""
    physical: bool = False
    preemptible: bool = False
    """Its price is the lower one for that."""

    @property
    def lead(self) -> str:
        """The worker that starts the attempt, reports on it and signs its certificate."""
        return self.instances[0].worker

    def ranks_of(self, task: Task | GroupInstance) -> tuple[Instance, ...]:
        """The instances on which something runs, in the order of their ranks."""
        return self.instances if task.on_each_host else self.instances[:1]

    def extended_to(self, limit_s: int, task: Task | GroupInstance) -> "Grant":
        """A limit that its owner chose is no longer one that the balance set."""
        return replace(self, limit_s=limit_s, cut_short=self.cut_short and task.endless)

    @property
    def hosts(self) -> list[str]:
        return [instance.host for instance in self.instances]

    @property
    def hold_ticks(self) -> int:
        return self.price.ticks_for(self.limit_s)


class Signed(Fact, frozen=True):
    """JSON text, exactly as it was signed, with its Ed25519 signature and the signer's key."""

    payload: str
    signature: bytes
    public_key: str


class Reset(Fact, frozen=True):
    """What was done to an instance's memory before an attempt."""

    method: str
    zeroed_bytes: int
    nonzero_bytes: int
    """Found when the memory was read back."""
    total_bytes: int | None = None
    """All that real cards have. What their driver keeps for itself cannot be zeroed."""


class CardIdentity(Struct, frozen=True):
    uuid: str
    model: str
    pci: str | None = None
    serial: str | None = None
    vbios: str | None = None


class RealHost(Struct, frozen=True):
    """A worker's word that an instance is real, and on what it is."""

    cards: tuple[CardIdentity, ...] = ()
    driver: str | None = None


class HostEvidence(Fact, frozen=True):
    host: str
    measurement: str
    reset: Reset
    real: RealHost | None = None


class Evidence(Fact, frozen=True):
    """What a worker signs in answer to a challenge."""

    job: str
    attempt: int
    nonce: str
    hosts: tuple[HostEvidence, ...]


class Report(Fact, frozen=True):
    """A worker's account of an attempt."""

    outcome: Outcome
    ended_at: Instant
    run_s: float | None = None
    """On the worker's monotonic clock. None if the attempt never started."""
    reason: str | None = None
    exit_code: int | None = None
    log: File | None = None
    outputs: dict[str, File] = {}
    turns: File | None = None
    """Where the log turns from stdout to stderr and back."""
    setting: Setting | None = None
    modelled_s: float | None = None
    """What a kernel would have taken on the real devices."""
    sharding: dict[str, int] | None = None
    """The mesh that a kernel was spread over."""
    bundles: tuple[Bundle, ...] = ()
    gap: Gap | None = None
    checkpoint_bytes: int | None = None
    """What its checkpoint's folder holds. None if that is empty, and has been removed."""
    usage: Usage | None = None
    series: tuple[File, ...] = ()
    """A program's use over time, as JSON, from each worker on which it ran for a while."""

    def files(self) -> list[File]:
        own = self.log, self.turns, *self.series
        named = [file for file in (*own, *self.outputs.values()) if file]
        return named + files_of(self.bundles) if self.bundles else named

    def billed_s(self, grant: Grant) -> int:
        if self.run_s is None or self.outcome in FREE:
            return 0
        return grant.price.billed_s(min(self.run_s, grant.limit_s))


class Enrolment(Fact, frozen=True):
    """The operator's word on a worker."""

    public_key: str
    software: str
    """The digest that its code must have."""
    serves: tuple[str, ...] = ()
    """Globs of host names. Workers with none divide the hosts that nobody names."""
    bus_key: str = ""
    """The public key in its own credentials, if it is on another machine."""
    revoked: bool = False
    """Release 0.1.0 made those credentials, and they could read every tenant's data."""
