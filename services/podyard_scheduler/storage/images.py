"""The fold of each org's images, and what a name or a digest stands for."""

import sqlite3
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from podyard.base.errors import Code, PodyardError, either, nearest, suggestion
from podyard.base.names import is_a_digest
from podyard.base.units import Instant, to_datetime
from podyard.domain.payloads import digest_of, image_digest
from podyard.messages import events as ev
from podyard.messages.facts import Container, File
from podyard.messages.programs import Image
from podyard.messages.tasks import BASE_IMAGE
from podyard_scheduler.stage import Stage, on
from podyard_scheduler.storage.holdings import Holdings
from podyard_scheduler.storage.stacks import Stacks
from podyard_scheduler.storage.uploads import Uploads

BASE = Image(BASE_IMAGE, digest_of(b""), 0)
"""An empty folder."""

_decode = msgspec.json.Decoder(ev.ImagePushed).decode


class ImageContents(NamedTuple):
    """The base image has neither."""

    folder: File | None = None
    container: Container | None = None


class Images(Stage):
    """A tag belongs to the user who last changed what it stands for."""

    def __init__(self, db: sqlite3.Connection, holdings: Holdings, uploads: Uploads) -> None:
        self._db, self._holdings, self._uploads = db, holdings, uploads
        self._stacks = Stacks(db)
        db.execute(
            "CREATE TABLE IF NOT EXISTS images"
            " (org, name, digest, since, event, PRIMARY KEY (org, name))"
        )

    @on(ev.ImagePushed)
    def _add(self, event: ev.ImagePushed, at: Instant) -> None:
        self._remove(event, at)
        row = event.org, event.name, event.file.digest, at, msgspec.json.encode(event)
        self._db.execute("INSERT INTO images VALUES (?, ?, ?, ?, ?)", row)
        self._stacks.add(event)
        self._holdings.hold(event.org, event.files(), "images", event.name, at)

    @on(ev.ImageRemoved)
    def _remove(self, event: ev.ImageRemoved | ev.ImagePushed, at: Instant) -> None:
        self._holdings.release_all(event.org, "images", event.name)
        self._stacks.remove(event.org, event.name)
        self._db.execute("DELETE FROM images WHERE org = ? AND name = ?", (event.org, event.name))

    def named(self, org: str, name: str) -> ev.ImagePushed | None:
        query = "SELECT event FROM images WHERE org = ? AND name = ?"
        row = self._db.execute(query, (org, name)).fetchone()
        return _decode(row[0]) if row else None

    def made_of(self, org: str, digest: str) -> Iterator[ev.ImagePushed]:
        """Those whose archive is that file."""
        query = "SELECT event FROM images WHERE org = ? AND digest = ?"
        return (_decode(event) for (event,) in self._db.execute(query, (org, digest)).fetchall())

    def base(self, org: str, given: str) -> Container:
        """The container image on top of which a folder is to lie."""
        found = self.contents(org, given)
        if found.folder or not found.container:
            what = "has a folder on it already" if found.container else "is no container image"
            raise PodyardError(
                Code.BAD_REQUEST,
                f"{given[:200]} {what}. --from takes an image that came from a registry or an "
                "archive, as by `podyard push docker://python:3.12 python:3.12`.",
            )
        return found.container

    def contents(self, org: str, given: str) -> ImageContents:
        """What a name or a digest stands for."""
        if given in (BASE.name, BASE.digest):
            return ImageContents()
        name = given.strip() if ":" in given else f"{given.strip()}:latest"
        if stack := self._stacks.name_of(org, name):
            pushed = self.named(org, stack)
        elif is_a_digest(name):  # Never a tag, which could stand for anything.
            pushed = next(self.made_of(org, name), None)
        else:
            pushed = self.named(org, name)
        if pushed:
            if pushed.folder and pushed.folder.digest == name:
                return ImageContents(pushed.folder)
            return ImageContents(pushed.folder, pushed.container)
        if uploaded := self._uploads.find(org, name):
            return ImageContents(uploaded.file)
        if name.startswith("sha256:"):
            if kept_by_a_job := self._holdings.whole(org, name):
                return ImageContents(kept_by_a_job)
            raise PodyardError(
                Code.NOT_FOUND,
                f"{org} has no image {name[:80]}. If that was a folder, it has been freed or has "
                "expired. Give the folder again, as with `--image .`.",
            )
        names = [image.name for image in self.of_org(org)]
        tags = [each for each in names if each.partition(":")[0] == name.partition(":")[0].lower()]
        near = nearest(name, tags, cutoff=0)
        hint = f" Did you mean {either(map(repr, near))}?" if tags else suggestion(given, names)
        raise PodyardError(
            Code.NOT_FOUND,
            f"{org} has no image {given!r}.{hint} `podyard images` lists them, and "
            "`podyard push DIR NAME:TAG` makes one.",
        )

    def of_org(self, org: str) -> list[Image]:
        query = "SELECT since, event FROM images WHERE org = ? ORDER BY name"
        images = [BASE]
        for since, encoded in self._db.execute(query, (org,)):
            pushed = _decode(encoded)
            image = Image(
                name=pushed.name,
                digest=image_digest(pushed.folder, pushed.container),
                size=sum(file.size for file in pushed.files()),
                user=pushed.user,
                pushed_at=to_datetime(since),
                origin=pushed.container.origin if pushed.container else None,
            )
            images.append(image)
        return images
