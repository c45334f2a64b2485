"""Holds credit for every placed attempt, and charges for each closed attempt or stretch, once."""

import sqlite3
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from msgspec import Struct, field

from podyard.base.errors import Code, PodyardError
from podyard.base.money import TICKS_PER_CENT, format_ticks
from podyard.base.units import Instant
from podyard.domain.core import Answer, Core, CoreState, Handler
from podyard.messages import api
from podyard.messages import events as ev
from podyard.messages.accounts import GetUsage, LineKind, Purchase, UsageReport
from podyard.messages.api import Caller, Endpoint
from podyard.messages.facts import LIVE, Grant
from podyard.messages.replies import Balance, Org, Orgs
from podyard.messages.requests import AddCredit, AddUser, Nothing, RemoveUser
from podyard_billing.identity.orgs import Directory
from podyard_billing.ledger.accounts import FUNDING, REVENUE, Ledger
from podyard_billing.ledger.books import Books, tax_paid
from podyard_billing.ledger.months import Calendar
from podyard_billing.ledger.postings import Details, Posting, Postings
from podyard_billing.ledger.sums import Sums
from podyard_billing.ledger.usage import usage_report
from podyard_billing.refunds import Refunds

_MAX_FUNDING_TICKS = 2**62
"""All top-ups together must fit the 64 bits that SQLite and other languages give an integer."""


class Buyer(Struct, array_like=True):
    user: str
    name: str | None
    labels: dict[str, str] = {}
    enclosed: bool = False
    """It runs in a booking or a group, whose own lines count its devices."""


class Bill(Struct):
    """An attempt that is placed and not yet settled."""

    job: str
    org: str
    attempt: int
    purchase: Purchase
    limit_ticks: int
    device_milli: int = 0
    started_at: Instant | None = None
    billed_s: int | None = None
    """Known once it is closed."""
    kind: LineKind = "job"
    closed_s: int = 0
    charged_s: int = 0
    """How far a group's instance owes while it still runs, and how far it has paid."""
    waived: bool = False
    """Billing has failed on its job, and so charges nothing more for it."""

    def ticks_through(self, run_s: int) -> int:
        """What is still to pay for the first `run_s` seconds."""
        return 0 if self.waived else (run_s - self.charged_s) * self.purchase.price.cents_per_hour


class BillingState(CoreState):
    directory: Directory = field(default_factory=Directory)
    ledger: Ledger = field(default_factory=Ledger)
    calendar: Calendar = field(default_factory=Calendar)
    buyers: dict[str, Buyer] = {}
    """Of each job that may yet be placed, for its statement lines."""
    instances: dict[str, None] = {}
    """Those of them that are instances of a group."""
    open_bookings: dict[str, None] = {}
    """Those that have neither stopped nor ended."""
    bills: dict[str, Bill] = {}
    owed: dict[str, None] = {}
    """The bills that await a hold or a charge, in order."""

    version: ClassVar[int] = 3
    by_job: ClassVar[dict[str, type]] = {"buyers": Buyer}


