from datetime import UTC, datetime, timedelta

import pytest

from console_browser import browser, expect, press, sign_in, visit

pytestmark = pytest.mark.heavy


def test_only_the_accounts_months_are_offered_and_the_chosen_one_stays(yard, sign_in, expect):
    org = yard.new_org()
    first = yard.json("statement", "--org", org)["month"]
    middle = datetime.strptime(f"{first}-15", "%Y-%m-%d").replace(tzinfo=UTC)
    before, after = (f"{middle + timedelta(days):%Y-%m}" for days in (-30, 30))
    page = sign_in(yard, "--org", org)
    page.clock.set_fixed_time(middle + timedelta(days=30))
    visit(page, "/credit")
    month = page.get_by_label("Month")
    expect(month.locator("option")).to_have_text([after, first])

    month.select_option(first)
    page.get_by_role("link", name="30 days").click()
    expect(page.locator(".tabs [aria-current]")).to_have_text("30 days")
    expect(month).to_have_value(first)
    with page.expect_download() as started:
        press(page, "Invoice")
    assert started.value.suggested_filename == f"invoice-{org}-{first}.html"
    assert f"begins in {first}" in yard.refusal("invoice", before, "--org", org)[1]
