"""Months, in the fleet's time zone."""

import math
import re
from dataclasses import dataclass
from datetime import datetime
from zoneinfo import ZoneInfo

from msgspec import Struct

from podyard.base.errors import Code, PodyardError
from podyard.base.units import Instant, to_datetime


@dataclass(frozen=True)
class Month:
    name: str
    start: datetime
    end: datetime
    final: bool
    timezone: str
    """That in which it ends."""

    @property
    def span(self) -> tuple[Instant, Instant]:
        """An open month also has what a fast clock stamped later, so it closes at the balance."""
        return self.start.timestamp(), self.end.timestamp() if self.final else math.inf


class Calendar(Struct):
    """A new time zone moves only the turns of month that are still ahead in both zones. So a month
    that is over stays as it is, and no charge falls in two months or in none."""

    zones: list[tuple[Instant, str]] = []
    """Each that the fleet has had, with when it was taken up."""

    def follow(self, timezone: str, at: Instant) -> None:
        if not self.zones or timezone != self.zones[-1][1]:
            self.zones.append((at, timezone))

    def month(self, text: str | None, now: Instant) -> Month:
        """The month that is named, or else the one that holds `now`."""
        present = self._holding(now)
        index = present if text is None else _parse(text)
        (start, _), (end, timezone) = self._start_of(index), self._start_of(index + 1)
        if index > present:
            raise PodyardError(
                Code.BAD_REQUEST,
                f"{_name(index)} has not begun. It is {_name(present)} in {timezone}.",
            )
        return Month(_name(index), to_datetime(start), to_datetime(end), index < present, timezone)

    def _holding(self, now: Instant) -> int:
        in_utc = to_datetime(now)
        index = in_utc.year * 12 + in_utc.month
        while self._start_of(index)[0] > now:
            index -= 1
        return index

    def _start_of(self, index: int) -> tuple[Instant, str]:
        (_, timezone), *changes = self.zones
        for since, newer in changes:
            if since < min(_midnight(index, timezone), _midnight(index, newer)):
                timezone = newer
        return _midnight(index, timezone), timezone


def _midnight(index: int, timezone: str) -> Instant:
    """Months are counted from January of the year 0."""
    return datetime(index // 12, index % 12 + 1, 1, tzinfo=ZoneInfo(timezone)).timestamp()


def _name(index: int) -> str:
    return f"{index // 12}-{index % 12 + 1:02}"


def _parse(text: str) -> int:
    if match := re.fullmatch(r"(2[0-9]{3})[-/](0?[1-9]|1[0-2])", text.strip()):
        return int(match[1]) * 12 + int(match[2]) - 1
    raise PodyardError(Code.BAD_REQUEST, f"{text!r} is not a month. Write it like 2027-03.")
