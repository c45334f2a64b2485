"""An attempt's checkpoint folder: filling it before the start, and seeing that it lasts.

Under the volumes' root it lasts as it is. Anywhere else, the lead sends it to the store from time
to time, and when the attempt ends.
"""

import os
import tarfile
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

import anyio

from podyard.base.errors import Code, PodyardError
from podyard.base.units import MIB
from podyard.client.archives import send_in_parts
from podyard.folders import replicas
from podyard.folders.digest_memory import DigestMemory
from podyard.folders.guarded import Found, GuardedFolder, remove_tree
from podyard.folders.parts import CutArchive, read_unchanged
from podyard.folders.sizes import size_of
from podyard.messages.facts import Checkpoint
from podyard.runtime.volume_root import drafts_of, jobs_owner, make_passage, make_private_folder
from podyard_worker.attempt.machine import AttemptMachine
from podyard_worker.materials.store import AttemptFiles
from podyard_worker.threads import in_thread
from podyard_worker.workloads.programs import Programs
from podyard_worker.workloads.workload import TaskFailed

_SAVE_EVERY_S = 10.0
_REST = 5
"""After a save, it waits at least this many times as long as that took."""
_QUIET_S = 0.5
"""A large file that changes within this time is being written, and is waited for."""
_SMALL_BYTES, _ALL_SMALL_BYTES = MIB, 64 * MIB
"""Small files are read at once, as they may change more often than a save takes."""


