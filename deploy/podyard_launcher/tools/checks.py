"""Whether this machine can run a yard, found out by trying. Nothing is installed or changed."""

import asyncio
import os
import platform
import shutil
import ssl
import tempfile
import urllib.request
from collections.abc import AsyncIterator
from datetime import UTC, datetime
from http.client import HTTPException
from pathlib import Path

from msgspec import Struct, json

import podyard
from podyard.base.errors import Code, PodyardError
from podyard.base.home import Home, cache_folder
from podyard.base.processors import available_cores
from podyard.base.units import GIB, MIB, format_size
from podyard.client.destination import Choices
from podyard.config.fleet import Limits
from podyard.config.fleet import Sandbox as SandboxRules
from podyard.folders.archives import make_folders
from podyard.messages import api
from podyard.messages.events import SERVICES
from podyard.messages.requests import Nothing
from podyard.runtime import bubblewrap
from podyard.tools import debian
from podyard.tools.container_tools import BUSYBOX, SKOPEO, UMOCI, Tool
from podyard_launcher import admin
from podyard_launcher.cluster.cluster_file import HTTP_PORT, PORT
from podyard_launcher.cluster.membership import member_of
from podyard_launcher.discovery import own_name
from podyard_launcher.home import addresses, founding
from podyard_launcher.home.exposure import exposure_of, https_of
from podyard_launcher.home.share import check_enrolment
from podyard_launcher.supervision import processes
from podyard_launcher.tools import apparmor, machine_checks, nats_server, outbound
from podyard_launcher.tools.findings import Finding
from podyard_worker.sandbox import Sandboxes


async def examine(home: Home) -> AsyncIterator[Finding]:
    versions = f"Podyard {podyard.__version__} on Python {platform.python_version()}"
    yield Finding("software", "ok", f"{versions}, {platform.system()} {platform.machine()}")
    yield _folder("home", home.root, "PODYARD_HOME")
    yield _folder("cache", cache_folder(), "PODYARD_CACHE")
    if home.keys.exists() and home.keys.stat().st_mode & 0o077:
        yield Finding("keys", "problem", "Other users may read them.", f"chmod 700 {home.keys}")
    yield _bus()
    if bwrap := bubblewrap.find():
        yield _bubblewrap(bwrap)
    async for finding in _in_a_sandbox(home, bwrap):
        yield finding
    for tool in (SKOPEO, UMOCI, BUSYBOX):
        yield _container_tool(tool)
    yield _kernels()
    if processes.running(home) and (certificate := _certificate(home)):
        yield certificate
    if _is_a_users(home) or processes.running(home):
        yield (yard := await _yard(home))
        for finding in await _real_hosts(home) if yard.status == "ok" else ():
            yield finding
    else:
        yield _ports(home)


def _folder(check: str, folder: Path, setting: str) -> Finding:
    nearest = next(each for each in (folder, *folder.parents) if os.path.lexists(each))
    elsewhere = f"or set {setting} to another folder."
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        found = f"{nearest} is no folder that this user may write in."
        return Finding(check, "problem", found, f"Make it one, {elsewhere}")
    free = shutil.disk_usage(nearest).free
    found = f"{folder}, with {format_size(free)} free"
    if free >= GIB:
        return Finding(check, "ok", found)
    too_little = free < Limits().disk_reserve_mib * MIB
    return Finding(check, "problem" if too_little else "note", found, f"Make room, {elsewhere}")


def _bus() -> Finding:
    try:
        server = nats_server.find()
    except PodyardError as error:
        return Finding("nats-server", "problem", error.message, "Correct the setting, or unset it.")
    if server:
        return Finding("nats-server", "ok", str(server))
    return Finding(
        "nats-server", "note", nats_server.lack(), "`podyard up` gets one, without root."
    )


