"""A statement in the FinOps Foundation's FOCUS 1.2.

Usage rows are without tax. A Tax row and a rounding Adjustment follow them, so that BilledCost adds
up to the invoice exactly, while x_ChargeTicks adds up to the ledger. A top-up only prepays the
usage, and a debit only undoes a top-up, so neither has a row.
"""

from collections import Counter
from collections.abc import Iterator
from datetime import timedelta
from decimal import Decimal

import msgspec

from podyard.base.money import TICKS_PER_UNIT, Tax, format_cents, to_cents
from podyard.base.names import region_of
from podyard.documents.cells import Cell, to_csv
from podyard.documents.statement import describe, labels_json
from podyard.messages.accounts import Line, Purchase, Statement

_COSTS = ("BilledCost", "EffectiveCost", "ListCost", "ContractedCost")
_COLUMNS = (
    *("InvoiceId", "InvoiceIssuerName", "ProviderName", "PublisherName", "BillingAccountId"),
    *("BillingAccountName", "BillingCurrency", "BillingPeriodStart", "BillingPeriodEnd"),
    *("ChargePeriodStart", "ChargePeriodEnd", "ChargeCategory", "ChargeClass", "ChargeFrequency"),
    *("ChargeDescription", *_COSTS, "PricingQuantity", "PricingUnit", "ServiceName"),
    *("ServiceCategory", "ServiceSubcategory", "AvailabilityZone", "ResourceId", "ResourceName"),
    *("Tags", "x_Gpu", "x_InstanceType", "x_User", "x_ChargeTicks"),
    *("ConsumedQuantity", "ConsumedUnit", "RegionId", "RegionName", "ListUnitPrice"),
    *("PricingCategory", "SkuId", "SkuMeter", "SkuPriceId", "SkuPriceDetails", "ResourceType"),
)
_PLACES = Decimal("1e-15")
"""Of a unit price. FOCUS demands that a cost be exactly that times the quantity."""


def focus_csv(statement: Statement) -> str:
    seller = statement.seller.name if statement.seller else "Podyard"
    common: dict[str, Cell] = {
        "InvoiceId": statement.invoice_number if statement.final else None,
        **dict.fromkeys(("InvoiceIssuerName", "ProviderName", "PublisherName"), seller),
        **dict.fromkeys(("BillingAccountId", "BillingAccountName"), statement.org),
        "BillingCurrency": statement.currency,
        **dict.fromkeys(("BillingPeriodStart", "ChargePeriodStart"), statement.start),
        **dict.fromkeys(("BillingPeriodEnd", "ChargePeriodEnd"), statement.end),
        "ChargeFrequency": "Usage-Based",
        "ServiceName": "Podyard",
        "ServiceCategory": "Compute",
        "ServiceSubcategory": "Virtual Machines",
    }
    return to_csv(
        _COLUMNS, (common | row | dict.fromkeys(_COSTS, cost) for cost, row in _rows(statement))
    )


def _rows(statement: Statement) -> Iterator[tuple[Decimal, dict[str, Cell]]]:
    """Each row's cost, and what else sets it apart."""
    charged, listed = Counter[Tax | None](), Decimal(0)
    for line in statement.lines:
        if bought := line.purchase:
            charged[bought.tax] -= line.amount_ticks
            listed += (cost := _unit_price(bought) * _steps(line, bought))
            of_an_earlier_month = line.charged_at and line.charged_at < statement.start
            correction = {"ChargeClass": "Correction" if of_an_earlier_month else None}
            yield cost, _usage(line, bought) | _sku(line, bought) | correction
    for tax, ticks in charged.items():
        if tax:
            listed += (cost := Decimal(tax.cents_in(ticks)).scaleb(-2))
            yield (
                cost,
                {"ChargeCategory": "Tax", "ChargeDescription": f"{tax.name}, {tax.percent}%"},
            )
    if rounding := Decimal(to_cents(charged.total())).scaleb(-2) - listed:
        yield (
            rounding,
            {
                "ChargeCategory": "Adjustment",
                "ChargeFrequency": "One-Time",
                "ChargeDescription": "Rounding of the month's total to a cent",
            },
        )


def _unit_price(bought: Purchase) -> Decimal:
    """Of one second or one minute, without tax."""
    percent = bought.tax.percent if bought.tax else Decimal(0)
    ticks = bought.price.cents_per_hour * bought.price.quantum_s
    return (ticks * 100 / (100 + percent) / TICKS_PER_UNIT).quantize(_PLACES)


def _steps(line: Line, bought: Purchase) -> int:
    steps = line.billed_s // bought.price.quantum_s
    return -steps if line.kind == "refund" else steps


def _sku(line: Line, bought: Purchase) -> dict[str, Cell]:
    """A SKU is a kind of purchase of one size on one machine type. It has an id for each price."""
    kind, price, tax = line.corrects or line.kind, bought.price, bought.tax
    sku = f"{kind}/{bought.instance_type}/{bought.gpu}"
    terms = "preemptible" if bought.preemptible else "standard"
    taxed = f"/{tax.percent}%" if tax else ""
    hourly = format_cents(price.cents_per_hour)
    details = {"InstanceType": bought.instance_type, "x_Preemptible": bought.preemptible}
    return {
        "SkuId": sku,
        "SkuMeter": "Compute Time",
        "SkuPriceId": f"{sku}/{terms}/{hourly}/{price.billed_by}{taxed}",
        "SkuPriceDetails": msgspec.json.encode(details).decode(),
        "PricingCategory": "Dynamic" if bought.preemptible else "Standard",
        "ListUnitPrice": _unit_price(bought),
    }


def _usage(line: Line, bought: Purchase) -> dict[str, Cell]:
    start, region = line.started_at or line.at, region_of(bought.zone)
    return {
        "ChargeCategory": "Usage",
        "ChargeDescription": describe(line.kind, bought.gpu, bought.preemptible, line.corrects),
        "ChargePeriodStart": start,
        "ChargePeriodEnd": start + timedelta(seconds=line.billed_s),
        "ConsumedQuantity": Decimal(str(line.device_s)),
        "ConsumedUnit": "Device-Seconds",
        "RegionId": region,
        "RegionName": region,
        # A column of whole numbers is not a decimal column to the Foundation's validator.
        "PricingQuantity": Decimal(f"{_steps(line, bought)}.0"),
        "PricingUnit": f"{bought.price.billed_by.title()}s",
        "AvailabilityZone": bought.zone,
        "ResourceId": line.id,
        "ResourceName": bought.name,
        "ResourceType": (line.corrects or line.kind).title(),
        "Tags": labels_json(bought.labels),
        "x_Gpu": bought.gpu,
        "x_InstanceType": bought.instance_type,
        "x_User": bought.user,
        "x_ChargeTicks": -line.amount_ticks,
    }
