"""A quota that stands in the way, in a sentence."""

from podyard.base.errors import Code, PodyardError
from podyard.base.money import format_ticks
from podyard.base.units import format_duration
from podyard.hardware.catalogue import WHOLE
from podyard.messages.quotas import ALL_TYPES
from podyard_scheduler.admission.quota_terms import Breach, Cap


def describe(breach: Breach, currency: str) -> str:
    holder, want = breach.holder, breach.want
    who = holder.user or f"the org {holder.org}"
    if breach.cap is Cap.LONGEST:
        return (
            f"{who} may run for {format_duration(breach.most)} at most, "
            f"and this asks for {format_duration(want.length_s or 0)}."
        )
    if breach.cap is Cap.MONTHLY:
        used = f", of which {format_ticks(breach.used)} is spent or held" * bool(breach.used)
        return (
            f"{who} may spend {currency} {format_ticks(breach.most)} in a month{used}, "
            f"and this could cost {format_ticks(want.ticks)}."
        )
    what = "device" + "s" * (breach.most != WHOLE) if breach.gpu == ALL_TYPES else breach.gpu
    used = f", with {breach.used / WHOLE:g} in use or set aside" * bool(breach.used)
    return (
        f"{who} may have {breach.most // WHOLE} {what} at once{used}, "
        f"and this asks for {want.milli / WHOLE:g}."
    )


def refusal(breach: Breach, currency: str, remedy: str = "Ask for less") -> PodyardError:
    setter = "an admin" if breach.holder.user else "the operator"
    return PodyardError(
        Code.QUOTA_EXCEEDED,
        f"It would pass a quota: {describe(breach, currency)} {remedy}, or ask {setter} for more.",
    )
