"""Service logs: JSON lines in rotated files, and the same lines for people on stderr."""

import os
import sys
from collections.abc import Iterable, MutableMapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec
import structlog

QUIET = "PODYARD_QUIET"
"""Set in the environment of services that nobody is watching, to keep them off stderr."""

_Line = MutableMapping[str, Any]


def keep_off_stdout() -> None:
    """For a command that runs some of a service's code. Its stdout may be a JSON document."""
    if not structlog.is_configured():
        structlog.configure(logger_factory=lambda *_: structlog.PrintLogger(sys.stderr))


class RotatingFile:
    """Appends lines to `path`, and moves a full file to `path.1`, `path.1` to `path.2`, and so on.

    The standard library's handler formats every record twice and stats the file for each, which
    costs more than the rest of a line together. A busy yard writes a dozen lines a job.
    """

    def __init__(self, path: Path, max_bytes: int = 32 * 2**20, keep: int = 4) -> None:
        self._paths = [path, *(Path(f"{path}.{age}") for age in range(1, keep + 1))]
        self._max_bytes = max_bytes
        path.parent.mkdir(parents=True, exist_ok=True)
        self._open()

    def write(self, line: bytes) -> None:
        try:
            if self._size + len(line) > self._max_bytes:
                self._rotate()
            self._size += self._file.write(line)
        except OSError:
            pass  # A full disk must not stop a service from saying no to new work.

    def _open(self) -> None:
        self._file = self._paths[0].open("ab", buffering=0)
        self._size = self._file.tell()

    def _rotate(self) -> None:
        for newer, older in reversed(list(zip(self._paths, self._paths[1:], strict=False))):
            if newer.exists():
                newer.replace(older)
        full = self._file
        self._open()
        full.close()


class _Sink:
    """The logger at the end of structlog's chain."""

    def __init__(self, file: RotatingFile, service: str, quiet: bool) -> None:
        self._file, self._service = file, service
        self._encode = msgspec.json.Encoder(enc_hook=repr).encode_lines
        self._render = None if quiet else Renderer(sys.stderr.isatty())

    def stamp(self, level: str) -> dict[str, Any]:
        return {"time": datetime.now(UTC), "level": level, "service": self._service}

    def write(self, *lines: _Line) -> None:
        self._file.write(self._encode(lines))
        if self._render:
            try:
                print(*map(self._render, lines), sep="\n", file=sys.stderr)
            except OSError:  # The terminal has gone; the file has not.
                self._render = None

    info = warning = error = exception = write


class Renderer:
    """Turns a log line into text for people."""

    def __init__(self, colour: bool) -> None:
        self._console = structlog.dev.ConsoleRenderer(
            colors=colour, sort_keys=False, timestamp_key="time", pad_event_to=30
        )

    def __call__(self, line: _Line) -> str:
        # structlog quotes only some strings, and a tenant's text must not reach a terminal raw.
        shown = {
            name: repr(value) if isinstance(value, str) and not value.isprintable() else value
            for name, value in line.items()
        }
        shown["time"] = line["time"].astimezone().strftime("%H:%M:%S.%f")[:-3]
        shown["event"] = f"{shown.pop('service'):<12}{shown['event']}"
        if "exception" in line:
            shown["exception"] = line["exception"]
        return self._console(None, "", shown)


def configure(path: Path, service: str, *, quiet: bool = False) -> None:
    """Send this process's structlog lines to `path`."""
    sink = _Sink(RotatingFile(path), service, quiet or bool(os.environ.get(QUIET)))

    def stamp(_: object, level: str, line: _Line) -> tuple[tuple[_Line], dict[str, Any]]:
        return ({**sink.stamp(level), **line},), {}

    structlog.configure(
        processors=[structlog.processors.format_exc_info, stamp],
        wrapper_class=structlog.make_filtering_bound_logger("info"),
        logger_factory=lambda *_: sink,
        cache_logger_on_first_use=True,
    )


def write_all(events: Iterable[tuple[str, dict[str, Any]]]) -> None:
    """A line for each name and its fields, all in one write. Call `configure` first."""
    sink: _Sink = structlog.get_config()["logger_factory"]()
    stamp = sink.stamp("info")
    sink.write(*[{**stamp, **fields, "event": name} for name, fields in events])
