"""Folders as tar archives. The same files give the same bytes, and so the same digest."""

import os
import shutil
import stat
import tarfile
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import IO

from pathspec import GitIgnoreSpec

from podyard import disk
from podyard.errors import Code, PodyardError
from podyard.units import format_size

IGNORE_FILE = ".podyardignore"

_IGNORED_UNLESS_TOLD = (".git", ".venv", "__pycache__", IGNORE_FILE)
_MAX_MEMBERS = 200_000


def listing(folder: Path) -> dict[str, Path]:
    """A folder's files, links and folders by their paths in it, less those that it ignores."""
    if not folder.is_dir():
        lack = "is not a folder" if folder.exists() else "does not exist"
        raise PodyardError(Code.BAD_FILE, f"{folder} {lack}.")
    ignored, root = _ignored(folder / IGNORE_FILE), folder.resolve()

    def walk(here: Path, prefix: str) -> Iterator[tuple[str, Path]]:
        for path in here.iterdir():
            name, is_folder = prefix + path.name, stat.S_ISDIR(path.lstat().st_mode)
            if ignored.match_file(name + "/" * is_folder):
                continue
            if path.is_symlink() and not _stays_inside(path, root):
                raise PodyardError(
                    Code.BAD_FILE,
                    f"{path} is a link to {path.readlink()}, and a link must be a relative path "
                    f"within {folder}. Copy in what it points to, or list it in {IGNORE_FILE}.",
                )
            yield name, path
            if is_folder:
                yield from walk(path, f"{name}/")

    try:
        return dict(walk(folder, ""))
    except OSError as error:
        raise _unreadable(error) from None


def pack(entries: Mapping[str, Path], into: IO[bytes]) -> None:
    """Times and owners are left out. Of its mode, a file keeps only whether it is a program."""
    try:
        with tarfile.open(fileobj=into, mode="w", format=tarfile.PAX_FORMAT) as archive:
            for name, path in sorted(entries.items()):
                _add(archive, name, path)
    except OSError as error:
        raise _unreadable(error) from None


def unpack(archive_path: Path, folder: Path, most_bytes: int) -> None:
    """Fill an empty folder from anyone's archive, and touch nothing outside it.

    No link exists until every file and folder does, so nothing is ever written through one.
    """
    links: dict[Path, str] = {}
    try:
        with tarfile.open(archive_path, "r:") as archive:
            room_bytes = most_bytes
            for number, member in enumerate(archive):
                room_bytes -= member.size
                if room_bytes < 0 or number == _MAX_MEMBERS:
                    most = f"{format_size(most_bytes)} or {_MAX_MEMBERS:,} files"
                    raise PodyardError(Code.TOO_LARGE, f"it holds more than {most}.")
                path = _place(folder, member.name)
                make_folders(path if member.isdir() else path.parent)
                if member.issym():
                    links[path] = member.linkname
                elif not member.isdir():
                    _extract(archive, member, path)
        for path, target in links.items():
            path.symlink_to(target)
        for path, target in links.items():
            if not _stays_inside(path, folder.resolve()):
                raise _escapes(f"its link {str(path.relative_to(folder))!r}, to {target!r},")
    except (tarfile.TarError, ValueError, RecursionError) as error:
        raise PodyardError(Code.BAD_FILE, f"it is not a plain tar archive ({error}).") from None
    except OSError as error:
        raise PodyardError(Code.BAD_FILE, f"it cannot be unpacked ({error.strerror}).") from None


def make_folders(path: Path) -> None:
    """Open to every user whatever the umask, because a job may run as another."""
    for folder in reversed([up for up in (path, *path.parents) if not up.is_dir()]):
        folder.mkdir(exist_ok=True)
        folder.chmod(0o755)


def _ignored(path: Path) -> GitIgnoreSpec:
    lines = disk.read_text(path).split("\n") if path.exists() else []
    try:
        return GitIgnoreSpec.from_lines([*_IGNORED_UNLESS_TOLD, *lines])
    except ValueError as error:
        raise PodyardError(Code.BAD_FILE, f"{path}: {error}.") from None


def _add(archive: tarfile.TarFile, name: str, path: Path) -> None:
    member, found = tarfile.TarInfo(name), path.lstat()
    member.mode = 0o755 if found.st_mode & stat.S_IXUSR else 0o644
    if stat.S_ISREG(found.st_mode):
        member.size = found.st_size
        with path.open("rb") as file:
            archive.addfile(member, file)
    elif stat.S_ISLNK(found.st_mode):
        member.type, member.linkname = tarfile.SYMTYPE, str(path.readlink())
        archive.addfile(member)
    elif stat.S_ISDIR(found.st_mode):
        member.type = tarfile.DIRTYPE
        archive.addfile(member)
    else:
        raise PodyardError(
            Code.BAD_FILE, f"{path} is a pipe, a socket or a device. List it in {IGNORE_FILE}."
        )


def _place(folder: Path, name: str) -> Path:
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts:
        raise _escapes(f"its path {name[:200]!r}")
    if len(path.parts) > 100:
        raise PodyardError(Code.BAD_FILE, "its folders lie more than 100 deep.")
    return folder / path


def _extract(archive: tarfile.TarFile, member: tarfile.TarInfo, path: Path) -> None:
    source = archive.extractfile(member) if member.isreg() else None
    if source is None:
        raise PodyardError(
            Code.BAD_FILE, f"{member.name[:200]!r} is not a file, a folder or a symbolic link."
        )
    with path.open("wb") as file:
        shutil.copyfileobj(source, file)
    path.chmod(0o755 if member.mode & stat.S_IXUSR else 0o644)


def _stays_inside(link: Path, root: Path) -> bool:
    """Both as it is spelled, since the folder will move, and by way of any other links."""
    spelled = link.parent.resolve().relative_to(root) / link.readlink()
    if spelled.is_absolute() or Path(os.path.normpath(spelled)).parts[:1] == ("..",):
        return False
    return Path(os.path.realpath(link)).is_relative_to(root)


def _escapes(what: str) -> PodyardError:
    return PodyardError(Code.BAD_FILE, f"{what} points outside its folder.")


def _unreadable(error: OSError) -> PodyardError:
    return PodyardError(Code.BAD_FILE, f"Cannot read {error.filename}: {error.strerror or error}.")
