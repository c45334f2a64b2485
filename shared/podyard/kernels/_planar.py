"""Convolution with vectors along the pixels, for groups of too few filters to fill one.

A task turns its part of an image into planes, one for each channel. In a plane, what a tap reads
for a run of outputs is a run of floats, so each step multiplies a few vectors of pixels by a few
weights. The filters' planes are then turned back.

A plane's rows lie end to end, padding and all, so a run may cross from one to the next. The outputs
that fall in the padding are dropped. With a stride, a channel has a plane for each phase: the rows
and columns that leave the same remainder.
"""

from typing import NamedTuple

from podyard.kernels._atomics import peek
from podyard.kernels._blocks import round_up, worth
from podyard.kernels._compile import emitted, reader, routine
from podyard.kernels._finish import Finish, finish_from
from podyard.kernels._ir import WORD, Emitter, Int
from podyard.kernels._job import Job
from podyard.kernels._moves import copy, pack_panels
from podyard.kernels._planar_plan import PlanarPlan, offsets, plan
from podyard.kernels._planar_tile import filter_planes
from podyard.kernels._problems import Layer
from podyard.kernels._target import LANES
from podyard.kernels._threads import Call
from podyard.kernels._tile import Matrix, Panels, Windows
from podyard.kernels._transpose import transpose

_read = reader(PlanarPlan)
_OFFSETS_AT = WORD * len(PlanarPlan._fields)


def planar(layer: Layer, threads: int) -> Job:
    threads = worth(threads, 2 * layer.multiply_adds)
    p = plan(layer, threads)
    pixels = (round_up(p.task_columns, LANES) + 1) * p.weights_stride
    return Job(
        _planar,
        p,
        tasks=layer.images * p.down * p.across * p.chunks,
        threads=threads,
        scratch=p.pixels_at + pixels,
        table=offsets(layer, p),
    )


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
        planes = call.scratch + group * p.group_channels * p.plane_gap
        end = (group + 1) * p.group_filters
        for first in range(end - p.group_filters, end, p.tile_filters):
            results = Matrix(call.scratch + p.results_at + first * p.plane_gap, p.plane_gap)
            count, outputs = min(p.tile_filters, end - first), (rows - 1) * p.pitch + columns
            for start in range(0, p.k, p.depth):
                if peek(call.flag, 0):
                    return 0
                depth, table = min(p.depth, p.k - start), call.plan + _OFFSETS_AT + WORD * start
                x = Windows(planes, 0, 0, table, depth, 1)
                w = Matrix(weights + start * p.weights_stride + first, p.weights_stride)
                is_last = start + depth == p.k
                finish = finish_from(Finish(call.bias, call.relu), first_filter + first, is_last)
                filter_planes(x, w, results, count, outputs, start, finish)
    _join(call, part)
    return 0


@routine
def _split(call: Call, part: _Part) -> None:
    """Fill the planes. Each write may spill past its end, where the next one then writes."""
    p = _read(call.plan)
    count, lines = part.groups * p.group_channels, part.rows + p.extra_rows
    image = call.a + part.image * p.height * p.width * p.channels
    image += part.first_group * p.group_channels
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
        # What scratch memory held before may read as subnormal, which slows some processors.
        _clear(Matrix(planes + filled, p.plane_gap), count, lines * p.pitch + p.overrun - filled)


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
