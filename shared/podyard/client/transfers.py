"""A client's side of moving files: a page at a time, and checked against their digests."""

import asyncio
import hashlib
import io
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Iterable, Sequence
from contextlib import AbstractContextManager, aclosing
from functools import partial
from itertools import chain, count, islice
from pathlib import Path, PurePosixPath
from typing import BinaryIO, TypeVar

import msgspec
from msgspec.structs import replace

from podyard.base import disk
from podyard.base.errors import Code, PodyardError
from podyard.bus.connection import Bus
from podyard.client.earlier_pulls import make_room
from podyard.client.overwriting import sparing_changes
from podyard.domain.bundles import read_listing
from podyard.messages import api
from podyard.messages.facts import (
    ATTEMPTS,
    CERTIFICATE_NAME,
    CONTENTS_NAME,
    LISTING_NAME,
    LOG_NAME,
    OUTPUTS,
)
from podyard.messages.replies import AttemptFiles, FileInfo, Page, Upload
from podyard.messages.requests import PAGE_BYTES, GetCertificate, GetFile, PutFile

Progress = Callable[[str, int, int], None]
"""Called with a file's name, the bytes done, and the bytes in all."""
Put = Callable[[PutFile], Awaitable[Upload]]

_R = TypeVar("_R")
_T = TypeVar("_T")
_IN_FLIGHT = 4
_FILES_A_TURN = 100


async def upload(bus: Bus, path: Path, progress: Progress | None, shown_as: str = "") -> str:
    with disk.reading(path) as file:
        size, name = file.seek(0, 2), shown_as or path.name
        digest = await asyncio.to_thread(disk.digest_of, path)

        async def page_at(offset: int) -> bytes:
            file.seek(offset)
            if len(data := file.read(wanted := min(PAGE_BYTES, size - offset))) < wanted:
                raise PodyardError(Code.BAD_FILE, "It shrank while it was being sent.")
            return data

        put, show = partial(bus.ask, api.PUT_FILE), progress or (lambda *_: None)
        try:
            await send(put, PutFile(digest, size), page_at, lambda done: show(name, done, size))
        except PodyardError as refusal:
            raise refusal.at(shown_as or path) from None
        return digest


async def send(
    put: Put,
    file: PutFile,
    page_at: Callable[[int], Awaitable[bytes]],
    on_progress: Callable[[int], None] = lambda _: None,
) -> None:
    """Store a file, unless the yard has it. `file` is the request with no page in it."""

    async def send_page(offset: int) -> Upload:
        return await put(replace(file, offset=offset, data=await page_at(offset)))

    # A small file goes with the first request; for a large one, ask first if it is there.
    state = await (put(file) if file.size > PAGE_BYTES else send_page(0))
    while not state.stored:
        async with paged(send_page, state.received, file.size) as replies:
            async for offset, state in replies:
                on_progress(state.received)
                if state.stored or state.received != offset + PAGE_BYTES:
                    break  # The pages in flight are not the ones that the yard wants next.
    on_progress(file.size)


async def send_bytes(put: Put, data: bytes, digest: str, *, part: bool = False) -> None:
    async def page_at(offset: int) -> bytes:
        return data[offset : offset + PAGE_BYTES]

    await send(put, PutFile(digest, len(data), part=part), page_at)


async def each_of(items: Iterable[_T], act: Callable[[_T], Awaitable[None]], at_once: int) -> None:
    """The first failure ends the others, and is raised as it is."""

    async def lane() -> None:
        for item in shared:
            await act(item)

    shared = iter(items)
    lanes = [asyncio.create_task(lane()) for _ in range(at_once)]
    try:
        await asyncio.gather(*lanes)
    finally:
        for task in lanes:
            task.cancel()
        await asyncio.gather(*lanes, return_exceptions=True)


async def download(
    bus: Bus, job_id: str, attempt: int, file: FileInfo, path: Path, progress: Progress | None
) -> None:
    """A file at `path` changes only if the whole of the new one arrives intact."""
    with disk.writing(path) as out:
        await _receive(bus, job_id, attempt, file, out, progress)


async def _receive(
    bus: Bus, job_id: str, attempt: int, file: FileInfo, out: BinaryIO, progress: Progress | None
) -> None:
    received, done = hashlib.sha256(), 0
    async with aclosing(_pages_of(bus, job_id, attempt, file)) as pages:
        async for data in pages:
            received.update(data)
            done += out.write(data)
            if progress:
                progress(file.name, done, file.size)
    if f"sha256:{received.hexdigest()}" != file.digest:
        raise PodyardError(Code.NOT_VERIFIED, f"{file.name} did not arrive as {job_id} left it.")


async def _pages_of(bus: Bus, job_id: str, attempt: int, file: FileInfo) -> AsyncGenerator[bytes]:
    async def fetch(offset: int) -> Page:
        return await bus.ask(api.GET_FILE, GetFile(job_id, file.name, attempt, offset))

    async with paged(fetch, 0, file.size) as pages:
        async for _, page in pages:
            yield page.data


async def bundled_files(bus: Bus, job_id: str, left: AttemptFiles) -> list[list[FileInfo]]:
    """What each of an attempt's listings names."""
    by_name, bundles = {file.name: file for file in left.files}, []
    for number in count(1):
        if not (listing := by_name.get(LISTING_NAME.format(number))):
            break
        await _receive(bus, job_id, left.attempt, listing, text := io.BytesIO(), None)
        bundles.append(read_listing(text.getvalue()))
    return bundles


