"""One pass over the queue, in four steps.

1. Each job that preemptible ones have left room for starts.
2. Each head starts if it can. If not, its promise is worked out anew: the first time at which it is
   sure to fit, given the limits of the jobs that run, and the bookings. That time never gets
   later, since nothing may take the room that is kept for it.
3. Where no head wants a stock, jobs start in the policy's order. The first that has to wait for
   devices becomes a head.
4. Other jobs fill the gaps, wherever that keeps every promise and booking.

A head claims all the stocks that it could use, and a later head is promised room only on others. So
a stock has at most one promise on it. In each step, a job that would fit but for preemptible ones
leaves the queue for a *clearing*, and they are told to end.

The planner only decides. Its caller carries out each decision before it asks for the next.
"""

import heapq
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Set
from contextlib import contextmanager

from podyard.base.units import Instant
from podyard_scheduler.intake.offers import Offer
from podyard_scheduler.placement.host import NEVER
from podyard_scheduler.placement.stock import Obstacle, Stock
from podyard_scheduler.placement.victims import may_clear
from podyard_scheduler.planning.clearings import Clearing
from podyard_scheduler.planning.decisions import Decision, Drop, Promised, Start
from podyard_scheduler.planning.fitting import NOWHERE, Fitter, Verdict
from podyard_scheduler.planning.policies import Policy, Rank
from podyard_scheduler.planning.promises import Promises
from podyard_scheduler.planning.queue import Head, Lane, Line, Queue, Team, Ticket

_TRIES = 4
"""Of a team's lanes, so many may fail to become a head in one pass. The rest can fill gaps."""

_Claim = tuple[Rank, Lane, Ticket]


