"""A matrix by one column, and one row by a matrix.

Each number of the matrix is used once, so these go at the speed at which it can be read. Both read
it in place: long rows four at a time from end to end, and short ones in turn.
"""

from collections.abc import Iterator
from typing import NamedTuple

from podyard.kernels._atomics import peek
from podyard.kernels._blocks import even_step, grid, worth
from podyard.kernels._compile import emitted, reader, routine
from podyard.kernels._finish import Finish, finish_from, rectify, write_finished
from podyard.kernels._ir import Emitter, Int, Mask, Sum
from podyard.kernels._job import Job, Stack
from podyard.kernels._moves import clear, gather
from podyard.kernels._problems import Product
from podyard.kernels._target import LANES, LINE
from podyard.kernels._threads import Call
from podyard.kernels._tile import Matrix

_ROWS = 4
_AHEAD = 32 * LINE
"""How far ahead each of those rows is prefetched."""
_SHORT = 256
"""Rows no longer than this are read in turn, which is one stream if they lie end to end."""
_SHORT_ROWS = min(LANES, 8)
_SHORT_AHEAD = 128 * LINE
_HELD = 4, 8, 12
"""How many vectors of sums may be held in registers while short rows pass."""
_BAND = 4096
"""The floats of short rows that are read, in several passes if need be, before the next."""
_LENGTH = 4096
"""The most floats of a row at a time. The vector that they meet stays in the first-level cache."""
_WORK = 2**22
"""The most multiply-adds between two looks at the cancel flag."""
_READ_COST = 8
"""Reading a number takes about as long as this many multiply-adds in a tile."""


class _Plan(NamedTuple):
    outputs: int
    k: int
    matrix_stride: int
    vector_step: int
    task_outputs: int
    depth: int
    part: int
    """The columns of short rows that one pass takes."""


_read = reader(_Plan)


