import re
from functools import reduce
from operator import getitem

import pytest
from rich.console import Console

import podyard
from podyard_cli.main import build_app
from podyard_cli.options import WHOLE
from podyard_launcher.tools.checks import examine


def names(app):
    return [name for name in app if not name.startswith("-")]


def commands(app, words):
    if app.default_command:
        yield words
    for name in names(app):
        yield from commands(app[name], (*words, name))


@pytest.mark.parametrize("name", names(build_app()))
def test_every_command_shows_an_example_of_itself(name):
    app, console = build_app(name), Console(width=500)
    for words in commands(app[name], (name,)):
        with console.capture() as shown:
            app.help_print(words, console=console)
        assert f"podyard {' '.join(words)}" in shown.get().partition("Example")[2]


@pytest.mark.parametrize("name", names(build_app()))
def test_no_option_rounds_a_fraction(name):
    app = build_app(name)
    for words in commands(app[name], (name,)):
        for option in reduce(getitem, words, app).assemble_argument_collection():
            if option.hint in (int, list[int]):
                assert option.parameter.converter is WHOLE.converter, (words, option.name)


def test_the_doctor_passes_a_running_yard(yard):
    checks = {each["check"]: each for each in yard.json("doctor")["checks"]}
    assert {checks[name]["status"] for name in ("sandbox", "nats-server", "yard")} == {"ok"}
    for program in ("nats-server", "bubblewrap"):
        assert re.match(rf"{program} \d+\.\d+\.\d+ at /", checks[program]["found"])


async def test_the_doctor_sees_a_yard_of_another_version(yard, monkeypatch):
    running = podyard.__version__
    monkeypatch.setattr(podyard, "__version__", "99.0")
    monkeypatch.delenv("PODYARD_URL", raising=False)
    *_, finding = [each async for each in examine(yard.home)]
    assert (finding.status, "Restart it" in finding.remedy) == ("problem", True)
    assert f"is Podyard {running}, but this program is 99.0" in finding.found

    monkeypatch.setenv("PODYARD_HOME", str(yard.home.root))
    monkeypatch.setenv("PODYARD_URL", yard.home.address().url)
    *_, finding = [each async for each in examine(yard.home)]
    assert (finding.status, running in finding.found) == ("note", True)


def test_the_doctor_names_each_fault_and_its_remedy(own_yard, yard):
    (own_yard.folder / "file").touch()
    broken = {
        "PODYARD_NATS_SERVER": "/bin/true",
        "PODYARD_BWRAP": "/bin/true",
        "PODYARD_HOME": str(own_yard.folder / "file" / "home"),
        "PODYARD_PORT": yard.home.address().url.rpartition(":")[2],
    }
    checks = own_yard.json("doctor", env=broken, status=1)["checks"]
    faults = {each["check"] for each in checks if each["status"] == "problem" and each["remedy"]}
    assert faults == {"nats-server", "sandbox", "home", "ports"}
