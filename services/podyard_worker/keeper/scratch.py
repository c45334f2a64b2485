"""Where a worker's attempts and keepers lie on disk. Later versions must be able to read this."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from podyard.messages.work import AttemptId


@dataclass(frozen=True)
class AttemptFolder:
    """It holds the log, and a folder for each rank, which is that rank's /job."""

    path: Path

    @property
    def record(self) -> Path:
        return self.path / "ended.json"

    @property
    def recording(self) -> Path:
        return self.path / "recording"

    @property
    def checkpoint(self) -> Path:
        """Unless that lies under the volumes' root."""
        return self.path / "checkpoint"

    def of_rank(self, rank: int) -> Path:
        return self.path / str(rank)


@dataclass(frozen=True)
class Scratch:
    path: Path

    def of(self, attempt: AttemptId) -> AttemptFolder:
        return AttemptFolder(self.path / f"{attempt[0]}.{attempt[1]}")

    def attempts(self) -> list[AttemptId]:
        names = (path.name.rpartition(".") for path in self.path.glob("job-*.*"))
        return [(job, int(number)) for job, _, number in names if number.isdigit()]

    def keepers(self) -> list[str]:
        return [path.stem for path in self.path.glob("keeper-*.socket")]

    def socket_of(self, keeper: str) -> Path:
        return self.path / f"{keeper}.socket"

    def system_of(self, keeper: str) -> Path:
        return self.path / f"{keeper}.system"

    @contextmanager
    def address_of(self, keeper: str) -> Iterator[str]:
        """A socket's own path may be longer than the 107 bytes that an address has."""
        folder = os.open(self.path, os.O_RDONLY | os.O_DIRECTORY)
        try:
            yield f"/proc/self/fd/{folder}/{keeper}.socket"
        finally:
            os.close(folder)
