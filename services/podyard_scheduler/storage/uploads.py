"""The fold of what each user has uploaded: arrays, inputs and folders that have no name."""

import sqlite3

import msgspec
from msgspec.structs import replace

from podyard.base.units import Instant
from podyard.messages import events as ev
from podyard_scheduler.stage import Stage, on
from podyard_scheduler.storage.holdings import Holdings

NOBODY = ""
"""The owner of an upload from release 0.1.0, which did not record one."""

_LOOSE = "loose"
"""Stands for the parts that a user has uploaded, and is yet to join."""
_OF_AN_ORG = "org = ? AND kind = 'uploads'"


class Uploads(Stage):
    """Each user who uploads a file holds it, as `USER/DIGEST`. It goes when the last lets it go."""

    def __init__(self, db: sqlite3.Connection, holdings: Holdings) -> None:
        self._db, self._holdings = db, holdings
        db.execute(
            "CREATE TABLE IF NOT EXISTS uploads"
            " (org, digest, user, since, event, PRIMARY KEY (org, digest, user))"
        )

    @on(ev.PartStored)
    def _add_part(self, event: ev.PartStored, at: Instant) -> None:
        self._holdings.hold(event.org, [event.file], "uploads", f"{event.user}/{_LOOSE}", at)

    @on(ev.FileStored)
    def _add(self, event: ev.FileStored, at: Instant) -> None:
        org, digest, user, holdings = event.org, event.file.digest, event.user, self._holdings
        row = org, digest, user, at, msgspec.json.encode(replace(event, parts=()))
        self._db.execute("REPLACE INTO uploads VALUES (?, ?, ?, ?, ?)", row)
        holdings.join(org, digest, event.parts)
        holdings.hold(org, [event.file], "uploads", f"{user}/{digest}", at)
        for part in holdings.parts_of(org, digest):
            loose = f"{_OF_AN_ORG} AND digest = ? AND holder = ?"
            holdings.release(loose, org, part.digest, f"{user}/{_LOOSE}")

    @on(ev.ImagePushed)
    def _give_to_an_image(self, event: ev.ImagePushed, at: Instant) -> None:
        """Its archive is no longer its pusher's upload, or removing it would free nothing."""
        org, digest = event.org, event.file.digest
        user = NOBODY if self.since(org, digest, event.user) is None else event.user
        self._holdings.release_all(org, "uploads", f"{user}/{digest}")
        query = "DELETE FROM uploads WHERE org = ? AND digest = ? AND user = ?"
        self._db.execute(query, (org, digest, user))

    @on(ev.StorageFreed)
    def _free(self, event: ev.StorageFreed, at: Instant) -> None:
        org, user = event.org, event.user
        if event.uploads and event.only_own:
            self._holdings.release(f"{_OF_AN_ORG} AND holder GLOB ?", org, f"{user}/*")
            self._db.execute("DELETE FROM uploads WHERE org = ? AND user = ?", (org, user))
        elif event.uploads:
            self._holdings.release(_OF_AN_ORG, org)
            self._db.execute("DELETE FROM uploads WHERE org = ?", (org,))

    @on(ev.FilesExpired)
    def _expire(self, event: ev.FilesExpired, at: Instant) -> None:
        self._db.execute("DELETE FROM uploads WHERE since < ?", (event.before,))

    def find(self, org: str, digest: str) -> ev.FileStored | None:
        """Anyone's, since the whole org may use it."""
        query = "SELECT event FROM uploads WHERE org = ? AND digest = ?"
        row = self._db.execute(query, (org, digest)).fetchone()
        return msgspec.json.decode(row[0], type=ev.FileStored) if row else None

    def since(self, org: str, digest: str, user: str) -> Instant | None:
        """When this user last uploaded it. None if they do not hold it."""
        query = "SELECT since FROM uploads WHERE org = ? AND digest = ? AND user = ?"
        row = self._db.execute(query, (org, digest, user)).fetchone()
        return row[0] if row else None
