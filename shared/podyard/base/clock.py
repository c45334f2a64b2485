"""The yard's time: the machine's wall clock, less its sudden steps until they have lasted.

The boot clock runs beside the wall clock, through a suspend too, and nobody can set it. So a change
in the distance between the two is a step, and time that really passes is not.
"""

import time
from contextlib import suppress
from pathlib import Path

import msgspec
import structlog

from podyard.base import disk
from podyard.base.errors import PodyardError
from podyard.base.units import Instant

STALL_S = 2.0
"""A process that has not looked at the clock for this long was not running."""
SMALL_STEP_S = 30.0
"""A step up to this is an ordinary correction, and is followed at once."""
DOUBT_S = 600.0
"""How long a larger step must last to be believed."""
PROBATION_S = 86400.0
"""How long the machine must then run before the time that the step skipped makes files old."""

_SAVE_EVERY_S = 10.0
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")

log = structlog.get_logger()


class Leap(msgspec.Struct):
    """Time that the wall clock skipped, and that no boot clock saw pass."""

    since: Instant
    size_s: float
    age_s: float = 0.0
    """How long the machine has run since."""
    follows_a_fall: bool = False
    """It makes up for a step back, so whatever was stored between the two looks too old."""


class Timekeeper(msgspec.Struct):
    """What is known of one machine's clocks. `boot_s` is always a reading of its boot clock."""

    boot_id: str
    boot_s: float
    """At the last look."""
    offset_s: float
    """The yard's time is the boot clock plus this."""
    doubted_offset_s: float | None = None
    doubted_since_s: float = 0.0
    leaps: list[Leap] = []
    fallen_s: float = 0.0
    """How far the time has gone back, and not yet leapt forward again."""
    is_new: bool = False
    """It began with the wall clock's word alone, and has not been compared with the journal."""

    def unproven_s(self, keep_s: float) -> float:
        """The skipped time that does not yet count towards the age of a file."""
        return sum(
            leap.size_s
            for leap in self.leaps
            if leap.age_s < (max(keep_s, PROBATION_S) if leap.follows_a_fall else PROBATION_S)
        )

    def recall(self, last_seen: Instant) -> None:
        """Nothing tells what happened since the journal's last word, so take it for a leap."""
        if self.is_new and (gap_s := self.boot_s + self.offset_s - last_seen) > SMALL_STEP_S:
            self.leaps.append(Leap(last_seen, gap_s))
        self.is_new = False

    def look(self, boot_id: str, boot_s: float, wall: Instant) -> None:
        if boot_id != self.boot_id:
            self._reboot(boot_id, boot_s, wall)
        for leap in self.leaps:
            leap.age_s += boot_s - self.boot_s
        self.leaps = [
            each for each in self.leaps if each.age_s < PROBATION_S or each.follows_a_fall
        ]
        self.boot_s, offset_s = boot_s, wall - boot_s

        step_s = offset_s - self.offset_s
        if abs(step_s) <= SMALL_STEP_S:
            self.offset_s, self.doubted_offset_s = offset_s, None
        elif step_s < 0 and -step_s <= self.unproven_s(0) + SMALL_STEP_S:
            self._believe(offset_s)  # It only takes back a leap.
        elif self.doubted_offset_s is None or abs(offset_s - self.doubted_offset_s) > SMALL_STEP_S:
            self.doubted_offset_s, self.doubted_since_s = offset_s, boot_s
            log.warning("the clock has jumped, and is not yet believed", by_s=round(step_s))
        elif boot_s - self.doubted_since_s >= DOUBT_S:
            self._believe(offset_s)

    def _reboot(self, boot_id: str, boot_s: float, wall: Instant) -> None:
        """Only the wall clock can tell how long the machine was off, so a later time is believed at
        once. An earlier one is a step like any other."""
        last_seen = self.boot_s + self.offset_s
        self.boot_id, self.boot_s = boot_id, boot_s
        self.offset_s, self.doubted_offset_s = last_seen, None
        if wall - boot_s > self.offset_s:
            self._move(wall - boot_s)

    def _believe(self, offset_s: float) -> None:
        log.warning("the clock's jump is believed", by_s=round(offset_s - self.offset_s))
        self._move(offset_s)

    def _move(self, offset_s: float) -> None:
        before, step_s = self.boot_s + self.offset_s, offset_s - self.offset_s
        self.offset_s, self.doubted_offset_s = offset_s, None
        if step_s > 0:
            self.leaps.append(Leap(before, step_s, follows_a_fall=self.fallen_s > SMALL_STEP_S))
            self.fallen_s = max(self.fallen_s - step_s, 0)
        while step_s < 0 and self.leaps and self.leaps[-1].age_s < PROBATION_S:
            taken_s = min(-step_s, (latest := self.leaps[-1]).size_s)
            latest.size_s, step_s = latest.size_s - taken_s, step_s + taken_s
            self.fallen_s += taken_s if latest.follows_a_fall else 0
            if not latest.size_s:
                self.leaps.pop()
        self.fallen_s += max(-step_s, 0)


class Clock:
    """All of a home's processes share one file, so they agree, and a restart forgets nothing."""

    def __init__(self, path: Path) -> None:
        self._path, self._is_unsaved = path, False
        self._boot_id = _BOOT_ID.read_text().strip()
        boot_s = _boot_s()
        self._keeper = Timekeeper(self._boot_id, boot_s, time.time() - boot_s, is_new=True)
        self._look()

    def now(self) -> Instant:
        keeper, boot_s, wall = self._keeper, _boot_s(), time.time()
        expected_s = keeper.offset_s if keeper.doubted_offset_s is None else keeper.doubted_offset_s
        if abs(wall - boot_s - expected_s) > 1 or boot_s - keeper.boot_s > _SAVE_EVERY_S:
            self._look()
            return self._keeper.boot_s + self._keeper.offset_s
        return wall if keeper.doubted_offset_s is None else boot_s + keeper.offset_s

    def stale_before(self, keep_s: float) -> Instant:
        """What was stored before this is surely older than `keep_s`."""
        return self.now() - self._keeper.unproven_s(keep_s) - keep_s

    def skipped(self) -> list[tuple[Instant, Instant]]:
        """From when to when each recent leap went, oldest first."""
        self._look()
        return [(leap.since, leap.since + leap.size_s) for leap in self._keeper.leaps]

    def recall(self, last_seen: Instant) -> None:
        """Compare a clock that has no past, as after a restore, with the journal's last time."""
        self._look(last_seen)

    def _look(self, last_seen: Instant | None = None) -> None:
        """There is no lock for a frozen process to hold: each would write the same. Without its
        file, as on a full disk, a process keeps time alone."""
        with suppress(OSError, msgspec.DecodeError):
            saved = msgspec.json.decode(self._path.read_bytes(), type=Timekeeper)
            if not self._is_unsaved:
                self._keeper = saved
        self._keeper.look(self._boot_id, _boot_s(), time.time())
        if last_seen is not None:
            self._keeper.recall(last_seen)
        self._is_unsaved = True
        with suppress(PodyardError):
            disk.write_bytes(self._path, msgspec.json.encode(self._keeper))
            self._is_unsaved = False


def _boot_s() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)
