import pytest

from console_browser import browser, expect, press, sign_in

pytestmark = pytest.mark.heavy


def test_signing_out_of_one_tab_signs_out_of_them_all(yard, sign_in, expect):
    org, home = yard.new_org(), yard.home.address().http_url
    first = sign_in(yard, "--org", org)
    twin, away, operator = (first.context.new_page() for _ in range(3))
    for tab in (twin, away):
        tab.goto(home)
        expect(tab.locator(".who")).to_contain_text(org)
    away.goto(f"{home}/api/v1/openapi.json")
    operator.goto(yard.json("console", "--operator")["url"])
    expect(operator.locator(".who")).to_have_text("operator")
    twin.reload()
    expect(twin.locator(".who")).to_contain_text(org)
    press(twin, "Keys")

    press(first, "Sign out")
    away.go_back()
    for tab in (first, twin, away, operator):
        expect(tab.get_by_role("heading")).to_have_text("Sign in")
        tab.reload()
        expect(tab.get_by_role("heading")).to_have_text("Sign in")
        assert tab.evaluate("localStorage.length + sessionStorage.getItem('podyard.token')") == 0
