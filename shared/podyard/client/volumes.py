"""The client's methods for volumes."""

import asyncio
import os
import posixpath
import secrets
from collections.abc import AsyncIterator, Mapping
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import msgspec

from podyard.base.decoding import convert
from podyard.base.errors import Code, PodyardError
from podyard.base.names import check_volume_name
from podyard.bus.connection import Bus
from podyard.client.notes import to_stderr
from podyard.client.remote_folders import RemoteFolder, writing_into
from podyard.client.transfers import Progress
from podyard.folders.guarded import steps
from podyard.messages import volumes
from podyard.messages.folders import Entry, ReadPath
from podyard.messages.requests import Nothing
from podyard.messages.volumes import CreateVolume, RemovePath, Volume, VolumeName

_Path = str | os.PathLike[str]

_TRIES = 3
_REMOVING_S = 3600.0


class Sent(msgspec.Struct, frozen=True):
    files: int
    """All that the volume now has from the source, whether or not they had to be sent."""
    sent_bytes: int


class VolumeClient:
    _bus: Bus

    async def create_volume(self, name: str, *, shared: bool = False) -> Volume:
        asked = CreateVolume(check_volume_name(name), shared, secrets.token_urlsafe(15))
        return await self._bus.ask(volumes.CREATE, asked)

    async def volumes(self) -> list[Volume]:
        return (await self._bus.ask(volumes.LIST, Nothing())).volumes

    async def remove_volume(self, name: str) -> None:
        await self._bus.ask(volumes.REMOVE, convert({"name": name}, VolumeName))

    async def put_in_volume(
        self, name: str, local: _Path, path: str = "", progress: Progress | None = None
    ) -> Sent:
        """Make `path` hold a folder's contents, or a file. Only what differs is sent, and nothing
        is deleted. A file goes inside `path` if that is a folder, or ends with a slash."""
        from podyard.folders.listing import list_data

        source, top = Path(local), "/".join(steps(path))
        if source.is_dir() or not source.exists():
            listing = await asyncio.to_thread(list_data, source)
            for remark in listing.remarks_on_data(source):
                to_stderr(remark)
            entries = {posixpath.join(top, each): file for each, file in listing.entries.items()}
            entries |= {top: source.resolve()} if top else {}
        elif not source.is_file():
            raise PodyardError(Code.BAD_FILE, f"{source} is a pipe or a device. Save it first.")
        elif path.endswith("/") or not await self._could_be_a_file(name, top):
            entries = {posixpath.join(top, source.name): source.resolve()}
        else:
            entries = {top: source.resolve()}
        return await self.put_files_in_volume(name, entries, progress, source)

    async def put_files_in_volume(
        self,
        name: str,
        entries: Mapping[str, Path],
        progress: Progress | None = None,
        source: Path | None = None,
    ) -> Sent:
        """The same for files, links and folders here, each by its path in the volume."""
        from podyard.client.volume_sync import VolumeSync
        from podyard.folders.digest_memory import DigestMemory

        def on_progress(doing: str, done: int, total: int) -> None:
            if progress:
                progress(f"{doing} {source or 'files'}", done, total)

        with closing(DigestMemory("volume", source)) as memory:
            sync = VolumeSync(self._bus, check_volume_name(name), memory, on_progress)
            for tries_left in reversed(range(_TRIES)):
                try:
                    await sync.put(entries)
                    break
                except PodyardError as refusal:
                    if refusal.code != Code.STALE or not tries_left:
                        raise
        await self._bus.ask(volumes.MEASURE, VolumeName(name))
        return Sent(sync.files, sync.sent_bytes)

    def list_volume(self, name: str, path: str = "", *, deep: bool = False) -> AsyncIterator[Entry]:
        """What a folder of it holds, by name; of a file, that alone."""
        return self._remote(name).entries("/".join(steps(path)), deep=deep)

    async def read_from_volume(self, name: str, path: str) -> AsyncIterator[bytes]:
        offset = 0
        while data := (
            await self._bus.ask(volumes.READ_PATH, ReadPath(name, path, offset=offset))
        ).data:
            offset += len(data)
            yield data

    async def get_from_volume(
        self, name: str, path: str, local: _Path, progress: Progress | None = None
    ) -> list[Path]:
        """Copy a file to `local`, or a folder's contents into it. Returns the files' paths."""
        remote, target, top = self._remote(name), Path(local), "/".join(steps(path))
        found = [entry async for entry in remote.entries(top, deep=True)]
        show = partial(progress, f"{name}:/{top}") if progress else lambda *_: None
        if found and found[0].path == top:
            is_a_folder = target.is_dir() or os.fspath(local).endswith("/")
            written = [target / posixpath.basename(top) if is_a_folder else target]
            await remote.copy_alone(found[0], written[0], show)
        else:
            places = {entry.path.removeprefix(top).removeprefix("/"): entry for entry in found}
            with writing_into(target) as folder:
                written = [target / place for place in await remote.copy(places, folder, show)]
        for note in remote.notes:
            to_stderr(note)
        return written

    async def remove_from_volume(self, name: str, path: str) -> None:
        """A file, a link, or a folder with all that is in it."""
        asked = convert({"name": name, "path": path}, RemovePath)
        await self._bus.ask(volumes.REMOVE_PATH, asked, _REMOVING_S)
        await self._bus.ask(volumes.MEASURE, VolumeName(name))

    async def _could_be_a_file(self, name: str, path: str) -> bool:
        with suppress(PodyardError):  # If it is missing, a file takes its name.
            first = await anext(self.list_volume(name, path), None)
            return first is not None and first.path == path
        return bool(path)

    def _remote(self, name: str) -> RemoteFolder:
        ask = self._bus.ask
        return RemoteFolder(
            check_volume_name(name),
            partial(ask, volumes.LIST_PATH),
            partial(ask, volumes.READ_PATH),
        )