class Planner:
    def __init__(self, queue: Queue, policy: type[Policy], fitter: Fitter) -> None:
        self.queue, self.policy, self.fitter = queue, policy(queue), fitter
        self.stocks: Mapping[str, Stock] = fitter.stocks
        self.promises = Promises(queue.heads, fitter)
        self.clearings: dict[str, Clearing] = {}
        self.shelved: dict[str, Ticket] = {}
        """Jobs that ask for more than a quota that was lowered. They are in nobody's way."""
        self._allowances = fitter.allowances

    def serve(self, now: Instant) -> Iterator[Decision]:
        """A pass, and another for as long as the last has let parked users back."""
        unparked = None
        while unparked != self.queue.unparked:
            unparked = self.queue.unparked
            if self.clearings:
                yield from self._serve_clearings(now)
            if self.queue.heads:
                yield from self._serve_heads(now)
            if self.queue.lines:
                yield from self._lead(now)
            if self.queue.lines and self.policy.backfills:
                yield from self._backfill(now)

    def next_due(self, now: Instant) -> Instant:
        """When preemptible jobs must next be told to leave, or should have left."""
        dues = [clearing.ready_by for clearing in self.clearings.values()]
        for head in self.queue.heads.values():
            stock = self.stocks.get(head.place or "")
            if stock and stock.preemptible and head.start is not None:
                dues.append(head.start - self.fitter.grace_s)
        return min((due for due in dues if due > now), default=NEVER)

    # What the caller does with a decision

    def leave(self, ticket: Ticket) -> None:
        if head := self.queue.heads.get(ticket.id):
            self.promises.lift(head)
        if clearing := self.clearings.pop(ticket.id, None):
            clearing.give_up_its_seats()
        elif not self.shelved.pop(ticket.id, None):
            self.queue.remove(ticket)
        self._allowances.forget(ticket)

    def promise(self, ticket: Ticket, start: Instant | None) -> None:
        if start is None:
            self.leave(ticket)
            self.queue.add(ticket)
            self.queue.unpark(ticket.org, ticket.user)
        elif ticket.id not in self.queue.heads:
            self.queue.promote(ticket)

    @contextmanager
    def amending(self, ticket: Ticket) -> Iterator[None]:
        """A head stays one, and its promise is worked out anew. Any other job finds its lane."""
        if head := self.queue.heads.get(ticket.id):
            self.promises.lift(head)
            yield
        else:
            self.leave(ticket)
            yield
            self.queue.add(ticket)

    def reconsider(self) -> None:
        """A quota has changed."""
        self._allowances.stop_saving()
        self.queue.unpark_all()
        while self.shelved:
            self.queue.add(self.shelved.popitem()[1])
        for head in self.queue.heads.values():
            head.basis = None

    # The four steps

    def _serve_clearings(self, now: Instant) -> Iterator[Decision]:
        for clearing in list(self.clearings.values()):
            ticket = clearing.ticket
            if not clearing.is_in_service:
                yield Promised(ticket, None)
            elif not clearing.is_clear:
                if now >= clearing.ready_by:  # They are storing their checkpoints or outputs.
                    self._keep_clear(clearing.put_off(now + self.fitter.grace_s + 1), now)
                yield from clearing.preemptions()
            else:
                clearing.give_up_its_seats()
                self._allowances.release(ticket)
                yield self.fitter.take_its_seats(clearing, now) or Promised(ticket, None)

    def _serve_heads(self, now: Instant) -> Iterator[Decision]:
        claimed: set[str] = set()
        heads = list(self.queue.heads.values())
        for head in heads:
            ticket = head.ticket
            if self.policy.has_priorities:
                yield from self._give_way(head, now)
            if ticket.id not in self.queue.heads:
                heads.append(next(reversed(self.queue.heads.values())))
                continue
            verdict = self._try_head(head, now, NOWHERE if self.policy.backfills else claimed)
            if not isinstance(verdict, Obstacle):
                yield from self._act_on(verdict, now)
                continue
            head.obstacle = verdict
            if verdict.is_own or not self.promises.keep(head, now, claimed):
                yield Promised(ticket, None)
            elif clearing := self._clear_for(head, now):
                yield from self._act_on(clearing, now)
            else:
                claimed |= ticket.choices.places

    def _give_way(self, head: Head, now: Instant) -> Iterator[Decision]:
        """A job that is put before a head, by its user or the operator, takes over the promise."""
        while rivals := [self.policy.leader(ln, now) for ln in self.queue.lanes_above(head.ticket)]:
            _, rival = min(rivals, key=lambda claim: (-claim[1].priority, claim[0]))
            self.promises.lift(head)
            verdict = self._try(rival, now)
            if not isinstance(verdict, Obstacle):
                yield from self._act_on(verdict, now)
                continue
            self.queue.team_of(rival).obstacle = verdict
            if promise := self.promises.offer_to(rival, verdict, now, self._claimed(but=head)):
                yield Promised(head.ticket, None)
                yield Promised(rival, promise.start)
            return

    def _lead(self, now: Instant) -> Iterator[Decision]:
        claimed = self._claimed()
        teams: list[Team] = []
        wanted: set[str] = set()
        for line in self.queue.lines.values():
            line.obstacle = Obstacle.PROMISED if line.choices.places <= claimed else None
            if line.obstacle is None:
                teams += line.teams.values()
                wanted |= line.choices.places
        tried: set[Lane] = set()
        failures = dict.fromkeys(teams, 0)

        def claim(team: Team) -> _Claim | None:
            if team.line.choices.places <= claimed:
                return None
            for lane in team.lanes() if failures[team] < _TRIES else ():
                if lane not in tried:
                    rank, ticket = self.policy.leader(lane, now)
                    return rank, lane, ticket
            return None

        for lane, ticket in _in_order(teams, claim):
            verdict = self._try(ticket, now, NOWHERE if self.policy.backfills else claimed)
            if not isinstance(verdict, Obstacle):
                yield from self._act_on(verdict, now)
                continue
            if self._shelve_if_ruled_out(ticket, verdict, now):
                continue
            tried.add(lane)
            if verdict is Obstacle.USER_QUOTA:
                self._park_if_at_the_quota(lane, now)
                continue
            team = lane.member.team
            team.obstacle = verdict
            failures[team] += _TRIES if verdict is Obstacle.ORG_QUOTA else 1
            yield from self._put_first_in_line(ticket, verdict, now, claimed)
            if wanted <= claimed:
                break
        for team in teams:
            if team.line.choices.places <= claimed:
                team.line.obstacle = Obstacle.PROMISED

    def _put_first_in_line(
        self, ticket: Ticket, obstacle: Obstacle, now: Instant, claimed: set[str]
    ) -> Iterator[Decision]:
        if promise := self.promises.offer_to(ticket, obstacle, now, claimed):
            yield Promised(ticket, promise.start)
            head = self.queue.heads[ticket.id]
            self.promises.hold(head, promise, now, claimed)
            if clearing := self._clear_for(head, now):
                yield from self._act_on(clearing, now)
            else:
                claimed |= ticket.choices.places

    def _backfill(self, now: Instant) -> Iterator[Decision]:
        if not (lines := self._with_room(self.queue.lines.values(), now)):
            return
        teams = [team for line in lines for team in line.teams.values()]
        # Room only shrinks in this step, so where one job fails, none as long need be tried.
        too_long: dict[Line | Team, tuple[float, Obstacle]] = {}
        past_its_quota: dict[Lane, float] = {}

        def fails(team: Team, ticket: Ticket, obstacle: Obstacle) -> None:
            team.obstacle = obstacle
            sharers = team.line if ticket.asked_s and not obstacle.is_own else team
            gap_s = self.fitter.gap_s(ticket, ticket.length_s)
            too_long[sharers] = gap_s if obstacle.is_contention else ticket.length_s, obstacle

        def claim(team: Team) -> _Claim | None:
            if team.line.obstacle is not None:
                return None
            known = [too_long[each] for each in (team, team.line) if each in too_long]
            under_s, obstacle = min(known, default=(math.inf, None))
            if obstacle is not None:
                team.obstacle = obstacle
            for lane in team.lanes() if team.shortest.length_s < under_s else ():
                if lane.shortest.length_s < (
                    own_s := min(under_s, past_its_quota.get(lane, NEVER))
                ):
                    rank, ticket = self.policy.filler(lane, own_s, now)
                    return rank, lane, ticket
            return None

        for lane, ticket in _in_order(teams, claim, self.policy.best_fillers(teams, now)):
            self.promises.keep_all(now)
            verdict, team = self._try_a_gap(ticket, now), lane.member.team
            if not isinstance(verdict, Obstacle):
                yield from self._act_on(verdict, now)
                if not (lines := self._with_room(lines, now)):
                    return
            elif self._shelve_if_ruled_out(ticket, verdict, now):
                continue
            elif verdict is Obstacle.USER_QUOTA:
                past_its_quota[lane] = ticket.length_s
                self._park_if_at_the_quota(lane, now)
            else:
                fails(team, ticket, verdict)
                # This spares a walk through a long queue of which no job fits.
                if self.fitter.gap_s(ticket, ticket.length_s) > team.shortest.length_s:
                    verdict = self._try_a_gap(team.shortest, now)
                    if not isinstance(verdict, Obstacle) or verdict is Obstacle.USER_QUOTA:
                        continue
                    if not self._shelve_if_ruled_out(team.shortest, verdict, now):
                        fails(team, team.shortest, verdict)

    def _with_room(self, lines: Collection[Line], now: Instant) -> list[Line]:
        for line in lines:
            line.obstacle = self._lacks_room(line, now)
        return [line for line in lines if line.obstacle is None]

    def _lacks_room(self, line: Line, now: Instant) -> Obstacle | None:
        obstacle = Obstacle.DOWN
        for offer in line.choices.offers:
            stock = self.fitter.stock(offer, now)
            if isinstance(stock, Obstacle):
                obstacle = max(obstacle, stock)
            elif self.fitter.has_room(stock, offer) or (
                stock.preemptible and self._may_clear(stock, offer)
            ):
                return None
            else:
                obstacle = Obstacle.FULL
        return obstacle

    def _may_clear(self, stock: Stock, offer: Offer) -> bool:
        return may_clear(stock, offer.need, offer.gang)

    def _shelve_if_ruled_out(self, ticket: Ticket, obstacle: Obstacle, now: Instant) -> bool:
        if is_ruled_out := obstacle.is_quota and self._allowances.is_ruled_out(ticket, now):
            self.leave(ticket)
            self.shelved[ticket.id] = ticket
        return is_ruled_out

    def _park_if_at_the_quota(self, lane: Lane, now: Instant) -> None:
        shortest = min(each.by_length[0] for each in lane.member.lanes)[-1]
        if self._allowances.is_at_its_users_quota(shortest, now):
            self.queue.park(lane.member)

    # Starting now, or once others have left

    def _try(self, ticket: Ticket, now: Instant, avoid: Set[str] = NOWHERE) -> Verdict:
        verdict = self.fitter.start(ticket, now, avoid)
        if isinstance(verdict, Obstacle) and verdict.is_contention:
            return self.fitter.clearing(ticket, now, avoid) or verdict
        return verdict

    def _try_a_gap(self, ticket: Ticket, now: Instant) -> Verdict:
        return self._try(ticket, now)

    def _try_head(self, head: Head, now: Instant, avoid: Set[str]) -> Verdict:
        with self.promises.setting_aside(head):
            return self._try(head.ticket, now, avoid)

    def _clear_for(self, head: Head, now: Instant) -> Clearing | None:
        """Preemptible jobs are told a grace ahead, so that the head starts when it was promised."""
        stock = self.stocks[head.place or ""]
        if not (promise := stock.promise) or not stock.preemptible:
            return None
        if promise.start > now + self.fitter.grace_s:
            return None
        with self.promises.setting_aside(head):
            return self.fitter.clearing(head.ticket, now, promised=promise)

    def _act_on(self, verdict: Start | Drop | Clearing, now: Instant) -> Iterator[Decision]:
        if isinstance(verdict, Clearing):
            self.leave(verdict.ticket)
            self._keep_clear(verdict, now)
            yield from verdict.preemptions()
        else:
            yield verdict

    def _keep_clear(self, clearing: Clearing, now: Instant) -> None:
        ticket = clearing.ticket
        self.clearings[ticket.id] = clearing
        clearing.keep_its_seats()
        self._allowances.release(ticket)
        self._allowances.reserve(ticket, clearing.offer, clearing.limit_s, now, with_credit=True)

    def _claimed(self, but: Head | None = None) -> set[str]:
        heads = (head for head in self.queue.heads.values() if head is not but)
        return {place for head in heads for place in head.ticket.choices.places}


def _in_order(
    teams: list[Team], claim: Callable[[Team], _Claim | None], bounds: list[Rank] | None = None
) -> Iterator[tuple[Lane, Ticket]]:
    """The best claim, again and again, for as long as any team has one.

    With `bounds`, which their claims cannot beat, teams are asked only as their turn nears.
    """
    if bounds is None:
        heap = [(found[0], at) for at, team in enumerate(teams) if (found := claim(team))]
    else:
        heap = [(bound, at) for at, bound in enumerate(bounds)]
    heapq.heapify(heap)
    while heap:
        rank, at = heapq.heappop(heap)
        if not (teams[at].members and (found := claim(teams[at]))):
            continue
        # A start weakens the claims of its org's other teams.
        if not heap or found[0] <= max(rank, heap[0][0]):
            yield found[1], found[2]
        heapq.heappush(heap, (found[0], at))
