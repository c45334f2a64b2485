"""The register tile, where matmul, direct convolution and Winograd all spend their time.

A tile is ROWS x COLUMNS of the result, held in registers while it adds up its part of the sum.
Each step loads one row of a panel of B, broadcasts one number from each row of A, and multiplies
and adds. A is read where it lies: tables may say where each of its rows and columns is.
"""

from typing import NamedTuple

from podyard.kernels._blocks import even_step
from podyard.kernels._compile import emitted, routine
from podyard.kernels._finish import Finish, finish_columns, finish_from
from podyard.kernels._ir import Emitter, Int, Sum, Word
from podyard.kernels._target import LANES, LINE, REGISTERS

ROWS = 6
# The sums, one row of B and a broadcast must all fit in the registers.
VECTORS = 4 if REGISTERS == 32 else 2
COLUMNS = VECTORS * LANES
# A narrow tile's step is so short that the loop's own instructions count, so it takes several.
RUNS = (4, 3, 1) if VECTORS == 2 else (1,)


class Matrix(NamedTuple):
    at: Word
    stride: Word


class Windows(NamedTuple):
    """Rows of A, each `depth` long. `a[i, k]` is at `at + corners[i] + offsets[k]`.

    Where the two tables' addresses are zero, it is at `at + i * stride + k`.
    """

    at: Word
    stride: Word
    corners: Word
    offsets: Word
    depth: Word
    run: Word
    """The offsets come in runs of so many that follow one another: one of `RUNS`."""


class Panels(NamedTuple):
    """B as strips of `width` columns, `gap` apart. Rows are read to a whole vector."""

    at: Word
    stride: Word
    width: Word
    gap: Word


class Ahead(NamedTuple):
    """Memory that will be wanted next: as much for each panel as it has itself, `gap` apart.

    The tiles prefetch it a little at each step, so that it arrives while they compute.
    """

    at: Word
    """Zero if there is none."""
    gap: Word


def panel_width(columns: int) -> int:
    return even_step(columns, COLUMNS, LANES)


@routine
def sweep(
    a: Windows,
    b: Panels,
    c: Matrix,
    height: int,
    width: int,
    accumulate: int,
    finish: Finish,
    ahead: Ahead,
) -> None:
    """Write, or add to, `height` x `width` of C."""
    row, fetched = 0, 0 if ahead.at else b.width
    step = min(LINE, (b.width - 1) // max(1, height // ROWS) + 1)
    while row < height:
        if not a.corners:
            _fetch_starts(Matrix(a.at + (row + ROWS) * a.stride, a.stride), min(a.depth, 4 * LINE))
        panel, column = b.at, 0
        soon, pace = ahead.at + fetched * a.depth, step if fetched < b.width else 0
        while column < width:
            strip = Panels(panel, b.stride, min(b.width, width - column), 0)
            block, ending = Matrix(c.at + column, c.stride), finish_from(finish, column, 1)
            _tile(a, strip, block, row, height - 1, accumulate, ending, Matrix(soon, pace))
            panel, column, soon = panel + b.gap, column + b.width, soon + ahead.gap
        row, fetched = row + ROWS, fetched + step


@emitted
def _fetch_starts(emit: Emitter, rows: Matrix, count: Int) -> None:
    """The CPU prefetches a row by itself only once its first few lines have missed."""
    for offset in emit.loop(count, LINE):
        for i in range(ROWS):
            emit.prefetch(rows.at + i * rows.stride, offset, level=2)


@emitted
def _tile(
    emit: Emitter,
    a: Windows,
    b: Panels,
    c: Matrix,
    row: Int,
    last: Int,
    accumulate: Int,
    finish: Finish,
    fetch: Matrix,
) -> None:
    """Rows past `last` repeat it, which is harmless, and saves a branch for each."""
    rows = [(row + i).at_most(last) for i in range(ROWS)]
    starts = emit.lookup(a.corners, rows, [i * a.stride for i in rows])
    targets = [c.at + i * c.stride for i in rows]
    vectors = (b.width + (LANES - 1)) & -LANES
    height = (vectors < COLUMNS).pick(ROWS, ((last - row + 2) & -2).at_most(ROWS))
    for tall, wide in [(2, VECTORS), (4, VECTORS), *((ROWS, n + 1) for n in range(VECTORS))]:
        with emit.when(height.equals(tall) & vectors.equals(wide * LANES)):
            for target in targets[:tall]:
                for offset in range(0, wide * LANES, LINE):
                    emit.prefetch(target, offset)
            sums = _add_up(emit, a, starts[:tall], b, wide, fetch)
            _write(emit, sums, targets[:tall], b.width - (wide - 1) * LANES, accumulate, finish)


def _add_up(
    emit: Emitter, a: Windows, starts: list[Int], b: Panels, wide: int, fetch: Matrix
) -> list[list[Sum]]:
    sums = [[Sum(emit) for _ in range(wide)] for _ in starts]
    sources, whole = [a.at + start for start in starts], (len(starts), wide) == (ROWS, VECTORS)

    def steps(run: int | None, prefetching: bool) -> None:
        """With a table, B is packed, so a whole tile's stride is known."""
        stride = COLUMNS if run and whole else b.stride
        # Prefetching leaves x86 too few registers to unroll as far.
        unroll = min(RUNS[0], 2 if prefetching else 4) if whole and not run else 1
        for first in emit.loop(a.depth, run or 1, unroll):
            offset = emit.word(a.offsets, first) if run else first
            if prefetching:
                emit.prefetch(fetch.at, first * fetch.stride, level=2)
            for more in range(run or 1):
                b_row = [emit.load(b.at, (first + more) * stride + j * LANES) for j in range(wide)]
                for source, row_sums in zip(sources, sums, strict=True):
                    scalar = emit.broadcast(source, offset + more)
                    for vector, total in zip(b_row, row_sums, strict=True):
                        total.add_product(scalar, vector)

    may_prefetch = len(starts) > 2 and 2 * wide > VECTORS
    for prefetching in emit.either(fetch.stride >= 1) if may_prefetch else [False]:
        for plain in emit.either(a.offsets.equals(0)):
            if plain or not whole:
                steps(None if plain else 1, prefetching)
                continue
            for run in RUNS:
                with emit.when(a.run.equals(run)):
                    steps(run, prefetching)
    return sums


def _write(
    emit: Emitter,
    sums: list[list[Sum]],
    targets: list[Int],
    last_lanes: Int,
    accumulate: Int,
    finish: Finish,
) -> None:
    for mask in emit.masks(last_lanes):
        cells = [
            (total, (target, j * LANES, mask if total is row_sums[-1] else None))
            for target, row_sums in zip(targets, sums, strict=True)
            for j, total in enumerate(row_sums)
        ]
        with emit.when(accumulate >= 1):
            for total, place in cells:
                total.add(emit.load(*place))
        last = len(sums[0]) - 1
        columns = enumerate(zip(*sums, strict=True))
        finish_columns(
            emit, finish, [(down, j * LANES, mask if j == last else None) for j, down in columns]
        )
        for total, place in cells:
            emit.store(total.value, *place)
