"""An org's postings as a month's statement, its invoice, and spending over time."""

from collections import Counter
from itertools import pairwise
from typing import Any
from zoneinfo import ZoneInfo

from podyard.base.errors import Code, PodyardError
from podyard.base.money import TICKS_PER_CENT, Tax, format_ticks, to_cents
from podyard.base.units import Instant, to_datetime
from podyard.domain.roster import Roster
from podyard.messages import accounts
from podyard.messages.accounts import Invoice, Line, Spending, Spent, Statement
from podyard.messages.api import Caller
from podyard.messages.replies import TaxPaid
from podyard.messages.requests import PAGE_BYTES
from podyard_billing.ledger.months import Calendar, Month
from podyard_billing.ledger.postings import Posting, Postings
from podyard_billing.ledger.sums import Sums


class Books:
    """A charge belongs to the month in which it was posted, so a month that is over stays as is."""

    def __init__(self, postings: Postings, sums: Sums, roster: Roster, calendar: Calendar) -> None:
        self._calendar = calendar
        self._postings, self._sums, self._roster = postings, sums, roster

    def post(self, posting: Posting) -> None:
        self._sums.add(posting, at=self._postings.add(posting))

    def statement(self, caller: Caller, request: accounts.GetStatement, now: Instant) -> Statement:
        month = self.month(request.month, now)
        period = self._period(caller.org, month)
        lines: list[Line] = []
        room = PAGE_BYTES
        for number, size, line in self._postings.lines(caller.org, *month.span, request.after):
            lines.append(line)
            if (room := room - size) <= 0:
                return Statement(**period, lines=lines, next=number)
        return Statement(**period, lines=lines)

    def invoice(self, caller: Caller, request: accounts.GetInvoice, now: Instant) -> Invoice:
        month = self.month(request.month, now)
        if month.name < (first := self._first_month(caller.org, now)):
            raise PodyardError(
                Code.NOT_FOUND,
                f"There is no invoice for {month.name}: the account of {caller.org} "
                f"begins in {first}.",
            )
        period = self._period(caller.org, month)
        items = self._sums.items(caller.org, *month.span)
        taxed = Counter[Tax]()
        for item in items:
            if item.tax:
                taxed[item.tax] += item.amount_ticks
        total = sum(item.amount_ticks for item in items)
        issued = min(month.end, to_datetime(now)).astimezone(ZoneInfo(month.timezone))
        return Invoice(
            **period,
            issued=issued.date(),
            items=items,
            total=format_ticks(to_cents(total) * TICKS_PER_CENT),
            total_ticks=total,
            taxes=[tax_paid(tax, ticks) for tax, ticks in taxed.items()],
            top_ups=format_ticks(self._sums.ticks_of(caller.org, "top-up", *month.span)),
            debits=format_ticks(-self._sums.ticks_of(caller.org, "debit", *month.span)),
        )

    def spending(self, caller: Caller, request: accounts.GetSpending, now: Instant) -> Spending:
        fleet, step_s = self._roster.require_fleet(), request.step_s
        offset = to_datetime(now).astimezone(ZoneInfo(fleet.timezone)).utcoffset()
        end = now + step_s - (now + (offset.total_seconds() if offset else 0)) % step_s
        edges = [round(end) - step_s * back for back in range(request.steps, -1, -1)]
        spent = [self._postings.totals_before(caller.org, edge)[1] for edge in edges]
        steps = [
            Spent(to_datetime(start), format_ticks(after - before), after - before)
            for start, (before, after) in zip(edges, pairwise(spent), strict=False)
        ]
        return Spending(fleet.currency, step_s, steps, self._first_month(caller.org, now))

    def _first_month(self, org: str, now: Instant) -> str:
        return self.month(None, min(self._postings.first_at(org), now)).name

    def month(self, text: str | None, now: Instant) -> Month:
        self._roster.require_fleet()
        return self._calendar.month(text, now)

    def _period(self, org: str, month: Month) -> dict[str, Any]:
        """The fields of a `Period`."""
        fleet = self._roster.require_fleet()
        opening, closing = (self._postings.totals_before(org, edge)[0] for edge in month.span)
        return {
            "org": org,
            "month": month.name,
            "timezone": month.timezone,
            "start": month.start,
            "end": month.end,
            "final": month.final,
            "invoice_number": f"{org}-{month.name}",
            "seller": fleet.seller,
            "currency": fleet.currency,
            "opening": format_ticks(opening),
            "opening_ticks": opening,
            "closing": format_ticks(closing),
            "closing_ticks": closing,
        }


def tax_paid(tax: Tax, ticks: int) -> TaxPaid:
    return TaxPaid(tax.name, str(tax.percent), format_ticks(tax.cents_in(ticks) * TICKS_PER_CENT))
