"""The requests that go with tenants' own programs: images, storage, and streams into a job."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta

from podyard.base.errors import Code, PodyardError, either
from podyard.base.units import MIB
from podyard.messages.api import Endpoint
from podyard.messages.containers import Origin
from podyard.messages.replies import Done, Reply
from podyard.messages.requests import PAGE_BYTES, Nothing
from podyard.messages.tasks import Digest, Strict

_Text = Annotated[str, Meta(max_length=255)]
_Offset = Annotated[int, Meta(ge=0, le=2**62)]

MAX_FREED = 1000
SILENCE_S = 10.0
"""A worker closes a stream of which it has heard nothing for this long."""


class PutImage(Strict, frozen=True):
    name: _Text
    file: Digest
    """An uploaded tar archive, or with `origin` an uploaded container image."""
    base: _Text | None = None
    """A container image, on top of which the archive's folder lies."""
    origin: Origin | None = None

    def __post_init__(self) -> None:
        if self.base and self.origin:
            raise ValueError("Only a folder can have a `base`")


class ImageName(Strict, frozen=True):
    name: _Text


class Image(Reply, frozen=True):
    name: str
    digest: str
    size: int
    user: str | None = None
    pushed_at: datetime | None = None
    origin: Origin | None = None
    """Of the container image that it is, or lies on."""


class Images(Reply, frozen=True):
    images: list[Image]
    architectures: list[str] = []
    """Of the workers' processors, as far as they are known."""


def check_architecture(architecture: str, of_the_workers: list[str]) -> None:
    if of_the_workers and architecture not in of_the_workers:
        raise PodyardError(
            Code.BAD_FILE,
            f"the image is for {architecture}, and this yard's workers are "
            f"{either(of_the_workers)}. Build it with `--platform linux/{of_the_workers[0]}`.",
        )


class FreeStorage(Strict, frozen=True):
    """A member frees only their own jobs and uploads, and an admin anyone's."""

    jobs: Annotated[tuple[_Text, ...], Meta(max_length=MAX_FREED)] = ()
    uploads: bool = False
    kept: bool = False
    """The jobs may be kept ones. A job that was kept on its own never goes with its array."""


class Usage(Reply, frozen=True):
    """In bytes. A file that is in several of the parts counts once in `used`."""

    used: int
    quota: int
    images: int
    uploads: int
    outputs: int
    keep_days: float
    largest_jobs: dict[str, int]
    volumes: int = 0
    freeing: int = 0
    """How many large arrays are still being freed. The other figures fall until it is zero."""


class OpenStream(Strict, frozen=True):
    id: _Text
    port: Annotated[int, Meta(ge=1, le=65535)] | None = None
    """Without one, the stream goes to the door of a task that has one."""
    dry_run: bool = False
    """Only refuse whoever may not have one. Nothing reaches the job, and the reply is blank."""
    to: Literal["exec", "stdin"] | None = None
    """Or else it carries the frames of a new command in the job, or of the job's own stdin."""
    rank: Annotated[int, Meta(ge=0, le=2**31)] = 0

    def __post_init__(self) -> None:
        if self.to and self.port:
            raise ValueError("A stream has a `port` or a `to`, not both")

    @property
    def comes_first(self) -> bool:
        """The job waits for such a stream before it starts."""
        return self.port is None and self.to != "exec"


class Connect(Strict, frozen=True):
    """The gateway's word to a worker that `user` may have a stream."""

    org: str
    user: str
    attempt: int
    to: OpenStream


class Opened(Reply, frozen=True):
    worker: str
    stream: str


class WriteStream(Strict, frozen=True):
    stream: _Text
    offset: _Offset = 0
    data: Annotated[bytes, Meta(max_length=PAGE_BYTES)] = b""
    end: bool = False


class Written(Reply, frozen=True):
    received: int
    """The offset to go on from."""


class ReadStream(Strict, frozen=True):
    stream: _Text
    offset: _Offset = 0
    """All before it has arrived, and the worker forgets it."""


class Chunk(Reply, frozen=True):
    data: bytes
    end: bool


class StreamId(Strict, frozen=True):
    stream: _Text


PUT_IMAGE = Endpoint("images.put", PutImage, Image, "member")
REMOVE_IMAGE = Endpoint("images.remove", ImageName, Done, "member")
LIST_IMAGES = Endpoint("images.list", Nothing, Images, "viewer")
USAGE = Endpoint("storage.get", Nothing, Usage, "viewer")
FREE_STORAGE = Endpoint("storage.free", FreeStorage, Usage, "member")
OPEN_STREAM = Endpoint("streams.open", OpenStream, Opened, "member", private=True)


def connect(worker: str) -> Endpoint[Connect, Opened]:
    return Endpoint(f"connect.{worker}", Connect, Opened)


def write_stream(worker: str) -> Endpoint[WriteStream, Written]:
    return Endpoint(
        f"streams.{worker}.write", WriteStream, Written, "member", most_bytes=MIB, private=True
    )


def read_stream(worker: str) -> Endpoint[ReadStream, Chunk]:
    return Endpoint(f"streams.{worker}.read", ReadStream, Chunk, "member", private=True)


def close_stream(worker: str) -> Endpoint[StreamId, Done]:
    return Endpoint(f"streams.{worker}.close", StreamId, Done, "member")
