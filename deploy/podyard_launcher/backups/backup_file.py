"""A backup's ZIP file, whose format docs/operating.md gives. To open one is to check all of it."""

import hashlib
import re
import zlib
from collections.abc import Iterator
from functools import partial
from typing import IO, BinaryIO, NamedTuple
from zipfile import BadZipFile, ZipFile

import msgspec

from podyard.base.errors import Code, PodyardError
from podyard.domain.payloads import Pack
from podyard.journal.entries import MAX_MESSAGE_BYTES, decode_entry
from podyard.journal.migrations import read_old_entry
from podyard.messages.requests import PAGE_BYTES
from podyard_launcher.backups.passphrase import LockedKey
from podyard_launcher.cluster import membership

FORMAT = 2
FIRST_FORMAT = 1
"""Release 0.1.0's. It has no packs, as its entries have the small files inside them."""
MANIFEST, JOURNAL, PACKS = "backup.json", "journal.jsonl", "packs.jsonl"
KEY = "secrets-key.json"
FILES, FOLDERS, HOME = "files/", "folders/", "home/"

_DAMAGE = (BadZipFile, zlib.error, KeyError, ValueError, EOFError, OSError, RuntimeError)


class Manifest(msgspec.Struct, frozen=True):
    format: int
    podyard: str
    entries: int
    files: int
    packs: int = 0
    secrets: bool = False
    """It has secrets and variables, and the key to them."""
    folders: int | None = 0
    """Volumes and checkpoints. None if they were left out."""
    root: str | None = None
    root_mark: str | None = None
    """Where those lay, unless that was in the home, and the mark there."""


class Glance(NamedTuple):
    operator_key: str
    entries: int
    has_secrets: bool
    has_folders: bool


def glance_at(file: BinaryIO) -> Glance | None:
    """None unless it was written as a backup, by any version. Little of it is read."""
    try:
        with ZipFile(file) as archive:
            manifest = msgspec.json.decode(archive.read(MANIFEST), type=dict)
            key = archive.read(HOME + membership.OPERATOR_KEY).decode()
        has_secrets, has_folders = bool(manifest.get("secrets")), bool(manifest.get("folders"))
        return Glance(key, int(manifest.get("entries", 0)), has_secrets, has_folders)
    except _DAMAGE:
        return None


class BackupFile:
    def __init__(self, file: BinaryIO, name: object) -> None:
        try:
            self._open(ZipFile(file))
        except PodyardError as error:
            raise PodyardError(Code.BAD_FILE, f"{name}: {error}") from None
        except _DAMAGE as error:
            cause = str(error.args[0] if error.args else "it is cut short").rstrip(".")
            raise PodyardError(
                Code.BAD_FILE, f"{name} is not a whole backup of a yard: {cause}."
            ) from None

    def entries(self) -> Iterator[tuple[int, bytes]]:
        with self._archive.open(JOURNAL) as member:
            lines = iter(partial(member.readline, MAX_MESSAGE_BYTES + 2), b"")
            for seq, line in enumerate(lines, 1):
                yield seq, line.rstrip(b"\r\n")

    def packs(self) -> Iterator[Pack]:
        if self.manifest.packs:
            with self._archive.open(PACKS) as member:
                for line in iter(partial(member.readline, MAX_MESSAGE_BYTES), b""):
                    yield msgspec.json.decode(line, type=Pack)

    def pages(self, org: str, digest: str) -> Iterator[bytes]:
        with self._archive.open(f"{FILES}{org}/{digest}") as member:
            yield from iter(partial(member.read, PAGE_BYTES), b"")

    def open_folder(self, org: str, folder: str) -> IO[bytes]:
        """Its tar archive."""
        return self._archive.open(f"{FOLDERS}{org}/{folder}.tar")

    def _open(self, archive: ZipFile) -> None:
        self._archive = archive
        self.manifest = msgspec.json.decode(archive.read(MANIFEST), type=Manifest)
        if self.manifest.format not in (FIRST_FORMAT, FORMAT):
            raise ValueError(f"it is in format {self.manifest.format}, so upgrade Podyard")
        self.home = {
            name: archive.read(HOME + name).decode()
            for name in self._names_in(HOME)
            if membership.is_carried(name)
        }
        self.files = [name.partition("/")[::2] for name in self._names_in(FILES)]
        """Each one's org, and its SHA-256 in hex."""
        self.folders = [_folder_named(name) for name in self._names_in(FOLDERS)]
        self.key = None
        if self.manifest.secrets:
            self.key = msgspec.json.decode(archive.read(KEY), type=LockedKey)

        manifest, last = self.manifest, 0
        read_entry = read_old_entry if manifest.format == FIRST_FORMAT else decode_entry
        for last, line in self.entries():
            read_entry(last, line)
        counts = last, len(self.files), sum(1 for _ in self.packs()), len(self.folders)
        if counts != (manifest.entries, manifest.files, manifest.packs, manifest.folders or 0):
            raise ValueError("it lacks entries or files")
        if membership.OPERATOR_KEY not in self.home:
            raise ValueError("it lacks the yard's keys")
        for org, digest in self.files:
            found = hashlib.sha256()
            for page in self.pages(org, digest):
                found.update(page)
            if found.hexdigest() != digest:
                raise ValueError(f"{FILES}{org}/{digest} does not match its name")
        for org, folder in self.folders:
            with self.open_folder(org, folder) as member:
                while member.read(PAGE_BYTES):  # At its end, the ZIP's checksum is compared.
                    pass

    def _names_in(self, folder: str) -> list[str]:
        inside = (name for name in self._archive.namelist() if name.startswith(folder))
        return [name.removeprefix(folder) for name in inside if not name.endswith("/")]


def _folder_named(member: str) -> tuple[str, str]:
    if not (match := re.fullmatch(r"([\w-]+)/((?:volumes|checkpoints)/\w[\w.-]*)\.tar", member)):
        raise ValueError(f"{FOLDERS}{member} is no volume")
    return match[1], match[2]
