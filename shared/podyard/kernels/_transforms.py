"""Winograd's three transforms, derived from their interpolation points and emitted as vector code.

A patch of 6x6 inputs gives 4x4 outputs of a 3x3 filter, or 2x2 of a 5x5 one, in 36 multiplications
where direct convolution takes 144 or 100. Each of the 36 is a plane: one matrix product over all
patches, channels and filters. See Lavin and Gray, "Fast Algorithms for Convolutional Neural
Networks" (2016).

Vectors run along the channels or the filters. Where those end short of a whole vector, the last
vector is moved back to overlap the one before it.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from podyard.kernels._compile import emitted
from podyard.kernels._finish import Finish
from podyard.kernels._ir import Emitter, Int, Sum, Vector, Word
from podyard.kernels._target import LANES

SIDE = 6
PLANES = SIDE * SIDE
OUTPUTS = {taps: SIDE + 1 - taps for taps in (3, 5)}
"""The side of a patch's outputs, by the side of the filter."""

# The sixth is infinity. These round less than the usual 1 and 2, and are still exact in binary.
_POINTS = 0, 0.75, -0.75, 1.5, -1.5
_PAIRS = 1, 3
"""Where a point is followed by its negative."""

_Matrix = NDArray[np.float64]


class Patch(NamedTuple):
    """A square of an image, from `row` and `column`. What lies outside the image is at `spare`."""

    image: Word
    height: Word
    width: Word
    channels: Word
    row: Word
    column: Word
    spare: Word


class Planes(NamedTuple):
    at: Word
    gap: Word


@emitted
def transform_patch(emit: Emitter, patch: Patch, planes: Planes, count: Int) -> None:
    """The first `count` channels."""
    cells = _cells(patch, SIDE)
    for start in emit.loop(count, LANES):
        channel = start.at_most(count - LANES)
        columns = ([emit.load(cell, channel) for cell in cells[j::SIDE]] for j in range(SIDE))
        for plane, vector in enumerate(_both_ways(emit, _input_matrix(), columns)):
            emit.store(vector, planes.at + channel, plane * planes.gap)


@emitted
def transform_filter(
    emit: Emitter, size: Int, w: Planes, planes: Planes, count: Int, last: Int, ahead: Int
) -> None:
    """One channel of `count` filters, whose taps are the planes of `w`.

    No vector is read from past `last`. The filters at `ahead` are prefetched.
    """
    for taps in OUTPUTS:
        with emit.when(size.equals(taps)):
            for start in emit.loop(count, LANES):
                source = w.at + start.at_most(last)
                for tap in range(taps * taps):
                    emit.prefetch(source + ahead, tap * w.gap)
                columns = _columns(emit, source, w.gap, taps)
                for plane, vector in enumerate(_both_ways(emit, _filter_matrix(taps), columns)):
                    emit.store(vector, planes.at + start, plane * planes.gap)


@emitted
def transform_result(
    emit: Emitter, size: Int, planes: Planes, patch: Patch, first: Int, count: Int, finish: Finish
) -> Int:
    """Write a patch's outputs for `count` filters from `first`. Returns 1 if all are finite."""
    poison = Sum(emit)
    for taps, outputs in OUTPUTS.items():
        with emit.when(size.equals(taps)):
            cells = _cells(patch, outputs)
            for plain in emit.either((finish.bias + finish.relu).equals(0)):
                for start in emit.loop(count, LANES):
                    channel = (first + start).at_most(patch.channels - LANES)
                    finished = None if plain else _finisher(emit, finish, channel)
                    columns = _columns(emit, planes.at + start, planes.gap, SIDE)
                    results, zeros = _both_ways(emit, _powers(outputs).T, columns), Sum(emit)
                    for cell, vector in zip(cells, results, strict=True):
                        emit.store(finished(vector) if finished else vector, cell, channel)
                        zeros.add_product(vector, emit.constant(0))  # Infinity times zero is NaN.
                    poison.add(zeros.value)
    return emit.is_clean(poison.value)


