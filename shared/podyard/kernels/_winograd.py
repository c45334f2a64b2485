"""Convolution in fewer multiplications, for 3x3 and 5x5 filters at stride 1.

A task takes a block of patches through all three steps while it is in cache: transform them,
multiply each plane on the register tile, and transform the results. Filters are transformed in
slices. If they are few and much used, that is done once for all tasks; otherwise each task does it
as it goes, since reading them back would take longer.

The transforms mix a whole patch, so a NaN or an infinity would spoil outputs that it should not
reach, and a huge value would drown them. A task that sees either gives the job up, and the caller
convolves directly.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from podyard.kernels._arrays import Floats, aligned
from podyard.kernels._atomics import peek
from podyard.kernels._blocks import even_step, grid, pieces, round_up, spaced, worth
from podyard.kernels._compile import reader, routine
from podyard.kernels._finish import Finish
from podyard.kernels._job import Job
from podyard.kernels._moves import clear
from podyard.kernels._problems import Layer
from podyard.kernels._range import is_loud, is_too_wide, limit_for
from podyard.kernels._target import L2, LANES, LINE
from podyard.kernels._threads import Call
from podyard.kernels._tile import COLUMNS, ROWS, Ahead, Matrix, Panels, Windows, sweep
from podyard.kernels._transforms import (
    OUTPUTS,
    PLANES,
    Patch,
    Planes,
    transform_filter,
    transform_patch,
    transform_result,
)
from podyard.kernels._weights import Form

_SLICE = 64
"""The filters in a slice, and its channels unless it is shared."""
_BLOCK = 11 * ROWS
"""The most patches in a task."""
_TRANSFORM_COST = 8
"""Transforming or packing one number takes about as long as this many multiply-adds."""


class _Plan(NamedTuple):
    images: int
    height: int
    width: int
    channels: int
    above: int
    beside: int
    out_height: int
    out_width: int
    filters: int
    taps: int
    step: int
    patches_down: int
    patches_across: int
    patches: int
    task_patches: int
    task_filters: int
    across: int
    slice_filters: int
    slice_channels: int
    slices_deep: int
    shared: int
    """Whether all slices are transformed beforehand."""
    raw_gap: int
    """Between the slices of a `RawSliceForm`, or zero if the filters are not in one."""
    patch_stride: int
    patch_gap: int
    result_gap: int
    slice_gap: int


_read = reader(_Plan)


def suits(layer: Layer) -> bool:
    """Whether it can run this layer, and should be clearly faster than direct convolution."""
    (taps, taps_across), channels, filters = layer.window, layer.channels, layer.filters
    plain = layer.stride == layer.dilation == (1, 1) and layer.groups == 1
    if not (plain and taps == taps_across and taps in OUTPUTS and min(channels, filters) >= LANES):
        return False
    down, across = _patches(layer)
    patches, weights = layer.images * down * across, channels * filters
    transformed = patches * (channels + filters) + weights
    cost = PLANES * (round_up(patches, 2) * weights + _TRANSFORM_COST * transformed)
    return cost < 0.9 * (layer.pixels + _TRANSFORM_COST) * taps * taps * weights


def _patches(layer: Layer) -> tuple[int, int]:
    step = OUTPUTS[layer.window[0]]
    return pieces(layer.out_height, step), pieces(layer.out_width, step)


@dataclass(frozen=True)
class SliceForm:
    """All the filters, transformed. Their shape decides how they are cut into slices."""

    floats: int
    job: Job = field(compare=False)

    def make(self, weights: Floats) -> Floats:
        slices = aligned((self.floats,))
        self.job.run(weights, weights, slices)
        return slices


@dataclass(frozen=True)
class RawSliceForm:
    """The filters as they are, but with each slice in one piece, so that it can be prefetched."""

    channels: int
    filters: int

    def make(self, weights: Floats) -> Floats:
        *window, channels, filters = weights.shape
        cut = weights.reshape(
            *window, channels // self.channels, self.channels, filters // self.filters, self.filters
        ).transpose(4, 2, 0, 1, 3, 5)
        slices = aligned(cut.shape)
        slices[...] = cut
        return slices


def winograd(layer: Layer, threads: int, is_packed: bool) -> tuple[Job, Form | None]:
    """The job, and the form in which it wants the filters, if not as they are."""
    channels, filters, taps = layer.channels, layer.filters, layer.window[0]
    down, across = _patches(layer)
    patches, width = layer.images * down * across, even_step(filters, _SLICE, LANES)
    transformed = PLANES * channels * filters
    if is_packed:
        shared = patches > ROWS or transformed <= 4 * L2
    else:
        shared = patches > _BLOCK and transformed <= 4 * L2
    depth = even_step(channels, 4 * _SLICE if shared else _SLICE)
    while 0 < channels % depth < LANES:  # Each slice is at least a vector deep.
        depth += 1
    threads = worth(threads, patches * transformed)
    task_patches, task_filters, tasks = grid(
        size=(patches, filters),
        at_most=(8 * ROWS if shared and transformed <= 4 * L2 else _BLOCK, filters),
        multiple=(ROWS, width),
        overhead=(2 if shared else _TRANSFORM_COST, _TRANSFORM_COST),
        threads=threads,
    )
    stride = round_up(depth, LANES)
    is_raw = is_packed and not (shared or channels % depth or filters % width)
    plan = _Plan(
        images=layer.images,
        height=layer.height,
        width=layer.width,
        channels=channels,
        above=layer.padding[0],
        beside=layer.padding[1],
        out_height=layer.out_height,
        out_width=layer.out_width,
        filters=filters,
        taps=taps,
        step=OUTPUTS[taps],
        patches_down=down,
        patches_across=across,
        patches=patches,
        task_patches=task_patches,
        task_filters=task_filters,
        across=pieces(filters, task_filters),
        slice_filters=width,
        slice_channels=depth,
        slices_deep=pieces(channels, depth),
        shared=shared,
        raw_gap=taps * taps * depth * width if is_raw else 0,
        patch_stride=stride,
        patch_gap=spaced(task_patches * stride),
        result_gap=spaced(task_patches * width),
        slice_gap=spaced(depth * width),
    )
    planes = plan.slices_deep * plan.patch_gap + plan.result_gap + plan.slice_gap
    scratch = PLANES * planes + max(channels, filters)
    job = Job(_convolve, plan, tasks=tasks, threads=threads, scratch=scratch)
    if not shared:
        return job, RawSliceForm(depth, width) if is_raw else None
    slices = plan.slices_deep * pieces(filters, width)
    share = Job(_share, plan, tasks=slices, threads=threads)
    return job, SliceForm(slices * PLANES * plan.slice_gap, share)


@routine
def _share(call: Call, task: int) -> int:
    p = _read(call.plan)
    left, start = task // p.slices_deep * p.slice_filters, task % p.slices_deep * p.slice_channels
    _transform_slice(call.plan, call.b, left, start, call.c + task * PLANES * p.slice_gap)
    return 0


@routine
def _transform_slice(plan: int, w: int, left: int, start: int, target: int) -> None:
    p = _read(plan)
    width, last = min(p.slice_filters, p.filters - left), p.filters - LANES - left
    first, stride, gap = w + start * p.filters + left, p.filters, p.channels * p.filters
    if p.raw_gap:
        index = left // p.slice_filters * p.slices_deep + start // p.slice_channels
        first, stride, gap = w + index * p.raw_gap, width, p.slice_channels * width
    for channel in range(min(p.slice_channels, p.channels - start)):
        taps = Planes(first + channel * stride, gap)
        planes = Planes(target + channel * p.slice_filters, p.slice_gap)
        transform_filter(p.taps, taps, planes, width, last, 2 * stride)


@routine
def _convolve(call: Call, task: int) -> int:
    plan, x, w, scratch = call.plan, call.a, call.b, call.scratch
    p = _read(plan)
    first, begin = task // p.across * p.task_patches, task % p.across * p.task_filters
    count = min(p.task_patches, p.patches - first)
    results = scratch + p.slices_deep * PLANES * p.patch_gap
    own_slice = results + PLANES * p.result_gap
    spare = own_slice + PLANES * p.slice_gap
    _transform_patches(plan, x, first, count, scratch, spare)
    # With 5x5 filters, the transforms take no value to an output whose window lacks it.
    if p.taps == 3 and begin == 0 and _has_too_wide_a_patch(plan, x, first, count, scratch):
        return 1
    for left in range(begin, min(begin + p.task_filters, p.filters), p.slice_filters):
        width = (min(p.slice_filters, p.filters - left) + LANES - 1) & -LANES
        for part in range(p.slices_deep):
            if peek(call.flag, 0):
                return 0
            start = part * p.slice_channels
            index = left // p.slice_filters * p.slices_deep + part
            if p.shared:
                filters = w + index * PLANES * p.slice_gap
            else:
                filters = own_slice
                _transform_slice(plan, w, left, start, filters)
            depth = min(p.slice_channels, p.channels - start)
            for plane in range(PLANES):
                patches = scratch + (part * PLANES + plane) * p.patch_gap
                panel = filters + plane * p.slice_gap
                ahead = Ahead(0, 0)
                if p.shared and PLANES * p.channels * p.filters > L2:
                    ahead = Ahead(panel + p.slice_gap, depth * COLUMNS)
                elif p.raw_gap:
                    ahead = Ahead(w + (index + 1) * p.raw_gap + plane * depth * LINE, 0)
                sweep(
                    Windows(patches, p.patch_stride, 0, 0, depth, 1),
                    Panels(panel, p.slice_filters, COLUMNS, COLUMNS),
                    Matrix(results + plane * p.result_gap, p.slice_filters),
                    count,
                    width,
                    part,
                    Finish(0, 0),
                    ahead,
                )
        if not _transform_results(call, results, first, count, left, width, spare):
            return 1
    return 0


@routine
def _transform_patches(plan: int, x: int, first: int, count: int, target: int, zeros: int) -> None:
    p = _read(plan)
    clear(zeros, p.channels)
    for i in range(count):
        line, column = (first + i) // p.patches_across, (first + i) % p.patches_across
        image = x + line // p.patches_down * p.height * p.width * p.channels
        row, column = line % p.patches_down * p.step - p.above, column * p.step - p.beside
        for part in range(p.slices_deep):
            start = part * p.slice_channels
            patch = Patch(image + start, p.height, p.width, p.channels, row, column, zeros)
            planes = Planes(target + part * PLANES * p.patch_gap + i * p.patch_stride, p.patch_gap)
            transform_patch(patch, planes, min(p.slice_channels, p.channels - start))


@routine
def _has_too_wide_a_patch(plan: int, x: int, first: int, count: int, transformed: int) -> int:
    p = _read(plan)
    limit = limit_for(x, p.images * p.height * p.width, p.channels)
    for i in range(count):
        loud = 0
        for part in range(p.slices_deep):
            at = transformed + part * PLANES * p.patch_gap + i * p.patch_stride
            depth = min(p.slice_channels, p.channels - part * p.slice_channels)
            loud |= is_loud(Planes(at, p.patch_gap), depth, limit)
        if loud:
            line, column = (first + i) // p.patches_across, (first + i) % p.patches_across
            image = x + line // p.patches_down * p.height * p.width * p.channels
            row, column = line % p.patches_down * p.step - p.above, column * p.step - p.beside
            if is_too_wide(Patch(image, p.height, p.width, p.channels, row, column, 0)):
                return 1
    return 0


@routine
def _transform_results(
    call: Call, results: int, first: int, count: int, left: int, width: int, waste: int
) -> int:
    p, finish, finite = _read(call.plan), Finish(call.bias, call.relu), 1
    for i in range(count):
        line, column = (first + i) // p.patches_across, (first + i) % p.patches_across
        image = call.c + line // p.patches_down * p.out_height * p.out_width * p.filters
        row, column = line % p.patches_down * p.step, column * p.step
        patch = Patch(image, p.out_height, p.out_width, p.filters, row, column, waste)
        planes = Planes(results + i * p.slice_filters, p.result_gap)
        finite &= transform_result(p.taps, planes, patch, left, width, finish)
    return finite
