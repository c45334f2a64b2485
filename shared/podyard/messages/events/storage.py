"""What each org keeps in the yard."""

from typing import Any

from podyard.base.shapes import Shape
from podyard.messages.events.base import Event, JobEvent
from podyard.messages.facts import (
    Container,
    File,
    Part,
)

WRITER = "scheduler"


class FileStored(Event, frozen=True):
    org: str
    file: File
    shape: Shape | None = None
    """If it is an array that the kernels can take."""
    flaw: str | None = None
    """Otherwise, why not."""
    parts: tuple[Part, ...] = ()
    user: str = ""
    """Who holds it from now on, beside any others. Release 0.1.0 recorded nobody."""

    def summary(self) -> dict[str, Any]:
        return {
            "org": self.org,
            "user": self.user,
            "file": self.file.digest,
            "size": self.file.size,
        }


class PartStored(Event, frozen=True):
    org: str
    file: File
    user: str = ""


class ImagePushed(Event, frozen=True):
    org: str
    name: str
    user: str
    file: File
    """The archive of its folder. If it has none, its container's file."""
    container: Container | None = None

    @property
    def folder(self) -> File | None:
        return None if self.container and self.container.file == self.file else self.file

    def files(self) -> list[File]:
        return [self.file, self.container.file] if self.container and self.folder else [self.file]


class ImageRemoved(Event, frozen=True):
    org: str
    name: str
    user: str = ""


class StorageFreed(Event, frozen=True):
    """A user has deleted the files of these jobs and arrays, and perhaps the org's uploads."""

    org: str
    jobs: tuple[str, ...]
    uploads: bool
    user: str = ""
    only_own: bool = False
    """Of the uploads, only those of `user` go."""

    def summary(self) -> dict[str, Any]:
        return super().summary() | {"jobs": self.jobs}


class ArrayFilesFreed(Event, frozen=True):
    """One step of what `StorageFreed` began: the array's jobs up to this id, in text order."""

    org: str
    array: str
    through: str
    count: int


class FilesKept(JobEvent, frozen=True):
    """The job's files do not expire. It may have settled long ago."""

    user: str


class VolumeRootMarked(Event, frozen=True):
    """Whoever finds this mark at the volumes' root sees the yard's volumes."""

    mark: str | None

    def summary(self) -> dict[str, Any]:
        return {"has_a_root": self.mark is not None}


class VolumeCreated(Event, frozen=True):
    org: str
    name: str
    folder: str
    """Under the org's part of the root. No later volume has the same."""
    user: str
    shared: bool
    key: str | None = None


class VolumeMeasured(Event, frozen=True):
    org: str
    name: str
    folder: str
    size: int
    files: int


class VolumeRemoved(Event, frozen=True):
    org: str
    name: str
    user: str


class VolumePathRemoved(Event, frozen=True):
    """A user has been allowed to remove a file or a folder. The gateway does that next."""

    org: str
    name: str
    path: str
    user: str

    def summary(self) -> dict[str, Any]:
        return {"org": self.org, "name": self.name, "user": self.user}


class SecretSet(Event, frozen=True):
    org: str
    name: str
    user: str
    shared: bool
    variables: tuple[str, ...]
    file: File
    """Their values, sealed."""


class SecretRemoved(Event, frozen=True):
    org: str
    name: str
    owner: str | None
    """None for a shared one."""
    user: str


class FilesExpired(Event, frozen=True):
    """Every upload, output and log from before this time is gone. Images and certificates stay."""

    before: float
