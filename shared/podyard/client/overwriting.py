"""Keeping a pull from writing over a file that the user has made or changed."""

import asyncio
import os
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from podyard.base import disk
from podyard.base.errors import Code, PodyardError
from podyard.client.earlier_pulls import certified_digests, folder_beside
from podyard.client.notes import to_stderr
from podyard.client.running_pulls import RunningPull, forget_running_pull, running_pull_in

Incoming = Mapping[str, str | None]
"""The files that a pull will write, by their paths in the folder, with any digest that is known."""


@asynccontextmanager
async def sparing_changes(
    root: Path, incoming: Incoming, within: Path, *, running_job: str | None = None
) -> AsyncIterator[None]:
    """Around a pull into `root`. What it would destroy ends up in a folder beside `within`, which
    is `root`, or the folder that holds it with other jobs' folders."""
    changed = await asyncio.to_thread(_changed, root, incoming)
    aside = _Aside(root, within)
    try:
        aside.take(changed)
        try:
            yield
        finally:
            if running_job:  # Even if it was cut short, or the next would take them for the user's.
                await asyncio.to_thread(_record, root, running_job, incoming)
    finally:
        if changed:
            await asyncio.to_thread(aside.settle)
    if not running_job:
        forget_running_pull(root)


class _Aside:
    def __init__(self, root: Path, within: Path) -> None:
        self._root, self._within = root, within
        self._top: Path | None = None
        self._moved: dict[str, Path] = {}

    def take(self, names: Iterable[str]) -> None:
        for name in names:
            try:
                self._top = self._top or folder_beside(self._within)
                place = self._top / self._root.relative_to(self._within) / name
                place.parent.mkdir(parents=True, exist_ok=True)
                self._moved[name] = (self._root / name).rename(place)
            except OSError as error:
                raise PodyardError(
                    Code.BAD_FILE,
                    f"{self._root / name} is not as a pull left it, and cannot be moved aside "
                    f"({error.strerror}). Move it yourself, or pull into another folder.",
                ) from None

    def settle(self) -> None:
        """Put back what nothing has replaced, drop what equals its replacement, and tell."""
        spared = []
        for name, place in self._moved.items():
            if not os.path.lexists(path := self._root / name):
                place.rename(path)
            elif _fingerprint(place) == _fingerprint(path):
                place.unlink()
            else:
                spared.append(name)
        for folder, _, _ in os.walk(self._top, topdown=False) if self._top else ():
            with suppress(OSError):  # Only those that are empty.
                Path(folder).rmdir()
        if spared:
            more = f" and {len(spared) - 1:,} more" if spared[1:] else ""
            to_stderr(
                f"moved what you had made or changed in {self._root} to {self._top}, "
                f"so as not to overwrite it: {spared[0]!r}{more}"
            )


def _changed(root: Path, incoming: Incoming) -> list[str]:
    """Those in the way that are neither what a pull wrote, nor known to be what is coming."""
    if not root.is_dir() or not (present := [name for name in incoming if _is_there(root, name)]):
        return []
    certified = certified_digests(root)
    recorded = earlier.files if (earlier := running_pull_in(root)) else {}
    return [
        name
        for name in present
        if _fingerprint(root / name)
        not in (incoming[name], certified.get(root / name), recorded.get(name))
    ]


def _is_there(root: Path, name: str) -> bool:
    """The job chose the name, so it counts only if it leads through no link to somewhere else."""
    path, top = root / name, root / name.partition("/")[0]
    if ".." in Path(name).parts or not path.is_relative_to(root):
        return False
    with suppress(OSError):  # Writing it will fail too, and say why.
        if path.is_symlink() or path.is_file():
            return path == top or path.parent.resolve().is_relative_to(top.resolve())
    return False


def _fingerprint(path: Path) -> str:
    return f"link:{str(path.readlink())!a}" if path.is_symlink() else disk.digest_of(path)


def _record(root: Path, job: str, names: Iterable[str]) -> None:
    if written := {name: _fingerprint(root / name) for name in names if _is_there(root, name)}:
        RunningPull(job, written).save(root)