async def spread(
    files: Sequence[FileInfo],
    pages: AsyncGenerator[bytes],
    open_file: Callable[[str], AbstractContextManager[BinaryIO]],
) -> None:
    """Write out each file of a bundle, from the pages of its contents."""
    async with aclosing(pages):
        page = memoryview(b"")
        for number, file in enumerate(files):
            received, left = hashlib.sha256(), file.size
            with open_file(file.name) as out:
                while left and (page := page or memoryview(await anext(pages, b""))):
                    piece, page = page[:left], page[left:]
                    received.update(piece)
                    left -= out.write(piece)
                if f"sha256:{received.hexdigest()}" != file.digest:
                    raise PodyardError(Code.NOT_VERIFIED, f"{file.name} did not arrive whole.")
            if number % _FILES_A_TURN == 0:
                await asyncio.sleep(0)


async def pull(
    bus: Bus,
    job_id: str,
    attempts: Sequence[AttemptFiles],
    root: Path,
    within: Path,
    progress: Progress | None,
) -> list[Path]:
    last = await _files_of(bus, job_id, attempts[-1]) if attempts else {}
    await asyncio.to_thread(make_room, root, job_id, last, within)
    disk.make_folder(root / OUTPUTS)
    if not attempts:
        async with sparing_changes(root, {LOG_NAME: None}, within):
            disk.write_bytes(root / LOG_NAME, b"")
        return [root / LOG_NAME]
    async with sparing_changes(
        root, last | await earlier_files(bus, job_id, attempts[:-1]), within
    ):
        written = await pull_earlier(bus, job_id, attempts[:-1], root, progress)
        return written + await _pull_attempt(bus, job_id, attempts[-1], root, progress)


async def earlier_files(
    bus: Bus, job_id: str, attempts: Sequence[AttemptFiles]
) -> dict[str, str | None]:
    """What `pull_earlier` writes, with the digests that are known."""
    return {
        f"{ATTEMPTS}/{each.attempt}/{name}": digest
        for each in attempts
        for name, digest in (await _files_of(bus, job_id, each)).items()
    }


async def _files_of(bus: Bus, job_id: str, left: AttemptFiles) -> dict[str, str | None]:
    files = chain(left.files, *await bundled_files(bus, job_id, left))
    return {CERTIFICATE_NAME: None, **{file.name: file.digest for file in files}}


async def pull_earlier(
    bus: Bus, job_id: str, attempts: Sequence[AttemptFiles], root: Path, progress: Progress | None
) -> list[Path]:
    written = []
    for each in attempts:
        folder = root / ATTEMPTS / str(each.attempt)
        written += await _pull_attempt(bus, job_id, each, folder, progress)
    return written


async def _pull_attempt(
    bus: Bus, job_id: str, left: AttemptFiles, folder: Path, progress: Progress | None
) -> list[Path]:
    written: list[Path] = []

    def open_file(name: str) -> AbstractContextManager[BinaryIO]:
        written.append(_inside(folder, name))
        return disk.replacing(written[-1])  # The job named it, so no link is followed.

    async def fetch(file: FileInfo) -> None:
        with open_file(file.name) as out:
            await _receive(
                bus, job_id, left.attempt, file, out, progress if file.size > PAGE_BYTES else None
            )

    await each_of(left.files, fetch, _IN_FLIGHT)
    for number, files in enumerate(await bundled_files(bus, job_id, left), 1):
        contents = FileInfo(CONTENTS_NAME.format(number), "", sum(file.size for file in files))
        await spread(files, _pages_of(bus, job_id, left.attempt, contents), open_file)
    return [*written, await pull_certificate(bus, job_id, left.attempt, folder)]


async def pull_certificate(bus: Bus, job_id: str, attempt: int | None, folder: Path) -> Path:
    certificate = await bus.ask(api.CERTIFICATE, GetCertificate(job_id, attempt))
    path = folder / CERTIFICATE_NAME
    disk.write_bytes(path, msgspec.json.format(msgspec.json.encode(certificate)) + b"\n")
    return path


def paged(
    ask: Callable[[int], Coroutine[None, None, _R]], start: int, size: int
) -> "aclosing[AsyncGenerator[tuple[int, _R]]]":
    """Each page's offset and reply, in order. A few are in flight, so that the client, the bus
    and the gateway all work at once."""

    async def replies() -> AsyncGenerator[tuple[int, _R]]:
        offsets = range(start, size, PAGE_BYTES)
        asked = (asyncio.create_task(ask(offset)) for offset in offsets)
        flying = deque(islice(asked, _IN_FLIGHT))
        try:
            for offset in offsets:
                yield offset, await flying.popleft()
                flying.extend(islice(asked, 1))
        finally:
            for task in flying:
                task.cancel()
            await asyncio.gather(*flying, return_exceptions=True)

    return aclosing(replies())


def _inside(folder: Path, name: str) -> Path:
    path = folder / PurePosixPath(name)
    if not path.parent.resolve().is_relative_to(folder.resolve()) or path.name == "..":
        raise PodyardError(
            Code.BAD_FILE,
            f"The job's file {name!r} would lie outside {folder}, through a link or `..`. "
            "If that link is yours, pull into the folder that it leads to.",
        )
    return path
