"""How the operator puts money right: what is asked, and what is answered."""

from typing import Annotated, Literal

from msgspec import Meta

from podyard.messages.replies import Reply
from podyard.messages.tasks import Strict

_Text = Annotated[str, Meta(min_length=1, max_length=255)]
_Key = Annotated[_Text, Meta(description="The same key and request act only once.")]
_Quote = Annotated[bool, Meta(description="Only say what would be done.")]


class Debit(Strict, frozen=True):
    org: _Text
    cents: Annotated[int, Meta(ge=1, le=10**12)]
    reason: _Text
    key: _Key
    quote: _Quote = False


class Refund(Strict, frozen=True):
    id: _Text
    """Of a job or a booking, or a start of one that no other has."""
    key: _Key
    reason: _Text | None = None
    quote: _Quote = False


class Correction(Reply, frozen=True, kw_only=True):
    org: str
    kind: Literal["debit", "refund"]
    id: str
    """A debit's key, or the id of what is refunded."""
    repeat: bool
    """An earlier request with this key has done it, so this one changes nothing."""
    currency: str
    amount: str
    amount_ticks: int
    """Positive, for either kind."""
    balance: str
    balance_ticks: int
    """Afterwards."""
