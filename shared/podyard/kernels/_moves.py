"""Copying operands into scratch memory, in the order that the arithmetic wants them."""

from podyard.kernels._compile import emitted, routine
from podyard.kernels._ir import Emitter, Int, Vector
from podyard.kernels._target import LANES, LINE
from podyard.kernels._tile import COLUMNS, Matrix, Panels

_ROWS_AHEAD = 4
"""Rows are too short for the CPU to notice them and fetch the next by itself."""


@routine
def pack_panels(panels: Panels, b: Matrix, depth: int, width: int) -> None:
    """Copy `depth` x `width` of B into `panels`."""
    _pack(panels, b, depth, width)


@routine
def transpose(target: Matrix, source: Matrix, rows: int, columns: int) -> None:
    """Turn `rows` x `columns` of `source`. Both sides of `target` are written to a whole vector."""
    _transpose(target, source, rows, columns)


@emitted
def copy(emit: Emitter, target: Int, source: Int, count: Int) -> None:
    for offset, mask in emit.vectors(count):
        emit.store(emit.load(source, offset, mask), target, offset, mask)


@emitted
def clear(emit: Emitter, target: Int, count: Int) -> None:
    for offset, mask in emit.vectors(count):
        emit.store(emit.constant(0), target, offset, mask)


@emitted
def _pack(emit: Emitter, panels: Panels, b: Matrix, depth: Int, width: Int) -> None:
    count = (width + panels.width - 1) // panels.width
    for k in emit.loop(depth):
        for panel in emit.loop(count):
            source = b.at + k * b.stride + panel * panels.width
            target = panels.at + k * panels.stride + panel * panels.gap
            floats = (width - panel * panels.width).at_most(panels.width)
            ahead = source + _ROWS_AHEAD * b.stride
            for whole in emit.either(floats.equals(COLUMNS)):
                if whole:
                    for place in range(0, COLUMNS, LINE):
                        emit.prefetch(ahead, place)
                    for place in range(0, COLUMNS, LANES):
                        emit.store(emit.load(source, place), target, place)
                else:
                    for offset, mask in emit.vectors(floats):
                        emit.prefetch(ahead, offset)
                        emit.store(emit.load(source, offset, mask), target, offset)


@emitted
def _transpose(emit: Emitter, target: Matrix, source: Matrix, rows: Int, columns: Int) -> None:
    for row in emit.loop(rows, LANES):
        starts = [source.at + (row + i).at_most(rows - 1) * source.stride for i in range(LANES)]
        for column, mask in emit.vectors(columns):
            for start in starts:
                emit.prefetch(start, column + LANES * source.stride)
            square = _turned(emit, [emit.load(start, column, mask) for start in starts])
            for j, vector in enumerate(square):
                emit.store(vector, target.at + (column + j) * target.stride + row)


def _turned(emit: Emitter, square: list[Vector]) -> list[Vector]:
    """Each round exchanges one bit of the row's number with that bit of the lane's."""
    bit = LANES
    while bit := bit // 2:
        low = [LANES + lane - bit if lane & bit else lane for lane in range(LANES)]
        high = [lane + bit for lane in low]
        square = [
            emit.shuffle(square[i & ~bit], square[i | bit], high if i & bit else low)
            for i in range(LANES)
        ]
    return square
