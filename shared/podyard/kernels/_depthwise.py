"""The arithmetic of a depthwise filter. Each channel has its own, so vectors run along channels."""

from podyard.kernels._compile import emitted
from podyard.kernels._finish import Finish, finish_columns
from podyard.kernels._ir import Emitter, Int, Mask, Sum
from podyard.kernels._tile import Matrix, Windows

STRIP = 7
"""Pixels at once. Their sums, their inputs and one vector of weights fit in sixteen registers."""


@emitted
def filter_strip(
    emit: Emitter,
    x: Windows,
    w: Int,
    y: Matrix,
    first: Int,
    last: Int,
    row_taps: Int,
    finish: Finish,
) -> None:
    """Pixels past `last` repeat it. `row_taps` is the filter's width, or zero if it has a stride
    or a dilation across."""
    channels, pixels = y.stride, [(first + i).at_most(last) for i in range(STRIP)]
    corners = [x.at + emit.word(x.corners, pixel) for pixel in pixels]
    side_by_side = (first + (STRIP - 2) < last) & (corners[-1] - corners[0]).equals(
        (STRIP - 1) * channels
    )
    for sliding in emit.either(side_by_side & (row_taps >= 1)):
        for channel, mask in emit.vectors(channels):
            sums, weights = [Sum(emit) for _ in pixels], Matrix(w + channel, channels)
            if sliding:
                _slide(emit, x._replace(at=corners[0] + channel), weights, row_taps, sums, mask)
            else:
                _gather(emit, x, [corner + channel for corner in corners], weights, sums, mask)
            finish_columns(emit, finish, [(sums, channel, mask)])
            for pixel, total in zip(pixels, sums, strict=True):
                emit.store(total.value, y.at + pixel * channels, channel, mask)


def _gather(
    emit: Emitter, x: Windows, corners: list[Int], w: Matrix, sums: list[Sum], mask: Mask
) -> None:
    for tap in emit.loop(x.depth):
        weights, offset = emit.load(w.at, tap * w.stride, mask), emit.word(x.offsets, tap)
        for corner, total in zip(corners, sums, strict=True):
            total.add_product(emit.load(corner, offset, mask), weights)


def _slide(
    emit: Emitter, x: Windows, w: Matrix, row_taps: Int, sums: list[Sum], mask: Mask
) -> None:
    """The same sums in the same order, but each pixel hands its input on to the one before it."""
    held = [Sum(emit) for _ in sums[1:]]
    for first_tap in emit.loop(x.depth, row_taps):
        row = x.at + emit.word(x.offsets, first_tap)
        for i, each in enumerate(held):
            each.value = emit.load(row, i * w.stride, mask)
        for tap in emit.loop(row_taps):
            weights = emit.load(w.at, (first_tap + tap) * w.stride, mask)
            inputs = [each.value for each in held]
            inputs.append(emit.load(row, (tap + len(held)) * w.stride, mask))
            for vector, total in zip(inputs, sums, strict=True):
                total.add_product(vector, weights)
            for each, vector in zip(held, inputs[1:], strict=True):
                each.value = vector
