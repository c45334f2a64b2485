"""What needs a lab in full use. The tests share one yard, over HTTPS, to keep them quick."""

import re
import ssl

import httpx
import pytest

from busy_lab import ORG, busy_lab
from console_browser import (
    browser,
    expect,
    fact,
    load,
    origin_of,
    out_of_reach,
    press,
    scrolls_sideways,
    shrink_to_a_phone,
    sign_in,
    submit,
    visit,
)
from firefox import firefox
from programs import python
from real_yard import sleep, until

pytestmark = pytest.mark.heavy

TENANT, OPERATOR = ("--org", ORG), ("--operator",)


@pytest.fixture(scope="module")
def lab(tmp_path_factory, nvidia_driver):
    with busy_lab(tmp_path_factory.mktemp("lab"), nvidia_driver) as made:
        yield made
        made.yard.assert_audit_is_clean()


def http_as(lab, *who):
    """A client of the HTTP routes."""
    link = lab.yard.json("console", *who)["url"]
    return httpx.Client(
        base_url=f"{origin_of(link)}/api/v1",
        headers={"Authorization": f"Bearer {link.partition('#token=')[2]}"},
        verify=ssl.create_default_context(cafile=lab.yard.home.ca),
        timeout=60,
        trust_env=False,
    )


def caption(page, name):
    return page.locator("figcaption", has_text=name)


def test_a_real_cards_use_is_plotted_live_and_after_the_end(lab, sign_in, expect):
    for card in lab.cards:
        card.set(utilisation=40, used_mib=2048)
    job = submit(lab.yard, python("import time; time.sleep(600)", gpu="h100:2"), ORG)
    page = sign_in(lab.yard, *TENANT)
    visit(page, f"/jobs/{job}")
    expect(page.locator(".metrics h3")).to_have_text(
        [*[re.compile(r"Card \d of basement/0/0NVIDIA H100")] * 2, re.compile("Its processes")]
    )
    expect(caption(page, "Utilisation").locator("span")).to_have_text(["mean 40"] * 2)
    for card in lab.cards:
        card.set(used_mib=61_440)
    expect(caption(page, "Card memory").locator("span")).to_have_text(["peak 60"] * 2)

    press(page, "Stop")
    page.get_by_role("dialog").get_by_role("button", name="Stop").click()
    expect(page.get_by_role("heading", name="Certificate")).to_be_visible()
    page.reload()
    expect(caption(page, "Card memory").locator("span")).to_have_text(["peak 60"] * 2)
    expect(page.locator(".metrics")).not_to_contain_text("simulated")

    with http_as(lab, "--org", "speech") as stranger:
        assert stranger.get(f"/jobs/{job}/metrics").status_code == 404
    with http_as(lab, *TENANT) as owner:
        owner.post("/storage/free", json={"jobs": [job]}).raise_for_status()
    page.reload()
    expect(page.locator(".metrics")).to_have_text("The measurements went with the job's files.")


def test_a_plot_carries_on_through_a_restart(lab):
    def points():
        with http_as(lab, *TENANT) as owner:
            found = owner.get(f"/jobs/{lab.jobs['tokenise']}/metrics").json()
        return [mib for series in found.get("series", ()) for mib in series["memory_mib"]]

    before = until(points)
    lab.yard.cli("restart")
    until(lambda: len(points()) > len(before))
    assert next(filter(None, points())) == next(filter(None, before))


def test_nothing_is_plotted_that_was_not_measured(lab, sign_in, expect):
    page = sign_in(lab.yard, *TENANT)
    visit(page, f"/jobs/{lab.jobs['tokenise']}")
    expect(page.locator("figcaption")).to_contain_text(["Processors, cores", "Memory, MiB"])
    expect(page.locator(".metrics")).to_contain_text("Its devices are simulated")
    visit(page, f"/jobs/{lab.jobs['distil']}")
    expect(page.locator(".metrics")).to_have_text(re.compile("^Nothing is measured"))


