import json
import os
import re
import signal
from datetime import UTC, datetime, timedelta

import pytest

from console_browser import browser, expect, press, save, sign_in, submit
from real_yard import SMALL_FLEET, sleep

pytestmark = pytest.mark.heavy

MARKUP = '<img src=x onerror="document.title=1">'
SCRIPT = f"""echo '{MARKUP}'; echo warned >&2; printf '10%%\\r99%%\\n'
echo '<script>1</script>' > $PODYARD_OUTPUT/page.html; sleep 600"""


def test_run_a_job_watch_it_stop_it_and_verify_it(yard, sign_in, expect, tmp_path):
    page = sign_in(yard, "--org", yard.new_org())
    assert "token" not in page.url
    page.keyboard.press("2")
    page.get_by_role("link", name="Run a sample").click()
    page.get_by_role("textbox", name="Script").fill(SCRIPT)
    page.get_by_label("Name").fill(MARKUP)
    page.locator("[name=gpu]").fill("l44")
    press(page, "Run")
    expect(page.locator(".problem")).to_contain_text("Did you mean")
    page.locator("[name=gpu]").fill("l4")
    press(page, "Run")

    expect(page.locator(".log")).to_contain_text("99%")
    expect(page.locator(".log .err")).to_have_text("warned")
    assert MARKUP in page.locator(".log").inner_text()
    assert "10%" not in page.locator(".log").inner_text()
    expect(page.locator("h1")).to_have_text(MARKUP)
    expect(page.locator("main .state")).to_have_text("running")
    assert page.locator("main img").count() == 0

    press(page, "Stop")
    page.get_by_role("dialog").get_by_role("button", name="Stop").click()
    expect(page.locator("main .state")).to_have_text("stopped")
    press(page, "Verify")
    expect(page.locator(".verdict")).to_contain_text(["Verified", "Simulated"])

    log = save(page, "Download job.log", tmp_path)
    certificate = save(page, "Download the certificate", tmp_path)
    page.get_by_role("link", name="Verify").click()
    page.locator("input[type=file]:not([webkitdirectory])").set_input_files([certificate, log])
    expect(page.locator("tr", has_text="job.log")).to_contain_text("matches")
    expect(page.locator(".problem")).to_contain_text("missing: outputs/page.html")

    page.get_by_role("link", name="Credit").click()
    expect(page.locator(".chart")).to_be_visible()
    expect(
        page.locator(".chart text", has_text=re.compile(r"^[A-Z][a-z]{2} \d+$")).first
    ).to_be_visible()
    assert save(page, "Statement, CSV", tmp_path).read_text().count("\n") == 3


def test_another_orgs_job_is_hidden_from_a_tenant_and_not_from_the_operator(yard, sign_in, expect):
    job = submit(yard, sleep(600, "v5p-8", name="secret plan"))
    org = yard.new_org()
    stranger, operator = sign_in(yard, "--org", org), sign_in(yard, "--operator")
    for page, words in ((stranger, "Another org's job"), (operator, job)):
        expect(page.locator(".block", has_text="usc-v5p").locator(".used")).to_have_text("4/8,960")
        page.get_by_label("The hosts of usc-v5p").focus()
        expect(page.locator(".tip")).to_contain_text(words)
    operator.keyboard.press("Enter")
    expect(operator.locator("h1")).to_have_text("secret plan")

    stranger.goto(operator.url)
    expect(stranger.locator(".problem")).to_contain_text(f"has no job '{job}'")
    stranger.keyboard.press("/")
    expect(stranger.locator("main")).to_contain_text("No jobs yet")
    stranger.keyboard.type("secret")
    expect(stranger.locator("main")).to_contain_text("No job matches")

    operator.keyboard.press("2")
    operator.get_by_role("searchbox").fill("secret")
    expect(operator.locator("tbody tr")).to_have_text([re.compile(f"{job}.*demo")])
    operator.get_by_label("Org").select_option(org)
    expect(operator.locator("main")).to_contain_text("No job matches")
    yard.cli("stop", job)
    yard.cli("wait", job, status=1)


def test_a_lost_connection_shows_and_mends_and_a_removed_user_is_signed_out(
    own_yard, sign_in, expect
):
    own_yard.up(fleet=SMALL_FLEET).cli("admin", "credit", "demo", "100")
    creds = own_yard.json("admin", "user", "add", "demo", "clerk", "--role", "member")["creds"]
    own_yard.env["PODYARD_CREDS"] = creds
    page = sign_in(own_yard)
    del own_yard.env["PODYARD_CREDS"]

    page.get_by_role("link", name="Bookings").click()
    page.get_by_label("GPU").fill("l4")
    page.get_by_label("Start").fill(f"{datetime.now(UTC) + timedelta(days=2):%Y-%m-%d} 12:00")
    press(page, "Get a price")
    press(page, "Book and pay")
    expect(page.locator("tbody tr")).to_have_text(re.compile("booked.*12:00.*4.55"))

    page.get_by_role("link", name="Jobs", exact=True).click()
    os.kill(gateway := own_yard.pids()["gateway"], signal.SIGSTOP)
    try:
        expect(page.locator("#notice")).to_contain_text("Connection lost")
        job = submit(own_yard, sleep())
    finally:
        os.kill(gateway, signal.SIGKILL)
    expect(page.locator("tbody")).to_contain_text(job)
    expect(page.locator("#notice")).to_be_empty()

    request = json.dumps(sleep())
    own_yard.env["PODYARD_CREDS"] = creds
    (mine,) = own_yard.json("submit", "-", input=request)
    del own_yard.env["PODYARD_CREDS"]
    expect(page.locator("a.row")).to_have_text([mine["id"], job])
    page.get_by_label("Whose").select_option(label="Only mine")
    expect(page.locator("tbody tr")).to_have_text([re.compile(f"{mine['id']}clerk")])

    own_yard.cli("admin", "user", "remove", "demo", "clerk")
    expect(page.locator("main")).to_contain_text(re.compile("user was removed.*renewed"))
    assert page.evaluate("localStorage.length + document.cookie.length") == 0


def test_an_array_and_a_job_of_it_each_have_a_page(yard, sign_in, expect):
    org = yard.new_org()
    array = submit(yard, sleep(array="0-2"), org)
    page = sign_in(yard, "--org", org)
    page.keyboard.press("2")
    page.get_by_role("link", name=array).click()
    expect(page.locator("main .state")).to_have_text("succeeded")
    expect(page.locator("main")).to_contain_text(re.compile(r"An array of jobs\s*succeeded\s*3"))
    page.keyboard.press("2")
    page.get_by_role("searchbox").fill(f"{array}_1")
    page.get_by_role("link", name=f"{array}_1").click()
    press(page, "Verify")
    expect(page.locator(".verdict")).to_contain_text(["Verified"])
