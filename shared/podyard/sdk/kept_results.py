"""The endings of spawned calls, which an instance leaves among its outputs for `from_id`.

The first ones share a file, and stay. Each later one has a file of its own, which is deleted once
somebody has fetched the result, so that a long run does not fill its org's storage.
"""

import threading
from contextlib import suppress
from pathlib import Path

from podyard.sdk import protocol as p

_MOST_UNFETCHED_FILES = 50_000
"""Half of the outputs that a job may have."""


class KeptResults:
    def __init__(self, outputs: Path) -> None:
        self._outputs, self._lock = outputs, threading.Lock()
        self._lasting_bytes = self._unfetched_bytes = 0
        self._unfetched: dict[str, int] = {}
        """The size of each call's own file."""

    def keep(self, ended: p.Ended) -> p.Keeping:
        record = p.frame(ended)
        with self._lock:
            if self._lasting_bytes + len(record) <= p.LASTING_BYTES:
                if not self._append(p.KEPT_NAME, record):
                    return "no"
                self._lasting_bytes += len(record)
                return "lasting"
            if not (self._has_room_for(record) and self._append(p.own_name(ended.id), record)):
                return "no"
            self._unfetched[ended.id] = self._unfetched.get(ended.id, 0) + len(record)
            self._unfetched_bytes += len(record)
            return "until fetched"

    def release(self, call_id: str) -> None:
        with self._lock, suppress(OSError):
            if call_id in self._unfetched:
                self._unfetched_bytes -= self._unfetched.pop(call_id)
                (self._outputs / p.own_name(call_id)).unlink()

    def _has_room_for(self, record: bytes) -> bool:
        fits = self._unfetched_bytes + len(record) <= p.UNFETCHED_BYTES
        return fits and len(self._unfetched) < _MOST_UNFETCHED_FILES

    def _append(self, name: str, record: bytes) -> bool:
        path = self._outputs / name
        try:
            path.parent.mkdir(exist_ok=True)
            with path.open("ab", buffering=0) as file:
                start = file.tell()
                try:
                    rest = memoryview(record)
                    while rest:
                        rest = rest[file.write(rest) :]
                except OSError:  # Half a record would spoil those after it.
                    file.truncate(start)
                    raise
        except OSError:
            return False
        return True
