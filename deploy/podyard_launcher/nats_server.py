"""Finding a nats-server, or getting one from Debian or from its makers into the user's cache."""

import hashlib
import http.client
import io
import os
import platform
import re
import shutil
import subprocess
import tarfile
import tempfile
import urllib.request
from collections.abc import Callable
from pathlib import Path

from podyard import disk
from podyard.errors import Code, PodyardError
from podyard.home import cache_folder
from podyard_launcher import debian

SETTING = "PODYARD_NATS_SERVER"
OLDEST = (2, 10)
"""The first that can sync every write to disk."""
RELEASE = "v2.10.27"
"""The version in Debian 13, and so the one that the tests run."""

_RELEASES = "https://github.com/nats-io/nats-server/releases/download"
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}

Say = Callable[[str], None]


def find() -> Path | None:
    """The one that the setting names; without that, the one on PATH or in the user's cache."""
    if chosen := os.environ.get(SETTING):
        if not is_usable(chosen):
            raise PodyardError(
                Code.CANNOT_START,
                f"{SETTING} names {chosen}, which is no nats-server 2.10 or newer.",
            )
        return Path(shutil.which(chosen) or chosen).absolute()
    for candidate in (shutil.which("nats-server"), _cached()):
        if candidate and is_usable(candidate):
            return Path(candidate).absolute()
    return None


def locate(say: Say) -> Path:
    if found := find():
        return found
    on_path, cached = shutil.which("nats-server"), _cached()
    lack = f"{on_path} is older than 2.10" if on_path else "There is no nats-server on PATH"
    _fetch(cached, lambda source: say(f"{lack}. Getting {source} into {cached.parent}."))
    return cached


def is_usable(program: str | Path) -> bool:
    return version_of(program) >= OLDEST


def version_of(program: str | Path) -> tuple[int, int]:
    """(0, 0) if it does not run, or is no nats-server."""
    try:
        said = subprocess.run([program, "--version"], capture_output=True, timeout=30).stdout
    except (OSError, subprocess.TimeoutExpired):
        return 0, 0
    version = re.match(rb"nats-server: v?(\d+)\.(\d+)", said)
    return (int(version[1]), int(version[2])) if version else (0, 0)


def _cached() -> Path:
    return cache_folder() / "bin" / "nats-server"


def _fetch(target: Path, announce: Say) -> None:
    routes = {f"the makers' release {RELEASE}": _from_makers}
    if debian.is_debian():
        routes = {"Debian 13's package": _from_debian} | routes
    failures = []
    disk.make_folder(target.parent)
    for source, route in routes.items():
        announce(source)
        with tempfile.TemporaryDirectory(dir=target.parent) as folder:
            try:
                program = route(Path(folder))
                if is_usable(program):
                    program.replace(target)
                    return
                failures.append(f"From {source}: it does not run on this machine.")
            except PodyardError as error:
                failures.append(f"From {source}: {error}")
    raise PodyardError(
        Code.CANNOT_START,
        f"Could not get a nats-server. {' '.join(failures)} "
        f"Install 2.10 or newer on PATH, or set {SETTING} to one.",
    )


def _from_debian(folder: Path) -> Path:
    return debian.unpack("nats-server", "trixie", folder) / "usr/sbin/nats-server"


def _from_makers(folder: Path) -> Path:
    machine = _ARCHITECTURES.get(platform.machine(), platform.machine())
    name = f"nats-server-{RELEASE}-{platform.system().lower()}-{machine}"
    base = f"{os.environ.get('PODYARD_NATS_RELEASES', _RELEASES).rstrip('/')}/{RELEASE}"
    sums = _download(f"{base}/SHA256SUMS").decode(errors="replace")
    listed = re.search(rf"^([0-9a-f]{{64}}) +\*?{re.escape(name)}\.tar\.gz$", sums, re.MULTILINE)
    if not listed:
        raise PodyardError(Code.CANNOT_START, f"their checksums list no {name}.tar.gz.")
    archive = _download(f"{base}/{name}.tar.gz")
    if hashlib.sha256(archive).hexdigest() != listed[1]:
        raise PodyardError(Code.CANNOT_START, f"{name}.tar.gz does not match their checksum.")
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        member = tar.extractfile(f"{name}/nats-server")
        assert member
        program = folder / "nats-server"
        program.write_bytes(member.read())
    program.chmod(0o755)
    return program


def _download(url: str) -> bytes:
    try:
        with urllib.request.urlopen(url, timeout=60) as response:
            return bytes(response.read())
    except (OSError, http.client.HTTPException, ValueError) as error:
        raise PodyardError(Code.CANNOT_START, f"cannot download {url} ({error}).") from None
