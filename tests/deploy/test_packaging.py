import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from podyard import certificates, kernels

ROOT = Path(__file__).parents[2]


def test_every_package_is_in_the_wheel_and_under_the_import_rules():
    tool = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]
    packages = [path.parent for path in ROOT.glob("[sd]*/podyard*/__init__.py")]
    shipped = tool["hatch"]["build"]["targets"]["wheel"]["only-include"]
    assert {str(path.relative_to(ROOT)) for path in packages} == set(shipped)
    assert {path.name for path in packages} == set(tool["importlinter"]["root_packages"])


@pytest.mark.parametrize("module", [sys.modules["podyard"], certificates, kernels])
def test_every_public_name_exists_and_is_documented(module):
    manual = "".join(page.read_text() for page in ROOT.glob("docs/*.md"))
    for name in module.__all__:
        assert getattr(module, name) is not None
        assert name in manual


@pytest.mark.parametrize("heavy", ["numpy", "anyio", "structlog"])
def test_status_loads_only_what_it_needs(heavy):
    check = (
        f"import sys, podyard_cli.jobs.status, podyard.client; sys.exit({heavy!r} in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0


@pytest.mark.heavy
@pytest.mark.timeout(900)
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_runs_the_demo_outside_the_checkout(source, own_yard, tmp_path, open_folder):
    own_yard.env["PODYARD_CACHE"] = str(open_folder / "empty")
    own_yard.env.pop("PODYARD_NATS_SERVER", None)

    def run(*command):
        how = {"cwd": tmp_path, "env": own_yard.env, "text": True}
        return subprocess.check_output(command, **how)

    package = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, ROOT)
        (package,) = tmp_path.glob("*.whl")
    run(sys.executable, "-m", "venv", "venv")
    run("venv/bin/pip", "install", "--quiet", "-c", ROOT / "constraints.txt", package)
    assert "VERIFIED" in run("venv/bin/podyard", "demo")
    if source == "git":  # pip has built the same wheel.
        return
    timed = run("venv/bin/podyard", "bench", "kernels", "--only", "network", "--rounds", "1")
    assert "ResNet-18" in timed
    week = ROOT / "deploy/examples/replay/week.csv"
    fleet = week.with_name("fleet.toml")
    run("venv/bin/podyard", "replay", week, "--fleet", fleet, "--report", "week.html")
    assert "<svg" in (tmp_path / "week.html").read_text()
