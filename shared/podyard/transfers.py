"""A client's side of moving files: a page at a time, and checked against their digests."""

import asyncio
import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath

import msgspec

from podyard import disk
from podyard.bus.connection import Bus
from podyard.errors import Code, PodyardError
from podyard.messages import api
from podyard.messages.facts import ATTEMPTS, CERTIFICATE_NAME, LOG_NAME, OUTPUTS
from podyard.messages.replies import AttemptFiles, FileInfo
from podyard.messages.requests import PAGE_BYTES, GetCertificate, GetFile, PutFile

Progress = Callable[[str, int, int], None]
"""Called with a file's name, the bytes done, and the bytes in all."""


async def upload(bus: Bus, path: Path, progress: Progress | None) -> str:
    with disk.reading(path) as file:
        size = file.seek(0, 2)
        digest = await asyncio.to_thread(disk.digest_of, path)
        # A small file goes with the first request; for a large one, ask first if it is there.
        offset, first = 0, size > PAGE_BYTES
        while True:
            file.seek(offset)
            data = b"" if first else file.read(min(PAGE_BYTES, size - offset))
            if not (data or first or offset == size):
                raise PodyardError(Code.BAD_FILE, f"{path} shrank while it was being sent.")
            try:
                state = await bus.ask(api.PUT_FILE, PutFile(digest, size, offset, data))
            except PodyardError as refusal:
                raise refusal.at(path) from None
            offset, first = state.received, False
            if progress:
                progress(path.name, offset, size)
            if state.stored:
                return digest


async def download(
    bus: Bus, job_id: str, attempt: int, file: FileInfo, path: Path, progress: Progress | None
) -> None:
    """`path` changes only if the whole file arrives intact."""
    received = hashlib.sha256()
    with disk.replacing(path) as out:
        while out.tell() < file.size:
            page = await bus.ask(api.GET_FILE, GetFile(job_id, file.name, attempt, out.tell()))
            received.update(page.data)
            out.write(page.data)
            if progress:
                progress(file.name, out.tell(), file.size)
            if page.end:
                break
        if f"sha256:{received.hexdigest()}" != file.digest:
            raise PodyardError(
                Code.NOT_VERIFIED, f"{file.name} did not arrive as {job_id} left it."
            )


async def pull(
    bus: Bus, job_id: str, attempts: Sequence[AttemptFiles], root: Path, progress: Progress | None
) -> list[Path]:
    disk.make_folder(root / OUTPUTS)
    if not attempts:
        disk.write_bytes(root / LOG_NAME, b"")
        return [root / LOG_NAME]
    written = []
    for each in attempts:
        folder = root if each is attempts[-1] else root / ATTEMPTS / str(each.attempt)
        for file in each.files:
            written.append(_inside(folder, file.name))
            await download(bus, job_id, each.attempt, file, written[-1], progress)
        certificate = await bus.ask(api.CERTIFICATE, GetCertificate(job_id, each.attempt))
        written.append(folder / CERTIFICATE_NAME)
        disk.write_bytes(written[-1], msgspec.json.format(msgspec.json.encode(certificate)) + b"\n")
    return written


def _inside(folder: Path, name: str) -> Path:
    path = folder / PurePosixPath(name)
    if not path.parent.resolve().is_relative_to(folder.resolve()) or path.name == "..":
        raise PodyardError(Code.BAD_FILE, f"The job's file {name!r} would lie outside {folder}.")
    return path
