"""Sorted indexes that catch up only when read, so a decision costs what has changed since the last
one of its kind, however many hosts there are."""

from bisect import insort
from collections.abc import Callable, Hashable, Iterator
from typing import Generic, TypeVar

T = TypeVar("T", bound=Hashable)


class Changes(Generic[T]):
    """A set of items, in the order in which they last changed."""

    def __init__(self) -> None:
        self.serials: dict[T, int] = {}
        self.count = 0

    def touch(self, item: T) -> None:
        self.count += 1
        self.serials.pop(item, None)
        self.serials[item] = self.count

    def drop(self, item: T) -> None:
        self.count += 1
        del self.serials[item]


class Ranking(Generic[T]):
    """The items by their `value`, least first, without those whose value is None."""

    def __init__(self, changes: Changes[T], value: Callable[[T], float | None]) -> None:
        self._changes, self._value = changes, value
        self._entries: list[tuple[float, int, T]] = []
        """An entry whose serial is outdated is dropped when it is met."""
        self._seen = 0

    def __iter__(self) -> Iterator[tuple[float, T]]:
        if self._seen != self._changes.count:
            self._catch_up()
        entries, serials, at = self._entries, self._changes.serials, 0
        while at < len(entries):
            value, serial, item = entries[at]
            if serials.get(item) == serial:
                yield value, item
                at += 1
            else:
                del entries[at]

    def _catch_up(self) -> None:
        serials = self._changes.serials
        if len(self._entries) > 2 * len(serials) + 16:
            self._entries = [each for each in self._entries if serials.get(each[2]) == each[1]]
        for item, serial in reversed(serials.items()):
            if serial <= self._seen:
                break
            if (value := self._value(item)) is not None:
                insort(self._entries, (value, serial, item))
        self._seen = self._changes.count
