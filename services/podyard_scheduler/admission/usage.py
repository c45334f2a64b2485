"""What each org and user has used lately, by type of device, and how long jobs have waited."""

import copy
import math

from msgspec import Struct

from podyard.base.units import Instant
from podyard.hardware.catalogue import WHOLE
from podyard.hardware.names import Ask
from podyard.messages.events import JobSubmitted

HALF_LIFE_S = 6 * 3600

Standing = tuple[float, float, float]
"""A user's among those of their org. Less goes first."""


def counts_as_use(job: JobSubmitted) -> bool:
    """Bookings and groups are had by asking first, not by fair shares."""
    return not (job.request.booking or job.request.group or job.instance)


class Use(Struct):
    held_milli: int = 0
    average_milli: float = 0.0
    at: Instant = 0.0
    """When the average was last brought up to date."""

    def average(self, now: Instant) -> float:
        kept: float = 0.5 ** (max(now - self.at, 0) / HALF_LIFE_S)
        return self.held_milli + (self.average_milli - self.held_milli) * kept

    def standing(self) -> Standing:
        """By what is held, and then by the average. All averages near what is held at one rate, so
        time alone never changes this order, and it can be kept sorted."""
        if not (above := self.average_milli - self.held_milli):
            return self.held_milli, 0, 0
        sign = 1 if above > 0 else -1
        return self.held_milli, sign, sign * (math.log2(abs(above)) + self.at / HALF_LIFE_S)


class Usage(Struct):
    uses: dict[str, Use] = {}
    """By `ORG/GPU`, and by `ORG/GPU/USER`."""
    promised_at: dict[str, Instant] = {}
    """When one of the org's jobs last became a head."""
    longest_wait_s: dict[str, float] = {}
    """By type of device."""

    def copy(self) -> "Usage":
        uses = {key: copy.copy(use) for key, use in self.uses.items()}
        return Usage(uses, self.promised_at.copy(), self.longest_wait_s.copy())

    def promise(self, org: str, gpu: str, now: Instant) -> None:
        self.promised_at[f"{org}/{gpu}"] = now

    def last_promise(self, org: str, gpu: str) -> Instant:
        return self.promised_at.get(f"{org}/{gpu}", -math.inf)

    def weight(self, org: str, gpu: str, now: Instant) -> float:
        """What it holds counts at once, or one org would take all that falls free at one moment."""
        use = self.uses.get(f"{org}/{gpu}")
        return use.held_milli + use.average(now) if use else 0

    def standing(self, org: str, user: str, gpu: str) -> Standing:
        use = self.uses.get(f"{org}/{gpu}/{user}")
        return use.standing() if use else (0, 0, 0)

    def begin(self, org: str, user: str, ask: Ask, waited_s: float, now: Instant) -> None:
        self.longest_wait_s[ask.gpu] = max(self.longest_wait_s.get(ask.gpu, 0), waited_s)
        self._hold(org, user, ask, +1, now)

    def end(self, org: str, user: str, ask: Ask, now: Instant) -> None:
        self._hold(org, user, ask, -1, now)

    def _hold(self, org: str, user: str, ask: Ask, sign: int, now: Instant) -> None:
        """A job without devices counts as one device."""
        for key in (f"{org}/{ask.gpu}", f"{org}/{ask.gpu}/{user}"):
            use = self.uses.get(key) or self.uses.setdefault(key, Use())
            use.average_milli, use.at = use.average(now), now
            use.held_milli += sign * (ask.count * ask.milli or WHOLE)
