"""Debits, refunds and the report of usage. An L4 costs 4.00 an hour, and an H100 10.00."""

import csv
import io
from decimal import Decimal

import pytest
from msgspec.structs import replace

from compute_yard import ComputeYard
from fleets import DAY, HOUR, block, fleet
from podyard.base.errors import PodyardError
from podyard.documents.focus import focus_csv
from podyard.documents.invoice import invoice_html
from podyard.documents.statement import statement_csv
from podyard.messages import api
from podyard.messages import events as ev
from podyard.messages.api import OPERATOR, Caller
from podyard.messages.corrections import Debit
from podyard.messages.scheduling import BookingRequest
from virtual_yard import START, VirtualYard

FLEET = fleet(block("g6.xlarge", hosts=2, name="a", shares=True), block("p5.48xlarge", hosts=1))


def rows(text):
    return list(csv.DictReader(io.StringIO(text, newline="")))


def refusal(yard, endpoint, *org, **fields):
    written = len(yard.events)
    with pytest.raises(PodyardError) as caught:
        yard.ask(endpoint, *org, **fields)
    assert len(yard.events) == written
    return caught.value.code, caught.value.message


def test_a_debit_undoes_a_mistaken_top_up_and_is_no_spending():
    yard = VirtualYard(FLEET, credit="10")
    yard.ask(api.ADD_CREDIT, cents=5000_00, key="oops")
    request = {"cents": 5000_00, "reason": "=a mistake", "key": "oops"}
    quoted = yard.ask(api.DEBIT, quote=True, **request)
    assert yard.ask(api.BALANCE).balance == "5010.000000"
    assert yard.ask(api.DEBIT, **request) == quoted
    yard.restart_scheduler()
    assert yard.ask(api.DEBIT, **request) == replace(quoted, repeat=True)
    assert refusal(yard, api.DEBIT, **request | {"cents": 1})[0] == "key_conflict"

    balance, statement = yard.ask(api.BALANCE), yard.ask(api.STATEMENT)
    assert (quoted.balance, balance.balance, balance.spent_ticks) == ("10.000000", "10.000000", 0)
    line = rows(statement_csv(statement))[-1]
    assert (line["kind"], line["amount"]) == ("debit", "-5000.000000")
    assert line["reason"] == "'=a mistake"
    invoice = yard.ask(api.INVOICE, month=statement.month)
    assert (invoice.items, rows(focus_csv(statement))) == ([], [])
    assert "Top-ups of 5,010.00 and debits of 5,000.00" in invoice_html(invoice)
    assert not any(step.amount_ticks for step in yard.ask(api.SPENDING).steps)


def test_a_debit_takes_only_what_is_free():
    yard = VirtualYard(FLEET, credit="10")
    job = yard.submit(HOUR, limit_s=HOUR)
    assert refusal(yard, api.DEBIT, cents=601, reason="r", key="k") == (
        "insufficient_credit",
        "A debit of AUD 6.010000 is more than the 6.000000 that demo has free. Its balance is "
        "10.000000, of which 4.000000 is held for jobs. Debit less, or wait until those end.",
    )
    yard.ask(api.DEBIT, cents=600, reason="r", key="k")
    yard.advance(HOUR)
    assert (yard.job(job).charge, yard.ask(api.BALANCE).balance_ticks) == ("4.000000", 0)


def test_a_debit_counts_a_placement_that_billing_has_yet_to_hear_of():
    yard = VirtualYard(FLEET, credit="10")
    del yard.cores[2]
    yard.submit(HOUR, limit_s=HOUR)
    assert not any(isinstance(event, ev.CreditHeld) for event in yard.events)
    with pytest.raises(PodyardError, match=r"more than the 6\.000000"):
        yard.handle(api.DEBIT, OPERATOR, Debit("demo", 601, "r", "k"))


def test_a_debit_needs_a_known_org_and_a_reason():
    yard = VirtualYard(FLEET)
    assert "Did you mean 'demo'" in refusal(yard, api.DEBIT, "dem", cents=1, reason="r", key="k")[1]
    assert "needs a reason" in refusal(yard, api.DEBIT, cents=1, reason=" ", key="k")[1]


def test_a_job_is_refunded_once_and_only_once_it_has_ended():
    yard = VirtualYard(FLEET, credit="4")
    job = yard.submit(HOUR / 2, limit_s=HOUR)
    assert refusal(yard, api.REFUND, id=job, key="k")[0] == "in_use"
    yard.advance(HOUR)
    quoted = yard.ask(api.REFUND, id=job[4:9], key="k", quote=True)
    assert (quoted.id, quoted.amount, quoted.balance) == (job, "2.000000", "4.000000")
    assert yard.ask(api.REFUND, id=job, key="k", reason="a bad card") == quoted
    assert yard.ask(api.REFUND, id=job, key="k") == replace(quoted, repeat=True)
    assert "refunded already: AUD 2.000000" in refusal(yard, api.REFUND, id=job, key="again")[1]

    statement = yard.ask(api.STATEMENT)
    _, charged, refunded = statement.lines
    assert (refunded.kind, refunded.id, refunded.reason) == ("refund", job, "a bad card")
    assert (refunded.corrects, refunded.charged_at) == ("job", charged.at)
    invoice = yard.ask(api.INVOICE, month=statement.month)
    assert invoice.total_ticks == yard.ask(api.BALANCE).spent_ticks == 0
    assert "Refunded compute time on l4" in invoice_html(invoice)
    assert yard.job(yard.submit(1, limit_s=HOUR)).state == "running"


