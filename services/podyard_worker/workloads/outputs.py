"""Stores what a program left under its output folder, once none of its processes is alive."""

import asyncio
import os
import posixpath
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import msgspec

from podyard.base.units import KIB, MIB, format_size
from podyard.client.transfers import each_of
from podyard.domain.bundles import output_name, write_listing
from podyard.domain.payloads import INLINE_BYTES
from podyard.folders.guarded import GuardedFolder
from podyard.folders.sizes import disk_bytes
from podyard.messages.facts import OUTPUTS, Bundle, File
from podyard.messages.replies import FileInfo
from podyard_worker.keeper.disk_watch import MAX_OUTPUTS
from podyard_worker.materials.store import AttemptFiles, Contents, Stretch
from podyard_worker.sandbox.confined import JOB
from podyard_worker.threads import in_thread

FOLDER = "output"
"""In a rank's own folder."""

# The report and the certificate name outputs, and must fit one entry of the journal.
_MAX_NAMED, _MAX_NAMES_BYTES, _MAX_INLINE_BYTES = 2000, 256 * KIB, 64 * KIB
_WORTH_A_NAME_BYTES = MIB
_MAX_KEPT = 5 * MAX_OUTPUTS
"""A job is stopped long before it has so many, unless it makes them in a moment."""
_MAX_PATH_BYTES = 1024
_MAX_LINKS_IN_A_ROW = 8
_MAX_NOTES = 20
_AT_ONCE = 4


class RankOutputs(NamedTuple):
    folder: Path
    number: int | None
    """None for a job that is no gang."""


class _Output(NamedTuple):
    name: str
    folder: Path
    path: str
    size: int
    disk_bytes: int

    def contents(self) -> Stretch:
        def read(at: int, length: int) -> bytes:
            with GuardedFolder(self.folder) as folder, folder.open(self.path) as file:
                return os.pread(file.fileno(), length, at)

        return Stretch(self.size, read)