class Billing(Core[BillingState]):
    state_type = BillingState
    ignores = frozenset(
        {
            ev.ChallengeIssued,
            ev.InstancesReset,
            ev.AttemptAdmitted,
            ev.InstanceStood,
            ev.OutputStored,
            ev.AttemptEnded,
            ev.JobCertified,
        }
    )

    def __init__(self, state: BillingState, history: sqlite3.Connection) -> None:
        super().__init__(state, history)
        self.directory, self.ledger = state.directory, state.ledger
        self._postings, self._sums = Postings(history), Sums(history)
        self._books = Books(self._postings, self._sums, state.roster, state.calendar)
        self._refunds = Refunds(
            self.ledger, self._postings, self._books, state.roster, self._is_open
        )

    def apply(self, event: ev.Event, at: Instant) -> None:
        self.state.roster.apply(event)
        if type(event) in _ABOUT_A_BILL:
            assert isinstance(event, ev.AttemptEvent)
            self._apply_to_bill(event, at)
        elif isinstance(event, ev.JobSubmitted):
            request = event.request
            enclosed = bool(request.booking or request.group) and not event.instance
            self.state.buyers[event.job] = Buyer(event.user, request.name, request.labels, enclosed)
            if event.instance:
                self.state.instances[event.job] = None
        elif isinstance(event, ev.JobWithdrawn):
            self._forget(event.job)
        elif isinstance(event, ev.JobFaulted) and event.service == "billing":
            for bill in self.state.bills.values():
                bill.waived |= bill.job == event.job
        elif isinstance(event, ev.CreditAdded):
            self.ledger.post(FUNDING, event.org, event.ticks)
            self._books.post(Posting(event.org, at, "top-up", event.key, event.ticks))
        elif isinstance(event, ev.CreditDebited):
            self.ledger.withdraw(event.org, event.ticks)
            details = Details(reason=event.reason)
            self._books.post(Posting(event.org, at, "debit", event.key, -event.ticks, details))
        elif isinstance(event, ev.ChargeRefunded):
            self._refunds.apply(event, at)
        elif isinstance(event, ev.BookingEvent):
            self._apply_to_booking(event, at)
        elif isinstance(event, ev.OrgAdded | ev.UserAdded | ev.UserRemoved):
            self.directory.apply(event)
        elif isinstance(event, ev.FleetDeclared):
            self.state.calendar.follow(event.fleet.timezone, at)

    def _apply_to_bill(self, event: ev.AttemptEvent, at: Instant) -> None:
        bills, owed, bill_id = self.state.bills, self.state.owed, f"{event.job}/{event.attempt}"
        match event:
            case ev.JobPlaced(grant=grant):
                buyer = self.state.buyers[event.job]
                bought = _purchase(grant, buyer)
                bills[bill_id] = Bill(event.job, event.org, event.attempt, bought, grant.hold_ticks)
                bills[bill_id].device_milli = 0 if buyer.enclosed else _device_milli(grant)
                if event.job in self.state.instances:
                    bills[bill_id].kind = "instance"
                owed[bill_id] = None
            case ev.AttemptStarted() if bill_id in bills:
                bills[bill_id].started_at = at
            case ev.AttemptClosed() if bill_id in bills:
                bills[bill_id].billed_s = event.billed_s
                owed[bill_id] = None
                if event.state not in LIVE:
                    self._forget(event.job)
            case ev.CreditHeld():
                self.ledger.hold(bill_id, event.org, REVENUE, event.ticks)
                owed.pop(bill_id, None)
            case ev.LimitExtended():  # Like a booking, it is within what the scheduler sees free.
                self.ledger.extend(bill_id, event.ticks)
            case ev.CreditRefused():
                owed.pop(bill_id, None)
            case ev.JobCharged():
                owed.pop(bill_id, None)
                bill = bills.pop(bill_id, None)
                if bill and bill_id in self.ledger.holds:
                    self.ledger.settle(bill_id, event.ticks)
                    self._record_charge(bill, bill.billed_s or 0, event.ticks, at)
            case ev.StretchClosed() if bill_id in bills:
                bills[bill_id].closed_s = event.through_s
                owed[bill_id] = None
            case ev.StretchCharged():
                bill = bills[bill_id]
                self.ledger.draw(bill_id, event.ticks)
                self._record_charge(bill, event.through_s, event.ticks, at)
                bill.charged_s = event.through_s
                if bill.billed_s is None:
                    owed.pop(bill_id, None)

    def _forget(self, job: str) -> None:
        self.state.buyers.pop(job, None)
        self.state.instances.pop(job, None)

    def _apply_to_booking(self, event: ev.BookingEvent, at: Instant) -> None:
        """The scheduler books only what its picture of the credit covers, and that errs low."""
        if isinstance(event, ev.BookingMade):
            grant = event.grant
            self.state.open_bookings[event.booking] = None
            self.ledger.post(event.org, REVENUE, grant.hold_ticks)
            billed_s = grant.price.billed_s(grant.limit_s)
            details = Details(
                purchase=_purchase(grant, Buyer(event.user, event.request.name)),
                started_at=event.start,
                billed_s=billed_s,
                device_milli_s=_device_milli(grant) * billed_s,
            )
            self._books.post(
                Posting(event.org, at, "booking", event.booking, -grant.hold_ticks, details)
            )
        if isinstance(event, ev.BookingStopped | ev.BookingRefunded):
            self._refunds.apply(event, at)
        if isinstance(event, ev.BookingStopped | ev.BookingEnded):
            self.state.open_bookings.pop(event.booking, None)

    def _record_charge(self, bill: Bill, through_s: int, ticks: int, at: Instant) -> None:
        """A line for the time from the bill's last charge up to `through_s`."""
        if through_s > bill.charged_s and not bill.waived:
            details = Details(
                attempt=bill.attempt,
                purchase=bill.purchase,
                started_at=bill.started_at and bill.started_at + bill.charged_s,
                billed_s=through_s - bill.charged_s,
                device_milli_s=bill.device_milli * (through_s - bill.charged_s),
            )
            self._books.post(Posting(bill.org, at, bill.kind, bill.job, -ticks, details))

    def _is_open(self, some_id: str) -> bool:
        if some_id in self.state.buyers or some_id in self.state.open_bookings:
            return True
        return any(bill.job == some_id for bill in self.state.bills.values())

    def decide(self, now: Instant) -> Iterator[ev.Event]:
        for bill in [self.state.bills[bill_id] for bill_id in self.state.owed]:
            ref = bill.job, bill.org, bill.attempt
            if bill.billed_s is not None:
                yield ev.JobCharged(*ref, bill.ticks_through(bill.billed_s))
            elif bill.waived:
                continue
            elif bill.closed_s:
                yield ev.StretchCharged(*ref, bill.closed_s, bill.ticks_through(bill.closed_s))
            elif bill.limit_ticks <= self.ledger[bill.org].available:
                yield ev.CreditHeld(*ref, bill.limit_ticks)
            else:
                yield ev.CreditRefused(*ref, bill.limit_ticks)

    def handlers(self) -> Mapping[Endpoint[Any, Any], Handler]:
        return {
            api.BALANCE: lambda caller, *_: self._balance(caller.org),
            api.STATEMENT: self._books.statement,
            api.INVOICE: self._books.invoice,
            api.SPENDING: self._books.spending,
            api.ADD_CREDIT: self.add_credit,
            api.REFUND: self._refunds.refund,
            api.USAGE: self.usage,
            api.LIST_ORGS: self.list_orgs,
            api.ADD_ORG: self.add_org,
            api.ADD_USER: self.add_user,
            api.RENEW_USER: self.renew_user,
            api.REMOVE_USER: self.remove_user,
        }

    def add_credit(self, _: Caller, request: AddCredit, now: Instant) -> Answer[Balance]:
        self.directory.require(request.org)
        ticks = request.cents * TICKS_PER_CENT
        earlier = self._postings.top_up_ticks(request.org, request.key)
        if earlier is None:
            if self.ledger[FUNDING].debits_posted + ticks > _MAX_FUNDING_TICKS:
                raise PodyardError(Code.TOO_LARGE, "That is more credit than a ledger can hold.")
            yield ev.CreditAdded(request.org, ticks, request.key)
        elif earlier != ticks:
            raise PodyardError(
                Code.KEY_CONFLICT,
                f"The key {request.key!r} was used for a top-up of {format_ticks(earlier)}. "
                "Another amount needs another key.",
            )
        return self._balance(request.org)

    def usage(self, _: Caller, request: GetUsage, now: Instant) -> UsageReport:
        month, fleet = self._books.month(request.month, now), self.state.roster.require_fleet()
        return usage_report(self._sums, self.directory.orgs, month, request.by, fleet.currency)

    def list_orgs(self, _: Caller, request: Nothing, now: Instant) -> Orgs:
        return Orgs([self._org(org) for org in sorted(self.directory.orgs)])

    def add_org(self, _: Caller, request: AddUser, now: Instant) -> Answer[Org]:
        self.state.roster.require_fleet()
        yield from self.directory.add_org(request)
        return self._org(request.org)

    def add_user(self, _: Caller, request: AddUser, now: Instant) -> Answer[Org]:
        yield from self.directory.add_user(request)
        return self._org(request.org)

    def renew_user(self, _: Caller, request: AddUser, now: Instant) -> Answer[Org]:
        yield from self.directory.renew_user(request)
        return self._org(request.org)

    def remove_user(self, _: Caller, request: RemoveUser, now: Instant) -> Answer[Org]:
        yield from self.directory.remove_user(request)
        return self._org(request.org)

    def _org(self, org: str) -> Org:
        users = {name: user.role for name, user in self.directory.orgs[org].users.items()}
        ticks, currency = self.ledger[org].balance, self.state.roster.require_fleet().currency
        return Org(org, users, format_ticks(ticks), ticks, currency)

    def _balance(self, org: str) -> Balance:
        fleet, account = self.state.roster.require_fleet(), self.ledger[org]
        return Balance(
            org=org,
            balance=format_ticks(account.balance),
            held=format_ticks(account.debits_pending),
            available=format_ticks(account.available),
            spent=format_ticks(account.spent),
            currency=fleet.currency,
            balance_ticks=account.balance,
            held_ticks=account.debits_pending,
            available_ticks=account.available,
            spent_ticks=account.spent,
            tax=tax_paid(fleet.tax, account.spent) if fleet.tax else None,
        )


def _purchase(grant: Grant, buyer: Buyer) -> Purchase:
    return Purchase(
        gpu=str(grant.ask),
        instance_type=grant.instance_type,
        zone=grant.zone,
        price=grant.price,
        tax=grant.tax,
        user=buyer.user,
        name=buyer.name,
        labels=buyer.labels,
        gpu_type=grant.ask.gpu,
        preemptible=grant.preemptible,
    )


def _device_milli(grant: Grant) -> int:
    return grant.ask.count * grant.ask.milli


_ABOUT_A_BILL = {
    ev.JobPlaced,
    ev.AttemptStarted,
    ev.LimitExtended,
    ev.StretchClosed,
    ev.StretchCharged,
    ev.AttemptClosed,
    ev.CreditHeld,
    ev.CreditRefused,
    ev.JobCharged,
}
