"""The console's Verify page gives the verdict of `podyard verify`, and sends only certificates."""

import json
import shutil
from pathlib import Path

import pytest

from console_browser import browser, press, submit
from programs import python
from real_yard import sleep

pytestmark = pytest.mark.heavy

ODD_NAMES = ["<b>`a`  é 😀", ".hidden", "__proto__", "a%20b#c?", "trailing.", "x.lnk", "a\\b"]
SLICE_BYTES = 4 << 20
WRITE = """
    import os, pathlib
    def write(name, data):
        path = pathlib.Path(os.environ["PODYARD_OUTPUT"], name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
"""
PROGRAMS = {
    "plain": f"""
    for name in ["a", "b", "deep/er/c", *{ODD_NAMES}]:
        write(name, b"private " + name.encode())
    write("certificates.json", b'{{"private": 1}}')
    write("nothing", b"")
    """,
    "sizes": f"""
    for size in [*range(130), {SLICE_BYTES - 1}, {SLICE_BYTES}, {5 * SLICE_BYTES + 57}]:
        write(str(size), os.urandom(size))
    """,
    "bundled": """
    for number in range(2010):
        write(f"{number // 500}/{number}", b"private %d" % number)
    """,
    "retried": """
    write("a", b"private " + os.environ["PODYARD_ATTEMPT"].encode())
    raise SystemExit(os.environ["PODYARD_ATTEMPT"] != "3")
    """,
}


@pytest.fixture(scope="module")
def pulled(yard, tmp_path_factory):
    """A folder of pulled folders."""
    root, org = tmp_path_factory.mktemp("pulled"), yard.new_org()
    requests = {name: python(WRITE + source) for name, source in PROGRAMS.items()}
    requests["retried"] |= {"retries": 2}
    requests["array"] = sleep(array="1,2,10", labels={"set": "a"})
    requests["lone"] = sleep(labels={"set": "a"})
    jobs = {name: submit(yard, request, org) for name, request in requests.items()}

    def pull(name):
        yard.cli("wait", jobs[name], "--org", org)
        yard.cli("pull", jobs[name], root / name, "--org", org)

    for name in requests:
        pull(name)
    yard.cli("pull", "--label", "set=a", root / "label", "--org", org)
    # Its outputs are real certificates, so nothing but their place tells them from its own.
    other = (root / "lone/certificate.json").read_bytes()
    source = f"    write('certificate.json', {other})\n    write('copy.json', {other})"
    jobs["nested"] = submit(yard, python(WRITE + source), org)
    pull("nested")
    return root


class VerifyPage:
    def __init__(self, page):
        self.page, self.sent, self.faults = page, [], []
        self._devtools = page.context.new_cdp_session(page)
        page.on("pageerror", lambda error: self.faults.append(error))
        # Only a request that is intercepted shows a body that was made from a file.
        page.route("**/*", self._note)

    def _note(self, route):
        self.sent.append(route.request)
        route.continue_()

    def start_drop(self, *paths):
        """As from a file manager: the browser opens the paths itself."""
        data = {"items": [], "files": [str(path) for path in paths], "dragOperationsMask": 1}
        self._mark()
        for kind in ("dragEnter", "dragOver", "drop"):
            event = {"type": kind, "x": 600, "y": 150, "data": data}
            self._devtools.send("Input.dispatchDragEvent", event)
        self.page.wait_for_selector(".report:not([data-stale])", state="attached")

    def drop(self, *paths):
        self.start_drop(*paths)
        return self.verdict()

    def choose(self, button, paths):
        self._mark()
        with self.page.expect_file_chooser() as opened:
            press(self.page, button)
        opened.value.set_files(paths)
        return self.verdict()

    def _mark(self):
        """Until the page next starts a check, so that an earlier verdict is not taken for it."""
        self.page.locator(".report").evaluate("""report => {
            report.dataset.stale = "";
            new MutationObserver((_, observer) => {
                delete report.dataset.stale;
                observer.disconnect();
            }).observe(report, { attributeFilter: ["aria-busy"] });
        }""")

    def verdict(self):
        shown = self.page.locator(".report[aria-busy=false]:not([data-stale]) p")
        return shown.first.text_content()

    def assert_sent_only(self, certificates):
        """Every request is for a file of the console's, or holds one of these and nothing else."""
        allowed = [json.loads(path.read_bytes()) for path in certificates]
        for request in self.sent:
            if request.url.endswith("/api/v1/verify?"):
                assert json.loads(request.post_data_buffer) in allowed
            else:
                assert request.method == "GET"
                assert request.url.endswith((".js", ".css", ".svg", "/me?", "/events?"))


