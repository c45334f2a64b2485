"""Writing a whole yard to one file."""

import asyncio
import shutil
import tempfile
import time
import zipfile
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import msgspec

from podyard import __version__
from podyard.base import disk
from podyard.base.errors import Code, PodyardError
from podyard.base.home import Home
from podyard.base.units import MIB
from podyard.bus.accounts import Authority
from podyard.bus.connection import Bus
from podyard.bus.files import Files
from podyard.bus.jetstream import Stream
from podyard.bus.permissions import FIRST_JOURNAL
from podyard.bus.vault import Vault
from podyard.domain.roster import Roster
from podyard.folders import replicas
from podyard.folders.guarded import GuardedFolder
from podyard.journal.entries import decode_entry
from podyard.journal.founding import found_journal
from podyard.journal.migrations import first_journal
from podyard.journal.stream import Journal
from podyard.messages import api
from podyard.messages.requests import Nothing
from podyard.runtime.volume_root import VolumeRoot
from podyard_launcher.admin import operate
from podyard_launcher.backups.backup_file import (
    FILES,
    FIRST_FORMAT,
    FOLDERS,
    FORMAT,
    HOME,
    JOURNAL,
    KEY,
    MANIFEST,
    PACKS,
    BackupFile,
    Glance,
    Manifest,
    glance_at,
)
from podyard_launcher.backups.passphrase import LockedKey
from podyard_launcher.cluster import membership
from podyard_launcher.home import founding
from podyard_launcher.supervision import processes
from podyard_launcher.supervision.private_bus import private_bus
from podyard_launcher.tools.nats_server import Say

_RENEW_S = 2.0
_FLAWS_NAMED = 20


@dataclass(frozen=True)
class Options:
    passphrase: str | None = None
    volumes: bool = True


async def back_up(home: Home, path: Path, say: Say, options: Options | None = None) -> Manifest:
    """The yard as it was at one entry of its journal. It may be running or stopped."""
    options = options or Options()
    _spare_what_would_be_lost(home, path, options)
    if processes.running(home) or membership.member_of(home):
        async with operate(home) as operator, _erasing_paused(operator.bus):
            return await _write(home, operator.bus, path, options, say)
    if not founding.has_journal(home):
        raise PodyardError(Code.NOT_FOUND, f"There is no yard in {home.root} to back up.")
    async with private_bus(home, say) as bus:
        return await _write(home, bus, path, options, say)


@asynccontextmanager
async def _erasing_paused(bus: Bus) -> AsyncIterator[None]:
    """A scheduler that does not answer erases nothing either."""

    async def pause() -> None:
        with suppress(PodyardError):
            await bus.ask(api.PAUSE_ERASING, Nothing(), patience_s=0)

    async def keep_paused() -> None:
        while True:
            await asyncio.sleep(_RENEW_S)
            await pause()

    await pause()
    renewing = asyncio.create_task(keep_paused())
    try:
        yield
    finally:
        renewing.cancel()


def _spare_what_would_be_lost(home: Home, path: Path, options: Options) -> None:
    if (old := _earlier_backup(path)) is None:
        return
    own_key = home.root / membership.OPERATOR_KEY
    if not own_key.exists() or old.operator_key != disk.read_text(own_key):
        raise _spared(path, "is a backup of another yard")
    if old.has_secrets and not options.passphrase:
        raise _spared(path, "has secrets, which a backup with no --passphrase-file would lack")
    if old.has_folders and not options.volumes:
        raise _spared(path, "has volumes, which a backup with --no-volumes would lack")


def _earlier_backup(path: Path) -> Glance | None:
    """None if there is nothing there to lose. Any other file is refused."""
    has_content = False
    with suppress(OSError):  # Writing to it will name the cause.
        has_content = path.is_file() and path.stat().st_size > 0
    if not has_content:
        return None
    with disk.reading(path) as file:
        if (old := glance_at(file)) is None:
            raise _spared(path, "is not a Podyard backup")
    return old


def _spared(path: Path, why: str) -> PodyardError:
    return PodyardError(
        Code.BAD_FILE,
        f"{path} exists and {why}, so it was left as it is. "
        "Name another file, or remove this one first.",
    )


