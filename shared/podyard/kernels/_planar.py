"""Convolution with vectors along the pixels, for groups of too few filters to fill one.

A task turns its part of an image into planes, one for each channel. In a plane, what a tap reads
for a run of outputs is a run of floats, so each step multiplies a few vectors of pixels by a few
weights. The filters' planes are then turned back.

A plane's rows lie end to end, padding and all, so a run may cross from one to the next. The outputs
that fall in the padding are dropped. With a stride, a channel has a plane for each phase: the rows
and columns that leave the same remainder.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from podyard.kernels._atomics import peek
from podyard.kernels._blocks import even_step, pieces, round_up, spaced, worth
from podyard.kernels._compile import emitted, reader, routine
from podyard.kernels._finish import Finish, finish_from, rectify
from podyard.kernels._ir import WORD, Emitter, Int, Sum
from podyard.kernels._job import Job
from podyard.kernels._moves import copy, pack_panels
from podyard.kernels._problems import Layer
from podyard.kernels._target import L2, LANES, LINE
from podyard.kernels._threads import Call
from podyard.kernels._tile import Matrix, Panels, Windows
from podyard.kernels._transpose import transpose

_VECTORS = {1: 8, 2: 5, 3: 4, 4: 3, 5: 2, 6: 2}
"""The vectors of pixels in a tile, by its filters. Each tile fits in sixteen registers."""
_FILTERS, _RUN = max(_VECTORS), max(_VECTORS.values()) * LANES
_DEPTH = 640
_WIDTH = 512
"""The most columns of outputs in a task."""
_PLANES = L2 // 4
"""The floats that a task's planes should take."""
_TURN_COST = 3 + LANES // 2
"""Turning a vector takes about as long as this many multiply-adds of one."""


class _Plan(NamedTuple):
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
    plane_gap: int
    phase_gap: int
    results_at: int
    weights_at: int
    weights_stride: int
    pixels_at: int


_read = reader(_Plan)
_OFFSETS_AT = WORD * len(_Plan._fields)


def cost(layer: Layer) -> float:
    """In multiply-adds of a vector."""
    p = _plan(layer, 1)
    if p.pixels_at > 16 * L2:
        return math.inf
    tasks = layer.images * p.down * p.across * p.chunks
    run = _VECTORS[p.tile_filters]
    vectors = round_up(pieces(p.task_rows * p.pitch, LANES), run)
    slowdown = {1: 2, 2: 1.3}.get(p.tile_filters, 1.1)
    channels, filters = p.task_groups * p.group_channels, p.task_groups * p.group_filters
    phases = p.phases_down * p.phases_across
    turned = phases * (p.task_rows + p.extra_rows) * max(channels, 4) + p.task_rows * max(
        filters, 4
    )
    a_task = vectors * filters * (p.k + 2) * slowdown + turned * pieces(p.pitch, LANES) * _TURN_COST
    return tasks * a_task


def planar(layer: Layer, threads: int) -> Job:
    threads = worth(threads, 2 * layer.multiply_adds)
    p = _plan(layer, threads)
    pixels = (round_up(p.task_columns, LANES) + 1) * p.weights_stride
    return Job(
        _planar,
        p,
        tasks=layer.images * p.down * p.across * p.chunks,
        threads=threads,
        scratch=p.pixels_at + pixels,
        table=_offsets(layer, p),
    )


