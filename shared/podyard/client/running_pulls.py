"""The record of what a pull of a running job wrote, which has no certificate yet to say so."""

from contextlib import suppress
from pathlib import Path

import msgspec

from podyard.base import disk

_NAME = ".podyard-pulled.json"


class RunningPull(msgspec.Struct, frozen=True):
    job: str
    files: dict[str, str]
    """Each one's fingerprint, by its path in the folder."""

    def save(self, root: Path) -> None:
        disk.write_bytes(root / _NAME, msgspec.json.encode(self))


def running_pull_in(root: Path) -> RunningPull | None:
    try:
        return msgspec.json.decode((root / _NAME).read_bytes(), type=RunningPull)
    except (OSError, msgspec.DecodeError):
        return None


def forget_running_pull(root: Path) -> None:
    with suppress(OSError):
        (root / _NAME).unlink()
