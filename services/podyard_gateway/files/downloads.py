"""Files and logs, a page at a time."""

from collections.abc import Callable
from contextlib import suppress
from itertools import accumulate, pairwise
from typing import Generic, TypeVar

import anyio
from msgspec.structs import replace

from podyard.base.errors import Code, PodyardError
from podyard.bus.connection import Bus
from podyard.bus.files import Files
from podyard.domain.bundles import read_listing
from podyard.domain.job_logs import page_across_a_gap, stderr_spans, unpack_turns
from podyard.messages import api, lookups
from podyard.messages.api import Caller
from podyard.messages.facts import File
from podyard.messages.lookups import Errand, Found
from podyard.messages.replies import Page
from podyard.messages.requests import PAGE_BYTES, GetFile, GetLog
from podyard.messages.work import GetInput, GetPeerLog
from podyard_gateway.lookup import look_up

_WORKER_PATIENCE_S = 3.0

_T = TypeVar("_T")


class _LastRead(Generic[_T]):
    """An index to a file that is being read a page at a time, so that it is fetched only once."""

    def __init__(self, files: Files, parse: Callable[[bytes], _T]) -> None:
        self._files, self._parse = files, parse
        self._last: dict[tuple[str, str], _T] = {}

    async def __call__(self, org: str, file: File) -> _T:
        if (found := self._last.get((org, file.digest))) is None:
            found = self._parse(b"".join([data async for data in self._files.pages(org, file)]))
            self._last = {(org, file.digest): found}
        return found


def _spans_of(listing: bytes) -> dict[str, tuple[int, int]]:
    files = read_listing(listing)
    edges = pairwise(accumulate((file.size for file in files), initial=0))
    return {file.name: span for file, span in zip(files, edges, strict=True)}


class Downloads:
    def __init__(self, bus: Bus, files: Files) -> None:
        self._bus, self._files = bus, files
        self._spans = _LastRead(files, _spans_of)
        self._turns = _LastRead(files, unpack_turns)

    async def get_file(self, caller: Caller, request: GetFile) -> Page:
        org = caller.org
        found = await look_up(self._bus, lookups.FIND_OUTPUT, lookups.FindOutput(org, request))
        if found.file:
            return await self._page(Found(org, found.attempt, found.file), request.offset)
        for bundle in found.bundles:
            if span := (await self._spans(org, bundle.listing)).get(request.name):
                start, data = span[0] + request.offset, b""
                size = max(0, min(span[1] - start, PAGE_BYTES))
                while len(data) < size and (
                    more := await self._files.read(org, bundle.contents, start + len(data))
                ):
                    data += more
                return Page(
                    data[:size], found.attempt, end=len(data) < size or start + size >= span[1]
                )
        raise PodyardError(Code.NOT_FOUND, f"{request.id} has no file {request.name!r}.")

    async def get_log(self, caller: Caller, request: GetLog) -> Page:
        """By default the latest attempt's: from its worker while it runs, then from the store."""
        place = await look_up(self._bus, lookups.FIND_LOG, lookups.FindLog(caller.org, request))
        if place.worker:
            # If it has just ended, or its worker is away, the asker comes back.
            with suppress(PodyardError), anyio.move_on_after(_WORKER_PATIENCE_S):
                asked = replace(request, attempt=place.attempt)
                return await self._bus.ask(api.live_log(place.worker), asked, patience_s=0)
        if place.log is None:
            return Page(b"", place.attempt, end=place.ended)
        offset, gap = request.offset, place.gap if request.as_written else None
        if gap and gap.at <= offset < gap.at + gap.dropped_bytes:
            return page_across_a_gap(place.attempt, offset, gap.at + gap.dropped_bytes)
        if gap and offset > gap.at:
            offset += gap.notice_bytes - gap.dropped_bytes
        page = await self._page(Found(caller.org, place.attempt, place.log), offset)
        if gap and offset < gap.at:
            page = Page(page.data[: gap.at - offset], page.attempt, end=False)
        unstored = gap.dropped_bytes - gap.notice_bytes if gap else 0
        page = replace(page, size=place.log.size + unstored)
        if place.turns is None:
            return page
        turns = await self._turns(caller.org, place.turns)
        return replace(page, stderr=stderr_spans(turns, offset, len(page.data)))

    async def get_input(self, worker: Caller, request: GetInput) -> Page:
        """A page ends where a part of the file does."""
        errand = Errand(worker.user, request.job, request.attempt)
        wanted = lookups.FindInput(errand, request.file, request.offset)
        found = await look_up(self._bus, lookups.FIND_INPUT, wanted)
        return await self._page(found, request.offset - found.start)

    async def get_peer_log(self, lead: Caller, request: GetPeerLog) -> Page:
        wanted = lookups.FindPeer(Errand(lead.user, request.job, request.attempt), request.peer)
        await look_up(self._bus, lookups.FIND_PEER, wanted)
        asked = GetLog(request.job, request.attempt, request.offset)
        return await self._bus.ask(api.live_log(request.peer), asked, patience_s=0)

    async def _page(self, found: Found, offset: int) -> Page:
        data = await self._files.read(found.org, found.file, offset)
        return Page(data, found.attempt, end=offset + len(data) >= found.file.size)
