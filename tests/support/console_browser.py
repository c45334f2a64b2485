"""Fixtures and steps for the tests that drive the console in a browser.

A test file imports the fixtures that it uses. Its tests share one browser, each in new profiles.
"""

import json

import pytest

from chromium import chromium


@pytest.fixture(scope="module")
def expect():
    from playwright.sync_api import expect

    return expect


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def sign_in(browser):
    """Opens a yard's link in a new profile. No page may raise, or load from anywhere else."""
    faults, profiles = [], []

    def opened(yard, *who):
        link = yard.json("console", *who)["url"]
        profile, home = browser.new_context(ignore_https_errors=True), origin_of(link)
        profiles.append(profile)
        profile.set_default_timeout(60_000)
        profile.on("weberror", lambda raised: faults.append(raised.error))
        profile.on("console", lambda said: "Policy" in said.text and faults.append(said.text))
        profile.on("request", lambda sent: home in sent.url or faults.append(sent.url))
        page = profile.new_page()
        page.goto(link)
        page.wait_for_selector("canvas")
        return page

    yield opened
    for profile in profiles:
        profile.close()
    assert faults == []


def origin_of(url):
    return "/".join(url.split("/")[:3])


def press(page, name):
    page.get_by_role("button", name=name, exact=True).last.click()


def save(page, name, folder):
    with page.expect_download() as started:
        press(page, name)
    started.value.save_as(path := folder / started.value.suggested_filename)
    return path


def submit(yard, request, org="demo"):
    (job,) = yard.json("submit", "-", "--org", org, input=json.dumps(request))
    return job["id"]


def run_script(yard, org, script, **fields):
    task = {"kind": "command", "argv": ["sh", "-c", script]}
    return submit(yard, {"gpu": "l4", "task": task, **fields}, org)


def visit(page, address):
    """Go to a page of the console, such as `/jobs/ID`."""
    page.goto(f"{page.url.partition('#')[0]}#{address}")


def load(page, address, sign):
    """Visit a page, and wait until the one before has gone and this one shows `sign`."""
    if not page.url.endswith(f"#{address}"):
        before = page.locator("main > *").first.element_handle()
        visit(page, address)
        page.wait_for_function("(before) => !before.isConnected", arg=before)
    page.wait_for_selector(sign)


def fact(within, name):
    """The value beside a label."""
    return within.locator(f"dt:text-is('{name}') + dd")


def shrink_to_a_phone(page):
    page.set_viewport_size({"width": 375, "height": 740})


def scrolls_sideways(page):
    """Whether the page, or a table in it, is wider than its room."""
    wide = "all => all.some(each => each.scrollWidth > each.clientWidth)"
    return page.locator("html, .scroll").evaluate_all(wide)


def out_of_reach(page):
    """The controls that a finger cannot get to: cut off at a side, or under something else."""
    controls = "a[href], button, select, textarea, input:not([type=file]), canvas"
    within = page.locator("dialog") if page.locator("dialog").count() else page
    return within.locator(controls).evaluate_all(_OUT_OF_REACH)


_OUT_OF_REACH = """(all) => all.filter((each) => {
    if (each.closest("[hidden]")) return false;
    each.scrollIntoView({ block: "center" });
    const [box] = each.getClientRects();
    if (!box || box.left < 0 || box.right > innerWidth) return true;
    return !each.contains(document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2));
}).map((each) => each.outerHTML)"""
