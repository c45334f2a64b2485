"""Statements, FOCUS and invoices, over months of virtual time."""

import csv
import io
from datetime import datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from compute_yard import ComputeYard
from podyard.base.errors import PodyardError
from podyard.config.fleet_file import parse_fleet
from podyard.documents.focus import focus_csv
from podyard.documents.invoice import invoice_html, invoice_title
from podyard.documents.statement import statement_csv
from podyard.messages import api
from podyard.messages import events as ev
from virtual_yard import VirtualYard

FLEET = """
timezone = "Australia/Sydney"
tax = { name = "GST", percent = 10 }
seller = { name = "Example <Compute> Pty Ltd", abn = "11 111 111 106" }
prices.l4 = { hourly = "4.55" }
prices.h100 = { hourly = "9.95", billed_by = "minute" }
blocks = [
    { name = "a", zone = "lab-a", machine = "g6.xlarge", hosts = 1 },
    { name = "b", zone = "lab-a", machine = "p5.4xlarge", hosts = 1 },
]
"""
JANUARY = "2027-01"
FEBRUARY_BEGINS = datetime(2027, 2, 1, tzinfo=ZoneInfo("Australia/Sydney")).timestamp()


def end_january(yard, early_s=0):
    yard.advance(FEBRUARY_BEGINS - early_s - yard.now)


def rows(text):
    return list(csv.DictReader(io.StringIO(text, newline="")))


def test_ninety_minutes_of_l4_round_half_up_once():
    yard = VirtualYard(FLEET)
    yard.run(5400, limit_s=6000)
    assert invoice_title(yard.ask(api.INVOICE, month=JANUARY)) == "Draft invoice"
    end_january(yard)
    invoice = yard.ask(api.INVOICE, month=JANUARY)
    assert (invoice.total, invoice.taxes[0].amount) == ("6.830000", "0.620000")
    page = invoice_html(invoice, buyer="<b>Acme</b>")
    for needed in ("Tax invoice", "ABN 11 111 111 106", "1 February 2027", "5,400 s", "6.21"):
        assert needed in page
    assert "<Compute>" not in page
    assert "<b>Acme" not in page


@pytest.mark.parametrize("early_s", [-5 * 86400, -3600, 3600, 5 * 86400])
@pytest.mark.parametrize("timezone", ["America/Los_Angeles", "Pacific/Kiritimati"])
def test_a_new_time_zone_changes_no_month_that_is_over_and_loses_no_charge(timezone, early_s):
    def run_until(moment):
        while yard.now < moment:
            yard.run(60)
            yard.advance(min(3 * 3600, max(moment - yard.now, 0)))

    yard = VirtualYard(FLEET)
    end_january(yard, early_s=6 * 86400)
    run_until(FEBRUARY_BEGINS - early_s)
    before = yard.ask(api.INVOICE, month=JANUARY)
    yard.tell(ev.FleetDeclared(parse_fleet(FLEET.replace("Australia/Sydney", timezone), "new")))
    run_until(FEBRUARY_BEGINS + 6 * 86400)
    january, february = (yard.ask(api.INVOICE, month=month) for month in (JANUARY, "2027-02"))
    assert january == before or not before.final
    assert (january.final, january.end, february.timezone) == (True, february.start, timezone)
    spent = Decimal(yard.ask(api.BALANCE).spent)
    assert round(Decimal(january.total_ticks + february.total_ticks) / 360_000, 6) == spent


def test_without_an_abn_it_is_no_tax_invoice():
    yard = VirtualYard(FLEET.replace(', abn = "11 111 111 106"', ""))
    yard.run(1)
    end_january(yard)
    assert invoice_title(yard.ask(api.INVOICE, month=JANUARY)) == "Invoice"


def test_a_mistyped_abn_is_refused():
    with pytest.raises(PodyardError, match=r"line 4.*not an ABN"):
        parse_fleet(FLEET.replace("106", "160"), "fleet.toml")


@settings(max_examples=15)
@given(st.lists(st.tuples(st.integers(1, 3000), st.sampled_from(["l4", "h100"])), max_size=8))
def test_every_document_agrees_with_the_ledger(jobs):
    yard = VirtualYard(FLEET)
    charged = sum(yard.run(*job).charge_ticks for job in jobs)
    end_january(yard)
    statement, invoice = (yard.ask(each, month=JANUARY) for each in (api.STATEMENT, api.INVOICE))
    plain, focus = rows(statement_csv(statement)), rows(focus_csv(statement))

    balance = yard.ask(api.BALANCE).balance_ticks
    assert sum(int(row["amount_ticks"]) for row in plain) == statement.closing_ticks == balance
    assert sum(int(row["x_ChargeTicks"] or 0) for row in focus) == invoice.total_ticks == charged
    assert sum(Decimal(row["BilledCost"]) for row in focus) == Decimal(invoice.total)
    assert Decimal(invoice.total) * 100 == (charged + 1800) // 3600
    gst = [Decimal(row["BilledCost"]) for row in focus if row["ChargeCategory"] == "Tax"]
    assert gst == [Decimal(tax.amount) for tax in invoice.taxes]
    assert sum(gst) * 100 == (charged + 19800) // 39600
    for row in focus:
        assert row["InvoiceId"] == "demo-2027-01"
        assert row["ChargePeriodStart"] < row["ChargePeriodEnd"]
        assert bool(row["PricingUnit"]) == (row["ChargeCategory"] == "Usage")
        for column in ("ConsumedQuantity", "ListUnitPrice", "SkuId", "SkuPriceId", "RegionId"):
            assert bool(row[column]) == (row["ChargeCategory"] == "Usage")
        if row["ListUnitPrice"]:
            listed = Decimal(row["ListUnitPrice"]) * Decimal(row["PricingQuantity"])
            assert Decimal(row["ListCost"]) == listed


