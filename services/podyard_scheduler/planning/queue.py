"""The jobs that wait, arranged so that a pass looks at a few of them however many there are.

    line       the jobs with the same choices
      team     those of one org
        member   those of one user, kept in the order of the users' standing
          lane     those of one priority, which differ only in their age and their limit

A *head* has left its lane, and holds a promise. A member who is at a quota is *parked*, out of the
team's order, until something happens that could change that.
"""

from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from podyard.base.units import Instant
from podyard_scheduler.admission.usage import Usage
from podyard_scheduler.intake.offers import Choices
from podyard_scheduler.placement.stock import Obstacle

MAX_TEAMS = 2500
"""For each org."""
BUMPED = 10**7
"""Priorities from here up are the operator's. Such jobs stand in teams of their own."""


@dataclass(eq=False, slots=True)
class Ticket:
    """What the planner knows of a queued job."""

    id: str
    org: str
    user: str
    number: int
    since: Instant
    queued_at: Instant
    """Later than `since`, if it has run before."""
    choices: Choices
    gpu: str
    """Its first choice, as it was asked for."""
    priority: float
    asked_s: int | None
    length_s: int
    """The longest limit that it could get."""
    endless: bool = False
    """A group's instance, which is planned as if it never ended."""
    preemptible: bool = False
    has_quotas: bool = True
    """Those of a booking or a group have been counted with that."""

    def ask_for(self, asked_s: int | None, length_s: int) -> None:
        """Only while it is in no lane."""
        self.asked_s, self.length_s = asked_s, length_s

    @property
    def milli_s(self) -> int:
        """Its limit times its thousandths of devices."""
        ask = self.choices.offers[0].ask
        return ask.count * ask.milli * self.length_s


Due = tuple[Instant, int, Ticket]
_ByLength = list[tuple[int, int, Ticket]]


@dataclass(eq=False, slots=True)
class Lane:
    member: "Member"
    priority: float
    by_age: list[tuple[int, Ticket]] = field(default_factory=list)
    by_length: _ByLength = field(default_factory=list)
    first_due: tuple[float, Due] | None = None
    """What the policy last found, with the patience that it went by, until a job comes or goes."""

    @property
    def oldest(self) -> Ticket:
        return self.by_age[0][-1]

    @property
    def shortest(self) -> Ticket:
        return self.by_length[0][-1]

    @property
    def longest(self) -> Ticket:
        return self.by_length[-1][-1]


@dataclass(eq=False, slots=True)
class Member:
    team: "Team"
    user: str
    lanes: list[Lane] = field(default_factory=list)
    """The highest priority first."""
    rank: tuple[float, ...] | None = None
    """By which the team has it in order. None while it is parked."""


@dataclass(eq=False, slots=True)
class Team:
    line: "Line"
    org: str
    bumped: bool
    members: dict[str, Member] = field(default_factory=dict)
    in_order: list[tuple[tuple[float, ...], Member]] = field(default_factory=list)
    by_length: _ByLength = field(default_factory=list)
    obstacle: Obstacle | None = None
    """What stopped the last of its jobs that was tried."""

    @property
    def shortest(self) -> Ticket:
        return self.by_length[0][-1]

    def lanes(self) -> Iterator[Lane]:
        for _, member in self.in_order:
            yield from member.lanes


@dataclass(eq=False, slots=True)
class Line:
    choices: Choices
    teams: dict[tuple[str, bool], Team] = field(default_factory=dict)
    obstacle: Obstacle | None = None
    """What stopped all its teams at once, in the last pass."""


@dataclass(eq=False, slots=True)
class Head:
    ticket: Ticket
    obstacle: Obstacle | None = None
    place: str | None = None
    start: Instant | None = None
    """The stock that keeps room for it, and from when."""
    basis: object = None
    """What that was worked out from."""


