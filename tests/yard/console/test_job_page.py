import re
import shlex
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from console_browser import browser, expect, fact, press, run_script, save, sign_in, submit, visit
from real_yard import sleep, until

pytestmark = pytest.mark.heavy


def test_a_long_log_shows_its_tail_and_keeps_it(yard, sign_in, expect):
    org = yard.new_org()
    script = "seq 5000000; until [ -e /tmp/go ]; do sleep 0.1; done; echo next; sleep 600"
    job = run_script(yard, org, script)
    page = sign_in(yard, "--org", org)
    until(lambda: yard.cli("logs", job, "--org", org).stdout.endswith("\n5000000\n"))
    offsets = []
    page.on("request", lambda sent: offsets.extend(re.findall(r"/log\?.*offset=(\d+)", sent.url)))
    visit(page, f"/jobs/{job}")

    def check_it_ends_with(*last):
        ends = "last => document.querySelector('.log')?.textContent.endsWith(last)"
        until(lambda: page.evaluate(ends, f"{last[-1]}\n"))
        lines = page.locator(".log").text_content().split()
        assert 32_000 < len(lines) < 33_000
        numbers = range(int(lines[0]), 5_000_001)
        assert lines == [*map(str, numbers), *last[1:]]
        assert min(map(int, offsets)) > 38_000_000

    check_it_ends_with("5000000")
    yard.cli("exec", "--org", org, job, "--", "touch", "/tmp/go")
    check_it_ends_with("5000000", "next")
    yard.cli("stop", job, "--org", org)
    yard.cli("wait", job, "--org", org, status=1)
    page.reload()
    expect(page.locator(".log")).to_contain_text("next")
    assert min(map(int, offsets)) > 38_000_000


def test_each_attempt_has_its_own_state_times_and_charge(yard, sign_in, expect):
    org = yard.new_org()
    script = "[ $PODYARD_ATTEMPT = 2 ] || { echo first; exit 3; }; sleep 2"
    job = run_script(yard, org, script, retries=1)
    yard.cli("wait", job, "--org", org)
    lines = [line for line in yard.json("statement", "--org", org)["lines"] if line["id"] == job]
    page = sign_in(yard, "--org", org)
    visit(page, f"/jobs/{job}")
    starts = []
    for line, state, exit_code in zip(lines, ("failed", "succeeded"), "30", strict=True):
        page.get_by_role("link", name=f"Attempt {line['attempt']}").click()
        expect(page.locator("main .state")).to_have_text(state)
        expect(fact(page, "Exit code")).to_have_text(exit_code)
        charge = fact(page, "Charge").locator("span")
        expect(charge).to_have_attribute("title", line["amount"].removeprefix("-"))
        starts.append(page.locator(".timeline li", has_text="Ended").locator("span").inner_text())
    assert starts[0] != starts[1]
    total = yard.json("status", job, "--org", org)["charge"]
    expect(fact(page, "All attempts").locator("span")).to_have_attribute("title", total)


def test_every_file_can_be_had_however_many_there_are(yard, sign_in, expect, tmp_path):
    org = yard.new_org()
    job = run_script(
        yard, org, "cd $PODYARD_OUTPUT; for n in $(seq 2100); do echo $n >$n.txt; done"
    )
    yard.cli("wait", job, "--org", org)
    page = sign_in(yard, "--org", org)
    visit(page, f"/jobs/{job}")
    expect(page.locator("tbody tr").first).to_contain_text("job.log")
    while (more := page.locator(".more button")).count():
        more.click()
    names = set(page.locator("tbody bdi").all_text_contents())
    assert names == {"job.log", "more-outputs-1.json"} | {
        f"outputs/{n + 1}.txt" for n in range(2100)
    }
    for number in (7, 2100):  # The smallest are in the bundle.
        page.get_by_label("Find a file").fill(f"/{number}.txt")
        assert save(page, f"Download outputs/{number}.txt", tmp_path).read_text() == f"{number}\n"


def test_a_job_shows_its_command_what_it_awaited_and_when_its_files_go(yard, sign_in, expect):
    org = yard.new_org()
    first, second = (submit(yard, sleep(), org) for _ in range(2))
    script = "echo 'a  b' \"<i>\""
    source = run_script(yard, org, "echo 1 > $PODYARD_OUTPUT/weights")
    task = {"kind": "command", "argv": ["sh", "-c", script], "inputs": {"model": {"job": source}}}
    job = submit(yard, {"gpu": "l4", "task": task, "after": [first], "after_any": [second]}, org)
    yard.cli("wait", job, "--org", org)
    page = sign_in(yard, "--org", org)
    visit(page, f"/jobs/{job}")
    assert shlex.split(page.locator(".command").text_content()) == ["sh", "-c", script]
    zone = ZoneInfo(yard.json("statement", "--org", org)["timezone"])
    expiry = datetime.fromisoformat(yard.json("status", job, "--org", org)["expires_at"])
    expect(fact(page, "Files expire")).to_have_text(f"{expiry.astimezone(zone):%a %Y-%m-%d %H:%M}")
    expect(fact(page, "After the end of")).to_have_text(second)
    expect(fact(page, "Inputs")).to_have_text(f"model: {source}")
    expect(fact(page, "Inputs").get_by_role("link")).to_have_attribute("href", f"#/jobs/{source}")
    fact(page, "After success of").get_by_role("link", name=first).click()
    expect(page.locator("h1")).to_have_text(first)
    visit(page, f"/jobs/{source}")
    expect(page.locator("main")).to_contain_text("The yard has no log of this attempt.")
