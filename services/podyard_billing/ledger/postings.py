"""Every posting to an org's account, for statements and refunds, and so that keys last for ever."""

import math
import sqlite3
from collections.abc import Iterator

import msgspec
from msgspec import Struct

from podyard.base.clock import SMALL_STEP_S
from podyard.base.indexes import array_or_job, task_id_range
from podyard.base.money import format_ticks
from podyard.base.units import Instant, to_datetime
from podyard.hardware.catalogue import WHOLE
from podyard.messages.accounts import Line, LineKind, Purchase

_SCHEMA = """
    CREATE TABLE IF NOT EXISTS postings (org, at, kind, id, ticks, balance, spent, details);
    CREATE INDEX IF NOT EXISTS by_time ON postings (org, at);
    CREATE INDEX IF NOT EXISTS by_id ON postings (id) WHERE kind NOT IN ('top-up', 'debit');
    CREATE UNIQUE INDEX IF NOT EXISTS by_key ON postings (org, id) WHERE kind = 'top-up'
"""
_SKEW_S = 2 * SMALL_STEP_S


class Details(Struct, frozen=True, omit_defaults=True):
    """What a line says besides its amount. `Line` describes these."""

    attempt: int | None = None
    purchase: Purchase | None = None
    started_at: Instant | None = None
    billed_s: int = 0
    device_milli_s: int = 0
    reason: str | None = None
    corrects: LineKind | None = None
    charged_at: Instant | None = None
    refund_key: str | None = None
    """Of the operator's request, if that made this refund."""


class Posting(Struct, frozen=True):
    org: str
    at: Instant
    kind: LineKind
    id: str
    ticks: int
    """What the balance gained."""
    details: Details = Details()


_decode_details = msgspec.json.Decoder(Details).decode


class Postings:
    """A row also holds the account's totals after it, so no balance needs a sum over the past."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._latest: dict[str, tuple[Instant, int, int]] = {}
        for statement in _SCHEMA.split(";"):
            db.execute(statement)

    def add(self, posting: Posting) -> Instant:
        """Returns the time that it is given."""
        org, kind, ticks = posting.org, posting.kind, posting.ticks
        spent_ticks = -ticks if posting.details.purchase else 0
        at, totals = self._make_place(org, posting.at, ticks, spent_ticks)
        row = org, at, kind, posting.id, ticks, *totals, msgspec.json.encode(posting.details)
        self._db.execute("INSERT INTO postings VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)
        return at

    def _make_place(
        self, org: str, at: Instant, ticks: int, spent_ticks: int
    ) -> tuple[Instant, tuple[int, int]]:
        """A new posting's time, and the totals after it. Rows' totals go in the order of time.

        Two services stamp postings, so one may come a moment behind the last, and takes its time.
        One that is far behind follows a wrong clock, and goes before the rows of that clock.
        """
        latest, balance, spent = self._latest.get(org) or self._row_before(org, math.inf)
        if at >= latest - _SKEW_S:
            at = max(at, latest)
            self._latest[org] = at, balance + ticks, spent + spent_ticks
        else:
            self._latest.pop(org, None)
            _, balance, spent = self._row_before(org, math.nextafter(at, math.inf))
            self._db.execute(
                "UPDATE postings SET balance = balance + ?, spent = spent + ?"
                " WHERE org = ? AND at > ?",
                (ticks, spent_ticks, org, at),
            )
        return at, (balance + ticks, spent + spent_ticks)

    def top_up_ticks(self, org: str, key: str) -> int | None:
        query = "SELECT ticks FROM postings WHERE org = ? AND id = ? AND kind = 'top-up'"
        row = self._db.execute(query, (org, key)).fetchone()
        return row[0] if row else None

    def first_at(self, org: str) -> Instant:
        """Infinity for an org that has none."""
        (at,) = self._db.execute("SELECT min(at) FROM postings WHERE org = ?", (org,)).fetchone()
        return math.inf if at is None else float(at)

    def totals_before(self, org: str, at: Instant) -> tuple[int, int]:
        """The balance, and all that had been spent."""
        return self._row_before(org, at)[1:]

    def _row_before(self, org: str, at: Instant) -> tuple[Instant, int, int]:
        row = self._db.execute(
            "SELECT at, balance, spent FROM postings WHERE org = ? AND at < ?"
            " ORDER BY at DESC, rowid DESC LIMIT 1",
            (org, at),
        ).fetchone()
        return (row[0], row[1], row[2]) if row else (-math.inf, 0, 0)

    def lines(
        self, org: str, start: Instant, end: Instant, after: int
    ) -> Iterator[tuple[int, int, Line]]:
        """The lines that follow the one numbered `after`, each with its number and rough size."""
        query = "SELECT at, rowid FROM postings WHERE rowid = ? AND org = ?"
        last_at, last = self._db.execute(query, (after, org)).fetchone() or (start, 0)
        rows = self._db.execute(
            "SELECT rowid, at, kind, id, ticks, balance, details"
            " FROM postings WHERE org = ? AND at >= ? AND at < ? AND (at > ? OR rowid > ?)"
            " ORDER BY at, rowid",
            (org, max(start, last_at), end, last_at, last),
        )
        for number, at, kind, reference, ticks, balance, encoded in rows:
            details = _decode_details(encoded)
            line = Line(
                at=to_datetime(at),
                kind=kind,
                id=reference,
                attempt=details.attempt,
                purchase=details.purchase,
                started_at=to_datetime(details.started_at) if details.started_at else None,
                billed_s=details.billed_s,
                amount=format_ticks(ticks),
                amount_ticks=ticks,
                balance=format_ticks(balance),
                balance_ticks=balance,
                device_s=details.device_milli_s / WHOLE,
                reason=details.reason,
                corrects=details.corrects,
                charged_at=to_datetime(details.charged_at) if details.charged_at else None,
            )
            yield number, 500 + len(encoded), line

    def about(self, some_id: str) -> list[Posting]:
        """A job's or a booking's charges and refunds, in the order in which they were made."""
        rows = self._db.execute(
            "SELECT org, at, kind, ticks, details FROM postings"
            " WHERE id = ? AND kind NOT IN ('top-up', 'debit') ORDER BY rowid",
            (some_id,),
        )
        return [
            Posting(org, at, kind, some_id, ticks, _decode_details(details))
            for org, at, kind, ticks, details in rows
        ]

    def ids_beginning_with(self, start: str, most: int) -> list[str]:
        """An array's id stands for those of its jobs."""
        found: list[str] = []
        after = start
        while len(found) < most and (first := self._ids_between(after, f"{start}~", 1)):
            found.append(array_or_job(first[0]))
            after = f"{first[0]} " if found[-1] == first[0] else task_id_range(found[-1])[1]
        return found

    def jobs_of(self, array: str, most: int) -> list[str]:
        """Those that have been charged."""
        return self._ids_between(*task_id_range(array), most)

    def _ids_between(self, first: str, before: str, most: int) -> list[str]:
        rows = self._db.execute(
            "SELECT DISTINCT id FROM postings"
            " WHERE id >= ? AND id < ? AND kind NOT IN ('top-up', 'debit') ORDER BY id LIMIT ?",
            (first, before, most),
        )
        return [some_id for (some_id,) in rows]