def _bubblewrap(bwrap: bubblewrap.Found) -> Finding:
    found = f"{bwrap.version} at {bwrap.path}"
    if bwrap.is_preferred:
        return Finding("bubblewrap", "ok", found)
    if os.environ.get(bubblewrap.SETTING):
        remedy = f"Set {bubblewrap.SETTING} to 0.12 or newer, or unset it."
    elif debian.is_debian():
        remedy = "`podyard up` tries to get 0.12, without root. Or install it on PATH."
    else:
        remedy = "Install 0.12 or newer on PATH."
    return Finding("bubblewrap", "note", f"{found}, which is enough for plain commands.", remedy)


async def _in_a_sandbox(home: Home, bwrap: bubblewrap.Found | None) -> AsyncIterator[Finding]:
    with tempfile.TemporaryDirectory(prefix="podyard-") as folder:
        make_folders(inner := Path(folder, "trial"))
        trial = Sandboxes(Home(Path(folder, "home")), inner, inner, inner / "system")
        if not (bwrap or os.environ.get(bubblewrap.SETTING)) and debian.is_debian():
            remedy, works = "`podyard up` gets it, without root.", False
            yield Finding("sandbox", "note", "There is no bubblewrap yet.", remedy)
        else:
            await trial.prepare()
            works = not trial.flaw
            yield _sandbox(trial, bwrap)
        for finding in machine_checks.confinement(trial) if works else ():
            yield finding
        if works and (asked := outbound.asked_for(home)):
            yield await outbound.examine(trial, asked)
        rules = SandboxRules(seccomp=not trial.no_seccomp)
        sandboxes, are_needed = trial if works else None, _sells_its_own_cards(home)
        async for finding in machine_checks.cards(sandboxes, inner, rules, are_needed=are_needed):
            yield finding


def _sells_its_own_cards(home: Home) -> bool:
    """The first real block may be another machine's, but one with its name is its own."""
    try:
        fleet = founding.current_fleet(home)
    except PodyardError:
        return False
    own = (block for block in fleet.blocks if block.physical and block.name == own_name())
    return any(fleet.machines[block.machine].gpu for block in own)


def _sandbox(trial: Sandboxes, bwrap: bubblewrap.Found | None) -> Finding:
    if trial.flaw and bwrap and apparmor.explains(trial.flaw):
        found = (
            "AppArmor forbids bubblewrap to use user namespaces, as it does by default from "
            "Ubuntu 24.04 on. Kernel jobs will run, but no commands."
        )
        return Finding("sandbox", "problem", found, apparmor.remedy(bwrap.path))
    if trial.flaw:
        return Finding("sandbox", "problem", "Kernel jobs will run, but no commands.", trial.flaw)
    if trial.no_containers:
        found = f"Python ran in one, under {trial.version}, but container images will be refused."
        return Finding("sandbox", "note", found, trial.no_containers)
    return Finding("sandbox", "ok", f"Python ran in one, under {trial.version}.")


def _container_tool(tool: Tool) -> Finding:
    if found := tool.find():
        return Finding(tool.name, "ok", str(found.path))
    if tool.can_be_fetched:
        remedy = "Podyard gets it, without root, when a container image first needs it."
        return Finding(tool.name, "note", "There is none yet.", remedy)
    return Finding(tool.name, "note", "Container images need it.", tool.lack())


def _kernels() -> Finding:
    try:
        from podyard.kernels._target import VECTOR_UNIT
    except ImportError as error:
        remedy = "Install Podyard afresh in a new virtual environment."
        return Finding("kernels", "problem", f"numba does not load: {error}", remedy)
    return Finding("kernels", "ok", f"{VECTOR_UNIT} vectors on {available_cores()} cores")


def _ports(home: Home) -> Finding:
    try:
        check_enrolment(home)
    except PodyardError as error:
        return Finding("yard", "problem", "This worker cannot join.", error.message)
    try:
        wanted = (
            os.environ.get("PODYARD_PORT", PORT),
            os.environ.get("PODYARD_HTTP_PORT", HTTP_PORT),
        )
        port, http_port = map(int, wanted)
        addresses.choose_address(port, http_port, None if member_of(home) else exposure_of(home))
    except (ValueError, OverflowError):
        found = "PODYARD_PORT or PODYARD_HTTP_PORT is no port number."
        return Finding("ports", "problem", found, "Correct it, or unset it.")
    except PodyardError as error:
        return Finding("ports", "problem", "`podyard up` could not listen.", error.message)
    return Finding("yard", "note", "None is running, and its ports are free.", "podyard up")