@dataclass
class Outputs:
    files: AttemptFiles
    room_bytes: int
    """For what takes more in the store than on the disk: holes, and a file's further names."""
    workers: int
    """Those of a gang divide the room in the report."""
    tell: Callable[[str], None]
    named: dict[str, File] = field(default_factory=dict)
    bundles: tuple[Bundle, ...] = ()
    notes: list[str] = field(default_factory=list)
    flaw: str | None = None
    """Why not all of them could be kept, which fails the job."""
    _stored_bytes: int = 0
    all_bytes: int = 0

    async def store(self, ranks: Sequence[RankOutputs]) -> None:
        if not (ranks := [rank for rank in ranks if not _is_plainly_empty(rank.folder / FOLDER)]):
            return
        outputs = await in_thread(
            lambda: self._within_bounds([o for r in ranks for o in self._find(r)])
        )
        self.all_bytes = sum(output.size for output in outputs)
        self._count(0)
        named, others = self._divide(outputs)
        inline_bytes = _MAX_INLINE_BYTES // self.workers

        async def store_one(output: _Output) -> None:
            nonlocal inline_bytes
            if inline := output.size < INLINE_BYTES and output.size <= inline_bytes:
                inline_bytes -= output.size
            self.named[output.name] = await self._store([output], inline=inline)

        await each_of(named, store_one, _AT_ONCE)
        self.named = dict(sorted(self.named.items()))
        if others:
            listing = await asyncio.to_thread(write_listing, map(_describe, others))
            stored = await self.files.store(Contents([Stretch.of(listing)]), inline=False)
            self.bundles = (Bundle(stored, await self._store(others, inline=False)),)

    def _find(self, rank: RankOutputs) -> list[_Output]:
        """Follow no link. One that names another output is stored as a copy of that."""
        files: dict[str, _Output] = {}
        links: dict[str, str] = {}
        inodes: set[int] = set()
        with suppress(FileNotFoundError, NotADirectoryError), GuardedFolder(rank.folder) as folder:
            for found in folder.walk(FOLDER):
                name = found.path.removeprefix(f"{FOLDER}/")
                if found.is_folder:
                    continue
                if not _is_a_name(name):
                    self._skip(name[:80], "its path is too long, or is not UTF-8")
                elif found.is_file:
                    on_disk = 0 if found.stat.st_ino in inodes else disk_bytes(found.stat)
                    inodes.add(found.stat.st_ino)
                    place, size = output_name(rank.number, name), found.stat.st_size
                    files[name] = _Output(place, rank.folder, found.path, size, on_disk)
                elif found.is_link:
                    links[name] = folder.target_of(found.path)
                else:
                    self._skip(name, "it is not a file")
        for name in links:
            end = name
            for _ in range(_MAX_LINKS_IN_A_ROW):
                end = _name_of(end, links[end], rank.folder) if end in links else end
            if original := files.get(end):
                files[name] = original._replace(name=output_name(rank.number, name), disk_bytes=0)
            else:
                self._skip(name, "it is a link, and not to a file among the outputs")
        return list(files.values())

    def _within_bounds(self, outputs: list[_Output]) -> list[_Output]:
        kept: list[_Output] = []
        for output in sorted(outputs, key=lambda each: -each.disk_bytes):
            if len(kept) == _MAX_KEPT:
                self.flaw = f"It left {len(outputs):,} outputs. The largest {_MAX_KEPT:,} are kept."
                break
            if (unreal_bytes := max(0, output.size - output.disk_bytes)) <= self.room_bytes:
                self.room_bytes -= unreal_bytes
                kept.append(output)
            else:
                self.flaw = self.flaw or (
                    f"Its output {output.name!r} has {format_size(output.size)}, mostly holes or "
                    "another file's, and there was no room to store that."
                )
        return sorted(kept)

    def _divide(self, outputs: list[_Output]) -> tuple[list[_Output], list[_Output]]:
        """Those that the report names, and those for a bundle. Of many, it names the large."""
        most, room = _MAX_NAMED // self.workers, _MAX_NAMES_BYTES // self.workers
        if len(outputs) <= most and sum(map(_name_bytes, outputs)) <= room:
            return outputs, []
        named = set()
        for output in sorted(outputs, key=lambda each: -each.size)[:most]:
            room -= _name_bytes(output)
            if room >= 0 and output.size >= _WORTH_A_NAME_BYTES:
                named.add(output)
        return sorted(named), [output for output in outputs if output not in named]

    async def _store(self, outputs: Sequence[_Output], *, inline: bool) -> File:
        counted = 0

        def on_progress(done: int) -> None:
            nonlocal counted
            self._count(done - counted)
            counted = done

        contents = Contents([output.contents() for output in outputs])
        return await self.files.store(contents, inline=inline, on_progress=on_progress)

    def _count(self, more_bytes: int) -> None:
        self._stored_bytes += more_bytes
        stored, whole = format_size(self._stored_bytes), format_size(self.all_bytes)
        self.tell(f"Storing its outputs: {stored} of {whole}.")

    def _skip(self, name: str, why: str) -> None:
        if len(self.notes) < _MAX_NOTES:
            self.notes.append(f"the output {name!a} is not kept: {why}")


def _describe(output: _Output) -> FileInfo:
    return FileInfo(f"{OUTPUTS}/{output.name}", Contents([output.contents()]).digest(), output.size)


def _name_of(link: str, target: str, rank_folder: Path) -> str:
    """The output that a link names, as the job saw it in a sandbox or without one."""
    top = f"{rank_folder}/{FOLDER}" if target.startswith(f"{rank_folder}/") else f"{JOB}/{FOLDER}"
    return posixpath.relpath(posixpath.join(top, posixpath.dirname(link), target), top)


def _is_plainly_empty(folder: Path) -> bool:
    """To remove an empty folder follows no link, and is the cheapest way to ask."""
    try:
        folder.rmdir()
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return True


def _name_bytes(output: _Output) -> int:
    return len(msgspec.json.encode(output.name))


def _is_a_name(name: str) -> bool:
    try:
        return len(name.encode()) <= _MAX_PATH_BYTES
    except UnicodeEncodeError:
        return False
