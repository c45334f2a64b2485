"""The client's methods for quotas."""

from collections.abc import Mapping
from typing import Any

from podyard.base.decoding import convert
from podyard.bus.connection import Bus
from podyard.messages import api
from podyard.messages.quotas import GetQuotas, Quotas, SetUserQuota


class QuotaClient:
    _bus: Bus

    async def quotas(self, user: str | None = None) -> Quotas:
        """The caps on the org and on a user, by default this one, and the use of them."""
        return await self._bus.ask(api.QUOTAS, convert({"user": user}, GetQuotas))

    async def set_quota(self, user: str, changes: Mapping[str, Any]) -> Quotas:
        """As an admin, cap a user or `default`, as in `{"devices": {"all": 4}, "longest_s": None}`.

        What is left out stays. None lifts a cap, and "default" gives the user the default one.
        """
        asked = convert({**changes, "user": user}, SetUserQuota)
        return await self._bus.ask(api.SET_USER_QUOTA, asked)
