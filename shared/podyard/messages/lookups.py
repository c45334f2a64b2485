"""What the gateway asks the scheduler. It moves bytes, and knows nothing of jobs or owners."""

from podyard.base.shapes import Shape
from podyard.messages.api import Caller, Endpoint
from podyard.messages.facts import Bundle, Fact, File, Gap, Outcome, Payload, State
from podyard.messages.hardware import Gauges
from podyard.messages.metrics import GetMetrics
from podyard.messages.programs import OpenStream
from podyard.messages.replies import Done
from podyard.messages.requests import GetFile, GetLog, JobSpec, Nothing

WAIT_BOUNDS_S = (0.1, 1, 10, 60, 300, 900, 3600, 4 * 3600, 24 * 3600)


class Errand(Fact, frozen=True):
    """A worker, and the attempt for which it says that it asks."""

    worker: str
    job: str
    attempt: int


class FindOutput(Fact, frozen=True):
    org: str
    wanted: GetFile


class FindInput(Fact, frozen=True):
    errand: Errand
    digest: str
    offset: int = 0


class Found(Fact, frozen=True):
    org: str
    attempt: int
    file: File
    start: int = 0
    """Where it begins, if it is a part of what was asked for."""


class FoundOutput(Fact, frozen=True):
    attempt: int
    file: File | None = None
    bundles: tuple[Bundle, ...] = ()
    """Where to look, if it is not among the files that the report names."""


class FindRank(Fact, frozen=True):
    org: str
    job: str
    rank: int


class Rank(Fact, frozen=True):
    worker: str
    attempt: int
    ranks: int


class SealedVariables(Fact, frozen=True):
    org: str
    files: list[File]
    """Later ones win."""


class FindRequest(Fact, frozen=True):
    org: str
    job: str


class Original(Fact, frozen=True, array_like=True):
    """What a job was submitted as."""

    user: str
    request: JobSpec
    payload: Payload | None = None
    awaits: dict[str, bool] = {}
    payload_is_gone: bool = False
    failed_inputs: dict[str, str] = {}
    """Its inputs from jobs that did not succeed, if it had awaited them or they are mended now."""
    newest: str | None = None
    """If it is an array, or of one: the last of that name to complete it, or else itself."""


class FindVolume(Fact, frozen=True):
    caller: Caller
    name: str
    to_write: bool = False
    more_bytes: int = 0
    removes: str | None = None
    """A path that the caller is about to remove, for the journal."""


class FoundFolder(Fact, frozen=True):
    org: str
    folder: str | None = None
    """Under the volumes' root."""
    path: str | None = None
    """Or else, of one of the operator's own."""


class FindLog(Fact, frozen=True):
    org: str
    wanted: GetLog


class LogPlace(Fact, frozen=True):
    """With a worker while it runs, and then in the store. With neither, it is empty."""

    attempt: int
    ended: bool
    worker: str | None = None
    log: File | None = None
    turns: File | None = None
    gap: Gap | None = None


class FindSeries(Fact, frozen=True):
    org: str
    wanted: GetMetrics


class SeriesPlace(Fact, frozen=True):
    """With its workers while it runs, and then in the store."""

    attempt: int
    workers: tuple[str, ...] = ()
    files: tuple[File, ...] = ()


class FindPeer(Fact, frozen=True):
    errand: Errand
    peer: str


class FindDoor(Fact, frozen=True):
    org: str
    user: str
    wanted: OpenStream


class Door(Fact, frozen=True):
    worker: str
    attempt: int


class OfferFile(Fact, frozen=True):
    """Asked before the first page of a file. An org uploads it, or a worker has made it."""

    sender: str | Errand
    digest: str
    size: int
    under_way_bytes: int = 0
    part: bool = False
    user: str = ""
    """Of the org, if that is the sender."""


class Offered(Fact, frozen=True):
    org: str
    known: bool
    """The org has these bytes, so they need not be sent."""


class FileSent(Fact, frozen=True):
    sender: str | Errand
    file: File
    shape: Shape | None = None
    flaw: str | None = None
    part: bool = False
    user: str = ""


class Recorded(Fact, frozen=True):
    kept: bool
    """Otherwise a sweep took the file before it had an owner, and it must be sent again."""


class Waits(Fact, frozen=True):
    counts: list[int]
    """Of those up to each bound and past the one before; the last is of those past them all."""
    total_s: float


class CardCensus(Fact, frozen=True):
    host: str
    uuid: str
    is_held: bool
    is_sound: bool
    gauges: Gauges


class Census(Fact, frozen=True):
    """For `/metrics`. It names no org, user or job."""

    jobs: dict[State, int]
    queued: dict[str, int]
    oldest_s: dict[str, float]
    used_milli: dict[str, int]
    waits: dict[str, Waits]
    """These four are by type of device."""
    outcomes: dict[Outcome, int]
    failed_attestations: int
    cards: list[CardCensus] = []


FIND_OUTPUT = Endpoint("lookup.output", FindOutput, FoundOutput)
FIND_INPUT = Endpoint("lookup.input", FindInput, Found)
FIND_LOG = Endpoint("lookup.log", FindLog, LogPlace)
FIND_SERIES = Endpoint("lookup.series", FindSeries, SeriesPlace)
FIND_PEER = Endpoint("lookup.peer", FindPeer, Done)
FIND_DOOR = Endpoint("lookup.door", FindDoor, Door)
FIND_RANK = Endpoint("lookup.rank", FindRank, Rank)
FIND_VARIABLES = Endpoint("lookup.variables", Errand, SealedVariables)
FIND_CHECKPOINT = Endpoint("lookup.checkpoint", Errand, FoundFolder)
FIND_REQUEST = Endpoint("lookup.request", FindRequest, Original)
FIND_VOLUME = Endpoint("lookup.volume", FindVolume, FoundFolder)
OFFER_FILE = Endpoint("lookup.offer", OfferFile, Offered)
KEEP_SMALL_FILE = Endpoint("lookup.keep", FileSent, Recorded)
RECORD_OBJECT = Endpoint("lookup.record", FileSent, Recorded)
CENSUS = Endpoint("lookup.census", Nothing, Census)
