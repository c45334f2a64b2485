"""What stopped a job in the last pass, as a code and a sentence."""

from typing import NamedTuple

from podyard.base.errors import either
from podyard.base.money import format_ticks
from podyard.base.shapes import spell
from podyard.base.units import MIB, format_duration, format_size
from podyard.config.fleet import Fleet
from podyard.hardware.names import NONE
from podyard.messages.events import JobSubmitted
from podyard.messages.reasons import ReasonCode
from podyard_scheduler.admission.credit import Credit
from podyard_scheduler.placement.stock import Obstacle
from podyard_scheduler.planning.queue import Ticket


class Reason(NamedTuple):
    code: ReasonCode
    sentence: str


JUST_SUBMITTED = Reason(ReasonCode.JUST_SUBMITTED, "Just submitted.")
PREEMPTING = Reason(ReasonCode.PREEMPTING, "Waiting for preemptible jobs to give way.")

_CODES = {
    Obstacle.BALANCE: ReasonCode.CREDIT,
    Obstacle.HOLDS: ReasonCode.CREDIT_HELD,
    Obstacle.ORG_QUOTA: ReasonCode.QUOTA,
    Obstacle.USER_QUOTA: ReasonCode.QUOTA,
    Obstacle.DOWN: ReasonCode.HOSTS_DOWN,
    Obstacle.UNABLE: ReasonCode.NO_ABLE_WORKER,
    Obstacle.EARLY: ReasonCode.BOOKING_NOT_BEGUN,
    Obstacle.FULL: ReasonCode.DEVICES,
    Obstacle.SCATTERED: ReasonCode.SCATTERED,
    Obstacle.BOOKED: ReasonCode.BOOKING,
    Obstacle.PROMISED: ReasonCode.AHEAD,
}


def explain(
    obstacle: Obstacle, job: JobSubmitted, ticket: Ticket, credit: Credit, fleet: Fleet
) -> Reason:
    if obstacle == Obstacle.DOWN and (group := job.request.group):
        return Reason(
            ReasonCode.GROUP_INSTANCES,
            f"Waiting for enough instances of the group {group} to be running.",
        )
    sentence = _sentence(obstacle, job, ticket, credit, fleet)
    if obstacle.is_contention and any(offer.exclusion for offer in ticket.choices.offers):
        sentence += f" Only some hosts have a worker with {_ability(job)}."
    return Reason(_CODES[obstacle], sentence)


def _sentence(
    obstacle: Obstacle, job: JobSubmitted, ticket: Ticket, credit: Credit, fleet: Fleet
) -> str:
    request, wanted = job.request, _wanted(job)
    limit = f"its limit of {format_duration(ticket.length_s)}" if not ticket.endless else "it"
    match obstacle:
        case Obstacle.BALANCE:
            short = credit.shortfall(ticket.choices.prices, ticket.asked_s, fleet.currency)
            return f"Waiting for credit. {short or ''}".strip()
        case Obstacle.HOLDS:
            limits = ((p, credit.limit_s(p, ticket.asked_s)) for p in ticket.choices.prices)
            ticks = min(price.ticks_for(limit_s or ticket.length_s) for price, limit_s in limits)
            return (
                f"Waiting for credit: its limit needs {fleet.currency} {format_ticks(ticks)},"
                " which is held for other jobs until they end."
            )
        case Obstacle.ORG_QUOTA | Obstacle.USER_QUOTA:
            return "Waiting on a quota."
        case Obstacle.DOWN:
            hosts = "hosts of its booking" if request.booking else "such hosts"
            return (
                f"Waiting for {wanted}: too many {hosts} are drained, quarantined, "
                "not as the fleet says, or have no worker."
            )
        case Obstacle.UNABLE:
            return (
                f"Waiting for {wanted}: too few of the hosts in service have a worker "
                f"with {_ability(job)}."
            )
        case Obstacle.EARLY:
            return f"Waiting for {request.booking} to begin."
        case Obstacle.FULL:
            return f"Waiting for {wanted} to be free."
        case Obstacle.SCATTERED:
            shape = job.asks[0].shape
            form = f"as a {spell(shape)} slice" if shape else f"within one {request.within}"
            return f"Waiting for {wanted}: enough hosts are free, but not {form}."
        case Obstacle.BOOKED:
            return f"Waiting for {wanted}: on what is free, {limit} would run into a booking."
        case Obstacle.PROMISED:
            if ticket.preemptible:
                return f"Waiting for {wanted} that no job ahead of it is about to take."
            return f"Waiting for {wanted}: on what is free, {limit} would delay a job ahead."


def _ability(job: JobSubmitted) -> str:
    if job.materials and job.materials.mounts:
        return "a sandbox and its volumes"
    return "enough real memory for it" if job.operands else "a sandbox"


def _wanted(job: JobSubmitted) -> str:
    request = job.request
    if job.instance:
        return f"a whole host in {either(job.instance.hosts)}"
    wanted = either("cores" if ask.gpu == NONE else ask for ask in job.asks)
    extras = [
        request.cpu and f"{request.cpu:g} core{'s' * (request.cpu != 1)}",
        request.memory_mib and f"{format_size(request.memory_mib * MIB)} of memory",
    ]
    if any(extras):
        wanted += f" ({' and '.join(extra for extra in extras if extra)})"
    place = request.booking or (request.group and f"the group {request.group}") or request.zone
    return f"{wanted} in {place}" if place else wanted
