"""The operator's report of who used what in a month."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from podyard.base.money import format_ticks
from podyard.hardware.catalogue import WHOLE
from podyard.messages.accounts import UsageBy, UsageReport, UsageRow
from podyard_billing.ledger.months import Month
from podyard_billing.ledger.sums import Sums


class _Heading(NamedTuple):
    org: str | None = None
    user: str | None = None
    gpu: str | None = None


def usage_report(
    sums: Sums, orgs: Iterable[str], month: Month, by: UsageBy, currency: str
) -> UsageReport:
    used, charged = Counter[_Heading](), Counter[_Heading]()
    for org in orgs:
        for user, gpu, device_milli_s, ticks in sums.uses(org, *month.span):
            headings = {"org": _Heading(org), "user": _Heading(org, user), "gpu": _Heading(gpu=gpu)}
            used[headings[by]] += device_milli_s
            charged[headings[by]] += ticks
    largest_first = sorted(used, key=lambda each: (-charged[each], -used[each], each))
    return UsageReport(
        month=month.name,
        timezone=month.timezone,
        final=month.final,
        currency=currency,
        by=by,
        rows=[_row(each, used[each], charged[each]) for each in largest_first],
        total=_row(_Heading(), used.total(), charged.total()),
    )


def _row(heading: _Heading, device_milli_s: int, ticks: int) -> UsageRow:
    return UsageRow(
        org=heading.org,
        user=heading.user,
        gpu=heading.gpu,
        device_hours=round(device_milli_s / WHOLE / 3600, 6),
        charge=format_ticks(ticks),
        charge_ticks=ticks,
    )
