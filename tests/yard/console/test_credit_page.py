from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from console_browser import browser, expect, press, sign_in, submit, visit
from real_yard import sleep, until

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
    assert f"begins in {first}" in yard.refusal("invoice", before, "--org", org, status=1)[1]


def test_each_cap_is_shown_beside_its_use(yard, sign_in, expect):
    org = yard.new_org()
    page = sign_in(yard, "--org", org)
    visit(page, "/credit")
    quotas = page.locator(".card", has_text="Quotas")
    expect(quotas).to_contain_text("There are no caps")

    yard.cli("admin", "quota", org, "--devices", "8", "--devices", "l4=2", "--monthly", "50")
    yard.cli("quota", "set", "default", "--longest", "1h", "--org", org)
    job = submit(yard, sleep(600, "l4:0.5", limit_s=3600), org)
    until(lambda: yard.json("status", job, "--org", org)["state"] == "running")
    held = Decimal(yard.json("balance", "--org", org)["held"])
    for row in (
        f"All of {org}all devices0.5 of 8",
        f"All of {org}l4 devices0.5 of 2",
        f"spent or held{held:.2f} of 50.00",
        "Each user, by defaulta job's limitup to 1h",
    ):
        expect(quotas).to_contain_text(row)
    yard.cli("stop", job, "--org", org)
    expect(quotas).to_contain_text("l4 devices0 of 2")
