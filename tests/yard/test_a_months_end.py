"""Midnight on the last of a month passes on a running yard, and both months' documents add up."""

import csv
import io
import time
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

from podyard.base import disk
from podyard.base.clock import SMALL_STEP_S
from real_yard import SMALL_FLEET, sleep, until, until_state

pytestmark = pytest.mark.heavy

PLANTED = str(Path(__file__).parents[1] / "support" / "planted")
ZONE = "Australia/Sydney"
OLD, NEW = "2025-12", "2026-01"
MIDNIGHT = datetime(2026, 1, 1, tzinfo=ZoneInfo(ZONE))
"""It is still the old month, and the old year, in UTC."""
LEAD_S = 300


class WallClock:
    """The yard's. It starts a little before midnight, and runs on by itself."""

    def __init__(self, yard):
        self._file = yard.folder / "clock-error"
        self._set(MIDNIGHT.timestamp() - LEAD_S - time.time())
        yard.env |= {"PYTHONPATH": PLANTED, "WRONG_CLOCK": str(self._file)}

    async def hurry_to_the_last_seconds(self, client):
        """In steps that the yard takes for ordinary corrections."""
        while (left_s := MIDNIGHT.timestamp() - time.time() - self._error_s) > 3:
            self._set(self._error_s + min(left_s - 2, SMALL_STEP_S / 3))
            await client.statement()

    def _set(self, error_s):
        self._error_s = error_s
        disk.write_bytes(self._file, str(error_s).encode())


def rows(yard, month, layout):
    text = yard.cli("statement", "--month", month, "--format", layout).stdout
    return list(csv.DictReader(io.StringIO(text)))


def documents(yard, month):
    return {
        "statement": yard.json("statement", "--month", month),
        "csv": rows(yard, month, "csv"),
        "focus": rows(yard, month, "focus"),
        "invoice": yard.json("invoice", month),
        "usage": yard.json("admin", "usage", "--month", month),
    }


def assert_they_agree(statement, csv, focus, invoice, usage):
    moved = sum(line["amount_ticks"] for line in statement["lines"])
    assert statement["opening_ticks"] + moved == statement["closing_ticks"]
    assert sum(int(row["amount_ticks"]) for row in csv) == moved
    spent = -sum(line["amount_ticks"] for line in statement["lines"] if line["kind"] != "top-up")
    assert spent == invoice["total_ticks"] == usage["total"]["charge_ticks"]
    assert spent == sum(int(row["x_ChargeTicks"] or 0) for row in focus)
    assert sum(Decimal(row["BilledCost"]) for row in focus) == Decimal(invoice["total"])


async def test_both_months_add_up(own_yard):
    clock = WallClock(own_yard)
    fleet = f'timezone = "{ZONE}"\n' + SMALL_FLEET.replace("hosts = 2", "hosts = 3")
    yard = own_yard.up(fleet=fleet)
    yard.cli("admin", "credit", "demo", "100")
    async with yard.client() as client:
        early = await client.wait(await client.submit(sleep(1)))
        booking = await client.book({"gpu": "l4", "start": "now", "for_s": 3600})
        across = await until_state(client, await client.submit(sleep(900, limit_s=999)), "running")
        draft = await client.invoice(OLD)
        assert not draft.final

        await clock.hurry_to_the_last_seconds(client)
        until(lambda: yard.json("statement")["month"] == NEW)
        as_it_closed = documents(yard, OLD)

        across = await client.wait(await client.stop(across.id))
        await client.stop_booking(booking.id)
        yard.cli("admin", "refund", early.id)
        yard.cli("admin", "credit", "demo", "5")
        late = await client.wait(await client.submit(sleep(1)))
        balance = await client.balance()
    assert across.started_at < MIDNIGHT < across.ended_at
    assert across.attempts == 1

    old, new = documents(yard, OLD), documents(yard, NEW)
    assert old == as_it_closed
    assert_they_agree(**old)
    assert_they_agree(**new)
    assert (old["invoice"]["final"], new["invoice"]["final"]) == (True, False)
    assert old["invoice"]["total_ticks"] == draft.total_ticks
    assert old["statement"]["closing_ticks"] == new["statement"]["opening_ticks"]
    assert new["statement"]["closing_ticks"] == balance.balance_ticks

    def charges(month):
        lines = month["statement"]["lines"]
        return {(line["kind"], line["id"]) for line in lines if line["kind"] != "top-up"}

    assert charges(old) == {("job", early.id), ("booking", booking.id)}
    assert charges(new) == {
        ("job", across.id),
        ("job", late.id),
        ("refund", booking.id),
        ("refund", early.id),
    }
    assert [row["ChargeClass"] for row in new["focus"]].count("Correction") >= 2

    yard.cli("restart")
    assert documents(yard, OLD) == old
    yard.assert_audit_is_clean()
