"""Tenants' files, by org and digest, in a standard JetStream object store.

nats-py's own `put` and `get` want a whole file at once. A gateway gets and serves one page at a
time, so this writes and reads the store's chunks itself.
"""

import base64
import hashlib
import secrets
from collections import OrderedDict
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from dataclasses import dataclass, field

import anyio
import msgspec
from nats.js.errors import BucketNotFoundError

from podyard.bus.connection import TRANSIENT, Bus
from podyard.bus.streams import Fenced, Stream, persist
from podyard.errors import Code, PodyardError
from podyard.messages.facts import File
from podyard.messages.requests import PAGE_BYTES

BUCKET = "files"
INLINE_BYTES = 4096
"""A smaller file travels in its event, so a small job costs no write of its own."""

_OPEN_FILES = 256


class _Meta(msgspec.Struct):
    nuid: str


@dataclass
class _Chunks:
    """A stored file's subject, and where in the stream its chunks have been found so far."""

    subject: str
    seqs: dict[int, int] = field(default_factory=lambda: {-1: 0})


class Files:
    def __init__(self, bus: Bus) -> None:
        self.stream = Stream(bus, f"OBJ_{BUCKET}")
        self._open: OrderedDict[str, _Chunks] = OrderedDict()

    async def ensure(self) -> None:
        async def attempt() -> None:
            try:
                await self.stream.js.object_store(BUCKET)
            except BucketNotFoundError:
                await self.stream.js.create_object_store(BUCKET)

        await persist(attempt)

    def writer(self, org: str) -> "FileWriter":
        return FileWriter(self.stream, org)

    async def put(self, org: str, parts: Iterable[bytes | memoryview]) -> File:
        writer = self.writer(org)
        try:
            for part in parts:
                await writer.write(part)
            return await writer.finish()
        except BaseException:
            await writer.abandon()
            raise

    async def read(self, org: str, file: File, offset: int) -> bytes:
        """From `offset` to the end of its chunk; empty at the end of the file."""
        if file.data is not None or offset >= file.size:
            return (file.data or b"")[offset:]
        index, start = divmod(offset, PAGE_BYTES)
        chunks = await self._chunks(org, file)
        for at in range(min(index, len(chunks.seqs) - 1), index + 1):
            message = await self.stream.next_on(chunks.subject, after=chunks.seqs[at - 1])
            if not (message and message.seq and message.data):
                raise _missing(file)
            chunks.seqs[at], data = message.seq, message.data
        return data[start:]

    async def pages(self, org: str, file: File) -> AsyncIterator[bytes]:
        for offset in range(0, file.size, PAGE_BYTES):
            yield await self.read(org, file, offset)

    async def _chunks(self, org: str, file: File) -> _Chunks:
        subject = _meta_subject(f"{org}/{file.digest}")
        if subject not in self._open:
            message = await self.stream.last_on(subject)
            if not (message and message.data):
                raise _missing(file)
            nuid = msgspec.json.decode(message.data, type=_Meta).nuid
            self._open[subject] = _Chunks(f"$O.{BUCKET}.C.{nuid}")
            if len(self._open) > _OPEN_FILES:
                self._open.popitem(last=False)
        self._open.move_to_end(subject)
        return self._open[subject]


class FileWriter:
    """Stores a file as it comes, holding less than one chunk of it."""

    def __init__(self, stream: Stream, org: str) -> None:
        self.size = 0
        self._stream, self._org = stream, org
        self._hash = hashlib.sha256()
        self._pending = bytearray()
        self._nuid = ""
        self._chunks = self._last_seq = 0

    @property
    def digest(self) -> str:
        return f"sha256:{self._hash.hexdigest()}"

    async def write(self, data: bytes | memoryview) -> None:
        rest = memoryview(data)
        while rest:
            piece = rest[: PAGE_BYTES - len(self._pending)]
            rest = rest[len(piece) :]
            self._hash.update(piece)
            self._pending += piece
            self.size += len(piece)
            if len(self._pending) == PAGE_BYTES:
                await self._flush()

    async def finish(self) -> File:
        if self.size < INLINE_BYTES:
            return File(self.digest, self.size, bytes(self._pending))
        if self._pending:
            await self._flush()
        name = f"{self._org}/{self.digest}"
        meta = {
            "name": name,
            "bucket": BUCKET,
            "nuid": self._nuid,
            "size": self.size,
            "chunks": self._chunks,
            "digest": "SHA-256=" + base64.urlsafe_b64encode(self._hash.digest()).decode(),
            "options": {"max_chunk_size": PAGE_BYTES},
        }
        try:
            # From here on the chunks may belong to a stored file, and are not ours to purge.
            self._chunks = 0
            await self._stream.append(_meta_subject(name), msgspec.json.encode(meta), after=0)
        except Fenced:  # The org has these very bytes already.
            await self._purge()
        return File(self.digest, self.size)

    async def abandon(self) -> None:
        if self._chunks:
            await self._purge()

    async def _flush(self) -> None:
        self._nuid = self._nuid or secrets.token_hex(11)
        self._chunks += 1
        self._last_seq = await self._stream.append(
            f"$O.{BUCKET}.C.{self._nuid}", bytes(self._pending), self._last_seq
        )
        self._pending.clear()

    async def _purge(self) -> None:
        with anyio.move_on_after(3, shield=True), suppress(*TRANSIENT):
            subject = f"$O.{BUCKET}.C.{self._nuid}"
            await self._stream.js.purge_stream(self._stream.name, subject=subject)


def _meta_subject(name: str) -> str:
    return f"$O.{BUCKET}.M.{base64.urlsafe_b64encode(name.encode()).decode()}"


def _missing(file: File) -> PodyardError:
    return PodyardError(Code.NOT_FOUND, f"The file {file.digest} is missing from the yard's store.")
