"""The indexes of an array of jobs, written as in Slurm: `0-99`, `1,3,7`, `0-30:10`, `0-999%20`."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import accumulate, chain, pairwise

from podyard.base.errors import Code, PodyardError

MAX_SIZE = 1_000_000
MAX_INDEX = 10**9
MAX_SPEC_LETTERS = 60_000

_RANGE = re.compile(r"([0-9]{1,18})(?:-([0-9]{1,18})(?::([0-9]{1,18}))?)?")
_TASK_ID = re.compile(r"(.+)_(0|[1-9][0-9]{0,9})")


class Indexes:
    """In rising order. They are never spelled out, so a million take no more room than ten."""

    def __init__(self, ranges: list[range], at_once: int | None) -> None:
        self.at_once = at_once
        self._ranges, self._firsts = ranges, [each.start for each in ranges]
        self._places = list(accumulate(map(len, ranges), initial=0))

    def __len__(self) -> int:
        return self._places[-1]

    def __iter__(self) -> Iterator[int]:
        return chain.from_iterable(self._ranges)

    def __getitem__(self, place: int) -> int:
        at = bisect_right(self._places, place) - 1
        return self._ranges[at][place - self._places[at]]

    def __contains__(self, index: int) -> bool:
        return index in self._ranges[bisect_right(self._firsts, index) - 1]


@lru_cache(maxsize=256)
def parse_indexes(text: str) -> Indexes:
    listed, has_limit, at_once = text.replace("\N{EN DASH}", "-").partition("%")
    if has_limit and not (re.fullmatch(r"[0-9]{1,9}", at_once.strip()) and int(at_once)):
        raise _bad(text, "After the % comes how many may run at once, which is 1 or more.")
    parts = listed.strip().removeprefix("[").removesuffix("]").split(",")
    ranges = sorted((_range(text, part) for part in parts), key=lambda each: each.start)
    if (size := sum(map(len, ranges))) > MAX_SIZE:
        raise PodyardError(
            Code.TOO_LARGE, f"This array has {size:,} jobs, and one may have up to {MAX_SIZE:,}."
        )
    for earlier, later in pairwise(ranges):
        if later.start in earlier:
            raise _bad(text, f"It has {later.start} twice.")
        if later.start < earlier[-1]:
            raise _bad(text, f"{later.start} lies within another of its ranges.")
    return Indexes(ranges, int(at_once) if has_limit else None)


def spell_indexes(indexes: Iterable[int]) -> str:
    """As `parse_indexes` reads them, with a range for each three or more at even steps."""
    ordered, parts, first = sorted(indexes), [], 0
    while first < len(ordered):
        last = min(first + 1, len(ordered) - 1)
        step = ordered[last] - ordered[first]
        while last + 1 < len(ordered) and ordered[last + 1] - ordered[last] == step:
            last += 1
        if last - first < 2:
            parts.append(str(ordered[first]))
            first += 1
        else:
            parts.append(f"{ordered[first]}-{ordered[last]}" + (f":{step}" if step > 1 else ""))
            first = last + 1
    return ",".join(parts)


def task_id(array: str, index: int) -> str:
    return f"{array}_{index}"


def task_id_range(array: str) -> tuple[str, str]:
    """The ids of its jobs sort between these, and no others do."""
    return f"{array}_0", f"{array}_:"


def split_task_id(job: str) -> tuple[str, int] | None:
    """The array and the index, if the id has that form."""
    match = _TASK_ID.fullmatch(job) if "_" in job else None
    return (match[1], int(match[2])) if match else None


def array_or_job(job: str) -> str:
    """The id under which its request was made."""
    return parts[0] if (parts := split_task_id(job)) else job


def _range(text: str, part: str) -> range:
    if not (match := _RANGE.fullmatch(re.sub(r"\s*([-:])\s*", r"\1", part.strip()))):
        raise _bad(text, "Write it like 0-99, 1,3,7 or 0-999%20.")
    first, last, step = int(match[1]), int(match[2] or match[1]), int(match[3] or 1)
    if last < first:
        raise _bad(text, f"{first}-{last} runs backwards.")
    if not step:
        raise _bad(text, "A step is 1 or more.")
    if last > MAX_INDEX:
        raise _bad(text, f"An index is {MAX_INDEX:,} at most.")
    return range(first, last + 1, step)


def _bad(text: str, why: str) -> PodyardError:
    return PodyardError(Code.BAD_REQUEST, f"{text[:60]!r} is not an array's indexes. {why}")