def test_a_preemptible_attempt_has_its_own_price_of_the_same_sku():
    yard = VirtualYard(FLEET)
    yard.run(90), yard.run(90, preemptible=True)
    statement = yard.ask(api.STATEMENT)
    assert [row["preemptible"] for row in rows(statement_csv(statement))] == ["", "false", "true"]
    standard, cheap, *_ = rows(focus_csv(statement))
    assert standard["SkuId"] == cheap["SkuId"] == "job/g6.xlarge/l4"
    assert standard["SkuPriceId"] == "job/g6.xlarge/l4/standard/4.55/second/10%"
    assert cheap["SkuPriceId"] == "job/g6.xlarge/l4/preemptible/2.28/second/10%"
    assert (standard["PricingCategory"], cheap["PricingCategory"]) == ("Standard", "Dynamic")
    assert (cheap["ConsumedQuantity"], cheap["RegionId"]) == ("90.0", "lab")
    page = invoice_html(yard.ask(api.INVOICE, month=JANUARY))
    assert "Compute time on l4" in page
    assert "Preemptible compute time on l4" in page


def test_a_month_ends_at_the_fleets_midnight_and_then_stays_as_it_is():
    yard = VirtualYard(FLEET)
    end_january(yard, early_s=100)
    before, across = yard.run(60), yard.run(60)
    january, february = yard.ask(api.STATEMENT, month=JANUARY), yard.ask(api.STATEMENT)
    assert [line.id for line in january.lines] == ["first", before.id]
    assert [line.id for line in february.lines] == [across.id]
    assert (january.final, february.final) == (True, False)
    assert february.opening_ticks == january.closing_ticks
    days = yard.ask(api.SPENDING, steps=3).steps
    assert [day.amount_ticks for day in days] == [0, 27300, 27300]
    assert days[-1].start.timestamp() == FEBRUARY_BEGINS


def test_a_groups_instance_has_lines_of_its_own_kind():
    yard = ComputeYard()
    yard.group("a", 1, "l4")
    (instance,) = yard.instances("a")
    yard.run(5400, None, group="a", limit_s=6000)
    yard.resize("a", 0)
    statement = yard.ask(api.STATEMENT)
    _, renewed, job, ended = statement.lines
    assert (job.kind, job.amount_ticks) == ("job", 0)
    for paid in (renewed, ended):
        assert (paid.kind, paid.purchase.name) == ("instance", instance["name"])
        assert (paid.billed_s, paid.amount) == (2700, "-3.000000")
    assert rows(focus_csv(statement))[0]["ChargeDescription"] == "Instance time on l4"
    assert "Instance time on l4" in invoice_html(yard.ask(api.INVOICE, month=statement.month))


def test_a_refund_in_a_later_month_is_a_correction_and_leaves_the_first_as_it_was():
    yard = VirtualYard(FLEET)
    booking = yard.book("h100", FEBRUARY_BEGINS - yard.now + 7200, 3600)
    end_january(yard)
    yard.ask(api.STOP_BOOKING, id=booking.id)
    yard.advance(29 * 86400)
    for month, title, sign in ((JANUARY, "Tax invoice", ""), ("2027-02", "Adjustment note", "-")):
        invoice = yard.ask(api.INVOICE, month=month)
        assert (invoice_title(invoice), invoice.total) == (title, f"{sign}9.950000")
        assert invoice.taxes[0].amount == f"{sign}0.900000"
        assert f"<td>{sign}60 min" in invoice_html(invoice)
        focus = rows(focus_csv(yard.ask(api.STATEMENT, month=month)))
        assert focus[0]["ChargeClass"] == ("Correction" if sign else "")
        assert sum(Decimal(row["BilledCost"]) for row in focus) == Decimal(invoice.total)


def test_pages_hold_each_line_once_and_no_other_orgs():
    yard = VirtualYard(FLEET)
    yard.add_org("other")
    labels = {f"label{n}": "x" * 255 for n in range(64)}
    ids = [yard.run(1, labels=labels).id for _ in range(40)]
    first = yard.ask(api.STATEMENT)
    second = yard.ask(api.STATEMENT, after=first.next)
    assert [line.id for line in first.lines + second.lines] == ["first", *ids]
    assert second.next is None
    assert [line.kind for line in yard.ask(api.STATEMENT, "other").lines] == ["top-up"]


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t=1"])
def test_a_name_is_never_a_formula(name):
    yard = VirtualYard(FLEET)
    yard.run(1, name=name)
    statement = yard.ask(api.STATEMENT)
    charge = rows(statement_csv(statement))[-1]
    assert charge["name"] == rows(focus_csv(statement))[0]["ResourceName"] == f"'{name}"
    assert charge["amount"] == "-0.001264"


@pytest.mark.parametrize(("month", "why"), [("2027-13", "not a month"), ("2027-02", "not begun")])
def test_a_bad_month_is_refused(month, why):
    with pytest.raises(PodyardError, match=why):
        VirtualYard(FLEET).ask(api.INVOICE, month=month)
