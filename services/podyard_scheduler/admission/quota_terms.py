"""The terms in which quotas are judged: who holds, what is wanted, and which cap that passes."""

from collections import Counter
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from podyard.base.units import Instant
from podyard.hardware.names import Ask
from podyard.messages.quotas import ALL_TYPES
from podyard_scheduler.placement.host import NEVER


class Holder(NamedTuple):
    org: str
    user: str = ""
    """Nothing for the org as a whole."""

    @classmethod
    def both(cls, org: str, user: str) -> tuple["Holder", "Holder"]:
        return cls(org, user), cls(org)


class Limits(NamedTuple):
    """The caps that are in force on one holder."""

    devices: dict[str, int]
    longest_s: int | None
    monthly_cents: int | None


class Want(NamedTuple):
    gpu: str
    milli: int
    ticks: int
    asked_at: Instant
    length_s: int | None
    booked_from: Instant | None = None
    until: Instant = NEVER
    """Its end, if it has no length."""

    @classmethod
    def of(
        cls,
        ask: Ask,
        ticks: int,
        now: Instant,
        length_s: int | None,
        *,
        preemptible: bool = False,
    ) -> "Want":
        return cls(ask.gpu, 0 if preemptible else ask.count * ask.milli, ticks, now, length_s)

    @property
    def start(self) -> Instant:
        return self.asked_at if self.booked_from is None else self.booked_from

    @property
    def end(self) -> Instant:
        return self.until if self.length_s is None else self.start + self.length_s


@dataclass(slots=True)
class Holding:
    milli: Counter[str] = field(default_factory=Counter)
    """By type of device, and of all types."""
    ticks: int = 0

    def add(self, want: Want, sign: int = +1) -> None:
        self.milli[want.gpu] += sign * want.milli
        self.milli[ALL_TYPES] += sign * want.milli
        self.ticks += sign * want.ticks

    def copy(self) -> "Holding":
        return Holding(self.milli.copy(), self.ticks)


class Cap(Enum):
    DEVICES = auto()
    LONGEST = auto()
    MONTHLY = auto()


class Breach(NamedTuple):
    holder: Holder
    want: Want
    cap: Cap
    most: int
    """In thousandths of devices, seconds or ticks, as `used` is."""
    used: int = 0
    gpu: str = ALL_TYPES

    @property
    def is_of_devices(self) -> bool:
        return self.cap is Cap.DEVICES
