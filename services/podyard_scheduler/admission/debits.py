"""The operator takes credit back, but never any that a placed job or a booking counts on."""

import sqlite3
from collections.abc import Mapping
from typing import Any

from podyard.base.errors import Code, PodyardError, suggestion
from podyard.base.money import TICKS_PER_CENT, format_ticks
from podyard.base.units import Instant
from podyard.domain.core import Answer, Handler
from podyard.messages import api
from podyard.messages import events as ev
from podyard.messages.api import Caller, Endpoint
from podyard.messages.corrections import Correction, Debit
from podyard_scheduler.admission.credit import Credit
from podyard_scheduler.stage import Stage, on
from podyard_scheduler.state import SchedulerState


class Debits(Stage):
    def __init__(self, state: SchedulerState, history: sqlite3.Connection) -> None:
        self._state, self._db = state, history
        history.execute(
            "CREATE TABLE IF NOT EXISTS debits"
            " (org, key, ticks, PRIMARY KEY (org, key)) WITHOUT ROWID"
        )

    @on(ev.CreditDebited)
    def _remember_key(self, event: ev.CreditDebited, at: Instant) -> None:
        self._db.execute("INSERT INTO debits VALUES (?, ?, ?)", (event.org, event.key, event.ticks))

    def handlers(self) -> Mapping[Endpoint[Any, Any], Handler]:
        return {api.DEBIT: self._debit}

    def _debit(self, _: Caller, request: Debit, now: Instant) -> Answer[Correction]:
        currency = self._state.roster.require_fleet().currency
        if not request.reason.strip():
            raise PodyardError(Code.BAD_REQUEST, "A debit needs a reason, for the org's statement.")
        if (credit := self._state.credit.get(request.org)) is None:
            hint = suggestion(request.org, self._state.credit)
            raise PodyardError(Code.NOT_FOUND, f"There is no org {request.org!r}.{hint}")
        ticks, balance_ticks = request.cents * TICKS_PER_CENT, credit.balance_ticks
        if not (repeat := self._is_repeat(request, ticks)):
            if ticks > credit.available_ticks:
                raise _shortfall(request.org, credit, ticks, currency)
            balance_ticks -= ticks
            if not request.quote:
                yield ev.CreditDebited(request.org, ticks, request.key, request.reason)
        return Correction(
            org=request.org,
            kind="debit",
            id=request.key,
            repeat=repeat,
            currency=currency,
            amount=format_ticks(ticks),
            amount_ticks=ticks,
            balance=format_ticks(balance_ticks),
            balance_ticks=balance_ticks,
        )

    def _is_repeat(self, request: Debit, ticks: int) -> bool:
        query = "SELECT ticks FROM debits WHERE org = ? AND key = ?"
        earlier = self._db.execute(query, (request.org, request.key)).fetchone()
        if earlier and earlier[0] != ticks:
            raise PodyardError(
                Code.KEY_CONFLICT,
                f"The key {request.key!r} was used for a debit of {format_ticks(earlier[0])}. "
                "Another amount needs another key.",
            )
        return earlier is not None


def _shortfall(org: str, credit: Credit, ticks: int, currency: str) -> PodyardError:
    remedy = "Debit less, or wait until those end." if credit.held_ticks else "Debit less."
    return PodyardError(
        Code.INSUFFICIENT_CREDIT,
        f"A debit of {currency} {format_ticks(ticks)} is more than the "
        f"{format_ticks(credit.available_ticks)} that {org} has free. Its balance is "
        f"{format_ticks(credit.balance_ticks)}, of which {format_ticks(credit.held_ticks)} is "
        f"held for jobs. {remedy}",
    )