def _finisher(emit: Emitter, finish: Finish, channel: Int) -> Callable[[Vector], Vector]:
    """Without branches, as a patch's outputs do not fit in the registers all at once."""
    bias, floor = Sum(emit), Sum(emit)
    floor.value = emit.constant(-math.inf)
    with emit.when(finish.bias >= 1):
        bias.value = emit.load(finish.bias, channel)
    with emit.when(finish.relu >= 1):
        floor.value = emit.constant(0)
    return lambda vector: emit.at_least(emit.builder.fadd(vector, bias.value), floor.value)


def _cells(patch: Patch, side: int) -> list[Int]:
    rows, columns = ([start + i for i in range(side)] for start in (patch.row, patch.column))
    return [
        (row.within(patch.height) & column.within(patch.width)).pick(
            patch.image + row * patch.width * patch.channels + column * patch.channels, patch.spare
        )
        for row in rows
        for column in columns
    ]


def _columns(emit: Emitter, at: Int, gap: Int, side: int) -> Iterator[list[Vector]]:
    for j in range(side):
        yield [emit.load(at, (i * side + j) * gap) for i in range(side)]


def _input_matrix() -> _Matrix:
    """For each point, the polynomial that is zero at all the others."""
    roots = [[other for other in _POINTS if other != point] for point in (*_POINTS, math.inf)]
    return np.array([np.append(np.poly(each)[::-1], 0)[:SIDE] for each in roots])


def _filter_matrix(taps: int) -> _Matrix:
    scales = [math.prod(point - other for other in _POINTS if other != point) for point in _POINTS]
    return np.array([row / scale for row, scale in zip(_powers(taps), (*scales, 1), strict=True)])


def _powers(count: int) -> _Matrix:
    """Evaluates a polynomial of `count` terms at each point."""
    return np.vstack([np.vander(_POINTS, count, increasing=True), np.eye(count)[-1]])


def _both_ways(emit: Emitter, matrix: _Matrix, columns: Iterable[list[Vector]]) -> Iterator[Vector]:
    """`matrix @ square @ matrix.T`, row by row."""
    apply = _to_points if len(matrix) == SIDE else _from_points
    halfway = [apply(emit, matrix, column) for column in columns]
    for row in zip(*halfway, strict=True):
        yield from apply(emit, matrix, row)


def _to_points(emit: Emitter, matrix: _Matrix, vectors: Sequence[Vector]) -> list[Vector]:
    """A point's row and its negative's differ only in the signs of the odd terms."""
    results = [_combine(emit, matrix[0], vectors)]
    for i in _PAIRS:
        even, odd = (_combine(emit, matrix[i, first::2], vectors[first::2]) for first in (0, 1))
        results += emit.builder.fadd(even, odd), emit.builder.fsub(even, odd)
    return [*results, _combine(emit, matrix[-1], vectors)]


def _from_points(emit: Emitter, matrix: _Matrix, vectors: Sequence[Vector]) -> list[Vector]:
    """Even powers take the sum of each pair, and odd powers the difference."""
    terms = [
        [vectors[0], *(how(vectors[i], vectors[i + 1]) for i in _PAIRS), vectors[-1]]
        for how in (emit.builder.fadd, emit.builder.fsub)
    ]
    return [_combine(emit, row[[0, *_PAIRS, -1]], terms[i % 2]) for i, row in enumerate(matrix)]


def _combine(emit: Emitter, weights: Iterable[float], vectors: Sequence[Vector]) -> Vector:
    terms = [(weight, vector) for weight, vector in zip(weights, vectors, strict=True) if weight]
    (weight, total), *rest = sorted(terms, key=lambda term: term[0] != 1)
    total = emit.builder.fmul(total, emit.constant(weight))  # LLVM drops a product with one.
    for weight, vector in rest:
        total = emit.multiply_add(vector, emit.constant(weight), total)
    return total