def test_real_and_simulated_hardware_are_told_apart_in_words_and_shape(lab, sign_in, expect):
    page = sign_in(lab.yard, *TENANT)
    for name, word, edge in (("basement", "real", "solid"), ("h200-racks", "simulated", "dashed")):
        block = page.locator(".block", has_text=name)
        expect(block.locator(".nature")).to_have_text(word)
        expect(block).to_have_css("border-top-style", edge)
        block.locator("canvas").focus()
        expect(page.locator(".tip .nature")).to_have_text(word)
    for name, word in (("finetune", "real"), ("eval", "simulated")):
        visit(page, f"/jobs/{lab.jobs[name]}")
        expect(fact(page, "Devices")).to_have_text(re.compile(f" {word}$"))
        visit(page, "/jobs")
        expect(page.locator("tr", has_text=lab.jobs[name]).locator(".nature")).to_have_text(word)
    expect(page.locator("tr", has_text="next-run").locator(".nature")).to_have_count(0)
    visit(page, "/run")
    expect(page.locator("tr", has_text="h100")).to_contain_text("4 real 2 simulated")
    visit(page, "/bookings")
    expect(page.locator("tbody .nature")).to_have_text(["simulated"] * 2)


def test_the_operator_sees_usage_by_org_and_by_user_for_each_month(lab, sign_in, expect):
    page = sign_in(lab.yard, *OPERATOR)
    page.get_by_role("link", name="Usage").click()
    for by in ("org", "user"):
        page.get_by_role("link", name=by.title(), exact=True).click()
        report = lab.yard.json("admin", "usage", "--by", by)
        rows = sorted(report["rows"], key=lambda row: -row["device_hours"])
        names = ["@".join(filter(None, (row.get("user"), row["org"]))) for row in rows]
        expect(page.locator("td.holder")).to_have_text([*names, "Total"])
        expect(page.locator(".chart .part")).to_have_count(len(rows))
        total = page.locator("tbody tr").last.locator("td").nth(2).inner_text()
        assert float(total.replace(",", "")) == pytest.approx(
            float(report["total"]["charge"]), abs=0.006
        )
    assert f"ci@{ORG}" in names
    page.get_by_role("link", name="Charge").click()
    expect(page.get_by_role("img", name="Charges in AUD by user")).to_be_visible()
    page.get_by_role("link", name="Month before").click()
    expect(page.locator("main")).to_contain_text("Nothing was used in this month.")
    page.get_by_role("link", name="Month after").click()
    expect(page.locator("td.holder")).to_have_count(len(names) + 1)


def test_the_operator_drains_a_host_gently_and_by_force_and_resumes_it(lab, sign_in, expect):
    job = submit(lab.yard, sleep(600, "gb300:4", limit_s=600), "speech")
    (host,) = until(lambda: lab.yard.json("status", job, "--org", "speech")["hosts"])
    page = sign_in(lab.yard, *OPERATOR)
    page.get_by_role("link", name="Hosts", exact=True).click()
    page.get_by_role("searchbox").fill(host)
    row, form = page.locator(f"tr[data-key='{host}']"), page.get_by_role("dialog")
    expect(row).to_contain_text(f"{job} of speech")

    press(page, "Drain…")
    form.get_by_label("Hosts").fill("nvl27")
    press(page, "Drain")
    expect(form).to_contain_text(re.compile("No host matches 'nvl27'.*nvl72"))
    form.get_by_label("Hosts").fill(host)
    form.get_by_label("Reason").fill("<b>a loose cable</b>")
    page.keyboard.press("Enter")
    expect(row).to_contain_text(re.compile(f"draining.*<b>a loose cable</b>.*{job}"))

    press(page, f"Drain {host}")
    form.get_by_label("End their jobs now").check()
    press(page, "Drain")
    expect(row.locator(".state")).to_have_text("drained")
    until(lambda: lab.yard.json("status", job, "--org", "speech")["attempts"] == 2)

    press(page, f"Resume {host}")
    expect(row.locator(".state")).to_have_text("up")
    expect(page.get_by_role("status")).to_have_text(f"Resumed {host}.")


def test_the_operator_bumps_and_stops_the_jobs_of_any_org(lab, sign_in, expect):
    yard, whole = lab.yard, sleep(600, "v5p-1024", limit_s=600)  # There is room for one.
    running, first, second = (submit(yard, whole, "robotics") for _ in range(3))
    page = sign_in(yard, *OPERATOR)
    visit(page, f"/jobs/{second}")
    press(page, "Bump")
    expect(page.get_by_role("status")).to_contain_text("at the head of its queue")
    visit(page, f"/jobs/{running}")
    expect(page.locator("main .state")).to_have_text("running")
    expect(page.get_by_role("button", name="Bump")).to_have_count(0)
    press(page, "Stop")
    page.get_by_role("dialog").get_by_role("button", name="Stop").click()
    expect(page.locator("main .state")).to_have_text("stopped")
    visit(page, f"/jobs/{second}")
    expect(page.locator("main .state")).to_have_text("running")
    assert yard.json("status", first, "--org", "robotics")["state"] == "queued"

    held = submit(yard, sleep(after=[second]), "robotics")
    load(page, f"/jobs/{held}", ".reason")
    press(page, "Bump")
    expect(page.get_by_role("status")).to_contain_text(re.compile(f"still cannot start.*{second}"))


