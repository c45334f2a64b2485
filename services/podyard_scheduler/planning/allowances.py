"""What a job's org can pay for, and what its quotas let it have.

The devices and the money that a job is sure to get soon are *reserved*, so that the other jobs of
its org cannot break its promise. And a job that has waited long for either *saves* for it: the
others must then leave it enough, or a stream of small jobs would keep a large one out for ever.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from podyard.base.units import YEAR_S, Instant
from podyard_scheduler.admission.credit import Credit
from podyard_scheduler.admission.quota_terms import Breach, Holder, Holding, Want
from podyard_scheduler.admission.quotas import Quotas
from podyard_scheduler.intake.offers import Offer
from podyard_scheduler.placement.host import NEVER
from podyard_scheduler.placement.stock import Obstacle
from podyard_scheduler.planning.policies import DAY_S
from podyard_scheduler.planning.queue import Ticket

_QUOTA_PATIENCE_S = 3600


class _Saver(NamedTuple):
    ticket: Ticket
    want: Want
    by: Instant
    """When all that it waits for will have ended. A job that ends sooner is not in its way."""

    def has_lapsed(self, now: Instant) -> bool:
        """It has had its room for long, so something else keeps it from starting."""
        return now > self.by + _QUOTA_PATIENCE_S

    def bars(self, want: Want) -> bool:
        return want.end > self.by and not self.has_lapsed(want.asked_at)


class _Reservation(NamedTuple):
    ticket: Ticket
    want: Want
    credit_ticks: int
    until: Instant
    """When the job will have ended, if it starts as it is to."""


class Allowances:
    def __init__(self, credit: Callable[[str], Credit], quotas: Quotas | None = None) -> None:
        self._credit, self._quotas = credit, quotas
        self._saving: dict[str, tuple[Ticket, int]] = {}
        """For an org, a job that has waited a day for credit, and what its others must leave."""
        self._savers: dict[Holder, _Saver] = {}
        self._reservations: dict[str, _Reservation] = {}
        self._reserved: defaultdict[Holder, Holding] = defaultdict(Holding)
        self._reserved_ticks = Counter[str]()
        self._promised: set[str] = set()
        """The jobs that have had a reservation. No saver holds them back."""

    def limit_s(self, ticket: Ticket, offer: Offer, now: Instant) -> int | Obstacle:
        """The limit that the job would get on this offer, or what stands against it."""
        if (limit_s := self._covered_s(ticket, offer)) is None:
            return Obstacle.BALANCE
        if breach := self._breach(ticket, offer, limit_s, now):
            self._save_quota(ticket, breach, now)
            return Obstacle.USER_QUOTA if breach.holder.user else Obstacle.ORG_QUOTA
        if self._can_hold(ticket, ticks := offer.price.ticks_for(limit_s)):
            return limit_s
        if ticket.since < now - DAY_S and not ticket.endless:
            self._saving.setdefault(ticket.org, (ticket, ticks))
        return Obstacle.HOLDS

    def may_promise(self, ticket: Ticket, offer: Offer, now: Instant, until: Instant) -> bool:
        """A head counts against its quotas from now on, so beside every booking until it ends."""
        if not self._has_caps(ticket):
            return True
        want = Want.of(offer.ask, 0, now, None)._replace(until=until)
        return self.breach_by(ticket.org, ticket.user, want) is None

    def breach(self, ticket: Ticket, now: Instant) -> Breach | None:
        """The quota that keeps a job from its first offer, if one keeps it from every offer."""
        if ticket.id in self._reservations or not self._has_caps(ticket):
            return None
        breaches = self._breaches(ticket, now)
        return breaches[0] if all(breaches) else None

    def is_at_its_users_quota(self, ticket: Ticket, now: Instant) -> bool:
        """So that nobody else's job could make room for it by ending."""
        return all(each and each.holder.user for each in self._breaches(ticket, now))

    def _breaches(self, ticket: Ticket, now: Instant) -> list[Breach | None]:
        return [
            self._breach(ticket, offer, self._covered_s(ticket, offer) or ticket.length_s, now)
            for offer in ticket.choices.offers
        ]

    def is_ruled_out(self, ticket: Ticket, now: Instant) -> bool:
        assert self._quotas
        wants = (
            _want(ticket, offer, self._covered_s(ticket, offer) or ticket.length_s, now)
            for offer in ticket.choices.offers
        )
        return self._quotas.rules_out(ticket.org, ticket.user, wants) is not None

    def lack_of_credit(self, ticket: Ticket) -> Obstacle | None:
        lack = Obstacle.BALANCE
        for offer in ticket.choices.offers:
            if (limit_s := self._covered_s(ticket, offer)) is not None:
                if self._can_hold(ticket, offer.price.ticks_for(limit_s)):
                    return None
                lack = Obstacle.HOLDS
        return lack

    def breach_by(self, org: str, user: str, want: Want) -> Breach | None:
        """The quota that a booking or an extension would pass."""
        assert self._quotas
        breaches = (
            self._quotas.breach(holder, want, self._reserved_beside(holder, want))
            for holder in self._quotas.caps(org, user)
        )
        return next(filter(None, breaches), None)

    def _reserved_beside(self, holder: Holder, want: Want) -> Holding | None:
        """A job that will be over before a booking begins takes its money, but not its devices."""
        aside = self._reserved.get(holder)
        if aside is None or want.booked_from is None:
            return aside
        aside = aside.copy()
        for ticket, reserved, _, until in self._reservations.values():
            is_its = ticket.has_quotas and holder in Holder.both(ticket.org, ticket.user)
            if is_its and until <= want.booked_from:
                aside.add(reserved._replace(ticks=0), -1)
        return aside

    def reserve(
        self,
        ticket: Ticket,
        offer: Offer,
        limit_s: int,
        now: Instant,
        *,
        with_credit: bool,
        until: Instant = NEVER,
    ) -> None:
        """Credit is set aside only for a job that is about to start."""
        if with_credit or self._has_caps(ticket):
            want = _want(ticket, offer, limit_s, now)
            credit_ticks = want.ticks if with_credit else 0
            self._reservations[ticket.id] = _Reservation(ticket, want, credit_ticks, until)
            self._promised.add(ticket.id)
            self._stop_saving_quota(ticket)
            self._count(ticket, +1)

    def release(self, ticket: Ticket) -> None:
        if ticket.id in self._reservations:
            self._count(ticket, -1)
            del self._reservations[ticket.id]

    @contextmanager
    def without(self, ticket: Ticket) -> Iterator[None]:
        """As if nothing were reserved for this job."""
        is_reserved = ticket.id in self._reservations
        if is_reserved:
            self._count(ticket, -1)
        yield
        if is_reserved:
            self._count(ticket, +1)

    def forget(self, ticket: Ticket) -> None:
        """It has left the queue."""
        self.release(ticket)
        self._promised.discard(ticket.id)
        if self._saving and self._saving.get(ticket.org, (None,))[0] is ticket:
            del self._saving[ticket.org]
        self._stop_saving_quota(ticket)

    def _stop_saving_quota(self, ticket: Ticket) -> None:
        for holder in Holder.both(ticket.org, ticket.user) if self._savers else ():
            if self._savers.get(holder, (None,))[0] is ticket:
                del self._savers[holder]

    def stop_saving(self) -> None:
        """A quota has changed, and may now be less than what is saved for."""
        self._savers.clear()

    def _has_caps(self, ticket: Ticket) -> bool:
        quotas = self._quotas
        return bool(quotas and ticket.has_quotas and quotas.caps(ticket.org, ticket.user))

    def _count(self, ticket: Ticket, sign: int) -> None:
        _, want, ticks, _ = self._reservations[ticket.id]
        self._reserved_ticks[ticket.org] += sign * ticks
        for holder in Holder.both(ticket.org, ticket.user) if ticket.has_quotas else ():
            self._reserved[holder].add(want, sign)

    def _covered_s(self, ticket: Ticket, offer: Offer) -> int | None:
        """A job that names no limit gets what the balance covers."""
        if not offer.price.cents_per_hour:
            return YEAR_S if ticket.endless else ticket.length_s
        limit_s = self._credit(ticket.org).limit_s(offer.price, ticket.asked_s)
        return limit_s and min(limit_s, ticket.length_s)

    def _can_hold(self, ticket: Ticket, ticks: int) -> bool:
        if not ticks:
            return True
        saver, saved_ticks = self._saving.get(ticket.org, (ticket, 0))
        others = self._reserved_ticks[ticket.org] + (0 if saver is ticket else saved_ticks)
        return self._credit(ticket.org).can_hold(ticks + others)

    def _breach(self, ticket: Ticket, offer: Offer, limit_s: int, now: Instant) -> Breach | None:
        quotas = self._quotas
        if not (quotas and ticket.has_quotas and (caps := quotas.caps(ticket.org, ticket.user))):
            return None
        want, is_promised = _want(ticket, offer, limit_s, now), ticket.id in self._promised
        for holder in caps:
            aside, saver = self._reserved.get(holder), self._savers.get(holder)
            if saver and saver.ticket is not ticket and saver.bars(want) and not is_promised:
                aside = aside.copy() if aside else Holding()
                aside.add(saver.want._replace(ticks=0))
            if breach := quotas.breach(holder, want, aside):
                return breach
        return None

    def _save_quota(self, ticket: Ticket, breach: Breach, now: Instant) -> None:
        assert self._quotas
        has_waited = ticket.since < now - _QUOTA_PATIENCE_S and not ticket.endless
        if not (has_waited and breach.is_of_devices):
            return
        if (saver := self._savers.get(breach.holder)) and not saver.has_lapsed(now):
            return
        org, user, want = ticket.org, ticket.user, breach.want
        if self._quotas.rules_out(org, user, [want]) or self.breach_by(
            org, user, want._replace(milli=0)
        ):
            return
        if (by := self._quotas.room_by(breach)) < NEVER:
            self._savers[breach.holder] = _Saver(ticket, breach.want, by)


def _want(ticket: Ticket, offer: Offer, limit_s: int, now: Instant) -> Want:
    ticks = offer.price.ticks_for(limit_s)
    if ticket.endless:
        return Want.of(offer.ask, ticks, now, None)
    return Want.of(offer.ask, ticks, now, limit_s, preemptible=ticket.preemptible)