@pytest.fixture(scope="module")
def tab(yard, browser):
    page = browser.new_page()
    page.set_default_timeout(60_000)
    page.goto(yard.json("console")["url"])
    page.get_by_role("link", name="Verify").click()
    page.wait_for_selector(".drop")
    return VerifyPage(page)


@pytest.fixture
def console(tab):
    tab.page.reload()
    tab.page.wait_for_selector(".drop")
    tab.sent.clear()
    tab.faults.clear()
    yield tab
    assert tab.faults == []


def write(name, data=b"private, and not the job's"):
    def edit(folder):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)

    return edit


def remove(name):
    return lambda folder: (shutil.rmtree if (folder / name).is_dir() else Path.unlink)(
        folder / name
    )


def move(name, to):
    return lambda folder: (folder / name).rename(folder / to)


def swap(one, other):
    return steps(move(one, "aside"), move(other, one), move("aside", other))


def steps(*edits):
    return lambda folder: [edit(folder) for edit in edits]


def resave(encoding):
    def edit(folder):
        path = folder / "certificate.json"
        path.write_text(path.read_text(), encoding=encoding, newline="\r\n")

    return edit


def alter(name="certificate.json", **fields):
    def edit(folder):
        certificate = json.loads((folder / name).read_text())
        (folder / name).write_text(json.dumps(certificate | fields))

    return edit


def change_a_bundled_output(folder):
    write(json.loads((folder / "more-outputs-1.json").read_text())[0]["name"])(folder)


def change_the_last_byte(folder):
    path = folder / f"outputs/{5 * SLICE_BYTES + 57}"
    data = path.read_bytes()
    path.write_bytes(data[:-1] + bytes([data[-1] ^ 1]))


def rename_the_array(folder):
    (array,) = (each for each in folder.iterdir() if (each / "10").exists())
    array.rename(folder / "job-other")


AS_PULLED, SOUND = steps(), None
FORGED = alter(publicKey="0" * 64)

