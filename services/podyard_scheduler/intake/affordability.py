"""A job that its org could never pay for, or that a quota rules out, is refused at once."""

from podyard.base.errors import Code, PodyardError
from podyard.base.units import Instant
from podyard.messages.events import JobSubmitted
from podyard_scheduler.admission import quota_words
from podyard_scheduler.admission.credit import DEFAULT_LIMIT_S
from podyard_scheduler.admission.quota_terms import Want
from podyard_scheduler.admission.quotas import Quotas
from podyard_scheduler.intake.offers import Choices
from podyard_scheduler.state import SchedulerState, allotment_name


def check_affordable(
    state: SchedulerState,
    quotas: Quotas,
    job: JobSubmitted,
    choices: Choices,
    asked_s: int | None,
    now: Instant,
) -> None:
    currency, credit = state.roster.require_fleet().currency, state.credit[job.org]
    if short := credit.shortfall(choices.prices, asked_s, currency):
        raise PodyardError(Code.INSUFFICIENT_CREDIT, short)
    if allotment_name(job) or not quotas.caps(job.org, job.user):
        return
    limit_s = asked_s or min(DEFAULT_LIMIT_S, quotas.longest_s(job.org, job.user))
    preemptible = job.request.preemptible
    wants = (
        Want.of(offer.ask, offer.price.ticks_for(limit_s), now, limit_s, preemptible=preemptible)
        for offer in choices.offers
    )
    if breach := quotas.rules_out(job.org, job.user, wants):
        remedy = "Ask for fewer, make it preemptible" if breach.is_of_devices else "Lower its limit"
        raise quota_words.refusal(breach, currency, remedy)
