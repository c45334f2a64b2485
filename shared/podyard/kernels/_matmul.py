"""Matrix multiplication: both operands packed, in blocks that stay in cache."""

import math

import numpy as np
from numpy.typing import ArrayLike

from podyard.kernels._arrays import address, operand, result, scratch
from podyard.kernels._blocks import FLOAT, Floats, even_step, pack_panels, sweep
from podyard.kernels._target import compiled
from podyard.kernels._threads import Cancel, spread
from podyard.kernels._tile import COLUMNS, ROWS, copy_floats, is_set
from podyard.shapes import matmul_shape

# A block of B, DEPTH x WIDTH, stays in L2 while a few packed rows of A at a time stay in L1.
_DEPTH = 512
_WIDTH = 256
_HEIGHT = ROWS
_A_STRIDE = _DEPTH + 16  # Not a power of two, or the rows would share their cache sets.


def matmul(
    a: ArrayLike,
    b: ArrayLike,
    *,
    threads: int | None = None,
    out: Floats | None = None,
    cancel: Cancel | None = None,
) -> Floats:
    """`a @ b` in float32, for matrices and vectors. By default it may use every core."""
    left, right = operand(a, "a"), operand(b, "b")
    product = result(matmul_shape(left.shape, right.shape), out, left, right)
    m, n, k = math.prod(left.shape[:-1]), math.prod(right.shape[1:]), right.shape[0]
    if 0 in (m, n, k):
        product.fill(0)
        return product
    a_at, b_at, c_at = address(left), address(right), address(product)

    def work(row: int, end_row: int, column: int, end_column: int, flag: int) -> None:
        _multiply(
            a_at + FLOAT * row * k,
            b_at + FLOAT * column,
            c_at + FLOAT * (row * n + column),
            end_row - row,
            end_column - column,
            k,
            n,
            even_step(k, _DEPTH),
            even_step(end_column - column, _WIDTH, COLUMNS),
            scratch(_HEIGHT * _A_STRIDE + _DEPTH * _WIDTH),
            flag,
        )

    spread(work, (m, n, k), threads, cancel)
    return product


@compiled
def _multiply(
    a: int,
    b: int,
    c: int,
    m: int,
    n: int,
    k: int,
    stride: int,
    depth_step: int,
    width_step: int,
    packed_a: int,
    flag: int,
) -> None:
    """C = A @ B for `n` columns of a B and a C whose rows are `stride` long."""
    packed_b = packed_a + FLOAT * _HEIGHT * _A_STRIDE
    rows, runs = np.zeros(_HEIGHT, np.int64), np.zeros((1, 2), np.int64)
    for column in range(0, n, width_step):
        width = min(width_step, n - column)
        for start in range(0, k, depth_step):
            depth = runs[0, 1] = min(depth_step, k - start)
            pack_panels(packed_b, b + FLOAT * (start * stride + column), stride, depth, width)
            for row in range(0, m, _HEIGHT):
                if is_set(flag):
                    return
                height = min(_HEIGHT, m - row)
                for i in range(_HEIGHT):
                    rows[i] = min(i, height - 1) * _A_STRIDE
                for i in range(height):
                    copy_floats(
                        packed_a + FLOAT * rows[i], a + FLOAT * ((row + i) * k + start), depth
                    )
                block = c + FLOAT * (row * stride + column)
                sweep(
                    packed_a, rows, runs, packed_b, depth, block, stride, height, width, start > 0
                )