class CheckpointFolder:
    def __init__(self, machine: AttemptMachine, programs: Programs, files: AttemptFiles) -> None:
        self._org, self._leads, self._files = machine.job.org, machine.leads, files
        self._source, self._name = (
            machine.assignment.checkpoint,
            machine.assignment.checkpoint_folder,
        )
        self._root = programs.volume_root
        self._own = programs.keepers.scratch.of(machine.id)
        self.path = (
            self._root.place_of(self._org, self._name) if self._name else self._own.checkpoint
        )
        self._saved = None if self._source else dict[str, str]()
        """Each file's version when it last matched the store. None if that is not known."""
        self._memory = DigestMemory("checkpoint", None)
        self.last_save_failed = False

    @property
    def is_shared(self) -> bool:
        """All its workers have the one folder."""
        return self._name is not None

    # Before the start

    async def restore(self) -> None:
        source = self._source
        try:
            if not self._name:
                make_private_folder(self.path)
                if source:
                    await self._fill(self.path, source)
                    self._saved = _versions(await in_thread(self._list))
            elif not self._leads:
                while not self.path.exists():
                    await anyio.sleep(0.02)
            elif source and not self.path.exists():
                await self._make_a_copy(self._name, source)
            else:
                self._root.make(self._org, self._name)
        except (PodyardError, OSError, tarfile.TarError) as error:
            cause = error.strerror if isinstance(error, OSError) else str(error).rstrip(".")
            raise TaskFailed(f"Its checkpoint cannot be used: {cause}.") from None

    async def _make_a_copy(self, name: str, source: Checkpoint) -> None:
        draft = self._root.place_of(self._org, drafts_of(name))
        try:
            await self._fill(self._root.make(self._org, drafts_of(name)), source)
            make_passage(self.path.parent)
            draft.rename(self.path)
        finally:
            with anyio.CancelScope(shield=True):
                await in_thread(partial(remove_tree, draft))

    async def _fill(self, path: Path, source: Checkpoint) -> None:
        with GuardedFolder(path, owner=jobs_owner()) as target:
            if source.file:
                await self._files.download(
                    source.file, archive := self._own.path / "checkpoint.tar"
                )
                with archive.open("rb") as file:
                    await in_thread(partial(replicas.unpack, file, target))
                archive.unlink()
            elif self._name and source.folder:
                stop = threading.Event()
                with GuardedFolder(self._root.place_of(self._org, source.folder)) as original:
                    copy = partial(replicas.copy, original, target, lambda: not stop.is_set())
                    await in_thread(copy, stop.set)
            else:
                remote = self._files.last_checkpoint()
                entries = {entry.path: entry async for entry in remote.entries(deep=True)}
                await remote.copy(entries, target, any_link=True)

    async def undo(self) -> None:
        """The attempt never started."""
        if self._name and self._leads and self._name != (self._source and self._source.folder):
            await in_thread(partial(remove_tree, self.path))

    # From then on

    async def keep_saving(self) -> None:
        pause_s = _SAVE_EVERY_S
        while self._leads and not self._name:
            await anyio.sleep(pause_s)
            began, pause_s = time.monotonic(), _QUIET_S
            with suppress(PodyardError, OSError):  # A file has changed meanwhile.
                before = _versions(await in_thread(self._list))
                if before != self._saved:
                    await anyio.sleep(_QUIET_S)
                    now = await in_thread(self._list)
                    large = (each for each in now if each.stat.st_size > _SMALL_BYTES)
                    if not _versions(large).items() <= before.items():
                        continue
                    await self._save(now)
                pause_s = _SAVE_EVERY_S
            pause_s = max(pause_s, _REST * (time.monotonic() - began - _QUIET_S))

    async def finish(self) -> tuple[int | None, str | None]:
        """Once nothing writes in it. Returns its size under the root, and any remark."""
        if self._name:
            return (await self._size() if self._leads else None), None
        members = await in_thread(self._list)
        if _versions(members) == self._saved:
            return None, None
        if not self._leads:
            return None, (
                "this gang's workers share no folder, so only what the ranks beside rank 0 wrote "
                "in $PODYARD_CHECKPOINT is kept"
            )
        try:
            await self._save(members)
        except (PodyardError, OSError) as error:
            if isinstance(error, PodyardError) and error.code == Code.FORBIDDEN:
                raise
            self.last_save_failed = True
            return None, f"its last checkpoint could not be saved: {error}"
        return None, None

    async def _size(self) -> int | None:
        with suppress(OSError):
            self.path.rmdir()
            return None
        with suppress(OSError):
            size = await in_thread(partial(size_of, self.path))
            return size.content_bytes if size.files or size.folders else None
        return 0

    async def _save(self, members: list[Found]) -> None:
        members, small = await in_thread(partial(self._read_the_small, members))

        def read(found: Found, start: int, stop: int) -> bytes:
            if found.path in small:
                return small[found.path]
            with GuardedFolder(self.path) as folder, folder.open(found.path) as file:
                return read_unchanged(file, found, start, stop)

        def target_of(link: str) -> str:
            with GuardedFolder(self.path) as folder:
                return folder.target_of(link)

        archive, files = CutArchive(members, read, target_of, with_times=True), self._files
        await send_in_parts(
            archive, files.put_page, files.save_checkpoint, self._memory, lambda *_: None
        )
        self._saved = _versions(members)
        self._memory.start_afresh()

    def _read_the_small(self, members: list[Found]) -> tuple[list[Found], dict[str, bytes]]:
        """The members as they were when they were read, and those contents."""
        fresh, small, room_bytes = [], {}, _ALL_SMALL_BYTES
        with GuardedFolder(self.path) as folder:
            for found in members:
                if found.is_file and found.stat.st_size <= min(_SMALL_BYTES, room_bytes):
                    with folder.open(found.path) as file:
                        found = Found(found.path, os.fstat(file.fileno()))
                        if found.stat.st_size <= _SMALL_BYTES:
                            small[found.path] = read_unchanged(file, found, 0, found.stat.st_size)
                    room_bytes -= found.stat.st_size
                fresh.append(found)
        return fresh, small

    def _list(self) -> list[Found]:
        with suppress(FileNotFoundError), GuardedFolder(self.path) as folder:
            return list(replicas.members(folder))
        return []


def _versions(members: Iterable[Found]) -> dict[str, str]:
    return {found.path: "" if found.is_folder else found.version for found in members}
