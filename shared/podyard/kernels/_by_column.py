"""A matrix by one column. Vectors run along the sum."""

from collections.abc import Iterator
from typing import NamedTuple

from podyard.kernels._atomics import peek
from podyard.kernels._blocks import even_step, grid, worth
from podyard.kernels._compile import emitted, reader, routine
from podyard.kernels._finish import Finish, finish_from, rectify
from podyard.kernels._ir import Emitter, Int, Mask, Sum
from podyard.kernels._job import Job, Stack
from podyard.kernels._moves import gather
from podyard.kernels._problems import Product
from podyard.kernels._rows import LENGTH, LONG_ROWS, READ_COST, SHORT, SHORT_AHEAD, WORK, along
from podyard.kernels._target import LANES, LINE
from podyard.kernels._threads import Call
from podyard.kernels._tile import Matrix

_SHORT_ROWS = min(LANES, 8)
"""Adding up the lanes is much of a short row's work, and so many rows share its shuffles."""
_WORTH_ALIGNING = 32
"""For more rows than this, the column is first copied to the start of a cache line."""


class _Plan(NamedTuple):
    m: int
    k: int
    a_stride: int
    b_step: int
    height: int
    depth: int


_read = reader(_Plan)


def by_column(product: Product, stack: Stack, threads: int) -> Job:
    """N must be 1, and A must not be turned."""
    m, _, k = product[:3]
    threads, depth = worth(threads, stack.items * READ_COST * m * k), even_step(k, LENGTH, LINE)
    height, _, tasks = grid(
        size=(m, 1),
        at_most=(WORK // depth, 1),
        multiple=(_SHORT_ROWS, 1),
        overhead=(1, 0),
        threads=stack.threads_each(threads),
    )
    b_step = 1 if product.b_turned else product.b_stride
    plan = _Plan(m, k, product.a_stride, b_step, height, depth)
    return Job(_by_column, plan, tasks=tasks, threads=threads, scratch=depth, stack=stack)


@routine
def _by_column(call: Call, task: int) -> int:
    p = _read(call.plan)
    top = task * p.height
    height = min(p.height, p.m - top)
    for start in range(0, p.k, p.depth):
        if peek(call.flag, 0):
            break
        depth, column = min(p.depth, p.k - start), call.b + start * p.b_step
        if p.b_step != 1 or height > _WORTH_ALIGNING:
            gather(call.scratch, column, p.b_step, depth)
            column = call.scratch
        rows = Matrix(call.a + top * p.a_stride + start, p.a_stride)
        finish = finish_from(Finish(call.bias, call.relu), 0, start + depth == p.k)
        _dot_rows(rows, column, call.c + top, height, depth, start, finish)
    return 0


@emitted
def _dot_rows(
    emit: Emitter,
    a: Matrix,
    column: Int,
    c: Int,
    height: Int,
    depth: Int,
    accumulate: Int,
    finish: Finish,
) -> None:
    """Rows past the last repeat it."""
    for short in emit.either(depth < SHORT + 1):
        count = _SHORT_ROWS if short else LONG_ROWS
        for top in emit.loop(height, count):
            rows = [a.at + (top + i).at_most(height - 1) * a.stride for i in range(count)]
            sums = [Sum(emit) for _ in rows]
            reading = _in_turn(emit, rows, depth) if short else along(emit, rows, a.stride, depth)
            for offset, mask in reading:
                b = emit.load(column, offset, mask)
                for row, each in zip(rows, sums, strict=True):
                    each.add_product(emit.load(row, offset, mask), b)
            for whole in emit.either(top + count - 1 < height):
                mask = count if whole else emit.first_lanes(height - top)
                _write(emit, sums, c + top, mask, accumulate, finish)


def _in_turn(emit: Emitter, rows: list[Int], length: Int) -> Iterator[tuple[Int, Mask]]:
    """As `along`, for short rows: each step prefetches as much of their stream as it reads."""
    for offset, mask in emit.vectors(length):
        for at in range(0, len(rows) * LANES, LINE):
            emit.prefetch(rows[0] + offset * len(rows), SHORT_AHEAD + at)
        yield offset, mask


def _write(
    emit: Emitter, sums: list[Sum], c: Int, mask: Mask, accumulate: Int, finish: Finish
) -> None:
    total = Sum(emit)
    total.value = emit.totals([each.value for each in sums])
    with emit.when(accumulate >= 1):
        total.add(emit.load(c, 0, mask))
    with emit.when(finish.bias >= 1):
        total.add(emit.broadcast(finish.bias, 0))
    rectify(emit, finish, [total])
    emit.store(total.value, c, 0, mask)
