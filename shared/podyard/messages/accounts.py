"""Statements, invoices and spending: what is asked of billing's books, and what it answers."""

from collections.abc import Awaitable, Callable
from datetime import date, datetime
from typing import Annotated, Literal

from msgspec import Meta
from msgspec.structs import replace

from podyard.base.money import Price, Tax
from podyard.config.fleet import Seller
from podyard.messages.replies import Reply, TaxPaid
from podyard.messages.tasks import Strict

_Month = Annotated[str, Meta(max_length=32, description="YYYY-MM, in the fleet's time zone.")]

LineKind = Literal["top-up", "job", "booking", "refund", "instance", "debit"]
UsageBy = Literal["org", "user", "gpu"]


class GetStatement(Strict, frozen=True):
    month: _Month | None = None
    """By default this one."""
    after: Annotated[int, Meta(ge=0, le=2**62)] = 0
    """The `next` of the page before."""


class GetInvoice(Strict, frozen=True):
    month: _Month


class GetSpending(Strict, frozen=True):
    step_s: Annotated[int, Meta(ge=1, le=31 * 86400)] = 86400
    steps: Annotated[int, Meta(ge=1, le=400)] = 30


class GetUsage(Strict, frozen=True):
    month: _Month | None = None
    """By default this one."""
    by: UsageBy = "org"


class Purchase(Reply, frozen=True):
    """What a charge paid for."""

    gpu: str
    instance_type: str
    zone: str
    price: Price
    tax: Tax | None
    user: str = ""
    name: str | None = None
    labels: dict[str, str] = {}
    gpu_type: str = ""
    """`gpu` without its count, share or slice."""
    preemptible: bool = False


class Line(Reply, frozen=True, kw_only=True):
    """One posting to an org's account."""

    at: datetime
    kind: LineKind
    id: str
    """A job's, booking's or instance's id, or the key of a top-up or a debit."""
    attempt: int | None
    purchase: Purchase | None
    started_at: datetime | None
    billed_s: int
    amount: str
    """What the balance gained, so a charge is negative."""
    amount_ticks: int
    balance: str
    balance_ticks: int
    device_s: float = 0.0
    """What it adds to the org's use, as devices times seconds. A job in a booking or a group adds
    nothing, as their own lines count those devices."""
    reason: str | None = None
    """Why a debit or a refund was made."""
    corrects: LineKind | None = None
    charged_at: datetime | None = None
    """Of a refund: the kind of the line that it undoes, and when that was posted."""


class Period(Reply, frozen=True, kw_only=True):
    """A month of an org's account, as far as it has gone."""

    org: str
    month: str
    timezone: str
    start: datetime
    end: datetime
    final: bool
    """The month is over, so nothing will be added."""
    invoice_number: str
    seller: Seller | None
    currency: str
    opening: str
    opening_ticks: int
    closing: str
    closing_ticks: int


class Statement(Period, frozen=True, kw_only=True):
    lines: list[Line]
    next: int | None = None


async def whole_statement(
    ask: Callable[[GetStatement], Awaitable[Statement]], month: str | None
) -> Statement:
    """All of a statement's pages as one."""
    page = await ask(GetStatement(month))
    lines = page.lines
    while page.next is not None:
        page = await ask(GetStatement(page.month, page.next))
        lines += page.lines
    return replace(page, lines=lines)


class Item(Reply, frozen=True, kw_only=True):
    """All of a month's charges of one kind, for one thing, at one price."""

    kind: LineKind
    gpu: str
    price: Price
    tax: Tax | None
    count: int
    billed_s: int
    amount: str
    amount_ticks: int
    preemptible: bool = False
    corrects: LineKind | None = None


class Invoice(Period, frozen=True, kw_only=True):
    issued: date
    items: list[Item]
    total: str
    """Tax included, and rounded half up to a cent, once."""
    total_ticks: int
    taxes: list[TaxPaid]
    top_ups: str
    debits: str
    """These two moved the balance, and are no part of the total."""


class Spent(Reply, frozen=True):
    start: datetime
    amount: str
    amount_ticks: int


class Spending(Reply, frozen=True):
    """Charges less refunds in equal steps, oldest first. The last step holds the present."""

    currency: str
    step_s: int
    steps: list[Spent]
    first_month: str = ""
    """That of the account's first line, or else this one. No earlier month has an invoice."""


class UsageRow(Reply, frozen=True, kw_only=True):
    """Of `org`, `user` and `gpu`, it has those that the report is by. A user comes with an org."""

    org: str | None = None
    user: str | None = None
    gpu: str | None = None
    device_hours: float
    charge: str
    """Less refunds."""
    charge_ticks: int


class UsageReport(Reply, frozen=True, kw_only=True):
    """A month of every org's statement, added up. The largest charge comes first."""

    month: str
    timezone: str
    final: bool
    currency: str
    by: UsageBy
    rows: list[UsageRow]
    total: UsageRow
