"""Postings added up as they are made, so that no invoice or report reads a month's lines."""

import sqlite3
from collections.abc import Iterator
from decimal import Decimal

from podyard.base.money import Price, Tax, format_ticks
from podyard.base.units import Instant
from podyard.messages.accounts import Item, LineKind
from podyard_billing.ledger.postings import Posting

_KEY = (
    "org, since, kind, corrects, user, gpu, gpu_type, preemptible,"
    " cents_per_hour, quantum_s, tax, percent"
)
_SUMMED_S = 900
"""The sums are of quarter hours, on one of which a month begins in every time zone."""


class Sums:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        db.execute(
            f"CREATE TABLE IF NOT EXISTS sums ({_KEY}, count, billed_s, device_milli_s, ticks,"
            f" PRIMARY KEY ({_KEY})) WITHOUT ROWID"
        )

    def add(self, posting: Posting, at: Instant) -> None:
        details = posting.details
        sold, priced, taxed = ("", "", "", False), (0, 0), ("", "")
        if bought := details.purchase:
            sold = bought.user, bought.gpu, bought.gpu_type, bought.preemptible
            priced = bought.price.cents_per_hour, bought.price.quantum_s
            if bought.tax:
                taxed = bought.tax.name, str(bought.tax.percent)
        key = posting.org, at - at % _SUMMED_S, posting.kind, details.corrects or ""
        self._db.execute(
            "INSERT INTO sums VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 1, ?, ?, ?)"
            " ON CONFLICT DO UPDATE SET count = count + 1, billed_s = billed_s + excluded.billed_s,"
            " device_milli_s = device_milli_s + excluded.device_milli_s,"
            " ticks = ticks + excluded.ticks",
            (*key, *sold, *priced, *taxed, details.billed_s, details.device_milli_s, posting.ticks),
        )

    def ticks_of(self, org: str, kind: LineKind, start: Instant, end: Instant) -> int:
        query = (
            "SELECT sum(ticks) FROM sums WHERE org = ? AND since >= ? AND since < ? AND kind = ?"
        )
        return self._db.execute(query, (org, start, end, kind)).fetchone()[0] or 0

    def items(self, org: str, start: Instant, end: Instant) -> list[Item]:
        rows = self._db.execute(
            "SELECT kind, gpu, corrects, preemptible, cents_per_hour, quantum_s, tax, percent,"
            " sum(count), sum(billed_s), -sum(ticks) FROM sums"
            " WHERE org = ? AND since >= ? AND since < ? AND gpu != ''"
            " GROUP BY 1, 2, 3, 4, 5, 6, 7, 8 ORDER BY sum(ticks), 1, 2",
            (org, start, end),
        )
        items = []
        for kind, gpu, corrects, preemptible, *figures in rows:
            cents_per_hour, quantum_s, tax, percent, count, billed_s, ticks = figures
            items.append(
                Item(
                    kind=kind,
                    gpu=gpu,
                    price=Price(cents_per_hour, quantum_s),
                    tax=Tax(tax, Decimal(percent)) if percent else None,
                    count=count,
                    billed_s=billed_s,
                    amount=format_ticks(ticks),
                    amount_ticks=ticks,
                    preemptible=bool(preemptible),
                    corrects=corrects or None,
                )
            )
        return items

    def uses(self, org: str, start: Instant, end: Instant) -> Iterator[tuple[str, str, int, int]]:
        """By user and type of device: thousandths of device-seconds, and the ticks charged."""
        return self._db.execute(
            "SELECT user, gpu_type, sum(device_milli_s), -sum(ticks) FROM sums"
            " WHERE org = ? AND since >= ? AND since < ? AND gpu != '' GROUP BY 1, 2",
            (org, start, end),
        )
