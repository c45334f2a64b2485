"""Convolution as an indirect product: no window of the image is ever copied out.

The tile is given each pixel's corner, and the offsets from a corner of all the numbers in a window.
HWIO weights are already a K x N matrix. A task pads only the band of the image that it reads, in
its own scratch memory.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from podyard.kernels._atomics import peek, poke
from podyard.kernels._blocks import even_step, grid, pieces, round_up, spaced, worth
from podyard.kernels._compile import reader, routine
from podyard.kernels._finish import Finish, finish_from
from podyard.kernels._ir import WORD
from podyard.kernels._job import Job
from podyard.kernels._moves import clear, copy, pack_panels
from podyard.kernels._problems import Layer
from podyard.kernels._target import L2, LANES, LINE
from podyard.kernels._threads import Call
from podyard.kernels._tile import ROWS, RUNS, Ahead, Matrix, Panels, Windows, panel_width, sweep
from podyard.kernels._weights import PanelForm, next_block

_DEPTH = 640
_PIXELS = 256 * ROWS
"""The most between two looks at the cancel flag."""


class _Plan(NamedTuple):
    """Pixels are counted through the whole batch. Offsets are in the padded images."""

    height: int
    row_length: int
    above: int
    beside: int
    padded_height: int
    padded_row_length: int
    out_height: int
    out_width: int
    step_down: int
    step_across: int
    reach: int
    """From a window's corner to just past its last number."""
    pixels: int
    filters: int
    groups: int
    group_channels: int
    k: int
    depth: int
    run: int
    task_pixels: int
    task_filters: int
    across: int
    panel: int
    panel_gap: int
    corners_at: int
    band_at: int
    """Zero if there is no padding."""
    group_gap: int
    """Between the groups' weights if they are packed, and zero if not."""


_read = reader(_Plan)
_OFFSETS_AT = WORD * len(_Plan._fields)


def cost(layer: Layer) -> float:
    """In multiply-adds of a vector."""
    k, vectors = math.prod(layer.window) * layer.group_channels, pieces(layer.group_filters, LANES)
    ragged = 8 if layer.group_filters % LANES and LANES < 16 else 0  # Only AVX-512 masks cheaply.
    a_pixel = k * max(vectors, 1.5) + 6 * vectors + 4 + ragged
    return round_up(layer.pixels, ROWS) * layer.groups * a_pixel * (1.2 if layer.groups > 1 else 1)


