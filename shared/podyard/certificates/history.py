"""Remembering a yard's certificate log, so that a rewritten history is caught."""

from collections.abc import Awaitable, Callable
from pathlib import Path

from podyard import disk
from podyard.certificates import merkle
from podyard.certificates.notes import Checkpoint, LogKey
from podyard.errors import Code, PodyardError

Prove = Callable[[int, int], Awaitable[list[bytes]]]
"""Asks the yard for the consistency proof between two sizes of its log."""


class Witness:
    """Holds the last checkpoint seen from one log.

    Make it before asking the yard for a new one. Another process may remember a later checkpoint in
    between, beside which an honest log would seem to have shrunk.
    """

    def __init__(self, folder: Path, key: LogKey) -> None:
        self._key, self._path = key, folder / f"{key.public_key.hex()[:32]}.checkpoint"
        self.last = self._read()

    async def accept(self, note: str, prove: Prove) -> None:
        """Remember a signed checkpoint, if its log begins with all that the last one covered."""
        new, old = Checkpoint.open(note, self._key), self.last
        if old and old != new:
            proof = await prove(old.size, new.size) if old.size < new.size else []
            if not merkle.proves_consistency(old.size, new.size, proof, old.root, new.root):
                raise self._rewritten(old, new, note)
        if (stored := self._read()) is None or stored.size < new.size:
            disk.write_bytes(self._path, note.encode())

    def _read(self) -> Checkpoint | None:
        if not self._path.exists():
            return None
        try:
            return Checkpoint.open(disk.read_text(self._path), self._key)
        except ValueError as error:
            raise PodyardError(
                Code.BAD_FILE,
                f"{self._path} should hold the last checkpoint seen from this yard, but {error}. "
                "Delete it to start watching afresh.",
            ) from None

    def _rewritten(self, old: Checkpoint, new: Checkpoint, note: str) -> PodyardError:
        evidence = self._path.with_suffix(".conflict")
        disk.write_bytes(evidence, note.encode())
        return PodyardError(
            Code.NOT_VERIFIED,
            f"The yard's history was rewritten: its log of {new.size:,} entries does not begin "
            f"with the {old.size:,} that it signed for earlier. The two signed checkpoints are "
            f"{self._path} and {evidence}. Restoring an older backup does this too; if the "
            "operator has, delete both to start watching afresh.",
        )
