"""Where the sandbox's tool is. The launcher fetches it, and a worker finds it."""

import os
import re
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

from podyard.home import cache_folder

SETTING = "PODYARD_BWRAP"
OLDEST = (0, 8)
"""The first that can keep a job from making user namespaces of its own."""


class Found(NamedTuple):
    path: Path
    version: str


def cached() -> Path:
    return cache_folder() / "bin" / "bwrap"


def find() -> Found | None:
    """The one that the setting names; without that, the one on PATH or in the user's cache."""
    chosen = os.environ.get(SETTING)
    for name in [chosen] if chosen else ["bwrap", str(cached())]:
        if (path := shutil.which(name)) and (version := version_of(Path(path))):
            return Found(Path(path).resolve(), version)
    return None


def version_of(program: Path) -> str | None:
    """Such as `bubblewrap 0.8.0`, if the program runs and is new enough."""
    try:
        said = subprocess.run([program, "--version"], capture_output=True, timeout=30).stdout
    except (OSError, subprocess.TimeoutExpired):
        return None
    version = re.match(rb"bubblewrap (\d+)\.(\d+)[\w.]*", said)
    if version and (int(version[1]), int(version[2])) >= OLDEST:
        return version[0].decode()
    return None
