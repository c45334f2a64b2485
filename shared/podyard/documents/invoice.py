"""An invoice as one printable page that loads nothing."""

from decimal import Decimal
from importlib.resources import files

import jinja2

from podyard.documents.statement import describe
from podyard.messages.accounts import Invoice


def invoice_title(invoice: Invoice) -> str:
    if not invoice.final:
        return "Draft invoice"
    if not (invoice.taxes and invoice.seller and invoice.seller.abn):
        return "Credit note" if invoice.total_ticks < 0 else "Invoice"
    return "Adjustment note" if invoice.total_ticks < 0 else "Tax invoice"


def invoice_html(invoice: Invoice, buyer: str | None = None) -> str:
    """`buyer` is the org's legal name or ABN, to stand beside its name in the yard."""
    source = files(__package__).joinpath("invoice.html").read_text("utf-8")
    pages = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    pages.filters["money"] = lambda amount, places=2: f"{Decimal(amount):,.{places}f}"
    tax = sum(Decimal(each.amount) for each in invoice.taxes)
    return pages.from_string(source).render(
        invoice=invoice,
        title=invoice_title(invoice),
        buyer=buyer,
        describe=describe,
        before_tax=Decimal(invoice.total) - tax,
    )
