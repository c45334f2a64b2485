"""Products with one column, or a few: the vectors run along the sum, where the tile's would be
partly empty. A is read once, in place, so the narrowest go at the speed of memory."""

from typing import NamedTuple

from podyard.kernels._atomics import peek
from podyard.kernels._blocks import even_step, grid, round_up, spaced, worth
from podyard.kernels._compile import emitted, reader, routine
from podyard.kernels._finish import Finish, finish_columns, finish_from
from podyard.kernels._ir import Emitter, Int, Sum
from podyard.kernels._job import Job, Stack
from podyard.kernels._problems import Product
from podyard.kernels._rows import LENGTH, WORK
from podyard.kernels._target import LANES, REGISTERS
from podyard.kernels._threads import Call
from podyard.kernels._tile import Matrix
from podyard.kernels._transpose import transpose

_ROWS = 4
_COLUMNS = 4 if REGISTERS == 32 else 3
_BLOCK = 8192
"""The floats of B that are used at a time, if it has several columns."""


class _Plan(NamedTuple):
    m: int
    n: int
    k: int
    a_stride: int
    b_stride: int
    b_turned: int
    height: int
    depth: int
    column_gap: int


_read = reader(_Plan)


def suits(product: Product) -> bool:
    """Whether adding up each vector's lanes at the end costs less than the tile's empty lanes."""
    n, k = product.n, product.k
    tile = round_up(n, LANES) * (1.3 if n <= LANES else 1)
    return not product.a_turned and n < 2 * LANES and n * (1.3 + 6 * LANES / k) < tile


def dots(product: Product, stack: Stack, threads: int) -> Job:
    m, n, k = product[:3]
    threads = worth(threads, stack.items * m * max(n, 8) * k)
    depth = even_step(k, min(LENGTH, max(1024, _BLOCK // n)), LANES)
    height, _, tasks = grid(
        size=(m, 1),
        at_most=(WORK // depth, 1),
        multiple=(_ROWS, 1),
        overhead=(1, 0),
        threads=stack.threads_each(threads),
    )
    plan = _Plan(
        m=m,
        n=n,
        k=k,
        a_stride=product.a_stride,
        b_stride=product.b_stride,
        b_turned=product.b_turned,
        height=height,
        depth=depth,
        column_gap=spaced(depth),
    )
    scratch = round_up(n, LANES) * plan.column_gap
    return Job(_dots, plan, tasks=tasks, threads=threads, scratch=scratch, stack=stack)


@routine
def _dots(call: Call, task: int) -> int:
    p = _read(call.plan)
    top = task * p.height
    height = min(p.height, p.m - top)
    for start in range(0, p.k, p.depth):
        if peek(call.flag, 0):
            break
        depth = min(p.depth, p.k - start)
        columns = Matrix(call.b + start, p.b_stride)
        if not p.b_turned:
            columns = Matrix(call.scratch, p.column_gap)
            transpose(columns, Matrix(call.b + start * p.b_stride, p.b_stride), depth, p.n)
        rows = Matrix(call.a + top * p.a_stride + start, p.a_stride)
        finish = finish_from(Finish(call.bias, call.relu), 0, start + depth == p.k)
        _block(rows, columns, Matrix(call.c + top * p.n, p.n), height, depth, start, finish)
    return 0


@emitted
def _block(
    emit: Emitter,
    a: Matrix,
    b: Matrix,
    c: Matrix,
    height: Int,
    depth: Int,
    accumulate: Int,
    finish: Finish,
) -> None:
    """Rows past the last repeat it."""
    for row in emit.loop(height, _ROWS):
        rows = [(row + i).at_most(height - 1) for i in range(_ROWS)]
        for column in emit.loop(c.stride, _COLUMNS):
            needed = (c.stride - column).at_most(_COLUMNS)
            for count in range(1, _COLUMNS + 1):
                with emit.when(needed.equals(count)):
                    columns = [column + j for j in range(count)]
                    sums = _add_up(
                        emit,
                        [a.at + i * a.stride for i in rows],
                        [b.at + j * b.stride for j in columns],
                        _ROWS * a.stride,
                        depth,
                    )
                    targets = [c.at + i * c.stride for i in rows]
                    _write(emit, sums, targets, column, accumulate, finish)


def _add_up(
    emit: Emitter, rows: list[Int], columns: list[Int], ahead: Int, depth: Int
) -> list[list[Sum]]:
    sums = [[Sum(emit) for _ in columns] for _ in rows]
    for offset, mask in emit.vectors(depth):
        b = [emit.load(at, offset, mask) for at in columns]
        for at, row_sums in zip(rows, sums, strict=True):
            emit.prefetch(at + ahead, offset)
            a = emit.load(at, offset, mask)
            for vector, total in zip(b, row_sums, strict=True):
                total.add_product(a, vector)
    return sums


def _write(
    emit: Emitter,
    sums: list[list[Sum]],
    targets: list[Int],
    column: Int,
    accumulate: Int,
    finish: Finish,
) -> None:
    count = len(sums[0])
    totals = [Sum(emit) for _ in sums]
    for total, row_sums in zip(totals, sums, strict=True):
        total.value = emit.totals([each.value for each in row_sums])
    with emit.when(accumulate >= 1):
        for total, target in zip(totals, targets, strict=True):
            total.add(emit.load(target, column, count))
    finish_columns(emit, finish, [(totals, column, count)])
    for total, target in zip(totals, targets, strict=True):
        emit.store(total.value, target, column, count)
