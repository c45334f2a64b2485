"""2D convolution as an indirect product: no window of the image is ever copied out.

In NHWC, one row of a filter's window is one contiguous run of the image. So the tile is given each
pixel's corner and the runs' offsets from it, and HWIO weights are already a K x N matrix.
"""

from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from podyard.kernels._arrays import address, operand, result, scratch
from podyard.kernels._blocks import FLOAT, Floats, Offsets, even_step, pack_panels, sweep
from podyard.kernels._target import compiled
from podyard.kernels._threads import Cancel, spread
from podyard.kernels._tile import COLUMNS, ROWS, is_set
from podyard.shapes import Pair, conv2d_shape, pair

_DEPTH = 640
_WIDTH = 256
_PIXELS = 16 * ROWS


def conv2d(
    x: ArrayLike,
    w: ArrayLike,
    stride: Pair = 1,
    padding: Pair = 0,
    *,
    dilation: Pair = 1,
    groups: int = 1,
    threads: int | None = None,
    out: Floats | None = None,
    cancel: Cancel | None = None,
) -> Floats:
    """Correlate NHWC images with HWIO filters in float32, as deep learning libraries do.

    `stride`, `padding` and `dilation` are one number, or a height and a width. The padding is
    zeros. With `groups`, each share of the filters reads only its own share of the channels.
    """
    images, weights = operand(x, "x"), operand(w, "w")
    shape = conv2d_shape(images.shape, weights.shape, stride, padding, dilation, groups)
    y = result(shape, out, images, weights)
    if 0 in (y.size, weights.size):
        y.fill(0)
        return y
    images = _padded(images, *pair(padding))
    _, height, width, channels = images.shape
    filter_height, filter_width, depth, filters = weights.shape
    down, across = map(int, pair(stride))
    steps = height * width * channels, down * width * channels, across * channels
    gap_down, gap_across = map(int, pair(dilation))
    whole_rows = groups == 1 and gap_across == 1
    starts = tuple(
        (row * gap_down * width + column * gap_across) * channels
        for row in range(filter_height)
        for column in range(1 if whole_rows else filter_width)
    )
    runs, cuts = _runs(starts, depth * (filter_width if whole_rows else 1))
    x_at, w_at, y_at = address(images), address(weights), address(y)

    def work(pixel: int, end_pixel: int, column: int, end_column: int, flag: int) -> None:
        _convolve(
            (x_at, w_at + FLOAT * column, y_at + FLOAT * column),
            (pixel, end_pixel),
            (y.shape[1], y.shape[2], filters),
            steps,
            runs,
            cuts,
            end_column - column,
            even_step(end_column - column, _WIDTH, COLUMNS),
            scratch(_DEPTH * _WIDTH),
            flag,
        )

    for _ in range(groups):
        size = y.size // filters, filters // groups, weights.size // filters
        spread(work, size, threads, cancel)
        x_at, w_at, y_at = x_at + FLOAT * depth, w_at + FLOAT * size[1], y_at + FLOAT * size[1]
    return y


def _padded(images: Floats, above: int, beside: int) -> Floats:
    if not (above or beside):
        return images
    count, height, width, channels = images.shape
    padded = np.empty((count, height + 2 * above, width + 2 * beside, channels), np.float32)
    padded[:, :above] = padded[:, above + height :] = 0
    padded[:, :, :beside] = padded[:, :, beside + width :] = 0
    padded[:, above : above + height, beside : beside + width] = images
    return padded


@lru_cache(maxsize=256)
def _runs(starts: tuple[int, ...], run_length: int) -> tuple[Offsets, Offsets]:
    """A window as runs of (offset, length), and where to cut them into groups that fit in cache."""
    piece = even_step(run_length, _DEPTH)
    runs = [
        (first + start, min(piece, run_length - start))
        for first in starts
        for start in range(0, run_length, piece)
    ]
    in_a_group = even_step(len(runs), _DEPTH // piece)
    return np.array(runs, np.int64), np.array(
        [*range(0, len(runs), in_a_group), len(runs)], np.int64
    )


@compiled
def _convolve(
    addresses: tuple[int, int, int],
    pixels: tuple[int, int],
    y_shape: tuple[int, int, int],
    steps: tuple[int, int, int],
    runs: Offsets,
    groups: Offsets,
    n: int,
    width_step: int,
    panels: int,
    flag: int,
) -> None:
    """Compute `n` output channels for a range of pixels, counted through the whole batch."""
    (x, w, y), (first, end), (y_height, y_width, filters) = addresses, pixels, y_shape
    corners = np.empty(_PIXELS, np.int64)
    for column in range(0, n, width_step):
        width, start = min(width_step, n - column), 0
        for group in range(len(groups) - 1):
            these = runs[groups[group] : groups[group + 1]]
            depth = 0
            for run in range(len(these)):
                depth += these[run, 1]
            pack_panels(panels, w + FLOAT * (start * filters + column), filters, depth, width)
            for pixel in range(first, end, _PIXELS):
                if is_set(flag):
                    return
                count = min(_PIXELS, end - pixel)
                _find_corners(corners, pixel, count, y_height, y_width, steps)
                block = y + FLOAT * (pixel * filters + column)
                sweep(x, corners, these, panels, depth, block, filters, count, width, start > 0)
            start += depth


@compiled
def _find_corners(
    corners: Offsets, pixel: int, count: int, height: int, width: int, steps: tuple[int, int, int]
) -> None:
    """Where the windows of `count` pixels begin. The last is repeated to fill `corners`."""
    image, row, column = pixel // (height * width), pixel // width % height, pixel % width
    for i in range(len(corners)):
        corners[i] = image * steps[0] + row * steps[1] + column * steps[2]
        if i < count - 1:
            column += 1
            if column == width:
                column, row = 0, row + 1
                if row == height:
                    row, image = 0, image + 1
