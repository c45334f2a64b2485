"""2D convolution."""

from functools import lru_cache
from operator import index

import numpy as np
from numpy.typing import ArrayLike

from podyard.base.shapes import Pair, pair
from podyard.kernels._arrays import Floats, allocator, biases, given_result, operand
from podyard.kernels._conv_routes import route
from podyard.kernels._finish import check_relu, finish_in_place
from podyard.kernels._job import Cancel
from podyard.kernels._problems import Layer
from podyard.kernels._threads import thread_limit
from podyard.kernels._weights import Packed
from podyard.kernels._wide_padding import WIDE, without_unread_padding

_layer = lru_cache(maxsize=256)(Layer.of)
_remembered = lru_cache(maxsize=256)(route)

_MAX_REMEMBERED_TAPS = 2**16
"""A plan holds a word for each number of a filter, so the cache takes only small ones."""


def conv2d(
    x: ArrayLike,
    w: ArrayLike | Packed,
    stride: Pair = 1,
    padding: Pair = 0,
    *,
    dilation: Pair = 1,
    groups: int = 1,
    bias: ArrayLike | None = None,
    relu: bool = False,
    winograd: bool = True,
    threads: int | None = None,
    out: Floats | None = None,
    cancel: Cancel | None = None,
) -> Floats:
    """Correlate NHWC images with HWIO filters in float32, as deep learning libraries do.

    `stride`, `padding` and `dilation` are one number, or a height and a width. The padding is
    zeros. With `groups`, each share of the filters reads only its own share of the channels.
    `bias` has a number to add for each filter, and then `relu` puts zero for what is negative.
    `winograd=False` forbids the fast path for 3x3 and 5x5 filters, which rounds a little more.
    """
    packed = w if isinstance(w, Packed) else None
    images, weights = operand(x, "x"), packed._plain if packed else operand(w, "w")
    steps = pair(stride, "stride"), pair(padding, "padding"), pair(dilation, "dilation")
    layer = _layer(images.shape, weights.shape, *steps, index(groups))
    check_relu(relu)
    if bias is not None:
        bias = biases(bias, layer.filters, "filter")
    shape = layer.shape
    y = allocator(shape)() if out is None else given_result(out, shape, images, weights, bias)
    if 0 in (y.size, weights.size):
        thread_limit(threads)  # A bad one is refused all the same.
        y.fill(0)
        finish_in_place(y, bias, relu)
        return y
    if max(layer.padding) >= WIDE:
        images, layer = without_unread_padding(images, layer)
    images, weights = np.ascontiguousarray(images), np.ascontiguousarray(weights)
    find = _remembered if weights.size // layer.filters <= _MAX_REMEMBERED_TAPS else route
    for allowed in (bool(winograd), False):  # Winograd gives up where it would be inaccurate.
        job, form = find(layer, packed is not None, allowed, threads)
        ready = weights
        if form:
            ready = packed._in_form(form) if packed else form.make(weights)
        if job.run(images, ready, y, bias, relu, cancel):
            break
    return y
