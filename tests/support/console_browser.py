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
        profile, home = browser.new_context(), yard.home.address().http_url
        profiles.append(profile)
        profile.set_default_timeout(60_000)
        profile.on("weberror", lambda raised: faults.append(raised.error))
        profile.on("console", lambda said: "Policy" in said.text and faults.append(said.text))
        profile.on("request", lambda sent: home in sent.url or faults.append(sent.url))
        page = profile.new_page()
        page.goto(yard.json("console", *who)["url"])
        page.wait_for_selector("canvas")
        return page

    yield opened
    for profile in profiles:
        profile.close()
    assert faults == []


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


def fact(within, name):
    """The value beside a label."""
    return within.locator(f"dt:text-is('{name}') + dd")


def shrink_to_a_phone(page):
    page.set_viewport_size({"width": 375, "height": 740})


def scrolls_sideways(page):
    """Whether the page, or a table in it, is wider than its room."""
    wide = "all => all.some(each => each.scrollWidth > each.clientWidth)"
    return page.locator("html, .scroll").evaluate_all(wide)
