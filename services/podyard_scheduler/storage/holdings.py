"""Who holds each stored file, and what that adds up to for each org."""

import sqlite3
from collections.abc import Iterable
from itertools import accumulate
from typing import Any

from podyard.base.indexes import task_id_range
from podyard.base.units import KIB, Instant
from podyard.messages.facts import File, Part
from podyard_scheduler.storage.garbage import Garbage

ALL_KINDS = "all"

_LEAST_BYTES = KIB
"""An upload or a stored object counts as at least this: about what the record of it takes."""

_TABLES = (
    "kept (org, digest, kind, holder, size, since, pack, slot,"
    " PRIMARY KEY (org, digest, kind, holder))",
    "parts (org, whole, start, digest, size, PRIMARY KEY (org, whole, start))",
    "job_totals (org, job, size, PRIMARY KEY (org, job))",
)
_INDEXES = (
    "by_holder ON kept (org, kind, holder)",
    "by_age ON kept (since) WHERE kind != 'images'",
    "by_part ON parts (org, digest)",
    "by_size ON job_totals (org, size)",
)
_HOLDING = "org = ? AND digest = ? AND kind = ? AND holder = ?"


class Holdings:
    """A file may have several holders, each a row of `kept`, and counts once. To hold a joined
    file is to hold its parts. A holder of the kind `outputs` is a job, or `JOB/` and more."""

    def __init__(
        self, db: sqlite3.Connection, totals: dict[str, dict[str, int]], garbage: Garbage
    ) -> None:
        self._db, self._totals, self._garbage = db, totals, garbage
        for table in _TABLES:
            db.execute(f"CREATE TABLE IF NOT EXISTS {table}")
        for index in _INDEXES:
            db.execute(f"CREATE INDEX IF NOT EXISTS {index}")

    def hold(self, org: str, files: Iterable[File], kind: str, holder: str, at: Instant) -> None:
        for whole in files:
            parts = self.parts_of(org, whole.digest)
            for file in (File(whole.digest, 0), *parts) if parts else (whole,):
                key = org, file.digest, kind, holder
                if not self._one(f"1 FROM kept WHERE {_HOLDING}", *key):
                    self._count(*key, max(file.size, _LEAST_BYTES))
                row = *key, file.size, at, file.pack, file.slot
                self._db.execute("REPLACE INTO kept VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)

    def release(self, where: str, *values: object) -> None:
        query = f"SELECT org, digest, kind, holder, size, pack FROM kept WHERE {where}"
        for org, digest, kind, holder, size, pack in self._db.execute(query, values).fetchall():
            self._db.execute(f"DELETE FROM kept WHERE {_HOLDING}", (org, digest, kind, holder))
            self._count(org, digest, kind, holder, -max(size, _LEAST_BYTES))
            if pack:
                self._garbage.add_pack(pack)
            else:
                self._garbage.add_object(org, digest)

    def release_all(self, org: str, kind: str, *holders: str) -> None:
        for holder in holders:
            self.release("org = ? AND kind = ? AND holder = ?", org, kind, holder)

    def date(self, org: str, holders: Iterable[str], at: Instant) -> None:
        """Set the time from which a job's files expire."""
        update = "UPDATE kept SET since = ? WHERE org = ? AND kind = 'outputs' AND holder = ?"
        self._db.executemany(update, [(at, org, holder) for holder in holders])

    def date_jobs_of(self, org: str, array: str, at: Instant) -> None:
        update = "UPDATE kept SET since = ? WHERE org = ? AND kind = 'outputs'"
        self._db.execute(f"{update} AND holder BETWEEN ? AND ?", (at, org, *task_id_range(array)))

    def object_size(self, org: str, digest: str, job_holder: str | None = None) -> int | None:
        """The size of a file in the object store, if anything holds it, or else that holder."""
        query = "size FROM kept WHERE org = ? AND digest = ? AND pack IS NULL"
        if job_holder:
            query += " AND kind = 'outputs' AND holder = ?"
        found = self._one(query, org, digest, *filter(None, [job_holder]))
        return found[0] if found else None

    def slots_of(self, org: str, digest: str, pack: str) -> set[int]:
        query = "SELECT slot FROM kept WHERE org = ? AND digest = ? AND pack = ?"
        return {slot for (slot,) in self._db.execute(query, (org, digest, pack))}

    # Joined files

    def join(self, org: str, whole: str, parts: tuple[Part, ...]) -> None:
        starts = accumulate((part.size for part in parts), initial=0)
        rows = [(org, whole, at, p.digest, p.size) for at, p in zip(starts, parts, strict=False)]
        self._db.executemany("REPLACE INTO parts VALUES (?, ?, ?, ?, ?)", rows)

    def parts_of(self, org: str, whole: str) -> list[File]:
        query = "SELECT digest, size FROM parts WHERE org = ? AND whole = ?"
        return [File(digest, size) for digest, size in self._db.execute(query, (org, whole))]

    def whole(self, org: str, digest: str) -> File | None:
        """A file of the object store that is held, whether or not it is a joined one."""
        if (size := self.object_size(org, digest)) is None:
            return None
        return File(digest, size + sum(part.size for part in self.parts_of(org, digest)))

    def part_at(self, org: str, whole: str, offset: int) -> tuple[int, File] | None:
        """With where it begins. None if the file is not a joined one."""
        query = "start, digest, size FROM parts WHERE org = ? AND whole = ? AND start <= ?"
        found = self._one(f"{query} ORDER BY start DESC", org, whole, offset)
        return (found[0], File(found[1], found[2])) if found else None

    def wholes_of(self, org: str, part: str) -> list[str]:
        query = "SELECT DISTINCT whole FROM parts WHERE org = ? AND digest = ?"
        return [whole for (whole,) in self._db.execute(query, (org, part))]

    def forget_parts(self, org: str, whole: str) -> None:
        """Of a file that is garbage. Only joining it anew could give it a holder."""
        self._db.execute("DELETE FROM parts WHERE org = ? AND whole = ?", (org, whole))

    # Totals, which are kept so that no request adds up an org's files

    def total(self, org: str, kind: str = ALL_KINDS) -> int:
        return self._totals.get(org, {}).get(kind, 0)

    def add_bytes(self, org: str, kind: str, size: int) -> None:
        """For what has no row of its own."""
        self._add(org, ALL_KINDS, size)
        self._add(org, kind, size)

    def add_to_job(self, org: str, job: str, size: int) -> None:
        add = "VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET size = size + excluded.size"
        self._db.execute(f"INSERT INTO job_totals {add}", (org, job, size))
        self._db.execute(
            "DELETE FROM job_totals WHERE org = ? AND job = ? AND size = 0", (org, job)
        )

    def forget_job(self, org: str, job: str) -> None:
        self._db.execute("DELETE FROM job_totals WHERE org = ? AND job = ?", (org, job))

    def largest_jobs(self, org: str) -> dict[str, int]:
        query = "SELECT job, size FROM job_totals WHERE org = ? ORDER BY size DESC LIMIT 10"
        return dict(self._db.execute(query, (org,)))

    def _count(self, org: str, digest: str, kind: str, holder: str, size: int) -> None:
        """Call this before a holding is added, and after one is removed."""
        rivals = "1 FROM kept WHERE org = ? AND digest = ?"
        if not self._one(rivals, org, digest):
            self._add(org, ALL_KINDS, size)
        if not self._one(f"{rivals} AND kind = ?", org, digest, kind):
            self._add(org, kind, size)
        if kind == "outputs":
            self.add_to_job(org, holder.partition("/")[0], size)

    def _add(self, org: str, kind: str, size: int) -> None:
        totals = self._totals.setdefault(org, {})
        totals[kind] = totals.get(kind, 0) + size

    def _one(self, query: str, *values: object) -> Any:
        return self._db.execute(f"SELECT {query} LIMIT 1", values).fetchone()
