"""Products with few rows, where packing B would take as long as using it.

This is the tile turned inside out: a few rows of B are held in registers, and the rows of the
result pass by them in the first-level cache. B is read once, in place.
"""

from typing import NamedTuple

from podyard.kernels._atomics import peek
from podyard.kernels._blocks import grid, worth
from podyard.kernels._compile import emitted, reader, routine
from podyard.kernels._finish import Finish, finish_from, write_finished
from podyard.kernels._ir import Emitter, Int, Mask
from podyard.kernels._job import Job, Stack
from podyard.kernels._moves import clear
from podyard.kernels._problems import Product
from podyard.kernels._target import LANES, LINE
from podyard.kernels._threads import Call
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


def streamed(product: Product, stack: Stack, threads: int) -> Job:
    """B must not be turned."""
    m, n, k, a_stride, a_turned, b_stride, _ = product
    threads = worth(threads, stack.items * max(m, 8) * n * k)
    _, width, tasks = grid(
        (1, n), (1, _SUMS // m), (1, COLUMNS), (0, 1), stack.threads_each(threads)
    )
    steps = (1, a_stride) if a_turned else (a_stride, 1)
    plan = _Plan(m, n, k, *steps, b_stride, width)
    return Job(
        _streamed, plan, tasks=tasks, threads=threads, scratch=m * (width + LINE), stack=stack
    )


@routine
def _streamed(call: Call, task: int) -> int:
    p = _read(call.plan)
    left = task * p.width
    width, sums = min(p.width, p.n - left), Matrix(call.scratch, p.width + LINE)
    clear(sums.at, p.m * sums.stride)
    start = 0
    while start < p.k and not peek(call.flag, 0):
        depth = ROWS if start + ROWS <= p.k else 1
        a, b = call.a + start * p.a_across, call.b + start * p.b_stride + left
        _add_rows(p, a, b, sums, depth, width)
        start += depth
    finish = finish_from(Finish(call.bias, call.relu), left, 1)
    for row in range(p.m):
        write_finished(call.c + row * p.n + left, sums.at + row * sums.stride, width, finish)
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