def test_a_tenant_is_refused_what_is_the_operators(lab, sign_in, expect):
    with http_as(lab, *TENANT) as tenant:
        for path in ("/hosts/drain", "/hosts/resume", f"/jobs/{lab.jobs['next-run']}/bump"):
            assert tenant.post(path, json={"patterns": ["h200-racks"]}).status_code == 403
        assert tenant.get("/usage").status_code == 403
    out = [each["host"] for each in lab.yard.json("admin", "hosts")]
    assert out == ["h200-racks/1/6", "h200-racks/1/7"]
    page = sign_in(lab.yard, *TENANT)
    expect(page.get_by_role("link", name=re.compile("^(Hosts|Usage)$"))).to_have_count(0)
    for name, buttons in (("out-of-service", []), ("job-queued", ["Stop"])):
        load(page, *lab.pages(operator=False)[name])
        expect(page.locator("main button")).to_have_text(buttons)
    for address in ("/hosts", "/usage"):
        load(page, address, ".empty")
        expect(page.locator(".empty")).to_contain_text("Only the yard's operator")


@pytest.mark.parametrize("who", [TENANT, OPERATOR], ids=["tenant", "operator"])
def test_every_page_fits_a_phone(lab, sign_in, expect, who):
    page, pages = sign_in(lab.yard, *who), lab.pages(operator=who == OPERATOR)
    shrink_to_a_phone(page)
    sections = page.locator("#bar nav a").evaluate_all("all => all.map(each => each.hash)")
    assert set(sections) <= {f"#{address.partition('?')[0]}" for address, _ in pages.values()}
    for name, (address, sign) in pages.items():
        load(page, address, sign)
        assert (name, scrolls_sideways(page), out_of_reach(page)) == (name, False, [])
        if name == "jobs":
            waiting = page.locator("tr", has_text="next-run")
            expect(waiting.get_by_text(re.compile(r"Starts by .*Waiting"))).to_be_visible()
        if name == "hosts":
            press(page, "Drain…")
            assert out_of_reach(page) == []
            press(page, "Cancel")


def test_the_console_works_in_firefox_over_https(lab, tmp_path):
    yard, link = lab.yard, lab.yard.json("console", *OPERATOR)["url"]
    home = origin_of(link)
    assert home.startswith("https://")
    (profile := tmp_path / "profile").mkdir()
    with firefox(profile) as fox:
        fox.trust(yard.home.ca)
        fox.goto(link)
        fox.wait_for("canvas")
        for address, sign in reversed(lab.pages(operator=True).values()):
            fox.evaluate("document.querySelector('main').replaceChildren()")
            fox.goto(f"{home}/#{address}")
            fox.wait_for(sign)
            assert fox.evaluate("return document.querySelector('.problem')?.textContent") is None

        fox.click("#bar a[href='#/hosts']")
        fox.click("[aria-label='Drain l4-shared/0/1']")
        fox.click("dialog .primary")
        fox.click("[aria-label='Resume l4-shared/0/1']")
        fox.wait_for("[role=status]", "Resumed l4-shared/0/1.")

        fox.goto(yard.json("console", *TENANT)["url"])
        fox.wait_for(".who", f"@{ORG}")
        fox.click("#bar a[href='#/run']")
        fox.wait_for("tbody tr")
        fox.evaluate("document.querySelector('textarea').value = 'echo from Firefox'")
        fox.click("main .primary")
        fox.wait_for(".log", "from Firefox")
        fox.click("main .send button")
        fox.wait_for(".verdict", "Verified")

        job = fox.evaluate("return location.hash").rpartition("/")[2]
        yard.cli("pull", job, pulled := tmp_path / "pulled", "--org", ORG)
        (pulled / "job.log").write_text("from elsewhere")
        fox.click("#bar a[href='#/verify']")
        fox.type(chooser := "input[type=file]:not([webkitdirectory])", pulled / "certificate.json")
        fox.wait_for(".verdict", "The certificate is sound")
        fox.type(chooser, pulled / "job.log")
        fox.wait_for(".problem", "changed: job.log")
        assert fox.errors(home) == []
