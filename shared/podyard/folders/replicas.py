"""Exact copies of a volume or a checkpoint. Unlike an image, these keep their files' times, and
their links wherever those point. No link is ever followed."""

import errno
import io
import os
import stat
import tarfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import IO, BinaryIO

from podyard.base.errors import PodyardError
from podyard.base.units import MIB, format_size
from podyard.folders.guarded import MAX_DEPTH, Found, GuardedFolder
from podyard.folders.sizes import disk_bytes

_STEP_BYTES = 16 * MIB


def members(folder: GuardedFolder) -> Iterator[Found]:
    """Pipes and sockets hold nothing that could be copied."""
    return (each for each in folder.walk() if each.is_file or each.is_folder or each.is_link)


def copy(source: GuardedFolder, target: GuardedFolder, go_on: Callable[[], bool]) -> None:
    """Where the file system can, the copies share their blocks with the originals."""
    for found in members(source):
        with _unless_it_has_changed():
            if found.is_folder:
                target.make_folder(found.path)
            elif found.is_link:
                target.link(found.path, source.target_of(found.path))
            else:
                with (
                    source.open(found.path) as old,
                    _new_file(target, found.path, found.stat.st_mode, found.stat.st_mtime) as new,
                ):
                    while go_on() and _copy_some(old.fileno(), new.fileno()):
                        pass
        if not go_on():
            return


def _copy_some(old: int, new: int) -> int:
    if hasattr(os, "copy_file_range"):  # conda's builds of Python lack it.
        with suppress(OSError):
            return os.copy_file_range(old, new, _STEP_BYTES)
    return os.sendfile(new, old, None, _STEP_BYTES)


def pack(folder: GuardedFolder, into: IO[bytes], holes_bytes: int) -> list[str]:
    """As a tar archive. A file that is being written is taken as far as it went when it was met.

    Holes are written out as zeros, up to `holes_bytes`. Returns a line on each thing that was
    left out, or changed as it was copied.
    """
    flaws = []
    with tarfile.open(fileobj=into, mode="w|", format=tarfile.PAX_FORMAT, bufsize=MIB) as archive:
        for found in members(folder):
            if found.is_too_deep:
                flaws.append(f"{found.path[:80]!a}...: what lies over {MAX_DEPTH} deep is left out")
            holes = max(0, found.stat.st_size - disk_bytes(found.stat))
            if holes > max(holes_bytes, MIB):
                flaws.append(f"{found.path!a} is left out, as it has {format_size(holes)} of holes")
                continue
            holes_bytes -= holes
            member = tarfile.TarInfo(found.path)
            member.mode, member.mtime = found.stat.st_mode & 0o777, found.stat.st_mtime
            with _unless_it_has_changed():
                if found.is_folder:
                    member.type = tarfile.DIRTYPE
                    archive.addfile(member)
                elif found.is_link:
                    member.type, member.linkname = tarfile.SYMTYPE, folder.target_of(found.path)
                    archive.addfile(member)
                else:
                    with folder.open(found.path) as file:
                        member.size = (before := os.fstat(file.fileno())).st_size
                        archive.addfile(member, _Padded(file))
                        if _version(os.fstat(file.fileno())) != _version(before):
                            flaws.append(f"{found.path!a} changed as it was copied, so may be torn")
    return flaws


def _version(found: os.stat_result) -> tuple[int, int]:
    return found.st_size, found.st_mtime_ns


def unpack(archive_file: IO[bytes], folder: GuardedFolder) -> None:
    """Into an empty folder. A bad archive raises `tarfile.TarError`."""
    with tarfile.open(fileobj=archive_file, mode="r|", bufsize=MIB) as archive:
        for member in archive:
            if member.isdir():
                folder.make_folder(member.name)
            elif member.issym():
                folder.link(member.name, member.linkname)
            elif member.isreg() and (content := archive.extractfile(member)):
                with _new_file(folder, member.name, member.mode, member.mtime) as file:
                    while data := content.read(MIB):
                        file.write(data)


@contextmanager
def _unless_it_has_changed() -> Iterator[None]:
    """Pass over what has gone since it was listed, or has become something else."""
    try:
        yield
    except PodyardError:  # Its path is longer than any program could open.
        return
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EINVAL):
            raise


@contextmanager
def _new_file(folder: GuardedFolder, path: str, mode: int, mtime: float) -> Iterator[BinaryIO]:
    with folder.create(path, mode & 0o777 | stat.S_IRUSR) as file:
        yield file
        file.flush()
        os.utime(file.fileno(), (mtime, mtime))


class _Padded(io.RawIOBase):
    """Its header has promised a size, so a file that shrinks goes on in zeros."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def read(self, size: int = -1, /) -> bytes:
        return self._file.read(size).ljust(size, b"\0")
