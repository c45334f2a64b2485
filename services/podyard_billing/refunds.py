"""Refunds: which charges the operator's request gives back, and each refund's statement line.

The scheduler refunds a booking's unserved time as it stops or ends. The operator may refund only
what is over, so the two can never give back the same money.
"""

from collections import Counter
from collections.abc import Callable

from msgspec.structs import replace

from podyard.base.errors import Code, PodyardError
from podyard.base.indexes import split_task_id, task_id
from podyard.base.money import format_ticks
from podyard.base.units import Instant
from podyard.domain.core import Answer
from podyard.domain.roster import Roster
from podyard.messages import events as ev
from podyard.messages.api import Caller
from podyard.messages.corrections import Correction, Refund
from podyard.messages.scheduling import BOOKING_PREFIX
from podyard_billing.ledger.accounts import Ledger
from podyard_billing.ledger.books import Books
from podyard_billing.ledger.postings import Posting, Postings

_SHORTEST_START = 3
_MAX_JOBS = 2000
"""A refund is one entry of the journal."""


class Refunds:
    def __init__(
        self,
        ledger: Ledger,
        postings: Postings,
        books: Books,
        roster: Roster,
        is_open: Callable[[str], bool],
    ) -> None:
        """`is_open` tells whether a job or a booking may yet be charged or refunded of itself."""
        self._ledger, self._postings, self._books = ledger, postings, books
        self._roster, self._is_open = roster, is_open

    def apply(
        self, event: ev.ChargeRefunded | ev.BookingRefunded | ev.BookingStopped, at: Instant
    ) -> None:
        if isinstance(event, ev.ChargeRefunded):
            self._post_operators(event, at)
        elif isinstance(event, ev.BookingRefunded):
            self._post_unserved(event.booking, event.ticks, event.refunded_s, event.reason, at)
        elif event.refund_ticks:
            self._post_unserved(event.booking, event.refund_ticks, None, event.reason, at)

    def _post_unserved(
        self, booking: str, ticks: int, refunded_s: int | None, reason: str, at: Instant
    ) -> None:
        """The org did not have the devices, so they leave its use too."""
        charge = self._postings.about(booking)[0]
        paid = charge.details
        refunded_s = refunded_s or _seconds_in(ticks, charge)
        details = replace(
            paid,
            started_at=paid.started_at and paid.started_at + paid.billed_s - refunded_s,
            billed_s=refunded_s,
            device_milli_s=-(paid.device_milli_s // paid.billed_s) * refunded_s,
            reason=reason,
        )
        self._post(replace(charge, details=details), ticks, at)

    def _post_operators(self, event: ev.ChargeRefunded, at: Instant) -> None:
        """The org has had the devices, so its use stays."""
        charges = (
            each
            for each in self._postings.about(event.id)
            if each.ticks < 0 and each.details.attempt == event.attempt
        )
        charge = min(charges, key=lambda each: abs(each.at - event.charged_at))
        details = replace(
            charge.details,
            billed_s=_seconds_in(event.ticks, charge),
            device_milli_s=0,
            reason=event.reason,
            refund_key=event.key,
        )
        self._post(replace(charge, details=details), event.ticks, at)

    def _post(self, charge: Posting, ticks: int, at: Instant) -> None:
        self._ledger.refund(charge.org, ticks)
        details = replace(charge.details, corrects=charge.kind, charged_at=charge.at)
        self._books.post(Posting(charge.org, at, "refund", charge.id, ticks, details))

    def refund(self, _: Caller, request: Refund, now: Instant) -> Answer[Correction]:
        fleet, some_id = self._roster.require_fleet(), self._identify(request.id)
        charged = self._charges(some_id, request.id)
        org = charged[0][0].org
        balance_ticks = self._ledger[org].balance
        refunds = [each for postings in charged for each in postings if each.details.refund_key]
        earlier = [each for each in refunds if each.details.refund_key == request.key]
        left = [postings for postings in charged if not any(p.details.refund_key for p in postings)]
        if earlier:
            ticks = sum(each.ticks for each in earlier)
        elif not left:
            amount = format_ticks(sum(each.ticks for each in refunds))
            raise PodyardError(
                Code.ALREADY_EXISTS,
                f"{some_id} has been refunded already: {fleet.currency} {amount}.",
            )
        else:
            events = [e for postings in left for e in _give_back(postings, request, self._books)]
            if not events:
                why = "has been refunded in full" if left[0][0].ticks else "was charged nothing"
                raise PodyardError(Code.REFUSED, f"{some_id} {why}, so there is nothing to refund.")
            ticks = sum(event.ticks for event in events)
            balance_ticks += ticks
            if not request.quote:
                yield from events
        return Correction(
            org=org,
            kind="refund",
            id=some_id,
            repeat=bool(earlier),
            currency=fleet.currency,
            amount=format_ticks(ticks),
            amount_ticks=ticks,
            balance=format_ticks(balance_ticks),
            balance_ticks=balance_ticks,
        )

    def _identify(self, given: str) -> str:
        """An index is never the start of another."""
        if parts := split_task_id(given):
            return task_id(self._identify(parts[0]), parts[1])
        starts = [given, f"job-{given}", f"{BOOKING_PREFIX}{given}"]
        if len(given.rpartition("-")[2]) < _SHORTEST_START:
            starts = []
        found = [each for start in starts for each in self._postings.ids_beginning_with(start, 3)]
        if len(found) > 1 and given not in found:
            raise PodyardError(
                Code.BAD_REQUEST,
                f"{given!r} is the start of several ids, such as {found[0]} and {found[1]}. "
                "Give more of it.",
            )
        return found[0] if len(found) == 1 else given

    def _charges(self, some_id: str, given: str) -> list[list[Posting]]:
        """The postings of a job or a booking, or of each job of an array."""
        if self._is_open(some_id):
            raise PodyardError(
                Code.IN_USE,
                f"{some_id} has not ended, so its charge is not final. Wait, or stop it first.",
            )
        if len(jobs := self._postings.jobs_of(some_id, _MAX_JOBS + 1)) > _MAX_JOBS:
            raise PodyardError(
                Code.TOO_LARGE,
                f"An array of up to {_MAX_JOBS:,} charged jobs can be refunded whole, and "
                f"{some_id} has more. Give its org the array's charge with `podyard admin credit`.",
            )
        if not (charged := [*filter(None, map(self._postings.about, jobs or [some_id]))]):
            raise PodyardError(
                Code.NOT_FOUND,
                f"No job or booking {given!r} has been charged. "
                "`podyard statement --org ORG` lists an org's charges.",
            )
        return charged


def _give_back(postings: list[Posting], request: Refund, books: Books) -> list[ev.ChargeRefunded]:
    """One event for each attempt and month, since a group's instance is charged every hour."""
    firsts: dict[tuple[int | None, str], Posting] = {}
    paid_ticks = Counter[tuple[int | None, str]]()
    for posting in postings:
        month = books.month(None, posting.details.charged_at or posting.at)
        part = posting.details.attempt, month.name
        firsts.setdefault(part, posting)
        paid_ticks[part] -= posting.ticks
    return [
        ev.ChargeRefunded(
            org=first.org,
            user=first.details.purchase.user,
            ticks=paid_ticks[part],
            charged_at=first.at,
            id=first.id,
            attempt=first.details.attempt,
            key=request.key,
            reason=request.reason,
        )
        for part, first in firsts.items()
        if paid_ticks[part] and first.details.purchase
    ]


def _seconds_in(ticks: int, charge: Posting) -> int:
    """How much of what the charge paid for costs `ticks`."""
    return ticks * charge.details.billed_s // -charge.ticks
