"""The scheduler's picture of an org's credit. Billing has the last word.

A hold counts here from the placement, and a top-up only once it is seen. So the picture errs on the
low side, and billing all but never has to refuse.
"""

from msgspec import Struct

from podyard.base.money import Price, format_cents, format_ticks
from podyard.base.units import format_duration

DEFAULT_LIMIT_S = 3600


class Credit(Struct):
    balance_ticks: int = 0
    held_ticks: int = 0
    refused: bool = False
    """Billing has said no. Asking again before the balance changes would only go round."""

    @property
    def available_ticks(self) -> int:
        return self.balance_ticks - self.held_ticks

    def change(self, balance_ticks: int, held_ticks: int = 0) -> None:
        self.balance_ticks += balance_ticks
        self.held_ticks += held_ticks
        self.refused = False

    def limit_s(self, price: Price, asked_s: int | None) -> int | None:
        """The limit that a job would get, or None if the balance cannot cover it."""
        covered_s = price.seconds_covered(self.balance_ticks, asked_s or DEFAULT_LIMIT_S)
        return covered_s if covered_s >= (asked_s or 1) else None

    def can_hold(self, ticks: int) -> bool:
        return not self.refused and ticks <= self.available_ticks

    def shortfall(self, prices: list[Price], asked_s: int | None, currency: str) -> str | None:
        """Why the balance covers none of the prices, or None if it covers one."""
        if any(self.limit_s(price, asked_s) for price in prices):
            return None
        price = min(prices, key=lambda price: price.ticks_for(asked_s or 0))
        needed_s = asked_s or price.quantum_s
        cost = price.ticks_for(needed_s)
        remedy = "Lower the limit, or ask" if asked_s else "Ask"
        return (
            f"{format_duration(needed_s)} at {format_cents(price.cents_per_hour)} an hour costs "
            f"{currency} {format_ticks(cost)}, and the balance is "
            f"{format_ticks(self.balance_ticks)}: "
            f"short by {format_ticks(cost - self.balance_ticks)}. {remedy} the operator for credit."
        )
