"""Caps on what an org, or one of its users, may have."""

from typing import Annotated, Literal

from msgspec import UNSET, Meta, UnsetType

from podyard.base.units import YEAR_S
from podyard.messages.facts import Fact
from podyard.messages.replies import Reply
from podyard.messages.tasks import Strict

ALL_TYPES = "all"
"""In the place of a type of device: every type together."""
DEFAULT_USER = "default"
"""In the place of a user: each user who has no such cap of their own."""

_Text = Annotated[str, Meta(max_length=255)]
_Inherit = Literal["default"]


class Caps(Fact, frozen=True):
    """What has been set for one holder. A cap of None is lifted, whatever the default is."""

    devices: dict[str, int | None] = {}
    longest_s: int | UnsetType | None = UNSET
    monthly_cents: int | UnsetType | None = UNSET


class _Changes(Strict, frozen=True, kw_only=True):
    """What is left out stays. Null lifts a cap, and "default" gives a user the default one."""

    devices: Annotated[
        dict[_Text, Annotated[int, Meta(ge=0, le=10**9)] | _Inherit | None], Meta(max_length=100)
    ] = {}
    """By type, or `all`."""
    longest_s: Annotated[int, Meta(ge=1, le=YEAR_S)] | _Inherit | UnsetType | None = UNSET
    monthly_cents: Annotated[int, Meta(ge=0, le=10**12)] | _Inherit | UnsetType | None = UNSET


class SetOrgQuota(_Changes, frozen=True, kw_only=True):
    org: _Text


class SetUserQuota(_Changes, frozen=True, kw_only=True):
    user: _Text


class GetQuotas(Strict, frozen=True):
    user: _Text | None = None
    """By default, the asker."""


class Quota(Reply, frozen=True, kw_only=True):
    """The caps that are in force, and the use of them."""

    devices: dict[str, int]
    longest_s: int | None
    monthly: str | None
    devices_in_use: dict[str, float]
    """By jobs, groups and bookings that have begun. Preemptible jobs do not count."""
    spent: str
    """In this month."""
    held: str
    """For the limits of running jobs. It counts against `monthly` until they end."""


class Quotas(Reply, frozen=True, kw_only=True):
    org: str
    user: str | None
    """None in a reply to the operator."""
    month: str
    currency: str
    org_quota: Quota
    user_quota: Quota | None
    others: dict[str, Quota] = {}
    """For an admin or the operator: `default`, and every user with caps of their own or any use."""
