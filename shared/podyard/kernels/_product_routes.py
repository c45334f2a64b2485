"""How the operands of a product lie, and which path suits their shape."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from podyard.base.shapes import Shape, matmul_shape
from podyard.kernels import _direct, _dots, _planar_plan
from podyard.kernels._arrays import Floats, allocator
from podyard.kernels._blocked import blocked, lies_ready
from podyard.kernels._by_column import by_column
from podyard.kernels._by_row import by_row
from podyard.kernels._job import Job, Stack
from podyard.kernels._planar import planar
from podyard.kernels._problems import Product
from podyard.kernels._streamed import streamed
from podyard.kernels._target import L2, LANES
from podyard.kernels._threads import Level, thread_limit
from podyard.kernels._tile import COLUMNS
from podyard.kernels._weights import PanelForm, panel_form

_FEW_ROWS = 32
_FEW_ROWS_IF_PACKED = 3
"""If B is in cache too. From memory, the tile needs several rows of itself to hide the wait."""

_Path = Callable[[Product, Stack, int], Job]


@dataclass(slots=True)
class Route:
    shape: Shape
    job: Job | None = None
    """None if there is nothing to add up, or if an operand must be copied first."""
    form: PanelForm | None = None
    """How the job wants packed weights."""
    flipped: bool = False
    """The job computes the transpose of the result, from B and A."""
    turned: Shape | None = None
    """Items, rows and columns of that transpose, unless it lies as the result does."""
    copy_a: bool = False
    copy_b: bool = False
    new_result: Callable[[], Floats] = field(init=False)

    def __post_init__(self) -> None:
        self.new_result = allocator(self.shape)


class _Lines(NamedTuple):
    """An operand as rows of A or columns of B, along which the sum runs. Steps are in floats."""

    size: int
    step: int
    k_step: int

    def layout(self, k: int) -> tuple[int, bool] | None:
        """The stride and whether the sum runs across it, unless no direction is contiguous."""
        if self.k_step == 1 or k == 1:
            return self.step, False
        if self.step == 1 or self.size == 1:
            return self.k_step, True
        return None


@lru_cache(maxsize=1024)
def route(
    a: Shape, a_bytes: Shape, b: Shape, b_bytes: Shape, is_packed: bool, threads: int | None
) -> Route:
    """The way to multiply arrays of these shapes and strides."""
    shape, threads, k = matmul_shape(a, b), thread_limit(threads), a[-1]
    if 0 in (*shape, k):
        return Route(shape)
    a_steps, b_steps = ([each // 4 for each in strides] for strides in (a_bytes, b_bytes))
    rows = _Lines(a[-2], a_steps[-2], a_steps[-1]) if a[1:] else _Lines(1, 0, a_steps[0])
    columns = _Lines(b[-1], b_steps[-1], b_steps[-2]) if b[1:] else _Lines(1, 0, b_steps[0])
    levels = _levels(a[:-2], a_steps[:-2], b[:-2], b_steps[:-2])
    while levels and (taller := _as_more_rows(rows, levels[0], k)):
        rows, levels = taller, levels[1:]

    a_layout, b_layout = rows.layout(k), columns.layout(k)
    if not (a_layout and b_layout):
        return Route(shape, copy_a=not a_layout, copy_b=not b_layout)
    (a_stride, a_across), (b_stride, b_across) = a_layout, b_layout
    product = Product(rows.size, columns.size, k, a_stride, a_across, b_stride, not b_across)
    return choose(shape, product, levels, is_packed, threads)


def _levels(a: Shape, a_steps: list[int], b: Shape, b_steps: list[int]) -> list[Level]:
    """The dimensions of the stack, last first. An operand does not move where it is broadcast."""
    levels = []
    for back in range(1, max(len(a), len(b)) + 1):
        a_size, b_size = (sizes[-back] if back <= len(sizes) else 1 for sizes in (a, b))
        if (size := max(a_size, b_size)) > 1:
            a_step = a_steps[-back] if a_size > 1 else 0
            b_step = b_steps[-back] if b_size > 1 else 0
            levels.append(Level(size, a_step, b_step))
    return levels


def _as_more_rows(rows: _Lines, level: Level, k: int) -> _Lines | None:
    """Matrices that lie end to end and are multiplied by the same one are one tall matrix."""
    step = level.a_step if rows.size == 1 else rows.step
    taller = _Lines(rows.size * level.size, step, rows.k_step)
    if level.b_step == 0 and level.a_step == rows.size * step and taller.layout(k):
        return taller
    return None


def choose(
    shape: Shape, product: Product, levels: list[Level], is_packed: bool, threads: int
) -> Route:
    m, n, k = product[:3]
    stack = Stack(levels, m * n)
    exchanged = Stack([Level(size, b_step, a_step) for size, a_step, b_step in levels], m * n)
    if thin := _thin_path(product, is_packed):
        path, flipped = thin
        if not flipped:
            return Route(shape, path(product, stack, threads))
        job = path(product.flipped(), exchanged, threads)
        return Route(shape, job, flipped=True, turned=None if 1 in (m, n) else (stack.items, n, m))
    layer = product.as_layer() if n < LANES and not levels else None
    if layer and _planar_plan.cost(layer) < _direct.cost(layer):
        return Route(shape, planar(layer, threads))
    form = panel_form(k, n) if is_packed else None
    if not form:
        return Route(shape, blocked(product, stack, threads))
    in_form = [each._replace(b_step=each.b_step // (k * n) * form.matrix_gap) for each in levels]
    return Route(shape, blocked(product, Stack(in_form, m * n), threads, form), form)


def _thin_path(product: Product, is_packed: bool) -> tuple[_Path, bool] | None:
    """The path for a product with few rows or columns, and whether it is to be flipped for it."""
    ways = (product, False), (product.flipped(), True)
    for way, flipped in ways:
        if way.n == 1 and not way.a_turned:
            return by_column, flipped
        if way.m == 1 and way.n >= LANES and not way.b_turned:
            return by_row, flipped
    for way, flipped in sorted(ways, key=lambda each: each[0].n):
        if _dots.suits(way):
            return _dots.dots, flipped
    for way, flipped in ways:
        few = _FEW_ROWS
        if is_packed:
            few = _FEW_ROWS_IF_PACKED if way.k * way.n <= L2 // 2 else _FEW_ROWS // 2
        if flipped:  # Turning the result back must be cheap beside the sum.
            few = min(_FEW_ROWS, way.k // 16)
        if way.m <= few and way.n >= COLUMNS and not (way.b_turned or lies_ready(way)):
            return streamed, flipped
    return None
