import re

import pytest

from console_browser import browser, expect, press, sign_in, submit, visit
from real_yard import sleep

pytestmark = pytest.mark.heavy


def test_a_search_finds_names_and_labels_whatever_is_in_them(yard, sign_in, expect):
    org, labels = yard.new_org(), {"project": "image net", "lr": "0.01", "draft": ""}
    named = submit(yard, sleep(name="sweep lr=0.01 big"), org)
    labelled = submit(yard, sleep(name="other", labels=labels), org)
    page = sign_in(yard, "--org", org)
    page.keyboard.press("2")
    for words, found in {
        "lr=0.01": [named, labelled],
        "lr=0.01 big": [named],
        "lr=0.01 oth": [labelled],
        "lr=0.02": [],
    }.items():
        page.get_by_role("searchbox").fill(words)
        expect(page.locator("a.row")).to_have_text(found)
    for label in labels.items():
        visit(page, f"/jobs/{labelled}")
        page.get_by_role("link", name="=".join(label)).click()
        expect(page.locator("a.row")).to_have_text([named] * ("lr" in label) + [labelled])


def test_the_focus_stays_on_its_job_when_another_arrives(yard, sign_in, expect):
    org = yard.new_org()
    first = submit(yard, sleep(), org)
    page = sign_in(yard, "--org", org)
    page.keyboard.press("2")
    expect(page.locator("a.row")).to_have_text([first])
    page.keyboard.press("j")
    second = submit(yard, sleep(), org)
    expect(page.locator("a.row")).to_have_text([second, first])
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text(first)


def test_an_array_is_one_row_that_opens(yard, sign_in, expect):
    org = yard.new_org()
    array = submit(yard, sleep(600, array="0-59%1"), org)
    members = [f"{array}_{index}" for index in range(60)]
    page = sign_in(yard, "--org", org)
    page.keyboard.press("2")
    expect(page.locator("tbody tr")).to_have_text([re.compile("59 queued")])
    for shown in ([array, *members[:20]], [array], [array, *members[:20]]):
        press(page, f"The jobs of {array}")
        expect(page.locator("a.row")).to_have_text(shown)
    page.get_by_role("link", name="List all").click()
    expect(page.locator("a.row")).to_have_text(members[:50])
    page.get_by_role("link", name="Next").click()
    expect(page.locator("a.row")).to_have_text(members[50:])
    page.get_by_label("State").select_option("running")
    expect(page.locator("a.row")).to_have_text(members[:1])
    yard.cli("stop", array, "--org", org)
    yard.cli("wait", array, "--org", org, status=1)