def _certificate(home: Home) -> Finding | None:
    remedy = "Put a good one in its place. If the yard signs its own, `podyard restart` renews it."
    try:
        if not (
            (exposure := exposure_of(home)) and (https := https_of(home, exposure, home.address()))
        ):
            return None
        ends = https.check()
    except PodyardError as error:
        return Finding("https", "problem", error.message, remedy)
    found = f"The certificate for {https.host} expires at {ends:%Y-%m-%d %H:%M} UTC."
    if (ends - datetime.now(UTC)).days < 14:
        return Finding("https", "note", found, remedy)
    return Finding("https", "ok", found)


def _is_a_users(home: Home) -> bool:
    """Whether the yard to look at is one that this machine only uses."""
    logged_in = home.login.exists() and not processes.running(home)
    return logged_in or bool(os.environ.get("PODYARD_URL"))


class _Health(Struct):
    version: str


async def _other_version(http_url: str, ca: str = "") -> str | None:
    """A sentence, if the gateway answers and is of another version than this program."""

    def ask() -> str:
        trust = ssl.create_default_context()
        if ca:
            trust.load_verify_locations(cadata=ca)
        direct = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=trust)
        )
        with direct.open(f"{http_url}/healthz", timeout=3) as response:
            return json.decode(response.read(), type=_Health).version

    try:
        running = await asyncio.to_thread(ask)
    except (OSError, ValueError, HTTPException):  # The bus tells whether the yard is well.
        return None
    if running == podyard.__version__:
        return None
    return f"The running yard is Podyard {running}, but this program is {podyard.__version__}."


async def _real_hosts(home: Home) -> list[Finding]:
    """Only the yard knows of a card's earlier faults. Only its operator may ask."""
    if _is_a_users(home):
        return []
    try:
        async with admin.operate(home) as operator:
            fleet = await operator.bus.ask(api.SHOW_FLEET, Nothing(), patience_s=3)
            out = (await operator.bus.ask(api.LIST_HOSTS, Nothing(), patience_s=3)).hosts
    except PodyardError:
        return []
    real = (host for block in fleet.blocks if block.physical for host in block.host_names())
    return [
        Finding(
            host,
            "problem" if "is withdrawn" in out[host] else "note",
            "Some or all of it is not sold.",
            out[host],
        )
        for host in real
        if host in out
    ]


async def _yard(home: Home) -> Finding:
    if _is_a_users(home):
        return await _yard_elsewhere(home)
    try:
        if mismatch := await _other_version(home.address().http_url):
            remedy = "Restart it: `podyard down`, then `podyard up`. In a cluster, every machine."
            return Finding("yard", "problem", mismatch, remedy)
        async with admin.operate(home) as operator:
            for service in SERVICES:
                await operator.bus.ask(api.ping(service), Nothing(), patience_s=3)
        return Finding("yard", "ok", f"Every service answers at {home.address().url}.")
    except PodyardError as error:
        if error.code == Code.FORBIDDEN:  # A worker's machine may ask nothing.
            return Finding("yard", "ok", "This machine's worker is running.")
        return Finding("yard", "problem", error.message, "`podyard admin logs` has more.")


async def _yard_elsewhere(home: Home) -> Finding:
    try:
        destination = Choices.gather(home=home.root).destination()
        async with podyard.connect(home=home.root) as yard:
            holder = await yard.whoami()
    except PodyardError as error:
        remedy = "Check PODYARD_URL and PODYARD_CREDS, or `podyard login` again."
        return Finding("yard", "problem", error.message, remedy)
    if mismatch := await _other_version(holder.http_url, destination.credentials.ca):
        remedy = "Install that version here, or restart the yard after its upgrade."
        return Finding("yard", "note", mismatch, remedy)
    return Finding("yard", "ok", f"{destination.url} knows the org {holder.org}.")
