"""The general product: a block of B is packed to stay in L2, and the rows of A pass by it."""

from typing import NamedTuple

from podyard.kernels._atomics import peek
from podyard.kernels._blocks import even_step, grid, pieces, round_up, spaced, worth
from podyard.kernels._compile import reader, routine
from podyard.kernels._finish import Finish, finish_from
from podyard.kernels._job import Job, Stack
from podyard.kernels._moves import pack_panels
from podyard.kernels._problems import Product
from podyard.kernels._target import L2, LANES, LINE
from podyard.kernels._threads import Call
from podyard.kernels._tile import ROWS, Ahead, Matrix, Panels, Windows, panel_width, sweep
from podyard.kernels._transpose import transpose
from podyard.kernels._weights import PanelForm, next_block

_DEPTH = 512
_BLOCK = L2 // 2
_HEIGHT = 2048
_TURNED_ROWS = 96
"""How many rows of a transposed A are turned at a time."""
_IN_PLACE = 8192
"""A B of so few floats stays in the first-level cache as it lies."""


class _Plan(NamedTuple):
    m: int
    n: int
    k: int
    a_stride: int
    a_turned: int
    b_stride: int
    b_turned: int
    b_is_ready: int
    """Whether the tile reads B where it lies."""
    b_is_packed: int
    height: int
    width: int
    across: int
    depth: int
    panel: int
    panel_gap: int
    turned_at: int


_read = reader(_Plan)


def lies_ready(product: Product) -> bool:
    """Whether the tile can read B as it is, as fast as if it were packed."""
    is_small = product.k * max(abs(product.b_stride), product.n) <= _IN_PLACE
    return is_small and not product.b_turned and product.n % LANES == 0


def blocked(product: Product, stack: Stack, threads: int, form: PanelForm | None = None) -> Job:
    """With a `form`, the job is to be given B in it."""
    m, n, k = product[:3]
    panel = panel_width(n)
    # A narrow B leaves room for a deeper block, and so for longer reads of A.
    deep = _DEPTH if product.a_turned else max(_DEPTH, _BLOCK // 2 // round_up(n, panel))
    depth = even_step(k, deep, LANES)
    threads = worth(threads, stack.items * m * round_up(n, LANES) * k)
    height, width, tasks = grid(
        size=(m, n),
        at_most=(_HEIGHT, _BLOCK // depth // (2 if form else 1)),
        multiple=(ROWS, panel),
        overhead=(4 if form else 12, 4 + 12 * product.a_turned),
        threads=stack.threads_each(threads),
    )
    in_place = lies_ready(product)
    if form:
        product, gap = product._replace(b_stride=panel), form.gap
    else:
        gap = panel if in_place else spaced(panel * depth)
    b_is_ready = bool(form or in_place)
    turned_at = 0 if b_is_ready else width // panel * gap
    plan = _Plan(
        **product._asdict(),
        b_is_ready=b_is_ready,
        b_is_packed=bool(form),
        height=height,
        width=width,
        across=pieces(n, width),
        depth=depth,
        panel=panel,
        panel_gap=gap,
        turned_at=turned_at,
    )
    scratch = turned_at + product.a_turned * _TURNED_ROWS * (depth + LINE)
    return Job(_blocked, plan, tasks=tasks, threads=threads, scratch=scratch, stack=stack)


@routine
def _blocked(call: Call, task: int) -> int:
    p = _read(call.plan)
    top, left = task // p.across * p.height, task % p.across * p.width
    bottom, width = min(top + p.height, p.m), min(p.width, p.n - left)
    turned = Matrix(call.scratch + p.turned_at, p.depth + LINE)
    for start in range(0, p.k, p.depth):
        if peek(call.flag, 0):
            break
        depth = min(p.depth, p.k - start)
        panels = Panels(call.scratch, p.panel, p.panel, p.panel_gap)
        if p.b_is_ready:
            first = call.b + left // p.panel * p.panel_gap + start * p.b_stride
            panels = Panels(first, p.b_stride, p.panel, p.panel_gap)
        elif p.b_turned:
            for column in range(0, width, p.panel):
                source = Matrix(call.b + (left + column) * p.b_stride + start, p.b_stride)
                target = Matrix(panels.at + column // p.panel * p.panel_gap, p.panel)
                transpose(target, source, min(p.panel, width - column), depth)
        else:
            pack_panels(
                panels, Matrix(call.b + start * p.b_stride + left, p.b_stride), depth, width
            )
        ahead = Ahead(0, 0)
        if p.b_is_packed:
            ahead = next_block(panels, start, start + depth, p.k, width, p.n - left - width)
        finish = finish_from(Finish(call.bias, call.relu), left, start + depth == p.k)
        for row in range(top, bottom, _TURNED_ROWS):
            height = min(_TURNED_ROWS, bottom - row)
            rows = Matrix(call.a + row * p.a_stride + start, p.a_stride)
            if p.a_turned:
                source = Matrix(call.a + start * p.a_stride + row, p.a_stride)
                transpose(turned, source, depth, height)
                rows = turned
            windows = Windows(rows.at, rows.stride, 0, 0, depth, 1)
            block = Matrix(call.c + row * p.n + left, p.n)
            sweep(windows, panels, block, height, width, start, finish, ahead)
            ahead = Ahead(0, 0)
    return 0
