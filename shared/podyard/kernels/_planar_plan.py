"""How the planar path cuts a layer into tasks, and what that should cost."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from podyard.kernels._blocks import even_step, pieces, round_up, spaced
from podyard.kernels._planar_tile import VECTORS
from podyard.kernels._problems import Layer
from podyard.kernels._target import L2, LANES, LINE

_DEPTH = 640
_WIDTH = 512
"""The most columns of outputs in a task, unless the image has too few rows to fill it."""
_PLANES = L2 // 4
"""The floats that a task's planes should take."""
_TURN_COST = 3 + LANES // 2
"""Turning a vector takes about as long as this many multiply-adds of one."""


_TASK_COST = 1000
_MOST_SCRATCH = 16 * L2
_SLOWDOWN = {1: 2.0, 2: 1.3}
"""Tiles of so few filters wait for their loads."""


class PlanarPlan(NamedTuple):
    height: int
    width: int
    channels: int
    out_height: int
    out_width: int
    filters: int
    above: int
    beside: int
    stride_down: int
    stride_across: int
    phases_down: int
    phases_across: int
    extra_rows: int
    """That a plane has beyond its outputs."""
    pitch: int
    """The length of a plane's rows."""
    groups: int
    group_channels: int
    group_filters: int
    k: int
    depth: int
    task_rows: int
    task_columns: int
    task_groups: int
    down: int
    across: int
    chunks: int
    """Of groups."""
    tile_filters: int
    overrun: int
    """How far a tile may go past the end of a plane."""
    plane_gap: int
    phase_gap: int
    results_at: int
    weights_at: int
    weights_stride: int
    pixels_at: int


def cost(layer: Layer) -> float:
    """In multiply-adds of a vector."""
    p = plan(layer, 1)
    if p.pixels_at > _MOST_SCRATCH:
        return math.inf
    channels, filters = p.task_groups * p.group_channels, p.task_groups * p.group_filters
    vectors = round_up(pieces(p.task_rows * p.pitch, LANES), VECTORS[p.tile_filters])
    arithmetic = vectors * filters * (p.k + 2) * _SLOWDOWN.get(p.tile_filters, 1.1)
    rows_in = p.phases_down * p.phases_across * (p.task_rows + p.extra_rows) * max(channels, 4)
    rows_out = p.task_rows * max(filters, 4)
    turning = (rows_in + rows_out) * pieces(p.pitch, LANES) * _TURN_COST
    return layer.images * p.down * p.across * p.chunks * (arithmetic + turning + _TASK_COST)


def plan(layer: Layer, threads: int) -> PlanarPlan:
    group_channels, group_filters = layer.group_channels, layer.group_filters
    phases = [min(step, each + 1) for step, each in zip(layer.stride, layer.reach, strict=True)]
    extra = [each // step for step, each in zip(layer.stride, layer.reach, strict=True)]

    # Whole cache lines of each pixel are read and written, if a few groups can make them up.
    whole_lines = LINE // math.gcd(LINE, group_channels, group_filters)
    enough = pieces(4 * LINE, min(group_channels, group_filters))
    task_groups = min(layer.groups, whole_lines, enough)
    channels, filters = task_groups * group_channels, task_groups * group_filters
    chunks = pieces(layer.groups, task_groups)

    # A task has several rows, or its planes would be mostly overlap with the next task's.
    room = _PLANES // (math.prod(phases) * channels + filters)
    widest = min(room // 8, max(_WIDTH, room // layer.out_height))
    columns = even_step(layer.out_width, max(4 * LANES, widest))
    across, pitch = pieces(layer.out_width, columns), columns + extra[1]
    down = pieces(layer.out_height, max(room // pitch - extra[0], 4 * extra[0], 1))
    if (others := layer.images * across * chunks) * down < 8 * threads:
        down = round_up(down, threads // math.gcd(threads, others))
    rows = pieces(layer.out_height, down)

    tile_filters = even_step(group_filters, max(VECTORS))
    overrun = VECTORS[group_filters % tile_filters or tile_filters] * LANES
    plane_gap = spaced((rows + extra[0]) * pitch + overrun + LANES)
    phase_gap = round_up(channels, LANES) * plane_gap
    results_at = math.prod(phases) * phase_gap
    weights_at = results_at + filters * plane_gap
    k, weights_stride = math.prod(layer.window) * group_channels, round_up(filters, LANES)
    return PlanarPlan(
        height=layer.height,
        width=layer.width,
        channels=layer.channels,
        out_height=layer.out_height,
        out_width=layer.out_width,
        filters=layer.filters,
        above=layer.padding[0],
        beside=layer.padding[1],
        stride_down=layer.stride[0],
        stride_across=layer.stride[1],
        phases_down=phases[0],
        phases_across=phases[1],
        extra_rows=extra[0],
        pitch=pitch,
        groups=layer.groups,
        group_channels=group_channels,
        group_filters=group_filters,
        k=k,
        depth=even_step(k, _DEPTH),
        task_rows=rows,
        task_columns=columns,
        task_groups=task_groups,
        down=pieces(layer.out_height, rows),
        across=across,
        chunks=chunks,
        tile_filters=tile_filters,
        overrun=overrun,
        plane_gap=plane_gap,
        phase_gap=phase_gap,
        results_at=results_at,
        weights_at=weights_at,
        weights_stride=weights_stride,
        pixels_at=weights_at + k * weights_stride,
    )


def offsets(layer: Layer, p: PlanarPlan) -> NDArray[np.intp]:
    """Of what each of a filter's numbers multiplies, from the output's place in the first plane."""
    row, column, channel = np.ogrid[: layer.window[0], : layer.window[1], : p.group_channels]
    down, phase_down = np.divmod(row * layer.dilation[0], p.stride_down)
    across, phase_across = np.divmod(column * layer.dilation[1], p.stride_across)
    plane = (phase_down * p.phases_across + phase_across) * p.phase_gap + channel * p.plane_gap
    return np.ravel(plane + down * p.pitch + across)
