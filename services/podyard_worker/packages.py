"""Installing an image's packages: only wheels, which pip unpacks without running any of them."""

import json
import os
import re
import sys
from importlib.metadata import version
from pathlib import Path

import anyio

from podyard.units import format_duration
from podyard_worker.workload import TaskFailed

SITE = "site"

_PIP = Path(__file__).with_name("_pip.py")
_RECORD = "wheels.json"
_PATIENCE_S = 1800


async def install(requirements: list[str], index: str | None, folder: Path) -> None:
    """Into `folder / SITE`, which comes before the worker's own packages on a job's path."""
    # The kernels were compiled for the worker's numpy, so another is the second choice.
    (folder / "same-numpy.txt").write_text(f"numpy=={version('numpy')}\n")
    failure = await _pip(requirements, index, folder, "--constraint=same-numpy.txt")
    if failure and "ResolutionImpossible" in failure:
        failure = await _pip(requirements, index, folder)
    if failure:
        errors = re.findall(r"^ERROR: (.*)", failure, re.MULTILINE) or [failure.strip()]
        # An index's address may hold the operator's password.
        cause = re.sub(r"\w+://\S+", "...", min(errors, key=lambda line: "versions:" in line))
        raise TaskFailed(
            f"Its image's packages could not be installed as wheels: {cause[:300].rstrip('.')}."
        )
    report = json.loads((folder / "report.json").read_bytes())
    (folder / "report.json").unlink()
    found = {}
    for each in report["install"]:
        hashes = each["download_info"].get("archive_info", {}).get("hashes", {})
        name = f"{each['metadata']['name']}=={each['metadata']['version']}"
        found[name] = f"sha256:{hashes.get('sha256', '')}"
    (folder / _RECORD).write_text(json.dumps(found, sort_keys=True))


def wheels(folder: Path) -> dict[str, str]:
    """The digest of each `name==version` that was installed."""
    return dict(json.loads((folder / _RECORD).read_bytes()))


async def _pip(requirements: list[str], index: str | None, folder: Path, *flags: str) -> str | None:
    """What pip said, if it failed."""
    command = [sys.executable, "-P", str(_PIP), "install", "--quiet", "--no-input", *flags]
    command += ["--only-binary=:all:", f"--target={SITE}", "--report=report.json"]
    command += ["--disable-pip-version-check", "--no-warn-conflicts"]
    env = dict(os.environ)
    if index:  # Then it is the only source, whatever pip's settings on this machine add.
        env = {k: v for k, v in env.items() if k not in ("PIP_EXTRA_INDEX_URL", "PIP_FIND_LINKS")}
        env |= {"PIP_INDEX_URL": index, "PIP_CONFIG_FILE": os.devnull}
    readable_by_jobs = ["/bin/sh", "-c", 'umask 022 && exec "$@"', "pip"]
    with anyio.move_on_after(_PATIENCE_S):
        done = await anyio.run_process(
            [*readable_by_jobs, *command, "--", *requirements], cwd=folder, env=env, check=False
        )
        return done.stderr.decode(errors="replace") or "pip failed" if done.returncode else None
    return f"it took more than {format_duration(_PATIENCE_S)}"
