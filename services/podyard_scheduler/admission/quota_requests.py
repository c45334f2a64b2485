"""Setting quotas, and showing them."""

from collections.abc import Mapping
from typing import Any, TypeVar

from msgspec import UNSET, UnsetType

from podyard.base.errors import Code, PodyardError, either, suggestion
from podyard.base.money import format_cents, format_ticks
from podyard.base.units import Instant
from podyard.domain.core import Answer, Handler
from podyard.hardware.catalogue import WHOLE
from podyard.hardware.names import ANY, NONE
from podyard.hardware.tpu import GENERATIONS
from podyard.messages import api, quotas
from podyard.messages import events as ev
from podyard.messages.api import Caller, Endpoint
from podyard.messages.quotas import ALL_TYPES, DEFAULT_USER, Caps
from podyard_scheduler.admission.quota_terms import Holder
from podyard_scheduler.admission.quotas import Quotas
from podyard_scheduler.intake.checks import read_gpus
from podyard_scheduler.stage import Stage, on
from podyard_scheduler.state import SchedulerState

T = TypeVar("T")
_Changes = quotas.SetOrgQuota | quotas.SetUserQuota


class QuotaRequests(Stage):
    def __init__(self, state: SchedulerState, quotas: Quotas) -> None:
        self._state, self._quotas = state, quotas

    @on(ev.OrgAdded)
    def _add_org(self, event: ev.OrgAdded, at: Instant) -> None:
        self._state.users.setdefault(event.org, set())

    @on(ev.UserAdded)
    def _add_user(self, event: ev.UserAdded, at: Instant) -> None:
        self._state.users.setdefault(event.org, set()).add(event.user)

    @on(ev.UserRemoved)
    def _remove_user(self, event: ev.UserRemoved, at: Instant) -> None:
        self._state.users.get(event.org, set()).discard(event.user)

    def handlers(self) -> Mapping[Endpoint[Any, Any], Handler]:
        return {
            api.QUOTAS: self._get,
            api.SET_USER_QUOTA: self._cap_a_user,
            api.SET_ORG_QUOTA: self._cap_an_org,
        }

    def _get(self, caller: Caller, request: quotas.GetQuotas, now: Instant) -> quotas.Quotas:
        if request.user not in (None, caller.user):
            self._require_user(caller.org, request.user)
        return self._view(caller, caller.org, request.user or caller.user, now)

    def _cap_a_user(
        self, caller: Caller, request: quotas.SetUserQuota, now: Instant
    ) -> Answer[quotas.Quotas]:
        if request.user not in self._state.quotas.get(caller.org, ()) or not request.user:
            self._require_user(caller.org, request.user)
        yield from self._set(caller, Holder(caller.org, request.user), request)
        return self._view(caller, caller.org, request.user, now)

    def _cap_an_org(
        self, caller: Caller, request: quotas.SetOrgQuota, now: Instant
    ) -> Answer[quotas.Quotas]:
        if request.org not in self._state.users:
            hint = suggestion(request.org, self._state.users)
            raise PodyardError(Code.NOT_FOUND, f"There is no org {request.org!r}.{hint}")
        yield from self._set(caller, Holder(request.org), request)
        return self._view(caller, request.org, None, now)

    def _require_user(self, org: str, user: str) -> None:
        known = self._state.users.get(org, set()) | {DEFAULT_USER}
        if user not in known:
            hint = suggestion(user, sorted(known))
            raise PodyardError(Code.NOT_FOUND, f"{org} has no user {user!r}.{hint}")

    def _set(self, caller: Caller, holder: Holder, changes: _Changes) -> Answer[None]:
        old = self._state.quotas.get(holder.org, {}).get(holder.user, Caps())
        has_a_default = holder.user not in ("", DEFAULT_USER)

        def changed(
            cap: T | UnsetType | None, to: T | str | UnsetType | None
        ) -> T | UnsetType | None:
            if to is UNSET:
                return cap
            return UNSET if isinstance(to, str) or (to is None and not has_a_default) else to

        devices: dict[str, int | UnsetType | None] = dict(old.devices)
        for name, most in changes.devices.items():
            devices[self._type(name, old)] = changed(UNSET, most)
        new = Caps(
            devices={gpu: most for gpu, most in devices.items() if most is not UNSET},
            longest_s=changed(old.longest_s, changes.longest_s),
            monthly_cents=changed(old.monthly_cents, changes.monthly_cents),
        )
        if new != old:
            yield ev.QuotaSet(holder.org, holder.user, new, caller.user)

    def _type(self, name: str, old: Caps) -> str:
        """A cap on a type that the fleet lacks would silently cap nothing."""
        fleet, name = self._state.roster.require_fleet(), name.strip().lower()
        if name == ALL_TYPES or name in old.devices or name in fleet.gpus:
            return name
        ask = read_gpus(name, fleet)[0]
        is_plain = ask.count == 1 and ask.milli == WHOLE and ask.gpu not in GENERATIONS
        if not is_plain or ask.gpu in (ANY, NONE) or ask.gpu not in fleet.gpus:
            raise PodyardError(
                Code.UNKNOWN_GPU,
                f"{name!r} is not a type of device in this fleet, which has "
                f"{either(sorted(fleet.gpus)) or 'none'}. Leave the type out to cap all together.",
            )
        return ask.gpu

    def _view(self, caller: Caller, org: str, user: str | None, now: Instant) -> quotas.Quotas:
        others = sorted(self._quotas.users(org) | {DEFAULT_USER}) if caller.role == "admin" else []
        return quotas.Quotas(
            org=org,
            user=user,
            month=self._quotas.month(now).name,
            currency=self._state.roster.require_fleet().currency,
            org_quota=self._quota(Holder(org), now),
            user_quota=self._quota(Holder(org, user), now) if user else None,
            others={each: self._quota(Holder(org, each), now) for each in others},
        )

    def _quota(self, holder: Holder, now: Instant) -> quotas.Quota:
        limits, in_use = self._quotas.limits(holder), self._quotas.milli_in_use(holder, now)
        return quotas.Quota(
            devices=limits.devices,
            longest_s=limits.longest_s,
            monthly=None if limits.monthly_cents is None else format_cents(limits.monthly_cents),
            devices_in_use={gpu: milli / WHOLE for gpu, milli in sorted(in_use.items())},
            spent=format_ticks(self._quotas.spent_ticks(holder, now)),
            held=format_ticks(self._quotas.held_ticks(holder)),
        )
