import re
from datetime import datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest

from console_browser import (
    browser,
    expect,
    fact,
    press,
    scrolls_sideways,
    shrink_to_a_phone,
    sign_in,
    visit,
)
from real_yard import until

pytestmark = pytest.mark.heavy


@pytest.fixture
def org(yard):
    """Its bookings are stopped afterwards, as other tests need the devices."""
    name = yard.new_org(credit="1000")
    yield name
    for booking in yard.json("bookings", "--org", name):
        if booking["state"] in ("booked", "active"):
            yard.cli("stop", booking["id"], "--org", name)


def ask_for_a_price(page, gpu, start, hours):
    visit(page, "/bookings")
    for label, value in (("GPU", gpu), ("Start", start), ("Hours", hours)):
        page.get_by_label(label).fill(value)
    press(page, "Get a price")


def book(yard, org, start, length):
    return yard.json("book", "--org", org, "--gpu", "l4", "--start", start, "--for", length)


def test_the_terms_come_first_and_a_second_press_pays_nothing(yard, sign_in, expect, org):
    typed = f"{datetime.now() + timedelta(days=3):%Y-%m-%d} 8:00"
    asked = "--gpu", "h100:8", "--start", typed, "--for", "2h"
    quote = yard.json("book", "--org", org, *asked, "--quote")
    start = datetime.fromisoformat(quote["start"]).astimezone(ZoneInfo(quote["timezone"]))
    price = f"{quote['currency']} {Decimal(quote['charge']):,.2f}"
    page = sign_in(yard, "--operator")
    page.get_by_label("Org").select_option(org)

    ask_for_a_price(page, "h100:8", typed, "2")
    terms = page.get_by_role("dialog")
    expect(fact(terms, "Price")).to_have_text(price)
    expect(fact(terms, "From")).to_have_text(f"{start:%a %Y-%m-%d} 08:00")
    expect(fact(terms, "Until")).to_have_text(f"{start:%a %Y-%m-%d} 10:00 (2h)")
    expect(fact(terms, "Time zone")).to_have_text(quote["timezone"])
    expect(fact(terms, "Devices")).to_contain_text(quote["zone"])
    expect(fact(terms, "Paid by")).to_have_text(org)
    press(page, "Cancel")
    assert yard.json("bookings", "--org", org) == []

    press(page, "Get a price")
    page.get_by_role("button", name="Book and pay").dblclick()
    expect(page.get_by_role("status")).to_contain_text(f"{org} has paid {price}.")
    expect(page.get_by_label("GPU")).to_have_value("")
    press(page, "Get a price")
    expect(page.get_by_label("GPU")).to_be_focused()
    (made,) = yard.json("bookings", "--org", org)
    assert (made["start"], made["charge"]) == (quote["start"], quote["charge"])


def test_a_payment_whose_reply_is_lost_is_made_once_and_for_the_time_shown(
    yard, sign_in, expect, org
):
    page = sign_in(yard, "--org", org)

    def lose_the_reply(route):
        if route.request.method != "POST":
            return route.continue_()
        route.fetch()
        return route.abort()

    page.route(re.compile(r"/bookings\?"), lose_the_reply)
    with page.expect_response(re.compile("/quote")) as quoted:
        ask_for_a_price(page, "l4", "+3h", "1")
    shown = datetime.fromisoformat(quoted.value.json()["start"])
    until(lambda: datetime.now(shown.tzinfo) + timedelta(hours=3, seconds=-2) > shown)
    press(page, "Book and pay")
    expect(page.locator(".problem")).to_contain_text("cannot be reached")

    page.unroute_all()
    press(page, "Get a price")
    press(page, "Book and pay")
    expect(page.get_by_role("status")).to_contain_text("has paid")
    (made,) = yard.json("bookings", "--org", org)
    assert datetime.fromisoformat(made["start"]) == shown


def test_a_stop_that_is_confirmed_after_the_start_does_what_it_said(yard, sign_in, expect, org):
    page = sign_in(yard, "--org", org)
    visit(page, "/bookings")
    made = book(yard, org, "+5s", "1h")
    press(page, "Stop")
    promise = page.get_by_role("dialog")
    expect(promise).to_contain_text(re.compile("if you confirm before it begins|pays for the time"))
    expect(page.locator("tbody .state")).to_have_text("active")
    promise.get_by_role("button", name="Stop").click()

    expect(page.locator("tbody .state")).to_have_text("stopped")
    cost = Decimal(yard.json("status", made["id"], "--org", org)["charge"])
    assert 0 < cost < Decimal(made["charge"])
    said = re.findall(r"[A-Z]{3} ([\d.]*\d)", page.get_by_role("status").inner_text())
    expected = [float(cost), float(Decimal(made["charge"]) - cost)]
    assert list(map(float, said)) == pytest.approx(expected, abs=0.0051)
    until(lambda: Decimal(yard.json("balance", "--org", org)["spent"]) == cost)


def test_on_a_phone_a_row_has_its_org_length_and_price(yard, sign_in, expect, org):
    made = book(yard, org, "+5h", "90m")
    page = sign_in(yard, "--operator")
    shrink_to_a_phone(page)
    visit(page, "/bookings")
    row = page.locator("tr", has_text=made["id"])
    for words in (org, made["user"], "1h 30m", re.compile(rf"{made['currency']} \d+\.\d\d")):
        expect(row.get_by_text(words, exact=True)).to_be_visible()
    assert not scrolls_sideways(page)
    row.get_by_role("button", name="Stop").click()
    expect(page.get_by_role("dialog")).to_contain_text(re.compile("All of the .* is refunded"))


def test_a_length_that_is_too_long_is_refused_in_the_unit_that_was_typed(yard, sign_in, expect):
    page = sign_in(yard, "--org", yard.new_org())
    ask_for_a_price(page, "l4", "8:00", "100000")
    expect(page.locator(".problem")).to_contain_text("a year, which is 8,784 hours")
    visit(page, "/run")
    page.get_by_label("Limit").fill("6000000")
    page.locator("[name=gpu]").fill("l4")
    press(page, "Run")
    expect(page.locator(".problem")).to_contain_text("a year, which is 527,040 minutes")
