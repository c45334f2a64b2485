"""Convolution in fewer multiplications, for 3x3 and 5x5 filters at stride 1.

A task takes a block of patches through all three steps while it is in cache: transform them,
multiply each plane on the register tile, and transform the results. Filters are transformed in
slices. If they are few and much used, that is done once for all tasks; otherwise each task does it
as it goes, since reading them back would take longer.

The transforms mix a whole patch, so a NaN or an infinity would spoil outputs that it should not
reach. A task that sees such an output gives the job up, and the caller convolves directly.
"""

from typing import NamedTuple

from podyard.kernels._arrays import address, aligned
from podyard.kernels._blocks import even_step, grid, pieces, round_up, spaced, worth
from podyard.kernels._compile import reader, routine
from podyard.kernels._moves import clear
from podyard.kernels._problems import Layer
from podyard.kernels._target import L2, LANES
from podyard.kernels._threads import Cancel, Job, peek
from podyard.kernels._tile import COLUMNS, ROWS, Matrix, Panels, Windows, sweep
from podyard.kernels._transforms import (
    OUTPUTS,
    PLANES,
    Patch,
    Planes,
    transform_filter,
    transform_patch,
    transform_result,
)

_SLICE = 64
"""The filters in a slice, and its channels unless it is shared."""
_BLOCK = 11 * ROWS
"""The most patches in a task."""
_TRANSFORM_COST = 8
"""Transforming or packing one number takes about as long as this many multiply-adds."""


class _Plan(NamedTuple):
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


class Winograd:
    def __init__(self, layer: Layer, threads: int) -> None:
        channels, filters, taps = layer.channels, layer.filters, layer.window[0]
        down, across = _patches(layer)
        patches, width = layer.images * down * across, even_step(filters, _SLICE, LANES)
        shared = patches > _BLOCK and PLANES * channels * filters <= 4 * L2
        depth = even_step(channels, 4 * _SLICE if shared else _SLICE)
        while 0 < channels % depth < LANES:  # Each slice is at least a vector deep.
            depth += 1
        threads = worth(threads, PLANES * patches * channels * filters)
        task_patches, task_filters, tasks = grid(
            (patches, filters),
            (8 * ROWS if shared else _BLOCK, filters),
            (ROWS, width),
            (2 if shared else _TRANSFORM_COST, _TRANSFORM_COST),
            threads,
        )
        deep, stride = pieces(channels, depth), round_up(depth, LANES)
        patch_gap, result_gap = spaced(task_patches * stride), spaced(task_patches * width)
        slice_gap = spaced(depth * width)
        plan = _Plan(
            *(layer.height, layer.width, channels, *layer.padding),
            *(layer.out_height, layer.out_width, filters, taps, OUTPUTS[taps]),
            *(down, across, patches, task_patches, task_filters, pieces(filters, task_filters)),
            *(width, depth, deep, shared, stride, patch_gap, result_gap, slice_gap),
        )
        scratch = PLANES * (deep * patch_gap + result_gap + slice_gap) + max(channels, filters)
        slices = deep * pieces(filters, width)
        self._convolve = Job(_convolve, plan, tasks=tasks, threads=threads, scratch=scratch)
        self._share = Job(_share, plan, tasks=slices, threads=threads) if shared else None
        self._shared_floats = slices * PLANES * slice_gap

    def run(self, x: int, w: int, y: int, cancel: Cancel | None) -> bool:
        """False if an output was not finite. They are then all worthless."""
        if not self._share:
            return self._convolve.run(x, w, y, cancel)
        slices = aligned(self._shared_floats)
        self._share.run(x, w, address(slices), cancel)
        return self._convolve.run(x, address(slices), y, cancel)


@routine
def _share(plan: int, task: int, x: int, w: int, slices: int, scratch: int, flag: int) -> int:
    p = _read(plan)
    left, start = task // p.slices_deep * p.slice_filters, task % p.slices_deep * p.slice_channels
    _transform_slice(plan, w, left, start, slices + task * PLANES * p.slice_gap)
    return 0


@routine
def _transform_slice(plan: int, w: int, left: int, start: int, target: int) -> None:
    p = _read(plan)
    width, last = min(p.slice_filters, p.filters - left), p.filters - LANES - left
    for channel in range(min(p.slice_channels, p.channels - start)):
        taps = Planes(w + (start + channel) * p.filters + left, p.channels * p.filters)
        planes = Planes(target + channel * p.slice_filters, p.slice_gap)
        transform_filter(p.taps, taps, planes, width, last, 2 * p.filters)


@routine
def _convolve(plan: int, task: int, x: int, w: int, y: int, scratch: int, flag: int) -> int:
    p = _read(plan)
    first, begin = task // p.across * p.task_patches, task % p.across * p.task_filters
    count = min(p.task_patches, p.patches - first)
    results = scratch + p.slices_deep * PLANES * p.patch_gap
    own_slice = results + PLANES * p.result_gap
    spare = own_slice + PLANES * p.slice_gap
    _transform_patches(plan, x, first, count, scratch, spare)
    for left in range(begin, min(begin + p.task_filters, p.filters), p.slice_filters):
        width = (min(p.slice_filters, p.filters - left) + LANES - 1) & -LANES
        for part in range(p.slices_deep):
            if peek(flag, 0):
                return 0
            start = part * p.slice_channels
            if p.shared:
                index = left // p.slice_filters * p.slices_deep + part
                filters = w + index * PLANES * p.slice_gap
            else:
                filters = own_slice
                _transform_slice(plan, w, left, start, filters)
            depth = min(p.slice_channels, p.channels - start)
            for plane in range(PLANES):
                patches = scratch + (part * PLANES + plane) * p.patch_gap
                panel = filters + plane * p.slice_gap
                sweep(
                    Windows(patches, p.patch_stride, 0, 0, depth),
                    Panels(panel, p.slice_filters, COLUMNS, COLUMNS, panel + p.slice_gap),
                    Matrix(results + plane * p.result_gap, p.slice_filters),
                    count,
                    width,
                    part,
                )
        if _transform_results(plan, results, first, count, y, left, width, spare):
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
def _transform_results(
    plan: int, results: int, first: int, count: int, y: int, left: int, width: int, waste: int
) -> int:
    p, poisoned = _read(plan), 0
    for i in range(count):
        line, column = (first + i) // p.patches_across, (first + i) % p.patches_across
        image = y + line // p.patches_down * p.out_height * p.out_width * p.filters
        row, column = line % p.patches_down * p.step, column * p.step
        patch = Patch(image, p.out_height, p.out_width, p.filters, row, column, waste)
        planes = Planes(results + i * p.slice_filters, p.result_gap)
        poisoned |= transform_result(p.taps, planes, patch, left, width)
    return poisoned
