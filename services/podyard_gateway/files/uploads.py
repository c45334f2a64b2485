"""Uploads, a page at a time. Each reply says where to go on from, so any page may be sent twice,
and a client carries on by itself after a restart of the gateway."""

import asyncio
import time
from dataclasses import dataclass, field

import anyio
from msgspec.structs import replace

from podyard.base import npy
from podyard.base.errors import Code, PodyardError
from podyard.bus.connection import Bus
from podyard.bus.files import Files, FileWriter
from podyard.messages import lookups
from podyard.messages.api import Caller
from podyard.messages.lookups import Errand, FileSent
from podyard.messages.replies import Upload
from podyard.messages.requests import PutFile
from podyard.messages.work import PutOutput
from podyard_gateway.lookup import look_up

_MAX_OPEN_A_SENDER = 64
_ABANDONED_S = 300

_Sender = str | Errand
"""An org, or a worker with an attempt's output."""


@dataclass
class _Partial:
    writer: FileWriter
    head: bytes = b""
    touched: float = field(default_factory=time.monotonic)
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)


class Uploads:
    def __init__(self, bus: Bus, files: Files) -> None:
        self._bus, self._files = bus, files
        self._open: dict[tuple[_Sender, str, int, bool], _Partial] = {}

    async def put(self, caller: Caller, page: PutFile) -> Upload:
        return await self._put(caller.org, page, caller.user)

    async def put_output(self, worker: Caller, request: PutOutput) -> Upload:
        return await self._put(Errand(worker.user, request.job, request.attempt), request.page)

    async def drop_abandoned(self) -> None:
        while True:
            await anyio.sleep(_ABANDONED_S / 10)
            for key, partial in list(self._open.items()):
                if time.monotonic() - partial.touched > _ABANDONED_S and not partial.turn.locked():
                    del self._open[key]
                    await partial.writer.abandon()

    async def _put(self, sender: _Sender, page: PutFile, user: str = "") -> Upload:
        """Users who send one file at once share its pages. Each comes to hold it, by sending the
        last page or by then offering a file that the org has."""
        key = sender, page.file, page.size, page.part
        if key not in self._open and not await self._begin(sender, page, user):
            return Upload(page.size, stored=True)
        partial = self._open[key]
        async with partial.turn:
            if self._open.get(key) is not partial:  # It ended while this page waited.
                return await self._put(sender, page, user)
            partial.touched, writer = time.monotonic(), partial.writer
            if page.offset == writer.size:
                partial.head += page.data[: npy.HEAD_BYTES - len(partial.head)]
                await writer.write(page.data)
            if writer.size < page.size:
                return Upload(writer.size, stored=False)
            try:
                kept = await self._finish(sender, page, partial, user)
            finally:
                del self._open[key]
            return Upload(page.size if kept else 0, stored=kept)

    async def _begin(self, sender: _Sender, page: PutFile, user: str) -> bool:
        """False if the yard has the file already."""
        key = sender, page.file, page.size, page.part
        while key not in self._open:
            under_way = self._under_way(sender)
            offer = lookups.OfferFile(sender, page.file, page.size, sum(under_way), page.part, user)
            offered = await look_up(self._bus, lookups.OFFER_FILE, offer)
            if offered.known:
                return False
            if len(under_way) >= _MAX_OPEN_A_SENDER:
                raise PodyardError(
                    Code.UNAVAILABLE,
                    f"{offered.org} has {_MAX_OPEN_A_SENDER} uploads under way. Finish some first.",
                )
            # If another has begun meanwhile, the quota must be asked about both.
            if sum(self._under_way(sender)) <= sum(under_way):
                inline = isinstance(sender, str) and not page.part
                writer = self._files.writer(offered.org, inline=inline)
                self._open.setdefault(key, _Partial(writer))
        return True

    def _under_way(self, sender: _Sender) -> list[int]:
        return [size for theirs, _, size, _ in self._open if theirs == sender]

    async def _finish(self, sender: _Sender, page: PutFile, partial: _Partial, user: str) -> bool:
        writer = partial.writer
        if (writer.digest, writer.size) != (page.file, page.size):
            await writer.abandon()
            raise PodyardError(
                Code.BAD_FILE,
                f"The bytes sent are not the {page.size:,} of {page.file}. "
                "If the file changed while it was being sent, send it again.",
            )
        file = await writer.finish()
        sent = FileSent(sender, file, part=page.part, user=user)
        try:
            sent = replace(sent, shape=npy.shape_from_head(partial.head, file.size))
        except PodyardError as flaw:
            sent = replace(sent, flaw=flaw.message)
        endpoint = lookups.RECORD_OBJECT if file.is_object else lookups.KEEP_SMALL_FILE
        return (await self._bus.ask(endpoint, sent)).kept