def test_what_cannot_be_refunded_is_refused_with_the_cause():
    yard = VirtualYard(FLEET)
    booking, unserved = yard.book("l4", 0, HOUR), yard.book("l4", DAY, HOUR)
    inside = yard.run(5, None, booking=booking.id)
    yard.ask(api.STOP_BOOKING, id=unserved.id)
    for some_id, why in {
        booking.id: "has not ended",
        inside.id: "was charged nothing",
        unserved.id: "has been refunded in full",
        "first": "No job or booking 'first'",
        "job-": "No job or booking",
    }.items():
        assert why in refusal(yard, api.REFUND, id=some_id, key="k")[1]


def test_the_start_of_several_ids_refunds_none():
    yard = VirtualYard(FLEET)
    yard.book("l4", DAY, HOUR)
    (made,) = (event for event in yard.events if isinstance(event, ev.BookingMade))
    yard.tell(replace(made, booking=f"{made.booking}2", start=made.start + DAY))
    assert "start of several" in refusal(yard, api.REFUND, id=made.booking[:-1], key="k")[1]


def test_a_stopped_booking_is_refunded_only_the_rest():
    yard = VirtualYard(FLEET)
    booking = yard.book("l4", 0, 2 * HOUR)
    yard.advance(HOUR / 2)
    yard.ask(api.STOP_BOOKING, id=booking.id)
    assert yard.ask(api.REFUND, id=booking.id, key="k").amount == "2.000000"
    assert yard.ask(api.GET_BOOKING, id=booking.id).charge_ticks == 0
    assert yard.ask(api.BALANCE).balance == "1000.000000"


def test_an_instance_is_refunded_in_a_line_for_each_month_of_its_charges():
    yard = ComputeYard()
    yard.advance(yard.ask(api.STATEMENT).end.timestamp() - 5 * HOUR - yard.now)
    yard.group("a", 1, "l4")
    yard.advance(9 * HOUR)
    yard.resize("a", 0)
    (instance,) = yard.ask(api.LIST, instances=True).jobs
    assert yard.ask(api.REFUND, id=instance.id, key="k").amount == "36.000000"
    january = yard.ask(api.INVOICE, month="2027-01")
    first, second = (event for event in yard.events if isinstance(event, ev.ChargeRefunded))
    assert first.ticks == january.total_ticks
    assert START < first.charged_at < january.end.timestamp() < second.charged_at
    focus = rows(focus_csv(yard.ask(api.STATEMENT)))
    refunds = [row for row in focus if row["ChargeDescription"] == "Refunded instance time on l4"]
    assert [row["ChargeClass"] for row in refunds] == ["Correction", ""]
    assert sum(Decimal(row["BilledCost"]) for row in focus) == -Decimal(january.total)


def usage(yard, by, **month):
    report = yard.ask(api.USAGE, by=by, **month)
    assert report.total.charge_ticks == sum(row.charge_ticks for row in report.rows)
    return [
        (*filter(None, (row.org, row.user, row.gpu)), row.device_hours, float(row.charge))
        for row in report.rows
    ]


def test_usage_counts_each_device_hour_once_and_agrees_with_the_invoices():
    yard = VirtualYard(FLEET)
    yard.add_org("other")
    yard.handle(
        api.BOOK, Caller("demo", "student", "member"), BookingRequest("h100:4", "now", for_s=DAY)
    )
    (booking,) = yard.ask(api.BOOKINGS).bookings
    yard.submit(HOUR, None, booking=booking.id)
    yard.submit(HOUR, "l4:0.5", limit_s=HOUR)
    refunded = yard.submit(HOUR, "h100:2", "other", limit_s=HOUR)
    yard.advance(2 * HOUR)
    yard.ask(api.STOP_BOOKING, id=booking.id)
    yard.ask(api.REFUND, id=refunded, key="k")
    yard.ask(api.DEBIT, cents=100, reason="r", key="k")

    assert usage(yard, "org") == [("demo", 8.5, 82), ("other", 2, 0)]
    assert usage(yard, "gpu") == [("h100", 10, 80), ("l4", 0.5, 2)]
    by_user = [("demo", "student", 8, 80), ("demo", "admin", 0.5, 2), ("other", "admin", 2, 0)]
    assert usage(yard, "user") == by_user
    yard.advance(31 * DAY)
    assert (usage(yard, "user"), usage(yard, "user", month="2027-01")) == ([], by_user)
    assert yard.ask(api.INVOICE, month="2027-01").total == "82.000000"
    assert "not a month" in refusal(yard, api.USAGE, month="January")[1]


def test_a_fleet_that_charges_nothing_still_counts_only_a_bookings_served_time():
    yard = VirtualYard(FLEET.replace('"4.00"', '"0"'))
    booking = yard.book("l4", 0, DAY)
    yard.advance(HOUR)
    yard.ask(api.STOP_BOOKING, id=booking.id)
    assert usage(yard, "org") == [("demo", 1, 0)]
