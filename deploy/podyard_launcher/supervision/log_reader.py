"""All of a home's service logs as one, in order of time."""

import heapq
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from podyard.base.home import Home
from podyard.base.indexes import split_task_id

Line = dict[str, Any]

_BUS_LINE = re.compile(rb"\[\d+\] (\S+ \S+) \[(\w+)\] (.*)")
_BUS_LEVELS = {b"WRN": "warning", b"ERR": "error", b"FTL": "error"}


class LogReader:
    """Each call of `new_lines` gives what has been written since the last, across rotations."""

    def __init__(self, home: Home, job: str | None = None, service: str | None = None) -> None:
        """`job` is an id or the start of one. An array's stands for its jobs too."""
        self._home, self._service = home, service
        self._job = job and (job if job.startswith("job-") else f"job-{job}")
        self._offsets: dict[int, int] = {}
        """By inode, which a file keeps when it is rotated."""

    def new_lines(self) -> Iterator[Line]:
        for line in heapq.merge(*map(self._read, self._paths()), key=lambda line: line["time"]):
            if self._service in (None, line["service"]) and (not self._job or self.jobs_in(line)):
                yield line

    def jobs_in(self, line: Line) -> set[str]:
        """Those that the line is about, and that `job` could mean."""
        wanted, listed = self._job or "", line.get("jobs")
        named = [line.get("job"), *(listed if isinstance(listed, list) else ())]
        if split_task_id(wanted):
            return {wanted}.intersection(named)
        return {job.partition("_")[0] for job in named if job and job.startswith(wanted)}

    def skip_to_the_end(self) -> None:
        self._offsets = {stat.st_ino: stat.st_size for stat in map(Path.stat, self._paths())}

    def _paths(self) -> list[Path]:
        return [*self._home.logs.glob("*.jsonl*"), *self._home.logs.glob("bus.log*")]

    def _read(self, path: Path) -> Iterator[Line]:
        parse = _parse_bus if path.name.startswith("bus.log") else _parse_json
        wanted = (self._job or "").encode(errors="replace")
        with suppress(FileNotFoundError), path.open("rb") as file:
            inode, size = path.stat().st_ino, path.stat().st_size
            start = self._offsets.get(inode, 0)
            offset = self._offsets[inode] = file.seek(start if start <= size else 0)
            for raw in file:
                if not raw.endswith(b"\n"):  # It is being written.
                    return
                self._offsets[inode] = offset = offset + len(raw)
                if wanted in raw and (line := parse(raw)):
                    yield line


def _parse_json(raw: bytes) -> Line | None:
    try:
        line: Line = msgspec.json.decode(raw)
        return line | {"time": datetime.fromisoformat(line["time"])}
    except (ValueError, KeyError, TypeError):  # Cut short by a crash or a full disk.
        return None


def _parse_bus(raw: bytes) -> Line | None:
    if not (match := _BUS_LINE.match(raw)):
        return None
    time = datetime.strptime(match[1].decode(), "%Y/%m/%d %H:%M:%S.%f").replace(tzinfo=UTC)
    level, text = _BUS_LEVELS.get(match[2], "info"), match[3].decode(errors="replace").strip()
    return {"time": time, "level": level, "service": "bus", "event": text}
