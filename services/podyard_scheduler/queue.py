"""The jobs that wait, arranged so that a pass looks at a few of them however many there are.

Jobs with the same choices stand in one *line*, and there those of one org and priority in one
*lane*. A job in a lane differs from the others only in its age and its limit. A *head* has left its
lane, and holds a promise.
"""

from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from podyard.units import Instant
from podyard_scheduler.offers import Choices
from podyard_scheduler.placement.stock import Obstacle


@dataclass(eq=False, slots=True)
class Ticket:
    """What the planner knows of a queued job."""

    id: str
    org: str
    number: int
    since: Instant
    choices: Choices
    gpu: str
    """Its first choice, as it was asked for."""
    priority: int
    asked_s: int | None
    length_s: int
    """The longest limit that it could get."""
    endless: bool = False
    """A group's instance, which is planned as if it never ended."""


@dataclass(eq=False, slots=True)
class Lane:
    line: "Line"
    org: str
    priority: int
    by_age: list[tuple[int, Ticket]] = field(default_factory=list)
    by_length: list[tuple[int, int, Ticket]] = field(default_factory=list)
    obstacle: Obstacle | None = None

    @property
    def oldest(self) -> Ticket:
        return self.by_age[0][-1]

    @property
    def shortest(self) -> Ticket:
        return self.by_length[0][-1]


@dataclass(eq=False, slots=True)
class Line:
    choices: Choices
    lanes: dict[tuple[str, int], Lane] = field(default_factory=dict)
    obstacle: Obstacle | None = None
    """What stopped all its lanes at once, in the last pass."""


@dataclass(eq=False, slots=True)
class Head:
    ticket: Ticket
    obstacle: Obstacle | None = None
    place: str | None = None
    start: Instant | None = None
    """The stock that keeps room for it, and from when."""
    basis: object = None
    """What that was worked out from."""


class Queue:
    def __init__(self) -> None:
        self.lines: dict[Choices, Line] = {}
        self.heads: dict[str, Head] = {}
        """In the order of their promises."""
        self.arrival: dict[str, int] = {}
        """For each org with jobs in lanes, the number of the first of them to come."""
        self._priorities: dict[str, Counter[int]] = {}

    def copy(self, lanes: Iterable[Lane], heads: Iterable[Head]) -> "Queue":
        """A queue of some of this one's lanes and heads."""
        copy = Queue()
        copy.heads = {head.ticket.id: Head(head.ticket) for head in heads}
        copy.arrival = self.arrival.copy()
        for lane in lanes:
            line = copy.lines.setdefault(lane.line.choices, Line(lane.line.choices))
            lists = {"by_age": lane.by_age.copy(), "by_length": lane.by_length.copy()}
            line.lanes[lane.org, lane.priority] = replace(lane, line=line, **lists)  # type: ignore[arg-type]
            copy._priorities.setdefault(lane.org, Counter())[lane.priority] += 1
        return copy

    def add(self, ticket: Ticket) -> None:
        if (line := self.lines.get(ticket.choices)) is None:
            line = self.lines[ticket.choices] = Line(ticket.choices)
        if (lane := line.lanes.get((ticket.org, ticket.priority))) is None:
            lane = line.lanes[ticket.org, ticket.priority] = Lane(line, ticket.org, ticket.priority)
            if ticket.org not in self._priorities:
                self._priorities[ticket.org], self.arrival[ticket.org] = Counter(), ticket.number
            self._priorities[ticket.org][ticket.priority] += 1
        insort(lane.by_age, (ticket.number, ticket))
        insort(lane.by_length, (ticket.length_s, ticket.number, ticket))

    def remove(self, ticket: Ticket) -> None:
        if self.heads.pop(ticket.id, None):
            return
        lane = self.lane_of(ticket)
        del lane.by_age[bisect_left(lane.by_age, (ticket.number,))]
        del lane.by_length[bisect_left(lane.by_length, (ticket.length_s, ticket.number))]
        if lane.by_age:
            return
        del lane.line.lanes[ticket.org, ticket.priority]
        if not lane.line.lanes:
            del self.lines[ticket.choices]
        priorities = self._priorities[ticket.org]
        priorities[ticket.priority] -= 1
        if not priorities[ticket.priority]:
            del priorities[ticket.priority]
        if not priorities:
            del self._priorities[ticket.org], self.arrival[ticket.org]

    def promote(self, ticket: Ticket) -> None:
        obstacle = self.lane_of(ticket).obstacle
        self.remove(ticket)
        self.heads[ticket.id] = Head(ticket, obstacle)

    def lane_of(self, ticket: Ticket) -> Lane:
        return self.lines[ticket.choices].lanes[ticket.org, ticket.priority]

    def lanes_above(self, ticket: Ticket) -> Iterator[Lane]:
        """The lanes of its own org that have a higher priority and want what it wants."""
        if max(self._priorities.get(ticket.org, ()), default=ticket.priority) <= ticket.priority:
            return
        for line in self.lines.values():
            if not line.choices.places.isdisjoint(ticket.choices.places):
                for lane in line.lanes.values():
                    if lane.org == ticket.org and lane.priority > ticket.priority:
                        yield lane
