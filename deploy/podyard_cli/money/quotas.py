"""`podyard quota`, `podyard quota set` and `podyard admin quota`."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from typing import Annotated, Any

from cyclopts import App, Parameter

import podyard
from podyard.base.decoding import convert
from podyard.base.errors import Code, PodyardError
from podyard.base.home import Home
from podyard.base.money import parse_cents
from podyard.base.units import format_duration, parse_duration
from podyard.messages.quotas import ALL_TYPES, DEFAULT_USER, Quota, Quotas, SetOrgQuota
from podyard_cli import output
from podyard_cli.options import Json, Org

app = App(name="quota")

_LIFTED, _INHERITED = "none", "default"


@Parameter(name="*", group="Caps")
@dataclass(frozen=True, kw_only=True)
class CapOptions:
    devices: list[str] | None = None
    """`N` devices at once, or `TYPE=N` of one type, as in `h100=8`. May be repeated."""
    longest: str | None = None
    """The longest limit that a job may have: `12h`, `2d`, or minutes."""
    monthly: str | None = None
    """The most that may be spent in a calendar month."""

    def changes(self) -> dict[str, Any]:
        """Those that are given, as the fields of a request."""
        changes: dict[str, Any] = {}
        if self.devices:
            changes["devices"] = _devices(self.devices)
        if self.longest is not None:
            read = partial(parse_duration, bare="m")
            changes["longest_s"] = _cap("--longest", self.longest, read)
        if self.monthly is not None:
            changes["monthly_cents"] = _cap("--monthly", self.monthly, parse_cents)
        return changes


_NO_CHANGE = CapOptions()


@app.default
async def quota(
    *,
    user: Annotated[str | None, Parameter(help="Another user's, in place of your own.")] = None,
    org: Org = None,
    json: Json = False,
) -> None:
    """Show your caps and your org's, and the use of them. An admin also sees every user's."""
    async with podyard.connect(org) as yard:
        _show(await yard.quotas(user), json)


@app.command(name="set")
async def set_quota(
    user: str, /, *, caps: CapOptions = _NO_CHANGE, org: Org = None, json: Json = False
) -> None:
    """As an org's admin, cap one of its users. Nothing that runs is stopped.

    In place of a value, `none` lifts a cap, and `default` gives the user the default one again.

    Example: `podyard quota set default --devices 4 --devices h100=2 --longest 1d --monthly 500`

    Parameters
    ----------
    user
        A user, or `default` for each user who has no such cap of their own.
    """
    changes = caps.changes()
    async with podyard.connect(org) as yard:
        _show(await (yard.set_quota(user, changes) if changes else yard.quotas(user)), json)


async def org_quota(org: str, /, *, caps: CapOptions = _NO_CHANGE, json: Json = False) -> None:
    """Cap an org, or with no cap given, show its caps. Nothing that runs is stopped.

    In place of a value, `none` lifts a cap.

    Example: `podyard admin quota acme --devices 16 --devices h100=8 --longest 2d --monthly 5000`
    """
    from podyard_launcher.admin import operate

    request = convert(caps.changes() | {"org": org}, SetOrgQuota)
    async with operate(Home.locate()) as operator:
        _show(await operator.set_quota(request), json)


def _devices(given: list[str]) -> dict[str, int | str | None]:
    caps: dict[str, int | str | None] = {}
    for item in (part for each in given for part in each.split(",")):
        kind, has_type, count = item.rpartition("=")
        kind = kind.strip().lower() if has_type else ALL_TYPES
        if kind in caps:
            raise PodyardError(Code.BAD_REQUEST, f"--devices gives two caps for {kind!r}.")
        caps[kind] = _cap("--devices", count, _whole_number)
    return caps


def _whole_number(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", text.strip()):
        raise PodyardError(
            Code.BAD_REQUEST, f"{text!r} is not a whole number of devices. Write 8, or h100=8."
        )
    return int(text)


def _cap(flag: str, given: str, read: Callable[[str], int]) -> int | str | None:
    if (word := given.strip().lower()) in (_LIFTED, _INHERITED):
        return None if word == _LIFTED else word
    try:
        return read(given)
    except PodyardError as refusal:
        raise PodyardError(refusal.code, f"{flag}: {refusal} `none` lifts the cap.") from None


def _show(found: Quotas, json: bool) -> None:
    holders = {f"the org {found.org}": found.org_quota}
    if found.user and found.user_quota:
        holders[found.user] = found.user_quota
    holders |= found.others
    if json:
        output.print_json(found)
    else:
        output.show_table(
            ["WHO", "DEVICES IN USE*", "LONGEST LIMIT", f"{found.currency} IN {found.month}*"],
            [_row(holder, quota) for holder, quota in holders.items()],
        )
    for holder, quota in holders.items():
        if _is_past_a_cap(quota):
            output.tell(f"note: {holder} is past a cap. What runs carries on, and new jobs wait.")


def _row(holder: str, quota: Quota) -> list[output.Cell]:
    """The default has caps, and no use of its own."""
    is_default = holder == DEFAULT_USER

    def against(used: str, cap: object) -> str:
        if is_default:
            return "no cap" if cap is None else f"up to {cap}"
        return f"{used} (no cap)" if cap is None else f"{used} of {cap}"

    def devices(kind: str) -> str:
        used = f"{quota.devices_in_use.get(kind, 0):,.3f}".rstrip("0").rstrip(".")
        return against(used, quota.devices.get(kind))

    by_type = [f"{kind}: {devices(kind)}" for kind in sorted(quota.devices) if kind != ALL_TYPES]
    spent = against(_to_the_cent(quota.spent), quota.monthly and _to_the_cent(quota.monthly))
    if Decimal(quota.held):
        spent += f", and {_to_the_cent(quota.held)} held"
    longest = format_duration(quota.longest_s) if quota.longest_s else "no cap"
    return [holder, "; ".join([devices(ALL_TYPES), *by_type]), longest, spent]


def _to_the_cent(amount: str) -> str:
    return f"{Decimal(amount):.2f}"


def _is_past_a_cap(quota: Quota) -> bool:
    if quota.monthly and Decimal(quota.spent) + Decimal(quota.held) > Decimal(quota.monthly):
        return True
    return any(quota.devices_in_use.get(kind, 0) > cap for kind, cap in quota.devices.items())
