import re

import pytest

from console_browser import (
    browser,
    expect,
    fact,
    scrolls_sideways,
    shrink_to_a_phone,
    sign_in,
    submit,
    visit,
)
from real_yard import RealYard, sleep, until

pytestmark = pytest.mark.heavy

FLEET = """
currency = "AUD"

[prices]
l4 = { hourly = "0.09", billed_by = "second" }
h100 = { hourly = "1.00", billed_by = "second" }

[[blocks]]
name = "shared"
zone = "lab-a"
machine = "g6.48xlarge"
hosts = 1
shares = true

[[blocks]]
name = "rack"
zone = "lab-a"
machine = "p5.48xlarge"
hosts = 3
"""


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    made = RealYard(tmp_path_factory.mktemp("lab"))
    try:
        made.up(fleet=FLEET).cli("admin", "credit", "demo", "100")
        yield made
    finally:
        made.close()


def test_a_charge_of_a_fraction_of_a_cent_keeps_its_digits(lab, sign_in, expect):
    job = submit(lab, sleep())
    lab.cli("wait", job)
    charge = lab.json("status", job)["charge"]
    assert float(charge) < 0.001
    page = sign_in(lab, "--operator")
    visit(page, f"/jobs/{job}")
    expect(fact(page, "Charge")).to_have_text(f"AUD {charge.rstrip('0')}")
    visit(page, "/usage")
    expect(page.locator("tbody td.number").first).to_have_text(re.compile(r"^0\.00\d*[1-9]$"))
    visit(page, "/bookings")
    expect(page.locator(".empty")).to_contain_text("To make one, pick an org")


def test_a_share_of_a_card_opens_its_own_job_and_the_tip_keeps_up(lab, sign_in, expect):
    org = lab.new_org()
    shares = [(owner, submit(lab, sleep(600, "l4:0.25"), owner)) for owner in (org, org, "demo")]
    whole = submit(lab, sleep(600), org)
    until(lambda: lab.json("status", whole, "--org", org)["state"] == "running")
    page = sign_in(lab, "--org", org)
    card, tip = page.get_by_label("The hosts of shared"), page.locator(".tip")

    # The first device's square fills from the bottom, and the other org's share is the top one.
    # In so small a fleet it is 35 px high, under 18 px for its host's name.
    for (_, job), y in zip(shares[:2], (49, 40), strict=True):
        expect(page.locator(".block", has_text="shared").locator(".used")).to_have_text("1.8/8")
        card.click(position={"x": 30, "y": y})
        expect(page.locator("h1")).to_have_text(job)
        page.go_back()

    card.hover(position={"x": 30, "y": 30})
    expect(tip.locator(".meant")).to_contain_text(shares[1][1])
    expect(tip).to_contain_text(re.compile("device 0.*Another org's job"))
    expect(tip).not_to_contain_text(whole)
    expect(tip.locator(".meant")).to_contain_text(f"@{org}")
    expect(page.locator(".legend [data-kind=job]")).to_have_text("Your org's job")
    lab.cli("stop", shares[1][1], "--org", org)
    expect(tip).not_to_contain_text(shares[1][1])

    card.focus()
    page.keyboard.press("Space")
    expect(tip).to_contain_text(re.compile(f"device 1.*{whole}"))
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text(whole)


def test_hosts_that_are_down_are_listed_and_their_booking_warns(lab, sign_in, expect):
    booking = lab.json("book", "--gpu", "h100:8", "--start", "+2h", "--for", "1h")
    lab.cli("admin", "worker", "add", "away", "--serves", "rack/*")
    page = sign_in(lab)
    page.get_by_role("link", name=re.compile(r"Out of service\s*3")).click()
    down = "down.*Its worker, away, is not running"
    expect(page.locator("tbody tr")).to_have_text(
        [re.compile(f"{booking['hosts'][0]}{down}.*{booking['id']}"), *[re.compile(down)] * 2]
    )
    shrink_to_a_phone(page)
    assert not scrolls_sideways(page)
    page.get_by_role("link", name=booking["id"]).click()
    expect(page.locator("tbody .warn")).to_contain_text(f"{booking['hosts'][0]} is out of service")
