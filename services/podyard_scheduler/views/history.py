"""What the scheduler keeps out of memory: settled jobs, and bookings that have ended."""

import hashlib
import math
import sqlite3
from collections.abc import Callable, Iterator
from typing import NamedTuple

import msgspec
from msgspec import Raw

from podyard.base.units import Instant, to_datetime
from podyard.domain.lifecycle import JobRecord
from podyard.messages.api import Caller
from podyard.messages.facts import Payload, State
from podyard.messages.lookups import Original
from podyard.messages.replies import Job
from podyard.messages.requests import JobSpec, ListJobs
from podyard.messages.scheduling import Booking, BookingRequest, ListBookings
from podyard_scheduler.views import pages

_encode = msgspec.json.Encoder().encode
_encode_sorted = msgspec.json.Encoder(order="sorted").encode
_decode_job = msgspec.json.Decoder(Job).decode
_decode_original = msgspec.json.Decoder(Original).decode
_decode_booking = msgspec.json.Decoder(Booking).decode


def fingerprint(request: JobSpec | BookingRequest, payload: Payload | None = None) -> bytes:
    """Equal for equal requests, however their JSON was laid out."""
    digests = payload and (payload.task and payload.task.digest, payload.env_digest)
    whole = _encode_sorted((request, digests))
    return hashlib.blake2b(whole, digest_size=16).digest()


def original_of(job: JobRecord) -> Original:
    return Original(
        job.submitted.user, job.submitted.request, job.submitted.payload, job.submitted.awaits
    )


def with_expiry(view: bytes, at: Instant | None) -> bytes:
    """Only the last two fields of a settled job's view can change. `at` is infinite if its files
    are kept, and None if they are gone."""
    if at is None:
        return view
    if at == math.inf:
        return view.removesuffix(b'false,"expires_at":null}') + b'true,"expires_at":null}'
    return b"%b%b}" % (view.removesuffix(b"null}"), _encode(to_datetime(at)))