# What is pulled, what is then done to it, and words of the refusal.
CASES = {
    "odd names, and an output named like a certificate": ("plain", AS_PULLED, SOUND),
    "outputs that are certificates": ("nested", AS_PULLED, SOUND),
    "files of every awkward size": ("sizes", AS_PULLED, SOUND),
    "the last byte of a large file": ("sizes", change_the_last_byte, "changed: outputs/2097"),
    "two swapped": ("plain", swap("outputs/a", "outputs/b"), "changed: outputs/a, outputs/b"),
    "one emptied": ("plain", write("outputs/a", b""), "changed: outputs/a"),
    "an empty one filled": ("plain", write("outputs/nothing"), "changed: outputs/nothing"),
    "an empty one gone": ("plain", remove("outputs/nothing"), "missing: outputs/nothing"),
    "an odd name changed": ("plain", write(f"outputs/{ODD_NAMES[0]}"), ODD_NAMES[0]),
    "one moved up": ("plain", move("outputs/deep/er/c", "c"), "er/c; extra: c"),
    "a hidden extra": ("plain", write("outputs/deep/.DS_Store"), "extra: outputs/deep/.DS_Store"),
    "an extra named like a property": ("plain", write("constructor"), "extra: constructor"),
    "a file named attempts": ("plain", write("attempts"), "extra: attempts"),
    "a folder in a file's place": (
        "plain",
        steps(remove("job.log"), write("job.log/a")),
        "missing: job.log; extra: job.log/a",
    ),
    "no certificate": ("plain", remove("certificate.json"), "has no certificate.json"),
    "a forged certificate": ("plain", FORGED, "signature does not match"),
    "an output in the certificate's place": (
        "plain",
        move("outputs/certificates.json", "certificate.json"),
        "This is not a certificate",
    ),
    "a certificate saved as UTF-16": ("lone", resave("utf-16"), SOUND),
    "a certificate saved as UTF-32": ("lone", resave("utf-32"), SOUND),
    "a certificate with a byte order mark": ("lone", resave("utf-8-sig"), SOUND),
    "a certificate of several MiB": ("lone", alter(note="x" * 3_000_000), SOUND),
    "bundled outputs": ("bundled", AS_PULLED, SOUND),
    "a bundled output changed": ("bundled", change_a_bundled_output, "(changed: outputs/"),
    "a listing changed": ("bundled", write("more-outputs-1.json", b"[]"), "1.json; extra: outputs"),
    "three attempts": ("retried", AS_PULLED, SOUND),
    "an attempt left out": ("retried", remove("attempts/1"), SOUND),
    "an earlier output changed": ("retried", write("attempts/2/outputs/a"), "attempts/2 are not"),
    "attempts swapped": ("retried", swap("attempts/1", "attempts/2"), "belongs elsewhere"),
    "a stray among attempts": ("retried", write("attempts/.x"), ".x has no certificate.json"),
    "attempts within one": ("retried", write("attempts/1/attempts/a"), "extra: attempts/a"),
    "an array": ("array", AS_PULLED, SOUND),
    "an array's indexes swapped": ("array", swap("2", "10"), "2 holds another job"),
    "a stray in an array": ("array", write("notes"), "notes has no certificate.json"),
    "an extra in an array's job": ("array", write("10/outputs/x"), "extra: outputs/x"),
    "a label's jobs": ("label", AS_PULLED, SOUND),
    "an array under another's id": ("label", rename_the_array, "1 holds another job"),
}
# The page words these itself: it sends no such file to be parsed, and it cuts a long list short.
OWN_WORDS = {"an output in the certificate's place", "a listing changed"}


def certificates_in(folder):
    return [path for path in folder.rglob("certificate.json") if path.parent.name != "outputs"]


@pytest.mark.parametrize("case", CASES)
def test_the_page_and_the_command_give_one_verdict(yard, pulled, console, tmp_path, case):
    source, edit, words = CASES[case]
    edit(folder := shutil.copytree(pulled / source, tmp_path / "results"))
    whole, loose = [console.drop(folder)], []
    if source != "bundled":  # Thousands of files take seconds each time.
        whole.append(console.choose("Choose a folder", folder))
        loose.append(console.drop(*folder.iterdir()))

    if words is SOUND:
        assert yard.json("verify", folder)["ok"]
        for verdict in whole + loose:
            assert verdict.startswith("Verified.") and "sound and so are" in verdict
    else:
        message = yard.refusal("verify", folder, status=1)[1].replace(f"{tmp_path}/", "")
        assert words in message
        for verdict in whole + loose:
            assert verdict.startswith("Not verified.") and words in verdict
        if case not in OWN_WORDS:
            assert set(whole) == {f"Not verified. {message}"}
    sends_none = case in ("no certificate", "an output in the certificate's place")
    console.assert_sent_only([] if sends_none else certificates_in(folder))
    assert sends_none or console.sent


