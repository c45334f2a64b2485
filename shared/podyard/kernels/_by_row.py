"""One row by a matrix: the sum of the matrix's rows, each times one number."""

from typing import NamedTuple

from podyard.kernels._atomics import peek
from podyard.kernels._blocks import even_step, grid, worth
from podyard.kernels._compile import emitted, reader, routine
from podyard.kernels._finish import Finish, finish_from, write_finished
from podyard.kernels._ir import Emitter, Int, Sum
from podyard.kernels._job import Job, Stack
from podyard.kernels._moves import clear
from podyard.kernels._problems import Product
from podyard.kernels._rows import LENGTH, LONG_ROWS, READ_COST, SHORT, SHORT_AHEAD, WORK, along
from podyard.kernels._target import LANES, LINE
from podyard.kernels._threads import Call
from podyard.kernels._tile import Matrix

_HELD = 4, 8, 12
"""How many vectors of sums may be held in registers while short rows pass."""
_BAND = 4096
"""The floats of short rows that take several passes, and are read before the next."""


class _Plan(NamedTuple):
    n: int
    k: int
    a_step: int
    b_stride: int
    width: int
    depth: int
    part: int
    """The columns of short rows that one pass takes."""


_read = reader(_Plan)


def by_row(product: Product, stack: Stack, threads: int) -> Job:
    """M must be 1, N at least a vector, and B must not be turned."""
    _, n, k = product[:3]
    threads = worth(threads, stack.items * READ_COST * n * k)
    threads_each = 1 if n <= SHORT else stack.threads_each(threads)
    _, width, tasks = grid((1, n), (1, LENGTH), (1, LINE), (0, 1), threads_each)
    plan = _Plan(
        n=n,
        k=k,
        a_step=product.a_stride if product.a_turned else 1,
        b_stride=product.b_stride,
        width=width,
        depth=_BAND // n if _HELD[-1] * LANES < n <= SHORT else WORK // LENGTH,
        part=even_step(n, _HELD[-1] * LANES),
    )
    return Job(_by_row, plan, tasks=tasks, threads=threads, scratch=width, stack=stack)


@routine
def _by_row(call: Call, task: int) -> int:
    p = _read(call.plan)
    left = task * p.width
    width = min(p.width, p.n - left)
    clear(call.scratch, p.width)
    for start in range(0, p.k, p.depth):
        if peek(call.flag, 0):
            return 0
        weights = Matrix(call.a + start * p.a_step, p.a_step)
        rows = Matrix(call.b + start * p.b_stride + left, p.b_stride)
        height = min(p.depth, p.k - start)
        if p.n <= SHORT:
            for column in range(0, width, p.part):
                part = Matrix(rows.at + column, rows.stride)
                count = min(p.part, width - column)
                _weigh_short_rows(weights, part, call.scratch + column, height, count)
        else:
            _weigh_rows(weights, rows, call.scratch, height, width)
    finish = finish_from(Finish(call.bias, call.relu), left, 1)
    write_finished(call.c + left, call.scratch, width, finish)
    return 0


@emitted
def _weigh_rows(emit: Emitter, a: Matrix, b: Matrix, sums: Int, height: Int, width: Int) -> None:
    def add(top: Int, count: int) -> None:
        weights = [emit.broadcast(a.at, (top + i) * a.stride) for i in range(count)]
        rows = [b.at + (top + i) * b.stride for i in range(count)]
        for offset, mask in along(emit, rows, b.stride, width):
            total = emit.builder.fmul(weights[0], emit.load(rows[0], offset, mask))
            for weight, row in zip(weights[1:], rows[1:], strict=True):
                total = emit.multiply_add(weight, emit.load(row, offset, mask), total)
            emit.store(emit.builder.fadd(emit.load(sums, offset), total), sums, offset)

    whole = height & -LONG_ROWS
    for top in emit.loop(whole, LONG_ROWS):
        add(top, LONG_ROWS)
    for top in emit.loop(height - whole):
        add(whole + top, 1)


@emitted
def _weigh_short_rows(
    emit: Emitter, a: Matrix, b: Matrix, sums: Int, height: Int, width: Int
) -> None:
    """The sums stay in registers. Vectors past the end of a row are moved back onto its last."""
    step = _HELD[0] * LANES
    for floats in (vectors * LANES for vectors in _HELD):
        with emit.when(((width + step - 1) & -step).equals(floats)):
            columns = [
                at if at < floats - step else (width - LANES).at_most(at)
                for at in range(0, floats, LANES)
            ]
            totals = [Sum(emit) for _ in columns]
            for i in emit.loop(height):
                row, weight = b.at + i * b.stride, emit.broadcast(a.at, i * a.stride)
                for at in range(0, floats, LINE):
                    emit.prefetch(row, SHORT_AHEAD + at)
                for column, total in zip(columns, totals, strict=True):
                    total.add_product(weight, emit.load(row, column))
            for column, total in zip(columns, totals, strict=True):
                total.add(emit.load(sums, column))
            for column, total in zip(columns, totals, strict=True):
                emit.store(total.value, sums, column)