class SettledJobs:
    def __init__(self, db: sqlite3.Connection, expiry_of: Callable[[str], Instant | None]) -> None:
        self._db, self._expiry_of = db, expiry_of
        db.execute(
            "CREATE TABLE IF NOT EXISTS jobs"
            " (number INTEGER PRIMARY KEY, id UNIQUE, org, user, state, key, booking, view,"
            " original)"
        )
        db.execute("CREATE TABLE IF NOT EXISTS array_jobs (id PRIMARY KEY, org, state, view)")
        db.execute("CREATE INDEX IF NOT EXISTS by_org ON jobs (org)")
        db.execute("CREATE INDEX IF NOT EXISTS by_user ON jobs (user, number, org)")
        db.execute("CREATE INDEX IF NOT EXISTS by_key ON jobs (org, key) WHERE key IS NOT NULL")
        db.execute("CREATE INDEX IF NOT EXISTS by_booking ON jobs (booking) WHERE booking NOT NULL")
        db.execute("CREATE INDEX IF NOT EXISTS by_state ON jobs (state, number, org)")
        db.execute("CREATE TABLE IF NOT EXISTS names (number INTEGER PRIMARY KEY, org, name)")
        db.execute("CREATE TABLE IF NOT EXISTS instances (number INTEGER PRIMARY KEY, org)")
        db.execute(
            "CREATE TABLE IF NOT EXISTS labels"
            " (key, value, number, org, PRIMARY KEY (key, value, number)) WITHOUT ROWID"
        )

    def add(self, job: JobRecord, view: bytes) -> None:
        """No list has an array's jobs, and their request is the array's."""
        if job.submitted.array:
            insert = "INSERT INTO array_jobs VALUES (?, ?, ?, ?)"
            self._db.execute(insert, (job.id, job.org, job.state, view))
            return
        request = job.submitted.request
        about = (
            job.number,
            job.id,
            job.org,
            job.submitted.user,
            job.state,
            request.key,
            request.booking,
        )
        row = *about, view, _encode(original_of(job))
        self._db.execute("INSERT INTO jobs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", row)
        if job.submitted.instance:
            self._db.execute("INSERT INTO instances VALUES (?, ?)", (job.number, job.org))
        if request.name:
            named = job.number, job.org, request.name.casefold()
            self._db.execute("INSERT INTO names VALUES (?, ?, ?)", named)
        for label in request.labels.items():
            self._db.execute(
                "INSERT INTO labels VALUES (?, ?, ?, ?)", (*label, job.number, job.org)
            )

    def __contains__(self, job_id: str) -> bool:
        return bool(self._db.execute("SELECT 1 FROM jobs WHERE id = ?", (job_id,)).fetchone())

    def find(self, caller: Caller, job_id: str) -> bytes | None:
        query = f"SELECT org, view FROM {_table(job_id)} WHERE id = ?"
        row = self._db.execute(query, (job_id,)).fetchone()
        return self._dated(job_id, row[1]) if row and caller.sees(row[0]) else None

    def org_and_state(self, job_id: str) -> tuple[str, State] | None:
        query = f"SELECT org, state FROM {_table(job_id)} WHERE id = ?"
        row = self._db.execute(query, (job_id,)).fetchone()
        return (row[0], State(row[1])) if row else None

    def find_by_key(self, org: str, key: str) -> tuple[Job, bytes] | None:
        """The job, and its request's fingerprint."""
        query = "SELECT view, original, id FROM jobs WHERE org = ? AND key = ?"
        if not (row := self._db.execute(query, (org, key)).fetchone()):
            return None
        original = _decode_original(row[1])
        return _decode_job(self._dated(row[2], row[0])), fingerprint(
            original.request, original.payload
        )

    def original(self, org: str, job_id: str) -> Original | None:
        query = "SELECT original FROM jobs WHERE id = ? AND org = ?"
        row = self._db.execute(query, (job_id, org)).fetchone()
        return _decode_original(row[0]) if row else None

    def beginning_with(self, caller: Caller, start: str, most: int) -> list[str]:
        query = "SELECT id FROM jobs WHERE id >= ? AND id < ? AND (? OR +org = ?) LIMIT ?"
        values = start, f"{start}~", caller.is_operator, caller.org, most
        return [job for (job,) in self._db.execute(query, values)]

    def last_named(self, caller: Caller, name: str) -> str | None:
        """The caller's newest by that name, as far back as a page of a list would search."""
        query = (
            "SELECT id, original FROM (SELECT * FROM names ORDER BY number DESC LIMIT ?) named"
            " JOIN jobs USING (number) WHERE named.org = ? AND name = ?"
            " ORDER BY number DESC LIMIT 1000"
        )
        rows = self._db.execute(query, (pages.search_depth(1), caller.org, name.casefold()))
        for job, encoded in rows:
            original = _decode_original(encoded)
            if (original.user, original.request.name) == (caller.user, name):
                return str(job)
        return None

    def newest(self, caller: Caller, wanted: ListJobs) -> Iterator[pages.Numbered[Raw]]:
        """One more than a page of numbers and jobs.

        Each filter has a narrow table or index of its own, so no view is read only to be dropped.
        """
        lead, *others = filters = _filters(caller, wanted)
        before = 2**62 if wanted.before is None else wanted.before
        deepest = self._db.execute(
            f"SELECT number FROM {lead.source} WHERE {lead.indexed} AND number < ?"
            " ORDER BY number DESC LIMIT 1 OFFSET ?",
            (*lead.indexed_values, before, pages.search_depth(len(filters))),
        ).fetchone()

        query = f"SELECT number FROM {lead.source} WHERE {lead.test} AND number < ? AND number >= ?"
        values = (*lead.values, before, deepest[0] if deepest else 0)
        if not caller.is_operator:
            query, values = f"{query} AND org = ?", (*values, caller.org)
        query = f"SELECT number FROM ({query}) lead WHERE 1"
        for other in others:
            query += f" AND EXISTS (SELECT 1 FROM {other.source} WHERE {other.test}"
            query += " AND number = lead.number)"
            values += other.values
        if not wanted.instances:
            query += " AND NOT EXISTS (SELECT 1 FROM instances WHERE number = lead.number)"
        numbers = self._db.execute(
            f"{query} ORDER BY number DESC LIMIT ?", (*values, wanted.limit + 1)
        )
        for (number,) in numbers.fetchall():
            found = self._db.execute("SELECT id, view FROM jobs WHERE number = ?", (number,))
            yield number, Raw(self._dated(*found.fetchone()))
        if deepest:
            yield deepest[0], None

    def _dated(self, job_id: str, view: bytes) -> bytes:
        return with_expiry(view, self._expiry_of(job_id))


