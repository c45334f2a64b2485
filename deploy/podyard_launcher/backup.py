"""A whole yard in one ZIP file, whose format docs/operating.md gives."""

import time
import zipfile
from pathlib import Path

import msgspec

from podyard import __version__, disk
from podyard.bus.connection import Bus
from podyard.bus.files import Files
from podyard.bus.journal import Journal
from podyard.errors import Code, PodyardError
from podyard.home import Home
from podyard_launcher import founding, membership, processes
from podyard_launcher.admin import operate
from podyard_launcher.nats_server import Say
from podyard_launcher.private_bus import private_bus

FORMAT = 1
MANIFEST, JOURNAL, FILES, HOME = "backup.json", "journal.jsonl", "files/", "home/"


class Manifest(msgspec.Struct, frozen=True):
    format: int
    podyard: str
    entries: int
    files: int


async def back_up(home: Home, path: Path, say: Say) -> Manifest:
    """The yard as it was at one entry of its journal. It may be running or stopped."""
    if processes.running(home) or membership.member_of(home):
        async with operate(home) as operator:
            return await _write(home, operator.bus, path)
    if not founding.has_journal(home):
        raise PodyardError(Code.NOT_FOUND, f"There is no yard in {home.root} to back up.")
    async with private_bus(home, say) as bus:
        return await _write(home, bus, path)


async def _write(home: Home, bus: Bus, path: Path) -> Manifest:
    journal, files, count = Journal(bus), Files(bus), 0
    await journal.ensure()
    await files.ensure()
    with (
        disk.writing(path, secret=True) as out,
        zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        # Files and keys are stored before the entries that name them, so the journal goes first.
        with archive.open(JOURNAL, "w", force_zip64=True) as member:
            if last := await journal.last_seq():
                async for entry in journal.read(last):
                    member.write(entry + b"\n")
        for stored in {each.name: each async for each in files.catalogue()}.values():
            name = f"{FILES}{stored.org}/{stored.file.digest.removeprefix('sha256:')}"
            uncompressed = zipfile.ZipInfo(name, time.localtime()[:6])
            with archive.open(uncompressed, "w", force_zip64=True) as member:
                async for page in files.pages(stored.org, stored.file):
                    member.write(page)
            count += 1
        for name, text in membership.carried_files(home).items():
            archive.writestr(HOME + name, text)
        manifest = Manifest(FORMAT, __version__, last, count)
        archive.writestr(MANIFEST, msgspec.json.encode(manifest))
    return manifest
