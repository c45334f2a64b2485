"""Turning a matrix, so that its rows become columns."""

from podyard.kernels._compile import emitted, routine
from podyard.kernels._ir import Emitter, Int, Vector
from podyard.kernels._target import LANES
from podyard.kernels._tile import Matrix

_FEW = 4
"""With no more rows or columns than this, most of a square would be turned for nothing."""


@routine
def transpose(target: Matrix, source: Matrix, rows: int, columns: int) -> None:
    """Turn `rows` x `columns` of `source`.

    Both sides of `target` may be written to a whole vector. Its rows are written in order, so they
    may be shorter than one.
    """
    if columns <= _FEW and source.stride == columns:
        _unzip(target, source.at, rows, columns)
    elif rows <= _FEW and target.stride == rows:
        _zip(target.at, source, rows, columns)
    else:
        _by_squares(target, source, rows, columns)


@emitted
def _unzip(emit: Emitter, target: Matrix, source: Int, rows: Int, columns: Int) -> None:
    for count in range(1, _FEW + 1):
        with emit.when(columns.equals(count)):
            for row, mask in emit.vectors(rows):
                left = (rows - row) * count
                vectors = [
                    emit.load(source + row * count, at, mask and emit.first_lanes(left - at))
                    for at in range(0, count * LANES, LANES)
                ]
                for j in range(count):
                    column = _picked(emit, vectors, [i * count + j for i in range(LANES)])
                    emit.store(column, target.at + j * target.stride, row)


@emitted
def _zip(emit: Emitter, target: Int, source: Matrix, rows: Int, columns: Int) -> None:
    for count in range(1, _FEW + 1):
        with emit.when(rows.equals(count)):
            order = [i * LANES + j for j in range(LANES) for i in range(count)]
            for column, mask in emit.vectors(columns):
                starts = [source.at + i * source.stride for i in range(count)]
                vectors = [emit.load(start, column, mask) for start in starts]
                for at in range(0, count * LANES, LANES):
                    part = _picked(emit, vectors, order[at : at + LANES])
                    emit.store(part, target + column * count, at)


def _picked(emit: Emitter, vectors: list[Vector], places: list[int]) -> Vector:
    """The floats at these places, counted through all the vectors."""
    picked = emit.shuffle(vectors[0], vectors[0], [place % LANES for place in places])
    for number, vector in enumerate(vectors[1:], 1):
        lanes = [
            LANES + place % LANES if place // LANES == number else lane
            for lane, place in enumerate(places)
        ]
        picked = emit.shuffle(picked, vector, lanes)
    return picked


@emitted
def _by_squares(emit: Emitter, target: Matrix, source: Matrix, rows: Int, columns: Int) -> None:
    for row in emit.loop(rows, LANES):
        starts = [source.at + (row + i).at_most(rows - 1) * source.stride for i in range(LANES)]
        for column, mask in emit.vectors(columns):
            for start in starts if mask is None else []:
                emit.prefetch(start, column + LANES * source.stride)
            for few in emit.either(columns - column < _FEW + 1) if mask else [False]:
                square = _turned(emit, [emit.load(start, column, mask) for start in starts])
                # LLVM drops the shuffles that lead only to vectors that are not stored.
                for j, vector in enumerate(square[:_FEW] if few else square):
                    emit.store(vector, target.at + (column + j) * target.stride + row)


def _turned(emit: Emitter, square: list[Vector]) -> list[Vector]:
    """Blocks of 4 x 4 are moved to their places, and then each is turned by zipping it twice.

    Every vector unit has one instruction for each of these shuffles.
    """
    bit = LANES
    while (bit := bit // 2) >= 4:
        low = [LANES + lane - bit if lane & bit else lane for lane in range(LANES)]
        high = [lane + bit for lane in low]
        square = [
            emit.shuffle(square[i & ~bit], square[i | bit], high if i & bit else low)
            for i in range(LANES)
        ]
    first_halves = [(lane & ~3) + lane % 4 // 2 + lane % 2 * LANES for lane in range(LANES)]
    for _ in range(2):
        square = [
            emit.shuffle(square[top + i], square[top + i + 2], [n + half for n in first_halves])
            for top in range(0, LANES, 4)
            for i in (0, 1)
            for half in (0, 2)
        ]
    return square
