"""Products with few rows, where packing B would take as long as using it.

This is the tile turned inside out: a few rows of B are held in registers, and the rows of the
result pass by them in the first-level cache. B is read once, in place.
"""

from typing import NamedTuple

from podyard.kernels._blocks import grid, worth
from podyard.kernels._compile import emitted, reader, routine
from podyard.kernels._ir import Emitter, Int, Mask
from podyard.kernels._moves import clear, copy
from podyard.kernels._problems import Product
from podyard.kernels._target import LANES, LINE
from podyard.kernels._threads import Job, peek
from podyard.kernels._tile import COLUMNS, ROWS, VECTORS, Matrix

_SUMS = 6144
"""The floats of the result that a task keeps in the first-level cache."""
_AHEAD = 8 * LINE


class _Plan(NamedTuple):
    m: int
    n: int
    k: int
    a_down: int
    a_across: int
    b_stride: int
    width: int


_read = reader(_Plan)


def streamed(product: Product, threads: int) -> Job:
    """B must not be turned."""
    m, n, k, a_stride, a_turned, b_stride, _ = product
    threads = worth(threads, max(m, 8) * n * k)
    _, width, tasks = grid((1, n), (1, _SUMS // m), (1, COLUMNS), (0, 1), threads)
    steps = (1, a_stride) if a_turned else (a_stride, 1)
    plan = _Plan(m, n, k, *steps, b_stride, width)
    return Job(_streamed, plan, tasks=tasks, threads=threads, scratch=m * (width + LINE))


@routine
def _streamed(plan: int, task: int, a: int, b: int, c: int, scratch: int, flag: int) -> int:
    p = _read(plan)
    left = task * p.width
    width, sums = min(p.width, p.n - left), Matrix(scratch, p.width + LINE)
    clear(sums.at, p.m * sums.stride)
    start = 0
    while start < p.k and not peek(flag, 0):
        depth = ROWS if start + ROWS <= p.k else 1
        _add_rows(p, a + start * p.a_across, b + start * p.b_stride + left, sums, depth, width)
        start += depth
    for row in range(p.m):
        copy(c + row * p.n + left, sums.at + row * sums.stride, width)
    return 0


@emitted
def _add_rows(
    emit: Emitter, p: _Plan, a: Int, b: Int, sums: Matrix, depth: Int, width: Int
) -> None:
    def add(rows: int, column: Int, vectors: int, mask: Mask) -> None:
        places = [[k * p.b_stride + j * LANES for j in range(vectors)] for k in range(rows)]
        soon = column + width.at_most(_AHEAD)
        ahead = b + (soon < width).pick(soon, soon - width + rows * p.b_stride)
        for row in places:
            for place in row[:: LINE // LANES]:
                emit.prefetch(ahead, place)
        held = [[emit.load(b + column, place, mask) for place in row] for row in places]
        for i in emit.loop(p.m):
            target = sums.at + column + i * sums.stride
            totals = [emit.load(target, j * LANES) for j in range(vectors)]
            for k, b_row in enumerate(held):
                scalar = emit.broadcast(a + k * p.a_across, i * p.a_down)
                totals = [
                    emit.multiply_add(scalar, *two) for two in zip(b_row, totals, strict=True)
                ]
            for j, total in enumerate(totals):
                emit.store(total, target, j * LANES)

    whole = width & -COLUMNS
    for deep in emit.either(depth.equals(ROWS)):
        for column in emit.loop(whole, COLUMNS):
            add(ROWS if deep else 1, column, VECTORS, None)
        for column, mask in emit.vectors(width - whole):
            add(ROWS if deep else 1, whole + column, 1, mask)
