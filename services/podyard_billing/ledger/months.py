"""Months, in the fleet's time zone."""

import math
import re
from dataclasses import dataclass
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from podyard.base.errors import Code, PodyardError
from podyard.base.units import Instant, to_datetime


@dataclass(frozen=True)
class Month:
    name: str
    start: datetime
    end: datetime
    final: bool

    @property
    def span(self) -> tuple[Instant, Instant]:
        """An open month also has what a fast clock stamped later, so it closes at the balance."""
        return self.start.timestamp(), self.end.timestamp() if self.final else math.inf


def month_of(text: str | None, timezone: str, now: Instant) -> Month:
    """The month that is named, or else the one that holds `now`."""
    today = to_datetime(now).astimezone(ZoneInfo(timezone))
    year, number = (today.year, today.month) if text is None else _parse(text)
    start = datetime(year, number, 1, tzinfo=today.tzinfo)
    end = start.replace(year=year + number // 12, month=number % 12 + 1)
    if start > today:
        raise PodyardError(
            Code.BAD_REQUEST, f"{start:%Y-%m} has not begun. It is {today:%Y-%m} in {timezone}."
        )
    return Month(f"{start:%Y-%m}", start.astimezone(UTC), end.astimezone(UTC), end <= today)


def _parse(text: str) -> tuple[int, int]:
    if match := re.fullmatch(r"(2[0-9]{3})[-/](0?[1-9]|1[0-2])", text.strip()):
        return int(match[1]), int(match[2])
    raise PodyardError(Code.BAD_REQUEST, f"{text!r} is not a month. Write it like 2027-03.")
