"""Whether one job could start now, or would once some preemptible ones had left."""

import math
from collections.abc import Mapping, Set

from podyard.base.units import Instant
from podyard.domain.faults import Blame
from podyard_scheduler.intake.offers import Offer
from podyard_scheduler.placement.host import NEVER, PRESENT
from podyard_scheduler.placement.stock import Fit, Obstacle, Promise, Stock
from podyard_scheduler.placement.victims import Wanted, clear
from podyard_scheduler.planning.allowances import Allowances
from podyard_scheduler.planning.clearings import Clearing
from podyard_scheduler.planning.decisions import Drop, Start
from podyard_scheduler.planning.mix import Mix
from podyard_scheduler.planning.queue import Ticket

NOWHERE: frozenset[str] = frozenset()

_WORTH_STARTING_S = 30
"""A preemptible job takes no gap that it is sure to be told to leave sooner than this."""

Verdict = Start | Drop | Clearing | Obstacle


class Fitter:
    def __init__(
        self, stocks: Mapping[str, Stock], mix: Mix, allowances: Allowances, grace_s: float
    ) -> None:
        self.stocks, self.mix, self.allowances, self.grace_s = stocks, mix, allowances, grace_s

    def start(
        self, ticket: Ticket, now: Instant, avoid: Set[str] = NOWHERE
    ) -> Start | Drop | Obstacle:
        obstacle = Obstacle.BALANCE
        for tier in ticket.choices.tiers:
            best: Start | None = None
            for offer in tier:
                with Blame(ticket):
                    start = self._try_offer(ticket, offer, now, avoid)
                if isinstance(start, Obstacle):
                    obstacle = max(obstacle, start)
                elif best is None or start.fit.cost < best.fit.cost:
                    best = start
            if best:
                return best
        return Drop(ticket) if obstacle == Obstacle.BALANCE and not ticket.endless else obstacle

    def clearing(
        self,
        ticket: Ticket,
        now: Instant,
        avoid: Set[str] = NOWHERE,
        promised: Promise | None = None,
    ) -> Clearing | None:
        """None if no preemption would make room, or if room is about to come without one."""
        for tier in ticket.choices.tiers:
            found = []
            for offer in tier:
                if offer.place not in avoid and (not promised or promised.place == offer.place):
                    with Blame(ticket):
                        found.append(self._clear_offer(ticket, offer, now, promised))
            if best := min(filter(None, found), key=lambda c: c.clearance.cost, default=None):
                return best if best.clearance.victims else None
        return None

    def take_its_seats(self, clearing: Clearing, now: Instant) -> Start | None:
        """If they were slow to come free, a promise slips for it. A booking does not."""
        ticket, offer, seats = clearing.ticket, clearing.offer, clearing.clearance.seats
        limit_s, stock = self.allowances.limit_s(ticket, offer, now), self.stock(offer, now)
        if isinstance(limit_s, Obstacle) or stock is not clearing.stock:
            return None
        limit_s = _within(clearing.stock, now, limit_s)
        end = self._end(ticket, clearing.stock, now, limit_s)
        if all(host.room_during(PRESENT, end).has(seat) for host, seat in seats):
            return Start(ticket, offer, Fit((), seats), limit_s)
        return None

    def stock(self, offer: Offer, now: Instant) -> Stock | Obstacle:
        stock = self.stocks.get(offer.place)
        if stock is None or len(stock.hosts) < offer.hosts:
            return Obstacle.DOWN
        if offer.exclusion and not stock.has_able_hosts(offer.hosts, offer.exclusion):
            return Obstacle.UNABLE
        return stock if stock.opens <= now < stock.closes else Obstacle.EARLY

    def has_room(self, stock: Stock, offer: Offer) -> bool:
        return stock.has_room(offer.need, offer.gang, self.mix.packing(offer.partition))

    def _try_offer(
        self, ticket: Ticket, offer: Offer, now: Instant, avoid: Set[str]
    ) -> Start | Obstacle:
        if isinstance(limit_s := self.allowances.limit_s(ticket, offer, now), Obstacle):
            return limit_s
        if isinstance(stock := self.stock(offer, now), Obstacle):
            return stock
        if offer.place in avoid:
            return Obstacle.PROMISED
        limit_s = _within(stock, now, limit_s)
        end, packing = self._end(ticket, stock, now, limit_s), self.mix.packing(offer.partition)
        fit = stock.fit(offer.need, offer.gang, end, packing, offer.exclusion)
        return fit if isinstance(fit, Obstacle) else Start(ticket, offer, fit, limit_s)

    def _clear_offer(
        self, ticket: Ticket, offer: Offer, now: Instant, promised: Promise | None
    ) -> Clearing | None:
        if isinstance(stock := self.stock(offer, now), Obstacle) or not stock.preemptible:
            return None
        if isinstance(limit_s := self.allowances.limit_s(ticket, offer, now), Obstacle):
            return None
        start = promised.start if promised else now
        ready_by = max(start, now + self.grace_s)
        end = self._end(ticket, stock, ready_by, limit_s)
        if not (ticket.preemptible or self.allowances.may_promise(ticket, offer, now, until=end)):
            return None
        passed_since = ticket.queued_at if ticket.preemptible else None
        wanted = Wanted(offer.need, offer.gang, offer.exclusion, start, end, passed_since)
        if (clearance := clear(stock, wanted, promised.hosts if promised else 0)) is None:
            return None
        # The jobs whose limits end at a promised start have a grace as well.
        ready_by = max(ready_by, start + self.grace_s) + 1
        return Clearing(ticket, offer, limit_s, stock, clearance, start, ready_by, end)

    def _end(self, ticket: Ticket, stock: Stock, start: Instant, limit_s: float) -> Instant:
        """Until when it must be in nobody's way."""
        return NEVER if ticket.endless else min(start + self.gap_s(ticket, limit_s), stock.closes)

    def gap_s(self, ticket: Ticket, limit_s: float) -> float:
        """The shortest gap that it would start in."""
        return min(limit_s, self.grace_s + _WORTH_STARTING_S) if ticket.preemptible else limit_s


def _within(stock: Stock, now: Instant, limit_s: int) -> int:
    return math.ceil(stock.closes - now) if now + limit_s > stock.closes else limit_s