@pytest.mark.parametrize("source", ["plain", "nested"])
def test_files_that_follow_their_certificate_one_at_a_time_are_not_sent(
    pulled, console, tmp_path, source
):
    certificate = shutil.copy(pulled / source / "certificate.json", tmp_path / "saved (1).json")
    assert "no files were checked" in console.drop(certificate)
    files = [pulled / source / "job.log", *(pulled / source / "outputs").rglob("*")]
    *others, last = filter(Path.is_file, files)
    for file in others:
        assert "its certificate (missing: outputs/" in console.drop(file)
    assert console.drop(last) == "Verified. The certificate is sound and so are its files."

    write(last.name)(tmp_path)
    assert console.drop(tmp_path / last.name).endswith(
        f"(changed: {last.relative_to(pulled / source)})."
    )
    console.assert_sent_only([certificate])


def test_a_set_of_files_is_checked_by_name(pulled, console, tmp_path):
    for file in filter(Path.is_file, (pulled / "plain").rglob("*")):
        shutil.copy(file, tmp_path)
    assert console.choose("Choose files", list(tmp_path.iterdir())).startswith("Verified.")
    swap("a", "c")(tmp_path)
    verdict = console.choose("Choose files", list(tmp_path.iterdir()))
    assert verdict.endswith("(changed: outputs/a, outputs/deep/er/c).")
    rows = console.page.locator("tbody tr:has(.fault) bdi").all_text_contents()
    assert rows == ["outputs/a", "outputs/deep/er/c"]
    console.assert_sent_only([tmp_path / "certificate.json"])


def test_the_outputs_folder_may_follow_until_one_starts_over(pulled, console):
    folder = pulled / "nested"
    console.drop(folder / "certificate.json", folder / "job.log")
    assert console.drop(folder / "outputs").startswith("Verified.")
    console.assert_sent_only([folder / "certificate.json"])
    press(console.page, "Start over")
    console.sent.clear()
    for name in ("a", "certificates.json", "nothing"):
        assert f"{name}: This is not a certificate" in console.drop(pulled / "plain/outputs" / name)
    console.assert_sent_only([])


def test_a_slow_reply_to_an_earlier_drop_is_never_shown(pulled, console, tmp_path):
    FORGED(forged := shutil.copytree(pulled / "lone", tmp_path / "forged"))
    page, held = console.page, []
    page.evaluate("""() => {
        window.shown = [];
        const report = document.querySelector(".report");
        new MutationObserver(() => shown.push(report.textContent))
            .observe(report, { childList: true, subtree: true });
        const read = Response.prototype.json;
        Response.prototype.json = function () {
            // A timer runs only once all that awaited the reply has run.
            return read.call(this).finally(() => setTimeout(() => (window.lastRead = this.status)));
        };
    }""")
    page.route("**/verify?*", lambda route: held.append(route), times=1)
    with page.expect_request("**/verify?*"):
        console.start_drop(pulled / "lone/certificate.json")
    refusal = console.drop(forged / "certificate.json")
    assert "signature does not match" in refusal
    held[0].continue_()
    page.locator("body").evaluate("""async () => {
        while (window.lastRead !== 200) await new Promise(requestAnimationFrame);
    }""")
    assert console.verdict() == refusal
    assert not any("Verified." in text for text in page.evaluate("shown"))


def test_a_yard_that_cannot_be_reached_gives_no_verdict(pulled, console):
    console.page.route("**/verify?*", lambda route: route.abort(), times=1)
    assert console.drop(pulled / "plain") == "Could not check. The yard cannot be reached."


def test_a_large_file_is_never_read_whole(pulled, console):
    console.page.evaluate("""() => {
        window.reads = [];
        for (const name of ["arrayBuffer", "bytes", "text"]) {
            const read = Blob.prototype[name];
            Blob.prototype[name] = function () {
                reads.push(this.size);
                return read.call(this);
            };
        }
    }""")
    assert "not a certificate" in console.drop(pulled / f"sizes/outputs/{5 * SLICE_BYTES + 57}")
    assert console.drop(pulled / "sizes").startswith("Verified.")
    assert console.page.evaluate("Math.max(...reads)") == SLICE_BYTES
