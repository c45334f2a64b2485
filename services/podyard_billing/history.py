"""Every posted transfer, for statements and so that a top-up's key lasts for ever."""

import sqlite3

from podyard.messages.events import CreditAdded, JobCharged
from podyard.units import Instant
from podyard_billing.ledger import FUNDING, REVENUE


class Transfers:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        db.execute(
            "CREATE TABLE IF NOT EXISTS transfers"
            " (at, org, debit, credit, ticks, key, job, attempt)"
        )
        db.execute(
            "CREATE UNIQUE INDEX IF NOT EXISTS by_key ON transfers (org, key) WHERE key IS NOT NULL"
        )

    def add_top_up(self, event: CreditAdded, at: Instant) -> None:
        self._add(at, event.org, FUNDING, event.org, event.ticks, event.key, None, None)

    def add_charge(self, event: JobCharged, at: Instant) -> None:
        self._add(at, event.org, event.org, REVENUE, event.ticks, None, event.job, event.attempt)

    def top_up_ticks(self, org: str, key: str) -> int | None:
        query = "SELECT ticks FROM transfers WHERE org = ? AND key = ?"
        row = self._db.execute(query, (org, key)).fetchone()
        return row[0] if row else None

    def _add(self, *row: object) -> None:
        self._db.execute("INSERT INTO transfers VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)