@dataclass(slots=True)
class _User:
    arrival: int
    members: dict[Member, None] = field(default_factory=dict)
    ranks: dict[str, tuple[float, ...]] = field(default_factory=dict)
    """By type of device, until their use changes."""


class Queue:
    def __init__(self, usage: Usage) -> None:
        self.usage = usage
        self.lines: dict[Choices, Line] = {}
        self.heads: dict[str, Head] = {}
        """In the order of their promises."""
        self.arrival: dict[str, int] = {}
        """For each org with jobs in lanes, the number of the first of them to come."""
        self.unparked = 0
        """Counts the members that have come back into their teams' order."""
        self.backlog_milli_s = Counter[str]()
        """The work of the jobs in lanes, by type of device."""
        self._teams = Counter[str]()
        self._users: dict[tuple[str, str], _User] = {}
        self._bumped: dict[Team, None] = {}

    def copy(
        self, usage: Usage, wanted: Callable[[Team], bool], heads: Iterable[Head], lanes: int
    ) -> "Queue":
        """A queue of some heads, and of so many of the first lanes of each team that is wanted."""
        copy = Queue(usage)
        copy.heads = {head.ticket.id: Head(head.ticket) for head in heads}
        copy.arrival = self.arrival.copy()
        copy.backlog_milli_s = self.backlog_milli_s.copy()
        copy._users = {key: _User(user.arrival) for key, user in self._users.items()}
        for choices, line in self.lines.items():
            own = Line(choices)
            for key, team in line.teams.items():
                if team.in_order and wanted(team):
                    own.teams[key] = copy._copy_team(team, own, lanes)
            if own.teams:
                copy.lines[choices] = own
        return copy

    def _copy_team(self, team: Team, line: Line, lanes: int) -> Team:
        """Its `by_length` may keep jobs whose lanes are left out. Those are only ever tried."""
        copy = Team(line, team.org, team.bumped, {}, [], team.by_length[:])
        self._teams[team.org] += 1
        if team.bumped:
            self._bumped[copy] = None
        for rank, member in team.in_order[:lanes]:
            own = copy.members[member.user] = Member(copy, member.user, [], rank)
            for lane in member.lanes[: max(lanes, 1)]:
                own.lanes += [Lane(own, lane.priority, lane.by_age[:], lane.by_length[:])]
                lanes -= 1
            copy.in_order += [(rank, own)]
            self._users[team.org, member.user].members[own] = None
        return copy

    def has_room(self, choices: Choices, org: str) -> bool:
        """Whether such a job would leave its org within `MAX_TEAMS`."""
        line = self.lines.get(choices)
        return self._teams[org] < MAX_TEAMS or (line is not None and (org, False) in line.teams)

    # Jobs come and go

    def add(self, ticket: Ticket) -> None:
        member = self._member_for(ticket)
        at = _place(member.lanes, ticket)
        if at == len(member.lanes) or member.lanes[at].priority != ticket.priority:
            member.lanes.insert(at, Lane(member, ticket.priority))
        lane, by_length = member.lanes[at], (ticket.length_s, ticket.number, ticket)
        lane.first_due = None
        insort(lane.by_age, (ticket.number, ticket))
        insort(lane.by_length, by_length)
        insort(member.team.by_length, by_length)
        self.backlog_milli_s[ticket.choices.gpu] += ticket.milli_s
        self._unpark(member)

    def remove(self, ticket: Ticket) -> None:
        if self.heads.pop(ticket.id, None):
            return
        member = self.team_of(ticket).members[ticket.user]
        at = _place(member.lanes, ticket)
        lane = member.lanes[at]
        lane.first_due = None
        del lane.by_age[bisect_left(lane.by_age, (ticket.number,))]
        for by_length in (lane.by_length, member.team.by_length):
            del by_length[bisect_left(by_length, (ticket.length_s, ticket.number))]
        self.backlog_milli_s[ticket.choices.gpu] -= ticket.milli_s
        if not lane.by_age:
            del member.lanes[at]
        if not member.lanes:
            self._close(member)

    def promote(self, ticket: Ticket) -> None:
        obstacle = self.team_of(ticket).obstacle
        self.remove(ticket)
        self.heads[ticket.id] = Head(ticket, obstacle)

    # Looking

    def team_of(self, ticket: Ticket) -> Team:
        return self.lines[ticket.choices].teams[ticket.org, ticket.priority >= BUMPED]

    def rank(self, member: Member) -> tuple[float, ...]:
        """Among the users of its org."""
        org, gpu = member.team.org, member.team.line.choices.gpu
        user = self._users[org, member.user]
        if gpu not in user.ranks:
            user.ranks[gpu] = *self.usage.standing(org, member.user, gpu), user.arrival
        return user.ranks[gpu]

    def lanes_above(self, ticket: Ticket) -> Iterator[Lane]:
        """Those that want what it wants, and that its user or the operator has put before it."""
        user = self._users.get((ticket.org, ticket.user))
        members = [*user.members] if user else []
        members += (member for team in self._bumped for member in team.members.values())
        for member in members:
            lane, places = member.lanes[0], member.team.line.choices.places
            is_above = lane.priority > ticket.priority and member.rank is not None
            if is_above and not places.isdisjoint(ticket.choices.places):
                yield lane

    # The order of a team's members

    def rerank(self, org: str, user: str) -> None:
        """Their use has changed. One who is alone in a team is put in place when another comes."""
        if known := self._users.get((org, user)):
            known.ranks.clear()
            for member in known.members:
                if member.rank is not None and len(member.team.in_order) > 1:
                    self.park(member)
                    self._put_in_order(member)

    def park(self, member: Member) -> None:
        if member.rank is not None:
            in_order = member.team.in_order
            del in_order[bisect_left(in_order, (member.rank,))]
            member.rank = None

    def unpark(self, org: str, user: str) -> None:
        if known := self._users.get((org, user)):
            for member in known.members:
                self._unpark(member)

    def unpark_all(self) -> None:
        for org, user in self._users:
            self.unpark(org, user)

    def _unpark(self, member: Member) -> None:
        if member.rank is None:
            self._put_in_order(member)
            self.unparked += 1

    def _put_in_order(self, member: Member) -> None:
        in_order = member.team.in_order
        if len(in_order) == 1:
            other = in_order[0][1]
            other.rank = self.rank(other)
            in_order[0] = other.rank, other
        member.rank = self.rank(member)
        insort(in_order, (member.rank, member))

    def _member_for(self, ticket: Ticket) -> Member:
        org, bumped = ticket.org, ticket.priority >= BUMPED
        if (line := self.lines.get(ticket.choices)) is None:
            line = self.lines[ticket.choices] = Line(ticket.choices)
        if (team := line.teams.get((org, bumped))) is None:
            team = line.teams[org, bumped] = Team(line, org, bumped)
            self._teams[org] += 1
            self.arrival.setdefault(org, ticket.number)
            if bumped:
                self._bumped[team] = None
        if (member := team.members.get(ticket.user)) is None:
            member = team.members[ticket.user] = Member(team, ticket.user)
            self._users.setdefault((org, ticket.user), _User(ticket.number)).members[member] = None
            self._put_in_order(member)
        return member

    def _close(self, member: Member) -> None:
        team, line = member.team, member.team.line
        self.park(member)
        user = self._users[team.org, member.user]
        del team.members[member.user], user.members[member]
        if not user.members:
            del self._users[team.org, member.user]
        if team.members:
            return
        del line.teams[team.org, team.bumped]
        self._bumped.pop(team, None)
        self._teams[team.org] -= 1
        if not self._teams[team.org]:
            del self._teams[team.org], self.arrival[team.org]
        if not line.teams:
            del self.lines[line.choices]


def _place(lanes: list[Lane], ticket: Ticket) -> int:
    return bisect_left(lanes, -ticket.priority, key=lambda lane: -lane.priority)
