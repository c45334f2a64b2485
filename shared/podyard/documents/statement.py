"""A statement's lines in words, and as plain CSV."""

from decimal import Decimal

import msgspec

from podyard.documents.cells import Cell, to_csv
from podyard.messages.accounts import Line, LineKind, Statement

_COLUMNS = (
    *("posted_at", "kind", "id", "attempt", "name", "user", "labels", "gpu", "instance_type"),
    *("zone", "started_at", "billed_s", "hourly", "billed_by", "currency", "amount"),
    *("amount_ticks", "balance", "balance_ticks", "preemptible", "reason"),
)
_SOLD: dict[LineKind, str] = {
    "job": "compute time on",
    "booking": "booking of",
    "instance": "instance time on",
}


def describe(kind: LineKind, gpu: str, preemptible: bool, corrects: LineKind | None) -> str:
    """Such as `Refunded preemptible compute time on l4`."""
    words = [_SOLD[corrects or kind], "cores alone" if gpu == "none" else gpu]
    if preemptible:
        words.insert(0, "preemptible")
    if corrects:
        words.insert(0, "refunded")
    return " ".join([words[0].capitalize(), *words[1:]])


def labels_json(labels: dict[str, str]) -> str | None:
    return msgspec.json.encode(labels).decode() if labels else None


def statement_csv(statement: Statement) -> str:
    return to_csv(_COLUMNS, (_row(line, statement.currency) for line in statement.lines))


def _row(line: Line, currency: str) -> dict[str, Cell]:
    row: dict[str, Cell] = {
        "posted_at": line.at,
        "kind": line.kind,
        "id": line.id,
        "currency": currency,
        "amount": Decimal(line.amount),
        "amount_ticks": line.amount_ticks,
        "balance": Decimal(line.balance),
        "balance_ticks": line.balance_ticks,
        "reason": line.reason,
    }
    if bought := line.purchase:
        row |= {
            "attempt": line.attempt,
            "name": bought.name,
            "user": bought.user,
            "labels": labels_json(bought.labels),
            "gpu": bought.gpu,
            "instance_type": bought.instance_type,
            "zone": bought.zone,
            "started_at": line.started_at,
            "billed_s": line.billed_s,
            "hourly": Decimal(bought.price.hourly),
            "billed_by": bought.price.billed_by,
            "preemptible": "true" if bought.preemptible else "false",
        }
    return row