def _plan(layer: Layer, threads: int) -> _Plan:
    group_channels, group_filters = layer.group_channels, layer.group_filters
    phases = [min(step, each + 1) for step, each in zip(layer.stride, layer.reach, strict=True)]
    extra = [each // step for step, each in zip(layer.stride, layer.reach, strict=True)]

    # Whole cache lines of each pixel are read and written, if a few groups can make them up.
    whole_lines = LINE // math.gcd(LINE, group_channels, group_filters)
    task_groups = min(
        layer.groups, whole_lines, pieces(4 * LINE, min(group_channels, group_filters))
    )
    channels, filters = task_groups * group_channels, task_groups * group_filters
    chunks = pieces(layer.groups, task_groups)
    room = _PLANES // (math.prod(phases) * channels + filters)
    columns = even_step(
        layer.out_width, max(4 * LANES, min(room // 8, max(_WIDTH, room // layer.out_height)))
    )
    across, pitch = pieces(layer.out_width, columns), columns + extra[1]
    down = pieces(layer.out_height, max(room // pitch - extra[0], 4 * extra[0], 1))
    if (others := layer.images * across * chunks) * down < 8 * threads:
        down = round_up(down, threads // math.gcd(threads, others))
    rows = pieces(layer.out_height, down)

    plane_gap = spaced((rows + extra[0]) * pitch + _RUN)
    phase_gap = round_up(channels, LANES) * plane_gap
    results_at = math.prod(phases) * phase_gap
    weights_at = results_at + filters * plane_gap
    k, weights_stride = math.prod(layer.window) * group_channels, round_up(filters, LANES)
    return _Plan(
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
        tile_filters=even_step(group_filters, _FILTERS),
        plane_gap=plane_gap,
        phase_gap=phase_gap,
        results_at=results_at,
        weights_at=weights_at,
        weights_stride=weights_stride,
        pixels_at=weights_at + k * weights_stride,
    )


def _offsets(layer: Layer, p: _Plan) -> NDArray[np.intp]:
    """Of what each of a filter's numbers multiplies, from the output's place in the first plane."""
    row, column, channel = np.ogrid[: layer.window[0], : layer.window[1], : p.group_channels]
    down, phase_down = np.divmod(row * layer.dilation[0], p.stride_down)
    across, phase_across = np.divmod(column * layer.dilation[1], p.stride_across)
    plane = (phase_down * p.phases_across + phase_across) * p.phase_gap + channel * p.plane_gap
    return np.ravel(plane + down * p.pitch + across)


class _Part(NamedTuple):
    """The outputs that one task computes."""

    image: int
    top: int
    rows: int
    left: int
    columns: int
    first_group: int
    groups: int


@routine
def _planar(call: Call, task: int) -> int:
    p = _read(call.plan)
    rest, chunk = divmod(task, p.chunks)
    rest, across = divmod(rest, p.across)
    image, down = divmod(rest, p.down)
    top, left, first_group = down * p.task_rows, across * p.task_columns, chunk * p.task_groups
    rows, columns = min(p.task_rows, p.out_height - top), min(p.task_columns, p.out_width - left)
    groups = min(p.task_groups, p.groups - first_group)
    part = _Part(image, top, rows, left, columns, first_group, groups)
    _split(call, part)

    first_filter, weights = first_group * p.group_filters, call.scratch + p.weights_at
    panel = Panels(weights, p.weights_stride, p.weights_stride, 0)
    pack_panels(panel, Matrix(call.b + first_filter, p.filters), p.k, groups * p.group_filters)
    for group in range(groups):
        planes, end = (
            call.scratch + group * p.group_channels * p.plane_gap,
            (group + 1) * p.group_filters,
        )
        for first in range(end - p.group_filters, end, p.tile_filters):
            for start in range(0, p.k, p.depth):
                if peek(call.flag, 0):
                    return 0
                depth, offsets = min(p.depth, p.k - start), call.plan + _OFFSETS_AT + WORD * start
                _filter(
                    Windows(planes, 0, 0, offsets, depth, 1),
                    Matrix(weights + start * p.weights_stride + first, p.weights_stride),
                    Matrix(call.scratch + p.results_at + first * p.plane_gap, p.plane_gap),
                    min(p.tile_filters, end - first),
                    (rows - 1) * p.pitch + columns,
                    start,
                    finish_from(
                        Finish(call.bias, call.relu), first_filter + first, start + depth == p.k
                    ),
                )
    _join(call, part)
    return 0


@routine
def _split(call: Call, part: _Part) -> None:
    """Fill the planes. Each write may spill past its end, where the next one then writes."""
    p = _read(call.plan)
    count, lines = part.groups * p.group_channels, part.rows + p.extra_rows
    image = (
        call.a + part.image * p.height * p.width * p.channels + part.first_group * p.group_channels
    )
    for phase in range(p.phases_down * p.phases_across):
        phase_down, phase_across = divmod(phase, p.phases_across)
        column = part.left * p.stride_across + phase_across - p.beside
        low = max(0, -(column // p.stride_across))
        high = min(p.pitch, -((column - p.width) // p.stride_across))
        planes, filled = call.scratch + phase * p.phase_gap, 0
        for line in range(lines):
            row = (part.top + line) * p.stride_down + phase_down - p.above
            if (row >= 0) & (row < p.height) & (low < high):
                start = line * p.pitch + low
                _clear(Matrix(planes + filled, p.plane_gap), count, start - filled)
                pixel = image + (row * p.width + column + low * p.stride_across) * p.channels
                pixels = Matrix(pixel, p.stride_across * p.channels)
                transpose(Matrix(planes + start, p.plane_gap), pixels, high - low, count)
                filled = line * p.pitch + high
        _clear(Matrix(planes + filled, p.plane_gap), count, lines * p.pitch - filled)


@routine
def _join(call: Call, part: _Part) -> None:
    """Turn the filters' planes into pixels, a row at a time.

    Turning spills past the end of a row. Unless a later row of this task lies there, the row is
    turned in scratch memory and then copied.
    """
    p = _read(call.plan)
    count = part.groups * p.group_filters
    dense = count == p.filters and count < LANES
    written = (part.columns + LANES - 1) // LANES * LANES + (LANES if dense else 0)
    spare = Matrix(call.scratch + p.pixels_at, count if dense else p.weights_stride)
    for line in range(part.rows):
        planes = Matrix(call.scratch + p.results_at + line * p.pitch, p.plane_gap)
        pixel = (part.image * p.out_height + part.top + line) * p.out_width + part.left
        target = call.c + pixel * p.filters + part.first_group * p.group_filters
        own = part.columns * (part.rows - line if p.across == 1 else 1)
        if written <= own and (dense or count % LANES == 0):
            transpose(Matrix(target, p.filters), planes, count, part.columns)
            continue
        transpose(spare, planes, count, part.columns)
        if dense:
            copy(target, spare.at, part.columns * count)
        else:
            for column in range(part.columns):
                copy(target + column * p.filters, spare.at + column * spare.stride, count)


@emitted
def _clear(emit: Emitter, planes: Matrix, count: Int, floats: Int) -> None:
    for offset in emit.loop(floats, LANES):
        for plane in emit.loop(count):
            emit.store(emit.constant(0), planes.at + offset, plane * planes.stride)


@emitted
def _filter(
    emit: Emitter,
    x: Windows,
    w: Matrix,
    y: Matrix,
    filters: Int,
    outputs: Int,
    accumulate: Int,
    finish: Finish,
) -> None:
    """Write, or add to, `outputs` floats of the planes of a few `filters`."""
    for count, vectors in _VECTORS.items():
        with emit.when(filters.equals(count)):
            for start in emit.loop(outputs, vectors * LANES):
                sums = _add_up(emit, x._replace(at=x.at + start), w, count, vectors)
                cells = [
                    (total, y.at + start + i * y.stride, j * LANES)
                    for i, row in enumerate(sums)
                    for j, total in enumerate(row)
                ]
                with emit.when(accumulate >= 1):
                    for total, *place in cells:
                        total.add(emit.load(*place))
                with emit.when(finish.bias >= 1):
                    for i, row in enumerate(sums):
                        bias = emit.broadcast(finish.bias, i)
                        for total in row:
                            total.add(bias)
                rectify(emit, finish, [total for total, _, _ in cells])
                for total, *place in cells:
                    emit.store(total.value, *place)


def _add_up(emit: Emitter, x: Windows, w: Matrix, filters: int, vectors: int) -> list[list[Sum]]:
    """Whichever are fewer, the weights or the pixels, are held while the others pass."""
    sums = [[Sum(emit) for _ in range(vectors)] for _ in range(filters)]
    for step in emit.loop(x.depth):
        source, row = x.at + emit.word(x.offsets, step), w.at + step * w.stride
        if filters <= vectors:
            weights = [emit.broadcast(row, i) for i in range(filters)]
            for j in range(vectors):
                pixels = emit.load(source, j * LANES)
                for i in range(filters):
                    sums[i][j].add_product(weights[i], pixels)
        else:
            runs = [emit.load(source, j * LANES) for j in range(vectors)]
            for i in range(filters):
                weight = emit.broadcast(row, i)
                for j in range(vectors):
                    sums[i][j].add_product(weight, runs[j])
    return sums
