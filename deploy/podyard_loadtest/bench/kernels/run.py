"""A whole run: every problem of the chosen sets, and then each set's mean and worst shape."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Sequence

import msgspec

from podyard.base.errors import Code, PodyardError
from podyard.kernels._target import VECTOR_UNIT
from podyard_loadtest.bench.kernels import fairness, layers, network, products, sharded, timing
from podyard_loadtest.bench.kernels.cases import (
    Case,
    ConvCase,
    MatmulCase,
    NetworkCase,
    ShardedCase,
)
from podyard_loadtest.bench.kernels.selection import Sets
from podyard_loadtest.bench.kernels.timing import Contest, Row


class Score(msgspec.Struct):
    shape: str
    ratio: float


class Results(msgspec.Struct):
    vector_unit: str
    rows: list[Row]
    geometric_means: dict[str, dict[int, float]]
    """By the set of shapes, and then by threads, as is `worst`."""
    worst: dict[str, dict[int, Score]]
    warnings: list[str]


_Races = dict[tuple[Case, int], dict[str, Row]]
"""By problem and threads, and then by the peer's library."""


def measure(
    sets: Sets, threads: Sequence[int], rounds: int, progress: Callable[[int, int], None]
) -> Results:
    timing.keep_freed_memory()
    others = fairness.OtherPrograms()
    cases = dict.fromkeys(case for members in sets.values() for case in members)
    races: _Races = {}
    warnings = []
    for done, case in enumerate(cases):
        progress(done, len(cases))
        try:
            contest = _contest(case)
            for count in threads:
                races[case, count] = timing.race(contest, count, rounds)
        except MemoryError:
            raise PodyardError(Code.BAD_SHAPE, f"{case} does not fit in memory.") from None
        warnings += contest.warnings

    rows = [row for race in races.values() for row in race.values()]
    results = Results(
        vector_unit=VECTOR_UNIT,
        rows=rows,
        geometric_means={},
        worst={},
        warnings=[*fairness.warnings(rows, others.cores()), *dict.fromkeys(warnings)],
    )
    for count in threads:
        for name, scores in _scores(sets, races, count).items():
            mean = statistics.geometric_mean(score.ratio for score in scores)
            results.geometric_means.setdefault(name, {})[count] = mean
            results.worst.setdefault(name, {})[count] = min(scores, key=lambda each: each.ratio)
    return results


def _contest(case: Case) -> Contest:
    match case:
        case MatmulCase():
            return products.contest(case)
        case ConvCase():
            return layers.contest(case)
        case NetworkCase():
            return network.contest(case)
        case ShardedCase():
            return sharded.contest(case)


def _scores(sets: Sets, races: _Races, threads: int) -> dict[str, list[Score]]:
    """By set, or by set and library where each has a ratio. A set with no peer is left out."""
    scores = defaultdict(list)
    for name, members in sets.items():
        for case in members:
            for library, row in races[case, threads].items():
                if row.ratio is not None:
                    title = f"{name}, against {library}" if library else name
                    scores[title].append(Score(row.shape, row.ratio))
    return scores