def by_column(product: Product, stack: Stack, threads: int) -> Job:
    """N must be 1, and A must not be turned."""
    m, _, k = product[:3]
    threads, depth = worth(threads, stack.items * _READ_COST * m * k), even_step(k, _LENGTH, LINE)
    height, _, tasks = grid(
        (m, 1), (_WORK // depth, 1), (_SHORT_ROWS, 1), (1, 0), stack.threads_each(threads)
    )
    step = 1 if product.b_turned else product.b_stride
    plan = _Plan(m, k, product.a_stride, step, height, depth, 0)
    return Job(_by_column, plan, tasks=tasks, threads=threads, scratch=depth, stack=stack)


def by_row(product: Product, stack: Stack, threads: int) -> Job:
    """M must be 1, and B must not be turned."""
    _, n, k = product[:3]
    threads = worth(threads, stack.items * _READ_COST * n * k)
    threads_each = 1 if n <= _SHORT else stack.threads_each(threads)
    _, width, tasks = grid((1, n), (1, _LENGTH), (1, LINE), (0, 1), threads_each)
    step = product.a_stride if product.a_turned else 1
    depth = _BAND // n if n <= _SHORT else _WORK // _LENGTH
    plan = _Plan(n, k, product.b_stride, step, width, depth, even_step(n, _HELD[-1] * LANES))
    return Job(_by_row, plan, tasks=tasks, threads=threads, scratch=width, stack=stack)


@routine
def _by_column(call: Call, task: int) -> int:
    p = _read(call.plan)
    top = task * p.task_outputs
    height = min(p.task_outputs, p.outputs - top)
    for start in range(0, p.k, p.depth):
        if peek(call.flag, 0):
            break
        depth, column = min(p.depth, p.k - start), call.b + start * p.vector_step
        if p.vector_step != 1 or height > 32:  # The copy starts on a cache line.
            gather(call.scratch, column, p.vector_step, depth)
            column = call.scratch
        rows = Matrix(call.a + top * p.matrix_stride + start, p.matrix_stride)
        finish = finish_from(Finish(call.bias, call.relu), 0, start + depth == p.k)
        _dot_rows(rows, column, call.c + top, height, depth, start, finish)
    return 0


@routine
def _by_row(call: Call, task: int) -> int:
    p = _read(call.plan)
    left = task * p.task_outputs
    width = min(p.task_outputs, p.outputs - left)
    clear(call.scratch, p.task_outputs)
    for start in range(0, p.k, p.depth):
        if peek(call.flag, 0):
            return 0
        weights = Matrix(call.a + start * p.vector_step, p.vector_step)
        rows = Matrix(call.b + start * p.matrix_stride + left, p.matrix_stride)
        height = min(p.depth, p.k - start)
        if LANES <= p.outputs <= _SHORT:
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
    for short in emit.either(depth < _SHORT + 1):
        count = _SHORT_ROWS if short else _ROWS
        for top in emit.loop(height, count):
            rows = [a.at + (top + i).at_most(height - 1) * a.stride for i in range(count)]
            sums = [Sum(emit) for _ in rows]
            for offset, mask in (
                emit.vectors(depth) if short else _along(emit, rows, a.stride, depth)
            ):
                b = emit.load(column, offset, mask)
                for row, each in zip(rows, sums, strict=True):
                    each.add_product(emit.load(row, offset, mask), b)
                for at in range(0, count * LANES, LINE) if short else []:
                    emit.prefetch(rows[0] + offset * count, _SHORT_AHEAD + at)
            for whole in emit.either(top + count - 1 < height):
                mask, total = count if whole else emit.first_lanes(height - top), Sum(emit)
                total.value = emit.totals([each.value for each in sums])
                with emit.when(accumulate >= 1):
                    total.add(emit.load(c, top, mask))
                with emit.when(finish.bias >= 1):
                    total.add(emit.broadcast(finish.bias, 0))
                rectify(emit, finish, [total])
                emit.store(total.value, c, top, mask)


@emitted
def _weigh_rows(emit: Emitter, a: Matrix, b: Matrix, sums: Int, height: Int, width: Int) -> None:
    def add(top: Int, count: int) -> None:
        weights = [emit.broadcast(a.at, (top + i) * a.stride) for i in range(count)]
        rows = [b.at + (top + i) * b.stride for i in range(count)]
        for offset, mask in _along(emit, rows, b.stride, width):
            total = emit.builder.fmul(weights[0], emit.load(rows[0], offset, mask))
            for weight, row in zip(weights[1:], rows[1:], strict=True):
                total = emit.multiply_add(weight, emit.load(row, offset, mask), total)
            emit.store(emit.builder.fadd(emit.load(sums, offset), total), sums, offset)

    whole = height & -_ROWS
    for top in emit.loop(whole, _ROWS):
        add(top, _ROWS)
    for top in emit.loop(height - whole):
        add(whole + top, 1)


@emitted
def _weigh_short_rows(
    emit: Emitter, a: Matrix, b: Matrix, sums: Int, height: Int, width: Int
) -> None:
    """The sums stay in registers. Vectors past the end of a row are moved back onto its last."""
    step = _HELD[0] * LANES
    for floats in (vectors * LANES for vectors in _HELD):
        with emit.when((width + step - 1 & -step).equals(floats)):
            columns = [
                at if at < floats - step else (width - LANES).at_most(at)
                for at in range(0, floats, LANES)
            ]
            totals = [Sum(emit) for _ in columns]
            for i in emit.loop(height):
                row, weight = b.at + i * b.stride, emit.broadcast(a.at, i * a.stride)
                for at in range(0, floats, LINE):
                    emit.prefetch(row, _SHORT_AHEAD + at)
                for column, total in zip(columns, totals, strict=True):
                    total.add_product(weight, emit.load(row, column))
            for column, total in zip(columns, totals, strict=True):
                total.add(emit.load(sums, column))
            for column, total in zip(columns, totals, strict=True):
                emit.store(total.value, sums, column)


def _along(emit: Emitter, rows: list[Int], stride: Int, length: Int) -> Iterator[tuple[Int, Mask]]:
    """The offset and mask of each vector of some rows, prefetching these and then the next."""
    lines, band = length & -LINE, len(rows) * stride
    bands = emit.integer(_AHEAD) // length
    reach = bands * length * -1 + _AHEAD
    for line in emit.loop(lines, LINE):
        soon = line + reach
        ahead = (soon < length).pick(soon, soon - length + band) + bands * band
        for row in rows:
            emit.prefetch(row, ahead)
        for within in range(0, LINE, LANES):
            yield line + within, None
    for offset, mask in emit.vectors(length - lines):
        yield lines + offset, mask