def _table(job_id: str) -> str:
    return "array_jobs" if "_" in job_id else "jobs"


class _Filter(NamedTuple):
    source: str
    indexed: str = "1"
    """The part of the test that the source is sorted by."""
    indexed_values: tuple[object, ...] = ()
    part_of_name: str | None = None

    @property
    def test(self) -> str:
        return f"{self.indexed} AND instr(name, ?)" if self.part_of_name else self.indexed

    @property
    def values(self) -> tuple[object, ...]:
        return (
            (*self.indexed_values, self.part_of_name) if self.part_of_name else self.indexed_values
        )


def _filters(caller: Caller, wanted: ListJobs) -> list[_Filter]:
    """The likely narrowest comes first, and leads."""
    filters = []
    if wanted.instances:
        filters.append(_Filter("instances"))
    if wanted.booking:
        filters.append(_Filter("jobs INDEXED BY by_booking", "booking = ?", (wanted.booking,)))
    by_state = _Filter("jobs INDEXED BY by_state", "state = ?", (wanted.state,))
    if wanted.state and wanted.state != State.SUCCEEDED:
        filters.append(by_state)
    filters += [_Filter("labels", "key = ? AND value = ?", pair) for pair in wanted.labels.items()]
    if wanted.name:
        filters.append(_Filter("names", part_of_name=wanted.name.casefold()))
    if wanted.user is not None:
        filters.append(_Filter("jobs INDEXED BY by_user", "user = ?", (wanted.user,)))
    if wanted.state == State.SUCCEEDED:
        filters.append(by_state)
    return filters or [
        _Filter("jobs") if caller.is_operator else _Filter("jobs", "org = ?", (caller.org,))
    ]


class EndedBookings:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        db.execute(
            "CREATE TABLE IF NOT EXISTS bookings"
            " (number INTEGER PRIMARY KEY, id UNIQUE, org, key, fingerprint, view)"
        )
        db.execute("CREATE INDEX IF NOT EXISTS bookings_by_key ON bookings (org, key)")
        db.execute("CREATE INDEX IF NOT EXISTS bookings_by_org ON bookings (org)")

    def add(self, number: int, request: BookingRequest, view: Booking) -> None:
        row = number, view.id, view.org, request.key, fingerprint(request), _encode(view)
        self._db.execute("INSERT INTO bookings VALUES (?, ?, ?, ?, ?, ?)", row)

    def amend(self, view: Booking) -> None:
        self._db.execute("UPDATE bookings SET view = ? WHERE id = ?", (_encode(view), view.id))

    def find(self, booking_id: str) -> Booking | None:
        row = self._db.execute("SELECT view FROM bookings WHERE id = ?", (booking_id,)).fetchone()
        return _decode_booking(row[0]) if row else None

    def find_by_key(self, org: str, key: str) -> tuple[Booking, bytes] | None:
        """The booking, and its request's fingerprint."""
        query = "SELECT view, fingerprint FROM bookings WHERE org = ? AND key = ?"
        row = self._db.execute(query, (org, key)).fetchone()
        return (_decode_booking(row[0]), row[1]) if row else None

    def newest(self, caller: Caller, wanted: ListBookings) -> Iterator[tuple[int, Booking]]:
        query = "SELECT number, view FROM bookings WHERE number < :before"
        if not caller.is_operator:
            query += " AND org = :org"
        values = {"org": caller.org, "before": 2**62 if wanted.before is None else wanted.before}
        for number, view in self._db.execute(f"{query} ORDER BY number DESC", values):
            yield number, _decode_booking(view)
