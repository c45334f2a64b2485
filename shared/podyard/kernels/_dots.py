"""Products with one column, or a few: the vectors run along the sum, where the tile's would be
mostly empty. A is read once, in place, so these go at the speed of memory."""

from typing import NamedTuple

from podyard.kernels._blocks import even_step, grid, worth
from podyard.kernels._compile import emitted, reader, routine
from podyard.kernels._ir import Emitter, Int, Sum
from podyard.kernels._moves import transpose
from podyard.kernels._problems import Product
from podyard.kernels._target import LANES, LINE, REGISTERS
from podyard.kernels._threads import Job, peek
from podyard.kernels._tile import Matrix

MAX_COLUMNS = max(2, LANES // 2)

_ROWS = 4
_COLUMNS = 4 if REGISTERS == 32 else 2
_DEPTH = 4096
_HEIGHT = 1024


class _Plan(NamedTuple):
    m: int
    n: int
    k: int
    a_stride: int
    b_stride: int
    b_turned: int
    height: int
    depth: int


_read = reader(_Plan)


def dots(product: Product, threads: int) -> Job:
    """A must not be turned, and B must have at most MAX_COLUMNS."""
    m, n, k, a_stride, _, b_stride, b_turned = product
    threads, depth = worth(threads, m * 8 * k), even_step(k, _DEPTH, LANES)
    height, _, tasks = grid((m, 1), (_HEIGHT * _DEPTH // depth, 1), (_ROWS, 1), (1, 0), threads)
    plan = _Plan(m, n, k, a_stride, b_stride, b_turned, height, depth)
    return Job(_dots, plan, tasks=tasks, threads=threads, scratch=LANES * (depth + LINE))


@routine
def _dots(plan: int, task: int, a: int, b: int, c: int, scratch: int, flag: int) -> int:
    p = _read(plan)
    top = task * p.height
    height = min(p.height, p.m - top)
    for start in range(0, p.k, p.depth):
        if peek(flag, 0):
            break
        depth = min(p.depth, p.k - start)
        columns = Matrix(b + start, p.b_stride)
        if not p.b_turned:
            columns = Matrix(scratch, p.depth + LINE)
            transpose(columns, Matrix(b + start * p.b_stride, p.b_stride), depth, p.n)
        rows = Matrix(a + top * p.a_stride + start, p.a_stride)
        _block(rows, columns, Matrix(c + top * p.n, p.n), height, depth, start)
    return 0


@emitted
def _block(
    emit: Emitter, a: Matrix, b: Matrix, c: Matrix, height: Int, depth: Int, accumulate: Int
) -> None:
    """Rows and columns past the last repeat it."""
    for row in emit.loop(height, _ROWS):
        rows = [(row + i).at_most(height - 1) for i in range(_ROWS)]
        for column in emit.loop(c.stride, _COLUMNS):
            left = c.stride - column
            needed = (left < 3).pick(left, _COLUMNS).at_most(_COLUMNS)
            for count in sorted({1, 2, _COLUMNS}):
                with emit.when(needed.equals(count)):
                    columns = [(column + j).at_most(c.stride - 1) for j in range(count)]
                    sums = _add_up(
                        emit,
                        [a.at + i * a.stride for i in rows],
                        [b.at + j * b.stride for j in columns],
                        _ROWS * a.stride,
                        depth,
                    )
                    cells = [c.at + i * c.stride + j for i in rows for j in columns]
                    _write(emit, sums, cells, accumulate)


def _add_up(
    emit: Emitter, rows: list[Int], columns: list[Int], ahead: Int, depth: Int
) -> list[Sum]:
    sums = [Sum(emit) for _ in rows for _ in columns]
    for offset, mask in emit.vectors(depth):
        for at in rows:
            emit.prefetch(at + ahead, offset)
        a, b = ([emit.load(at, offset, mask) for at in starts] for starts in (rows, columns))
        for index, total in enumerate(sums):
            total.add_product(a[index // len(b)], b[index % len(b)])
    return sums


def _write(emit: Emitter, sums: list[Sum], cells: list[Int], accumulate: Int) -> None:
    builder, places = emit.builder, [emit.pointer(cell) for cell in cells]
    totals = [emit.total(each.value) for each in sums]
    for adding in emit.either(accumulate >= 1):
        values = [
            builder.fadd(total, builder.load(place)) if adding else total
            for total, place in zip(totals, places, strict=True)
        ]
        for value, place in zip(values, places, strict=True):
            builder.store(value, place)
