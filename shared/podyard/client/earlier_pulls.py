"""Keeping a job's results from being mixed with what an earlier pull left in their folder."""

import base64
import os
import tempfile
from collections.abc import Collection, Iterable
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

import msgspec

from podyard.base import disk
from podyard.base.errors import Code, PodyardError
from podyard.base.indexes import split_task_id
from podyard.client.notes import to_stderr
from podyard.client.running_pulls import running_pull_in
from podyard.domain.bundles import read_listing
from podyard.messages.facts import ATTEMPTS, CERTIFICATE_NAME, LISTING_NAME, OUTPUTS

_DAMAGED = OSError, ValueError, KeyError, TypeError, msgspec.DecodeError


def make_room(root: Path, job_id: str, names: Collection[str], within: Path) -> None:
    """For a pull that will write these files, by their paths in the folder. `within` is `root`,
    or the folder that holds it with other jobs' folders."""
    if (other := _job_pulled_into(root)) is None:
        if running := running_pull_in(root):
            outputs = _others(root, (root / OUTPUTS).rglob("*"), names)
            left = [name for name in outputs if name in running.files]
            if left and running.job != job_id:
                raise _would_mix(root, running.job, left[0], job_id)
            _move_aside(root, left, within)
    elif other != job_id and CERTIFICATE_NAME in names and _may_replace(root, other, job_id, names):
        _clear(root, other, job_id, names)
    elif other != job_id:
        held = root / CERTIFICATE_NAME, *(root / OUTPUTS).rglob("*"), *(root / ATTEMPTS).rglob("*")
        for name in _others(root, held, names):
            raise _would_mix(root, other, name, job_id)


def _would_mix(root: Path, other: str, name: str, job_id: str) -> PodyardError:
    return PodyardError(
        Code.BAD_FILE,
        f"{root} holds the results of {other}, and its {name!r} would pass for "
        f"{job_id}'s. Pull into another folder, or remove that one.",
    )


def certified_digests(root: Path) -> dict[Path, str]:
    """Of the files that pulls of ended attempts wrote there."""
    digests: dict[Path, str] = {}
    for folder in (*(root / ATTEMPTS).glob("*"), root):
        if _job_pulled_into(folder):
            digests |= _digests_in(folder)
    return digests


def folder_beside(folder: Path) -> Path:
    """A new one, for what a pull moves aside. Inside, it would spoil `podyard verify`."""
    real = folder.resolve()
    return Path(tempfile.mkdtemp(prefix=f"{real.name}.earlier-", dir=real.parent))


def _may_replace(root: Path, earlier: str, job_id: str, names: Collection[str]) -> bool:
    """A job of an array replaces one of its index, as a rerun does. But that one may be of another
    experiment, so if it succeeded, it loses no output but those that are written over."""
    one, other = split_task_id(earlier), split_task_id(job_id)
    if not (one and other and one[1] == other[1]):
        return False
    succeeded = _statement_in(root)["predicate"].get("outcome") == "succeeded"
    return not (succeeded and _others(root, (root / OUTPUTS).rglob("*"), names))


def _clear(root: Path, other: str, job_id: str, names: Collection[str]) -> None:
    """Delete what the pull of `other` wrote, or nothing if a file of the user's is in the way."""
    pulled: dict[Path, str] = {}
    for folder in (*(root / ATTEMPTS).glob("*"), root):
        if _job_pulled_into(folder) == other:
            pulled |= _digests_in(folder)
    present = _others(root, root.rglob("*"), ())
    unchanged = {name for name in present if _has_digest(root / name, pulled.get(root / name))}
    for name in present:
        is_in_the_way = name in names or name.partition("/")[0] in (OUTPUTS, ATTEMPTS)
        if is_in_the_way and name not in unchanged:
            what = "has changed since" if root / name in pulled else "is not one of them"
            raise PodyardError(
                Code.BAD_FILE,
                f"{root} holds the results of {other}, but its {name!r} {what}. "
                f"Move that away, and {job_id}'s can take their place.",
            )
    # Certificates go last, so that a pull that is cut short here can go on.
    in_order = sorted(unchanged, key=lambda name: (Path(name).name == CERTIFICATE_NAME, -len(name)))
    try:
        for name in in_order:
            (root / name).unlink()
            with suppress(OSError):  # Only the folders that are now empty.
                for folder in Path(name).parents[:-1]:
                    (root / folder).rmdir()
    except OSError as error:
        raise PodyardError(
            Code.BAD_FILE, f"Cannot replace {error.filename}: {error.strerror}."
        ) from None


def _digests_in(folder: Path) -> dict[Path, str]:
    """Of one attempt's certificate, and of the files that it names."""
    digests = {folder / CERTIFICATE_NAME: disk.digest_of(folder / CERTIFICATE_NAME)}
    with suppress(*_DAMAGED):
        for subject in _statement_in(folder)["subject"]:
            digests[folder / subject["name"]] = f"sha256:{subject['digest']['sha256']}"
    for number in count(1):
        listing = folder / LISTING_NAME.format(number)
        if not _has_digest(listing, digests.get(listing)):
            break
        with disk.reading(listing) as file:
            digests |= {folder / each.name: each.digest for each in read_listing(file.read())}
    return digests


def _has_digest(path: Path, digest: str | None) -> bool:
    if digest is None or path.is_symlink() or not path.is_file():
        return False
    return disk.digest_of(path) == digest


def _others(root: Path, paths: Iterable[Path], names: Collection[str]) -> list[str]:
    files = (path for path in paths if path.is_symlink() or not path.is_dir())
    return [name for path in files if (name := path.relative_to(root).as_posix()) not in names]


def _move_aside(root: Path, names: list[str], within: Path) -> None:
    """The job has deleted these, so this may be the only copy."""
    if not names:
        return
    real = root.resolve()
    try:
        aside = folder_beside(within) / root.relative_to(within)
        for name in names:
            os.renames(real / name, aside / name)
    except OSError as error:
        raise PodyardError(
            Code.BAD_FILE,
            f"{root} has files of an earlier pull, which cannot be moved ({error.strerror}). "
            "Pull into another folder.",
        ) from None
    to_stderr(f"what an earlier pull left, and the job no longer has, is now in {aside}")


def _job_pulled_into(root: Path) -> str | None:
    try:
        return str(_statement_in(root)["predicate"]["job"])
    except _DAMAGED:
        return None


def _statement_in(folder: Path) -> Any:
    envelope = msgspec.json.decode((folder / CERTIFICATE_NAME).read_bytes())["dsseEnvelope"]
    return msgspec.json.decode(base64.b64decode(envelope["payload"]))
