"""Times, durations and sizes, as people type and read them."""

import math
import re
from datetime import UTC, datetime
from fractions import Fraction

from podyard.errors import Code, PodyardError

Instant = float
"""Seconds since 1970 in a real yard; seconds on any clock in a simulated one."""

KIB, MIB, GIB = 2**10, 2**20, 2**30

_NUMBER = r"[0-9]{1,12}(?:\.[0-9]{1,9})?"
_DURATION = re.compile("".join(rf"(?:({_NUMBER}) ?{unit} ?)?" for unit in "dhms"))
_SIZE = re.compile(rf"({_NUMBER}) ?(?:([kmgt])i?)?b?")


def to_datetime(instant: Instant) -> datetime:
    return datetime.fromtimestamp(instant, UTC)


def parse_duration(text: str, *, bare: str = "s") -> int:
    """Whole seconds from `90s`, `15m` or `1h30m`. A bare number is in the unit `bare`."""
    spelled = text.strip().lower()
    if re.fullmatch(_NUMBER, spelled):
        spelled += bare
    match = _DURATION.fullmatch(spelled)
    parts = zip(match.groups(), (86400, 3600, 60, 1), strict=True) if match else ()
    seconds = math.ceil(sum(Fraction(count) * unit_s for count, unit_s in parts if count))
    if seconds <= 0:
        raise PodyardError(
            Code.BAD_REQUEST,
            f"{text!r} is not a duration above zero. Write it like 90s, 15m, 2h or 1h30m.",
        )
    return seconds


def format_duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    parts = zip((*divmod(minutes, 60), rest), "hms", strict=True)
    return "".join(f"{count}{unit}" for count, unit in parts if count) or "0s"


def parse_size(text: str, *, bare: str = "") -> int:
    """Bytes from `512MiB` or `8G`; every unit is a power of 1024. A bare number is in `bare`."""
    spelled = text.strip().lower()
    if re.fullmatch(_NUMBER, spelled):
        spelled += bare
    match = _SIZE.fullmatch(spelled)
    if not match:
        raise PodyardError(
            Code.BAD_REQUEST, f"{text!r} is not a size. Write it like 512MiB or 8GiB."
        )
    return math.ceil(Fraction(match[1]) * (1 << 10 * " kmgt".index(match[2] or " ")))


def format_size(size: int) -> str:
    for unit, name in ((2**40, "TiB"), (GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB")):
        if size >= unit:
            return f"{size / unit:,.2f}".rstrip("0").rstrip(".") + f" {name}"
    return f"{size} B"
