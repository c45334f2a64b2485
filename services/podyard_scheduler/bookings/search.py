"""From a request to its window of time, and to devices that are free for all of that."""

import math
from collections.abc import Callable
from zoneinfo import ZoneInfo

from podyard.base.errors import Code, PodyardError, either
from podyard.base.money import Price, format_cents, format_ticks
from podyard.base.times import format_time, parse_time
from podyard.base.units import YEAR_S, Instant, format_duration
from podyard.hardware.names import Ask
from podyard.messages.scheduling import BookingRequest
from podyard_scheduler.budget import Budget, OutOfTime, Stopwatch
from podyard_scheduler.intake.offers import Choices, Demand, Offer
from podyard_scheduler.placement.stock import Fit
from podyard_scheduler.planning.stage import Planning

_SEARCH_S = 0.1
"""The most processor time for finding a free window to suggest."""
_LATE_S = 60
"""A start that is no further past than this means now."""


class Search:
    def __init__(self, planning: Planning, stopwatch: Stopwatch) -> None:
        self._planning, self._stopwatch = planning, stopwatch

    def find(self, choices: Choices, start: Instant, length_s: int) -> tuple[Offer, Fit] | None:
        stocks = self._planning.plan.timeline.stocks
        for tier in choices.tiers:
            fits = [
                (offer, fit)
                for offer in tier
                if (fit := stocks[offer.place].fit_later(offer.need, offer.gang, start, length_s))
            ]
            if fits:
                return min(fits, key=lambda each: each[1].cost)
        return None

    def conflict(
        self, choices: Choices, start: Instant, length_s: int, zone: ZoneInfo
    ) -> PodyardError:
        wanted = either(dict.fromkeys(offer.ask for offer in choices.offers))
        refusal = f"{wanted} is not free for {format_duration(length_s)} from"
        refusal += f" {format_time(start, zone)}."
        try:
            first = self._first_window(choices, start, length_s)
        except OutOfTime:
            return PodyardError(Code.NOT_FREE, f"{refusal} Try a later start, or fewer devices.")
        if first is None:
            remedy = "No later window is either: too many hosts are out of service, or in groups."
        else:
            remedy = (
                f"The earliest free window is from {format_time(first, zone)} "
                f"to {format_time(first + length_s, zone)}."
            )
        return PodyardError(Code.NOT_FREE, f"{refusal} {remedy}")

    def _first_window(self, choices: Choices, after: Instant, length_s: int) -> Instant | None:
        stocks, budget = self._planning.plan.timeline.stocks, Budget(self._stopwatch, _SEARCH_S)
        starts = [
            found[0]
            for offer in choices.offers
            if (
                found := stocks[offer.place].earliest(
                    offer.need, offer.gang, after, length_s, budget
                )
            )
        ]
        if not starts:
            return None
        # A whole minute, which is easy to type, unless the devices are taken again by then.
        minute = math.ceil(min(starts) / 60) * 60
        return minute if self.find(choices, minute, length_s) else math.ceil(min(starts))


def demand_of(org: str, request: BookingRequest, *asks: Ask) -> Demand:
    return Demand(org, asks, request.zone and request.zone.strip().lower(), request.within)


def no_dearer_than(choices: Choices, hourly_cents: int, currency: str) -> Choices:
    least = min(price.cents_per_hour for price in choices.prices)
    if least > hourly_cents:
        raise PodyardError(
            Code.STALE,
            f"This booking now costs {currency} {format_cents(least)} an hour, and not "
            f"{format_cents(hourly_cents)}. Ask for a new quote.",
        )
    return _keeping(choices, lambda price: price.cents_per_hour <= hourly_cents)


def affordable(choices: Choices, length_s: int, available_ticks: int, currency: str) -> Choices:
    cost = min(price.ticks_for(length_s) for price in choices.prices)
    if cost > available_ticks:
        raise PodyardError(
            Code.INSUFFICIENT_CREDIT,
            f"This booking costs {currency} {format_ticks(cost)}, and "
            f"{format_ticks(available_ticks)} is available: short by "
            f"{format_ticks(cost - available_ticks)}. Book less, or ask the operator for credit.",
        )
    return _keeping(choices, lambda price: price.ticks_for(length_s) <= available_ticks)


def _keeping(choices: Choices, will_do: Callable[[Price], bool]) -> Choices:
    tiers = (tuple(offer for offer in tier if will_do(offer.price)) for tier in choices.tiers)
    return Choices(tuple(tiers))


def window_of(request: BookingRequest, now: Instant, zone: ZoneInfo) -> tuple[Instant, int]:
    """The start and the length, in whole seconds."""
    typed = parse_time(request.start, zone, now=now, not_before=now - _LATE_S)
    if typed < now - _LATE_S:
        raise _bad(
            f"{format_time(typed, zone)} is in the past. It is {format_time(now, zone)} in {zone}."
        )
    if typed > now + YEAR_S:
        raise _bad(f"{format_time(typed, zone)} is more than a year away.")
    start = math.floor(max(typed, now))
    if request.for_s:
        return start, request.for_s
    end = math.floor(parse_time(request.end or "", zone, now=now, not_before=start + 1))
    if not 0 < end - start <= YEAR_S:
        raise _bad(
            f"The end, {format_time(end, zone)}, must come after the start, "
            f"{format_time(start, zone)}, and within a year of it."
        )
    return start, end - start


def _bad(message: str) -> PodyardError:
    return PodyardError(Code.BAD_REQUEST, message)