def direct(layer: Layer, threads: int, form: PanelForm | None = None) -> Job:
    """With a `form`, the job is to be given the weights in it."""
    channels, (above, beside) = layer.channels, layer.padding
    padded_height, row_length = layer.height + 2 * above, (layer.width + 2 * beside) * channels
    steps = layer.stride[0] * row_length, layer.stride[1] * channels
    offsets = _offsets(layer, row_length)
    reach = int(offsets[-1]) + 1 + channels - layer.group_channels
    side_by_side = layer.window[1] if layer.groups == layer.dilation[1] == 1 else 1
    run = next(run for run in RUNS if side_by_side * layer.group_channels % run == 0)
    depth = even_step(len(offsets), _DEPTH, run)

    n = layer.group_filters
    panel = panel_width(n)
    most = _PIXELS
    if above or beside or layer.groups > 1:
        # The band should stay in L2, unless it would then be mostly overlap with the next.
        floats_a_pixel = pieces(steps[0], layer.out_width)
        most = max(min(most, L2 // 4 // floats_a_pixel), reach // floats_a_pixel)
        most = max(most, 64 * ROWS)
    threads = worth(threads, layer.multiply_adds)
    task_pixels, task_filters, tasks = grid(
        (layer.pixels, n),
        (most, L2 // (4 if form else 2) // depth),
        (ROWS, panel),
        (12, 4),
        threads,
    )

    gap = form.gap if form else spaced(panel * depth)
    corners_at = 0 if form else task_filters // panel * gap
    band_at = corners_at + round_up(WORD * task_pixels, LINE)
    first = np.arange(0, layer.pixels, task_pixels)
    ends = np.stack([first, np.minimum(first + task_pixels, layer.pixels) - 1])
    image, row, column = np.unravel_index(ends, layer.shape[:3])
    corners = image * padded_height * row_length + row * steps[0] + column * steps[1]
    band = int((corners[1] - corners[0]).max()) + reach if above or beside else 0

    plan = _Plan(
        height=layer.height,
        row_length=layer.width * channels,
        above=above,
        beside=beside * channels,
        padded_height=padded_height,
        padded_row_length=row_length,
        out_height=layer.out_height,
        out_width=layer.out_width,
        step_down=steps[0],
        step_across=steps[1],
        reach=reach,
        pixels=layer.pixels,
        filters=layer.filters,
        groups=layer.groups,
        group_channels=layer.group_channels,
        k=len(offsets),
        depth=depth,
        run=run,
        task_pixels=task_pixels,
        task_filters=task_filters,
        across=pieces(n, task_filters),
        panel=panel,
        panel_gap=gap,
        corners_at=corners_at,
        band_at=band_at if band else 0,
        group_gap=form.matrix_gap if form else 0,
    )
    return Job(_direct, plan, tasks=tasks, threads=threads, scratch=band_at + band, table=offsets)


def _offsets(layer: Layer, row_length: int) -> NDArray[np.intp]:
    """Of each number in the first group's window from its corner, in the order of the weights."""
    (rows, columns), (down, across) = layer.window, layer.dilation
    row, column, channel = np.ogrid[:rows, :columns, : layer.group_channels]
    return np.ravel(row * (down * row_length) + column * (across * layer.channels) + channel)


@routine
def _direct(call: Call, task: int) -> int:
    p = _read(call.plan)
    first, left = task // p.across * p.task_pixels, task % p.across * p.task_filters
    n = p.filters // p.groups
    count, width = min(p.task_pixels, p.pixels - first), min(p.task_filters, n - left)
    x = _prepare(call.plan, call.a, first, count, call.scratch)
    corners = call.scratch + p.corners_at
    for group in range(p.groups):
        source, column = x + group * p.group_channels, group * n + left
        for start in range(0, p.k, p.depth):
            depth, offsets = min(p.depth, p.k - start), call.plan + _OFFSETS_AT + WORD * start
            if p.group_gap:
                at = call.b + group * p.group_gap + left // p.panel * p.panel_gap + start * p.panel
                panels = Panels(at, p.panel, p.panel, p.panel_gap)
                ahead = next_block(panels, start, start + depth, p.k, width, n - left - width)
            else:
                panels, ahead = Panels(call.scratch, p.panel, p.panel, p.panel_gap), Ahead(0, 0)
                weights = Matrix(call.b + start * p.filters + column, p.filters)
                pack_panels(panels, weights, depth, width)
            finish = finish_from(Finish(call.bias, call.relu), column, start + depth == p.k)
            for done in range(0, count, _PIXELS):
                if peek(call.flag, 0):
                    return 0
                windows = Windows(source, 0, corners + WORD * done, offsets, depth, p.run)
                block = Matrix(call.c + (first + done) * p.filters + column, p.filters)
                sweep(
                    windows, panels, block, min(_PIXELS, count - done), width, start, finish, ahead
                )
    return 0


@routine
def _prepare(plan: int, x: int, first: int, count: int, scratch: int) -> int:
    """List the corners of `count` pixels and pad their band. Returns what corners count from."""
    p = _read(plan)
    corners, line, column = scratch + p.corners_at, first // p.out_width, first % p.out_width
    image, row = line // p.out_height, line % p.out_height
    for i in range(count):
        corner = image * p.padded_height * p.padded_row_length + row * p.step_down
        poke(corners, i, corner + column * p.step_across)
        column += 1
        if column == p.out_width:
            column, row = 0, row + 1
            if row == p.out_height:
                row, image = 0, image + 1
    if not p.band_at:
        return x

    start, end = peek(corners, 0), peek(corners, count - 1) + p.reach
    origin, cleared = scratch + p.band_at - start, start
    for line in range(start // p.padded_row_length, (end - 1) // p.padded_row_length + 1):
        image, row = line // p.padded_height, line % p.padded_height - p.above
        inside = line * p.padded_row_length + p.beside
        low, high = max(inside, start), min(inside + p.row_length, end)
        if (row >= 0) & (row < p.height) & (low < high):
            clear(origin + cleared, low - cleared)
            source = x + (image * p.height + row) * p.row_length
            copy(origin + low, source + low - inside, high - low)
            cleared = high
    clear(origin + cleared, end - cleared)
    return origin
