"""The manual's links lead somewhere, its commands exist, and its examples run as they stand."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from podyard.config.fleet_file import parse_fleet
from podyard_cli.jobs import run_arguments
from podyard_cli.main import build_app
from real_yard import PODYARD

ROOT = Path(__file__).parents[1]
PAGES = {path.stem: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}

COMMAND = r"^(?:\w+=\S+ )*podyard ((?:.*\\\n)*(?:'[^'\n]*'|[^>&|\n])*)"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page].read_text(), re.M | re.S)


def parse(command):
    words = shlex.split(command.replace("\\\n", ""), comments=True)
    arguments, _ = run_arguments.part(words)
    build_app().parse_args(arguments, print_error=False, exit_on_error=False)


def anchors(path):
    headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(
        r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", PAGES[page].read_text()
    ):
        path = PAGES[page].parent / target if target else PAGES[page]
        assert path.exists()
        assert not anchor or anchor in anchors(path)


def test_the_readme_lists_every_page():
    assert set(re.findall(r"docs/([\w-]+)\.md", PAGES["README"].read_text())) == {*PAGES} - {
        "README"
    }


@pytest.mark.parametrize("page", PAGES)
def test_commands_and_their_flags_exist(page):
    for script in blocks(page, "sh"):
        for line in re.findall(COMMAND, script, re.M):
            parse(line)


@pytest.mark.parametrize("page", ["from-slurm", "from-modal"])
def test_the_translations_are_commands_and_flags_that_exist(page):
    ours = " ".join(re.findall(r"^\| .* \| (.*) \|$", PAGES[page].read_text(), re.M))
    commands = re.findall(r"`podyard ([^`]*)`", ours)
    assert commands
    for line in [*commands, *(f"run . {flags}" for flags in re.findall(r"`(--[^`]*)`", ours))]:
        parse(line)


def test_the_fleet_file_is_one():
    fleet = parse_fleet(blocks("fleet", "toml")[0] + blocks("money", "toml")[0], "the manual")
    assert fleet.blocks[0].hosts == 4
    assert fleet.seller.abn


def test_the_operators_folders_go_in_a_fleet_file():
    text = blocks("fleet", "toml")[0] + "".join(blocks("volumes", "toml"))
    fleet = parse_fleet(text, "the manual")
    assert fleet.volumes.root
    assert not fleet.folders["imagenet"].writable


@pytest.fixture
def reader(own_yard):
    """Runs text in a shell, or in Python, as somebody who has the checkout's examples at hand."""
    (own_yard.folder / "deploy").symlink_to(ROOT / "deploy")
    path = f"{Path(PODYARD).parent}:{own_yard.env['PATH']}"

    def run(text, python=False):
        if python:
            (own_yard.folder / "example.py").write_text(text)
        done = subprocess.run(
            [sys.executable, "example.py"] if python else ["bash", "-ec", text],
            cwd=own_yard.folder,
            env=own_yard.env | {"PATH": path},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


@pytest.mark.heavy
def test_the_readmes_tour(reader):
    (tour,) = (block for block in blocks("README", "sh") if "podyard statement" in block)
    assert "docker://" not in tour, "a test may not reach a registry"
    said = reader(tour)
    for sign in ("podyard verify job-", "GPU 0: ", "model.json", "top-up", "v5p-128", "bigger"):
        assert sign in said


@pytest.mark.heavy
def test_the_first_training_job(reader):
    said = reader("".join(blocks("first-job", "sh")))
    assert "model.json\n" in said
    assert "VERIFIED" in said
    resumed = re.findall(r"starting at step ([\d,]+)", said)[-1]
    assert int(resumed.replace(",", "")) > 500
    assert said.count("held-out accuracy") == 1 + 3


@pytest.mark.heavy
def test_setting_up_a_lab(reader, own_yard):
    (own_yard.folder / "lab.toml").write_text(blocks("first-lab", "toml")[0])
    said = reader("".join(blocks("first-lab", "sh")))
    for sign in ("GPU 1: ", "DEVICE-HOURS", "new fan"):
        assert sign in said
    assert (own_yard.folder / "lab.backup").stat().st_size


@pytest.mark.heavy
@pytest.mark.timeout(600)
def test_the_pages_examples(reader, own_yard):
    own_yard.up()
    month = own_yard.json("statement")["month"]

    def follow(page, number=0):
        """A page says JOB for the newest job, and names a month that may not have come."""
        script = blocks(page, "sh")[number].replace("2027-03", month).replace("JOB", "$(newest)")
        return reader("newest() { podyard status --last 1 | grep -o '^job-[a-z0-9]*'; }\n" + script)

    follow("programs")
    assert "VERIFIED" in follow("certificates")
    assert "a token of 10 letters" in follow("volumes")
    assert "starting at step" in follow("long-jobs")
    assert "Refunded" in follow("money", 0)
    assert "h100" in follow("money", 1)
    assert "DEVICE-HOURS" in follow("money", 2)
    assert "80\n" in follow("sweeps")
    assert "0 of 16; h100: 0 of 8" in follow("sharing")
    assert follow("instance-groups").count("GPU 3: ") == 18
    reader(blocks("instance-groups", "python")[0], python=True)
    assert "syd-l4" in follow("scheduling", 2)
    own_yard.cli("admin", "resume", "*")

    app, main, *_, client = blocks("python", "python")
    assert "16" in reader(app + main, python=True)
    assert "25 [0, 1, 4, 9, 16]" in follow("python")
    shutil.rmtree(own_yard.folder / "results")  # Another page's.
    assert "succeeded" in reader(client, python=True)
    assert "(1000, 256)" in reader(blocks("pods", "python")[0], python=True)
    reader(blocks("kernels", "python")[0], python=True)

    (job,) = own_yard.json("submit", "-", input=blocks("bus-api", "json")[0])
    assert own_yard.json("wait", job["id"])[0]["state"] == "succeeded"
