"""What the scheduler keeps out of memory: settled jobs, and bookings that have ended."""

import hashlib
import sqlite3
from collections.abc import Iterator

import msgspec

from podyard.lifecycle import JobRecord
from podyard.messages.facts import State
from podyard.messages.replies import Job
from podyard.messages.requests import JobRequest, ListJobs
from podyard.messages.scheduling import Booking, BookingRequest, ListBookings

_encode = msgspec.json.Encoder().encode
_encode_sorted = msgspec.json.Encoder(order="sorted").encode
_decode_job = msgspec.json.Decoder(Job).decode
_decode_booking = msgspec.json.Decoder(Booking).decode


def fingerprint(request: JobRequest | BookingRequest) -> bytes:
    """Equal for equal requests, however their JSON was laid out."""
    return hashlib.blake2b(_encode_sorted(request), digest_size=16).digest()


class SettledJobs:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        db.execute(
            "CREATE TABLE IF NOT EXISTS jobs"
            " (number INTEGER PRIMARY KEY, id UNIQUE, org, state, key, fingerprint, booking, view)"
        )
        db.execute("CREATE INDEX IF NOT EXISTS by_org ON jobs (org)")
        db.execute("CREATE INDEX IF NOT EXISTS by_key ON jobs (org, key) WHERE key IS NOT NULL")
        db.execute("CREATE INDEX IF NOT EXISTS by_booking ON jobs (booking) WHERE booking NOT NULL")
        db.execute("CREATE INDEX IF NOT EXISTS by_state ON jobs (state, number, org)")
        db.execute("CREATE TABLE IF NOT EXISTS names (number INTEGER PRIMARY KEY, org, name)")
        db.execute("CREATE TABLE IF NOT EXISTS instances (number INTEGER PRIMARY KEY, org)")
        db.execute(
            "CREATE TABLE IF NOT EXISTS labels"
            " (key, value, number, org, PRIMARY KEY (key, value, number)) WITHOUT ROWID"
        )

    def add(self, job: JobRecord, view: Job) -> None:
        request = job.submitted.request
        keyed = (request.key, fingerprint(request)) if request.key else (None, None)
        row = (
            job.number,
            job.id,
            job.org,
            job.state,
            *keyed,
            request.booking,
            _encode(view).decode(),
        )
        self._db.execute("INSERT INTO jobs VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)
        if job.submitted.holds:
            self._db.execute("INSERT INTO instances VALUES (?, ?)", (job.number, job.org))
        if request.name:
            named = job.number, job.org, request.name.casefold()
            self._db.execute("INSERT INTO names VALUES (?, ?, ?)", named)
        for label in request.labels.items():
            self._db.execute(
                "INSERT INTO labels VALUES (?, ?, ?, ?)", (*label, job.number, job.org)
            )

    def find(self, job_id: str) -> Job | None:
        row = self._db.execute("SELECT view FROM jobs WHERE id = ?", (job_id,)).fetchone()
        return _decode_job(row[0]) if row else None

    def find_by_key(self, org: str, key: str) -> tuple[Job, bytes] | None:
        """The job, and its request's fingerprint."""
        query = "SELECT view, fingerprint FROM jobs WHERE org = ? AND key = ?"
        row = self._db.execute(query, (org, key)).fetchone()
        return (_decode_job(row[0]), row[1]) if row else None

    def newest(self, org: str, wanted: ListJobs) -> Iterator[tuple[int, Job]]:
        """One more than a page of numbers and jobs. With no org, they are everyone's.

        Each filter has a narrow table or index of its own, so no view is read only to be dropped.
        """
        (source, test, values), *others = list(_filters(wanted)) or [("jobs", "1", ())]
        query = f"SELECT number FROM {source} WHERE {test} AND number < ?"
        values += (2**62 if wanted.before is None else wanted.before,)
        if org:
            query, values = f"{query} AND org = ?", (*values, org)
        query = f"SELECT number FROM ({query}) lead WHERE 1"
        for source, test, more in others:
            query += f" AND EXISTS (SELECT 1 FROM {source} WHERE {test} AND number = lead.number)"
            values += more
        if not wanted.instances:
            query += " AND NOT EXISTS (SELECT 1 FROM instances WHERE number = lead.number)"
        rows = self._db.execute(
            f"SELECT number, view FROM jobs WHERE number IN ({query} ORDER BY number DESC LIMIT ?)"
            " ORDER BY number DESC",
            (*values, wanted.limit + 1),
        )
        for number, view in rows.fetchall():
            yield number, _decode_job(view)


def _filters(wanted: ListJobs) -> Iterator[tuple[str, str, tuple[object, ...]]]:
    """Where to look, the test, and its values. The likely narrowest comes first, and leads."""
    if wanted.instances:
        yield "instances", "1", ()
    if wanted.booking:
        yield "jobs INDEXED BY by_booking", "booking = ?", (wanted.booking,)
    by_state = "jobs INDEXED BY by_state", "state = ?", (wanted.state,)
    if wanted.state and wanted.state != State.SUCCEEDED:
        yield by_state
    for label in wanted.labels.items():
        yield "labels", "key = ? AND value = ?", label
    if wanted.name:
        yield "names", "instr(name, ?)", (wanted.name.casefold(),)
    if wanted.state == State.SUCCEEDED:
        yield by_state


class EndedBookings:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        db.execute(
            "CREATE TABLE IF NOT EXISTS bookings"
            " (number INTEGER PRIMARY KEY, id UNIQUE, org, key, fingerprint, view)"
        )
        db.execute("CREATE INDEX IF NOT EXISTS bookings_by_key ON bookings (org, key)")

    def add(self, number: int, request: BookingRequest, view: Booking) -> None:
        row = number, view.id, view.org, request.key, fingerprint(request), _encode(view)
        self._db.execute("INSERT INTO bookings VALUES (?, ?, ?, ?, ?, ?)", row)

    def find(self, booking_id: str) -> Booking | None:
        row = self._db.execute("SELECT view FROM bookings WHERE id = ?", (booking_id,)).fetchone()
        return _decode_booking(row[0]) if row else None

    def find_by_key(self, org: str, key: str) -> tuple[Booking, bytes] | None:
        """The booking, and its request's fingerprint."""
        query = "SELECT view, fingerprint FROM bookings WHERE org = ? AND key = ?"
        row = self._db.execute(query, (org, key)).fetchone()
        return (_decode_booking(row[0]), row[1]) if row else None

    def newest(self, org: str, wanted: ListBookings) -> Iterator[tuple[int, Booking]]:
        """One more than a page of numbers and bookings. With no org, they are everyone's."""
        query = (
            "SELECT number, view FROM bookings WHERE ? IN ('', org) AND number < ?"
            " ORDER BY number DESC LIMIT ?"
        )
        values = org, 2**62 if wanted.before is None else wanted.before, wanted.limit + 1
        for number, view in self._db.execute(query, values).fetchall():
            yield number, _decode_booking(view)
