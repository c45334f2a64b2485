"""Requests about the contents of a volume, or of a checkpoint. The scheduler says who may."""

import asyncio
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import TypeVar

from podyard.base.errors import Code, PodyardError
from podyard.base.home import Home
from podyard.bus.connection import Bus
from podyard.domain.roster import Roster
from podyard.folders.guarded import GuardedFolder, steps
from podyard.messages import lookups, work
from podyard.messages.api import Caller
from podyard.messages.folders import Entries, ListPath, Portion, ReadPath
from podyard.messages.lookups import Errand, FindVolume, FoundFolder
from podyard.messages.replies import Done
from podyard.messages.volumes import BeginDraft, Compare, Compared, Put, RemovePath
from podyard.runtime.folder_pages import explaining, list_page, read_page
from podyard.runtime.offered_folders import open_as_a_job
from podyard.runtime.volume_root import VolumeRoot, drafts_of, drop_stale_drafts
from podyard_gateway.lookup import look_up
from podyard_gateway.volumes.digests import Digests
from podyard_gateway.volumes.writing import Writing, drop_earlier_tries, new_bytes

_OWN_DRAFTS = ".podyard-drafts"
"""In one of the operator's folders, which may be on any file system."""
_HOLD_S = 3.0

_T = TypeVar("_T")


class VolumeAccess:
    def __init__(self, bus: Bus, home: Home, roster: Roster) -> None:
        self._bus, self._home, self._roster = bus, home, roster
        self._digests = Digests()
        self._removals: dict[tuple[FoundFolder, str], asyncio.Task[None]] = {}

    async def list(self, caller: Caller, request: ListPath) -> Entries:
        found = await self._find(FindVolume(caller, request.name))
        return await self._within(found, request, partial(list_page, wanted=request))

    async def read(self, caller: Caller, request: ReadPath) -> Portion:
        found = await self._find(FindVolume(caller, request.name))
        return await self._within(found, request, partial(read_page, wanted=request))

    async def list_checkpoint(self, worker: Caller, request: work.ListCheckpoint) -> Entries:
        found = await self._find_checkpoint(worker, request)
        return await self._within(found, request.wanted, partial(list_page, wanted=request.wanted))

    async def read_checkpoint(self, worker: Caller, request: work.ReadCheckpoint) -> Portion:
        found = await self._find_checkpoint(worker, request)
        return await self._within(found, request.wanted, partial(read_page, wanted=request.wanted))

    async def compare(self, caller: Caller, request: Compare) -> Compared:
        found = await self._find(FindVolume(caller, request.name, to_write=True))
        compare = partial(self._digests.compare, request.blocks, time.monotonic() + _HOLD_S / 3)
        return await self._within(found, ListPath(request.name), compare)

    async def put(self, caller: Caller, request: Put) -> Done:
        more_bytes = new_bytes(request.changes) - await self._drop_earlier_tries(caller, request)
        found = await self._find(FindVolume(caller, request.name, True, max(more_bytes, 0)))

        def write(folder: GuardedFolder) -> None:
            with self._open_drafts(found, folder) as drafts:
                Writing(f"the volume {request.name}", folder, drafts, self._digests).do(
                    request.changes
                )

        await self._within(found, ListPath(request.name), write)
        return Done()

    async def remove(self, caller: Caller, request: RemovePath) -> Done:
        """A large folder takes longer than a request may, so its asker is told to come back."""
        found = await self._find(FindVolume(caller, request.name, to_write=True))
        if not (path := "/".join(steps(request.path))):
            raise PodyardError(
                Code.BAD_REQUEST,
                f"Name a path in it, or use `podyard volume remove {request.name}`.",
            )
        if (found, path) not in self._removals:
            await self._find(FindVolume(caller, request.name, to_write=True, removes=path))
        if (removal := self._removals.get((found, path))) is None:
            removing = self._within(found, request, lambda folder: folder.remove(path))
            removal = self._removals[found, path] = asyncio.create_task(removing)
        if not (await asyncio.wait([removal], timeout=_HOLD_S))[0]:
            raise PodyardError(Code.UNAVAILABLE, f"{path!r} is still being removed.")
        self._removals.pop((found, path), None)
        removal.result()
        return Done()

    async def _drop_earlier_tries(self, caller: Caller, request: Put) -> int:
        if not (begun := [each.draft for each in request.changes if isinstance(each, BeginDraft)]):
            return 0
        found = await self._find(FindVolume(caller, request.name, to_write=True))

        def drop(folder: GuardedFolder) -> int:
            with self._open_drafts(found, folder) as drafts:
                return drop_earlier_tries(drafts, begun)

        return await self._within(found, ListPath(request.name), drop)

    async def _find(self, wanted: FindVolume) -> FoundFolder:
        return await look_up(self._bus, lookups.FIND_VOLUME, wanted)

    async def _find_checkpoint(self, worker: Caller, request: work.OfAttempt) -> FoundFolder:
        errand = Errand(worker.user, request.job, request.attempt)
        return await look_up(self._bus, lookups.FIND_CHECKPOINT, errand)

    async def _within(
        self,
        found: FoundFolder,
        about: ListPath | ReadPath | RemovePath,
        act: Callable[[GuardedFolder], _T],
    ) -> _T:
        def open_and_act() -> _T:
            with explaining(f"the volume {about.name}", about.path), self._open(found) as folder:
                return act(folder)

        return await asyncio.to_thread(open_and_act)

    def _open(self, found: FoundFolder) -> AbstractContextManager[GuardedFolder]:
        if found.path:
            return open_as_a_job(Path(found.path), self._home, self._root)
        assert found.folder
        self._root.check_mark(self._roster.root_mark)
        return self._root.open(found.org, found.folder)

    def _open_drafts(self, found: FoundFolder, volume: GuardedFolder) -> GuardedFolder:
        if found.folder:
            return self._root.open(found.org, drafts_of(found.folder))
        volume.make_folder(_OWN_DRAFTS)
        drafts = volume.subfolder(_OWN_DRAFTS)
        drop_stale_drafts(drafts)
        return drafts

    @property
    def _root(self) -> VolumeRoot:
        return VolumeRoot.of(self._home, self._roster.require_fleet().volumes)
