"""The general product: a block of B is packed to stay in L2, and the rows of A pass by it."""

from typing import NamedTuple

from podyard.kernels._blocks import even_step, grid, pieces, round_up, spaced, worth
from podyard.kernels._compile import reader, routine
from podyard.kernels._moves import pack, transpose
from podyard.kernels._problems import Product
from podyard.kernels._target import L2, LANES, LINE
from podyard.kernels._threads import Job, peek
from podyard.kernels._tile import COLUMNS, ROWS, Matrix, Panels, Windows, sweep

_DEPTH = 512
_BLOCK = L2 // 2
_HEIGHT = 2048
_TURNED_ROWS = 96
"""How many rows of a transposed A are turned at a time."""


class _Plan(NamedTuple):
    m: int
    n: int
    k: int
    a_stride: int
    a_turned: int
    b_stride: int
    b_turned: int
    height: int
    width: int
    across: int
    depth: int
    panel: int
    panel_gap: int
    turned_at: int


_read = reader(_Plan)


def packed(product: Product, threads: int) -> Job:
    m, n, k = product[:3]
    panel = even_step(n, COLUMNS, LANES)
    # A narrow B leaves room for a deeper block, and so for longer reads of A.
    deep = _DEPTH if product.a_turned else max(_DEPTH, _BLOCK // 2 // round_up(n, panel))
    depth = even_step(k, deep, LANES)
    threads = worth(threads, m * round_up(n, LANES) * k)
    height, width, tasks = grid(
        (m, n), (_HEIGHT, _BLOCK // depth), (ROWS, panel), (12, 4 + 12 * product.a_turned), threads
    )
    gap = spaced(panel * depth)
    turned_at = width // panel * gap
    plan = _Plan(*product, height, width, pieces(n, width), depth, panel, gap, turned_at)
    scratch = turned_at + product.a_turned * _TURNED_ROWS * (depth + LINE)
    return Job(_packed, plan, tasks=tasks, threads=threads, scratch=scratch)


@routine
def _packed(plan: int, task: int, a: int, b: int, c: int, scratch: int, flag: int) -> int:
    p = _read(plan)
    top, left = task // p.across * p.height, task % p.across * p.width
    bottom, width = min(top + p.height, p.m), min(p.width, p.n - left)
    panels = Panels(scratch, p.panel, p.panel, p.panel_gap, 0)
    turned = Matrix(scratch + p.turned_at, p.depth + LINE)
    for start in range(0, p.k, p.depth):
        if peek(flag, 0):
            break
        depth = min(p.depth, p.k - start)
        if p.b_turned:
            for column in range(0, width, p.panel):
                source = Matrix(b + (left + column) * p.b_stride + start, p.b_stride)
                target = Matrix(scratch + column // p.panel * p.panel_gap, p.panel)
                transpose(target, source, min(p.panel, width - column), depth)
        else:
            pack(panels, Matrix(b + start * p.b_stride + left, p.b_stride), depth, width)
        for row in range(top, bottom, _TURNED_ROWS):
            height = min(_TURNED_ROWS, bottom - row)
            rows = Matrix(a + row * p.a_stride + start, p.a_stride)
            if p.a_turned:
                transpose(turned, Matrix(a + start * p.a_stride + row, p.a_stride), depth, height)
                rows = turned
            block = Matrix(c + row * p.n + left, p.n)
            sweep(Windows(rows.at, rows.stride, 0, 0, depth), panels, block, height, width, start)
    return 0
