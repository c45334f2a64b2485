"""The start that each head is promised, and the room that is kept for it on a stock."""

from collections.abc import Iterator, Mapping, Set
from contextlib import contextmanager

from podyard.base.units import Instant
from podyard.domain.faults import Blame
from podyard_scheduler.placement.host import NEVER
from podyard_scheduler.placement.masks import mask_of
from podyard_scheduler.placement.stock import Obstacle, Promise
from podyard_scheduler.planning.fitting import Fitter
from podyard_scheduler.planning.queue import Head, Ticket

_SOON_S = 0.001
"""A job that has overrun its limit is expected to end within this."""


class Promises:
    """`claimed` is always the stocks that earlier heads want."""

    def __init__(self, heads: Mapping[str, Head], fitter: Fitter) -> None:
        self._heads, self._fitter = heads, fitter
        self._stocks, self._allowances = fitter.stocks, fitter.allowances

    def offer_to(
        self, ticket: Ticket, obstacle: Obstacle, now: Instant, claimed: Set[str]
    ) -> Promise | None:
        if ticket.endless or not obstacle.is_contention:
            return None
        return self._earliest_promise(ticket, now, claimed)

    def _earliest_promise(
        self, ticket: Ticket, now: Instant, claimed: Set[str], soon_s: float = _SOON_S
    ) -> Promise | None:
        """The earliest start that can be promised on a stock that no earlier head wants."""
        best: Promise | None = None
        for offer in ticket.choices.offers:
            stock, limit_s = (
                self._fitter.stock(offer, now),
                self._allowances.limit_s(ticket, offer, now),
            )
            if (
                offer.place in claimed
                or isinstance(stock, Obstacle)
                or isinstance(limit_s, Obstacle)
            ):
                continue
            with Blame(ticket):
                found = stock.earliest(
                    offer.need, offer.gang, now + soon_s, limit_s, exclusion=offer.exclusion
                )
            if not found or found[0] >= min(stock.closes, best.start if best else NEVER):
                continue
            if self._allowances.may_promise(ticket, offer, now, until=found[0] + limit_s):
                start, hosts = found[0], mask_of([host.index for host, _ in found[1].seats])
                best = Promise(offer.place, start, start + limit_s, offer.need, hosts)
        return best

    def keep(self, head: Head, now: Instant, claimed: Set[str]) -> bool:
        """Bring a head's promise up to date. False if none can be given any more."""
        if head.start is not None and head.start > now and head.basis == self._basis(head, claimed):
            return True
        # At the promised instant, jobs that end then may be yet to close. Moving the start even a
        # moment on could push the head's limit into a booking, and lose it the whole window.
        soon_s = 0 if head.start == now else _SOON_S
        self.lift(head)
        if promise := self._earliest_promise(head.ticket, now, claimed, soon_s):
            self.hold(head, promise, now, claimed)
        return promise is not None

    def keep_all(self, now: Instant) -> None:
        claimed: set[str] = set()
        for head in self._heads.values():
            self.keep(head, now, claimed)
            claimed |= head.ticket.choices.places

    def could_keep_all(self, now: Instant) -> bool:
        """Whether each head could still start when it was promised to. This changes nothing."""
        claimed: set[str] = set()
        for head in self._heads.values():
            if head.start is not None:
                with self.setting_aside(head):
                    promise = self._earliest_promise(head.ticket, now, claimed)
                if promise is None or promise.start > max(head.start, now + _SOON_S):
                    return False
            claimed |= head.ticket.choices.places
        return True

    def hold(self, head: Head, promise: Promise, now: Instant, claimed: Set[str]) -> None:
        ticket, limit_s = head.ticket, round(promise.end - promise.start)
        promised = promise.place, promise.need, promise.hosts.bit_count()
        offer = next(o for o in ticket.choices.offers if (o.place, o.need, o.hosts) == promised)
        self._allowances.reserve(ticket, offer, limit_s, now, with_credit=False, until=promise.end)
        self._stocks[promise.place].promise, head.place = promise, promise.place
        head.start, head.basis = promise.start, self._basis(head, claimed)

    def lift(self, head: Head) -> None:
        if head.place and head.place in self._stocks:
            self._stocks[head.place].promise = None
        head.place = head.start = None
        self._allowances.release(head.ticket)

    def _basis(self, head: Head, claimed: Set[str]) -> list[int]:
        places = head.ticket.choices.places - claimed
        return [self._stocks[place].version for place in places if place in self._stocks]

    @contextmanager
    def setting_aside(self, head: Head) -> Iterator[None]:
        """What is kept for a head is no obstacle to the head itself."""
        if (stock := self._stocks.get(head.place or "")) is None:
            yield
            return
        promise, stock.promise = stock.promise, None
        with self._allowances.without(head.ticket):
            yield
        stock.promise = promise