async def _write(home: Home, bus: Bus, path: Path, options: Options, say: Say) -> Manifest:
    """The file takes its place only once `restore`'s own reader has accepted it."""
    with disk.writing(path, secret=True) as out, ExitStack() as held:
        # What goes into a pipe or a device cannot be read back, so it is made in the home first.
        readable = out.readable()
        draft = out if readable else held.enter_context(tempfile.TemporaryFile(dir=home.root))
        await _fill(home, bus, draft, options, say)
        manifest = BackupFile(draft, "The new backup").manifest
        if (old := _earlier_backup(path)) and old.entries > manifest.entries:
            raise _spared(path, "is ahead of this yard, as after a restore from an older backup")
        if not readable:
            draft.seek(0)
            shutil.copyfileobj(draft, out)
    return manifest


async def _fill(home: Home, bus: Bus, out: BinaryIO, options: Options, say: Say) -> None:
    """A yard that is yet to be upgraded stays as it is, and its backup has the first format."""
    upgraded = await Stream(bus, FIRST_JOURNAL).state() is None
    vault = Vault(bus, Authority.load(home).wrapping_key)
    if upgraded:
        await found_journal(bus, vault)
    journal, files, roster, entries, packs = Journal(bus), Files(bus), Roster(), 0, 0
    passphrase = options.passphrase if upgraded else None
    with zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        # Files and keys are stored before the entries that name them, so the journal goes first.
        with archive.open(JOURNAL, "w", force_zip64=True) as member:
            lines = journal.read(0, await journal.last_seq()) if upgraded else first_journal(bus)
            async for seq, entry in lines:
                member.write(entry + b"\n")
                entries += 1
                if upgraded and (b'"FleetDeclared"' in entry or b'"VolumeRootMarked"' in entry):
                    for event in decode_entry(seq, entry).events:
                        roster.apply(event)
        if upgraded:
            with archive.open(PACKS, "w", force_zip64=True) as member:
                async for _, pack in files.packs.since(0):
                    if not passphrase:
                        pack.slots = [None if slot and slot.sealed else slot for slot in pack.slots]
                    member.write(msgspec.json.encode(pack) + b"\n")
                    packs += 1
        if passphrase:
            archive.writestr(
                KEY, msgspec.json.encode(LockedKey.lock(await vault.key(), passphrase))
            )
        count = await _add_files(archive, files)
        folders = (
            await asyncio.to_thread(_add_folders, archive, home, roster, say)
            if options.volumes
            else None
        )
        for name, text in membership.carried_files(home).items():
            archive.writestr(HOME + name, text)
        manifest = Manifest(
            format=FORMAT if upgraded else FIRST_FORMAT,
            podyard=__version__,
            entries=entries,
            files=count,
            packs=packs,
            secrets=bool(passphrase),
            folders=folders,
            root=roster.fleet.volumes.root if roster.fleet else None,
            root_mark=roster.root_mark,
        )
        archive.writestr(MANIFEST, msgspec.json.encode(manifest))


def _add_folders(archive: zipfile.ZipFile, home: Home, roster: Roster, say: Say) -> int:
    """As they are while this reads them. This blocks."""
    if not (roster.fleet and roster.root_mark):
        return 0
    root, count = VolumeRoot.of(home, roster.fleet.volumes), 0
    if roster.fleet.volumes.root:
        root.check_mark(roster.root_mark)
    for org, name in root.folders():
        uncompressed = zipfile.ZipInfo(f"{FOLDERS}{org}/{name}.tar", time.localtime()[:6])
        with (
            suppress(FileNotFoundError),
            GuardedFolder(root.place_of(org, name)) as folder,
            archive.open(uncompressed, "w", force_zip64=True) as member,
        ):
            count += 1
            flaws = replicas.pack(folder, member, roster.limits.storage_mib * MIB)
            for line in flaws[:_FLAWS_NAMED]:
                say(f"In {org}/{name}, {line}.")
            if more := flaws[_FLAWS_NAMED:]:
                say(f"In {org}/{name}, {len(more):,} more were left out or changed.")
    return count


async def _add_files(archive: zipfile.ZipFile, files: Files) -> int:
    catalogue = {each.name: each async for each in files.catalogue()}
    for stored in catalogue.values():
        name = f"{FILES}{stored.org}/{stored.file.digest.removeprefix('sha256:')}"
        uncompressed = zipfile.ZipInfo(name, time.localtime()[:6])
        with archive.open(uncompressed, "w", force_zip64=True) as member:
            async for page in files.pages(stored.org, stored.file):
                member.write(page)
    return len(catalogue)
