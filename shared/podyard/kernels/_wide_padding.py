"""Convolution whose windows skip most of a very wide padding.

The kernels write out the padding that lies between a task's windows. So where a stride or a
dilation leaves most of it unread, the windows are copied out and laid side by side instead.
"""

import numpy as np

from podyard.kernels._arrays import Floats
from podyard.kernels._problems import Layer

WIDE = 64
"""No narrower padding is worth a look."""


def without_unread_padding(images: Floats, layer: Layer) -> tuple[Floats, Layer]:
    """Other images and their layer, which have the same result."""
    stride, padding, dilation = list(layer.stride), list(layer.padding), list(layer.dilation)
    for axis, outputs in enumerate((layer.out_height, layer.out_width)):
        size, taps = images.shape[1 + axis], layer.window[axis]
        if padding[axis] < WIDE or size + outputs * taps >= padding[axis]:
            continue
        starts = np.arange(outputs) * stride[axis] - padding[axis]
        read = np.add.outer(starts, np.arange(taps) * dilation[axis]).ravel()
        inside, before = (read >= 0) & (read < size), (slice(None),) * (1 + axis)
        shape = *images.shape[: 1 + axis], len(read), *images.shape[2 + axis :]
        windows = np.zeros(shape, np.float32)
        windows[*before, inside] = images[*before, read[inside]]
        images, stride[axis], padding[axis], dilation[axis] = windows, taps, 0, 1
    return images, layer._replace(
        height=images.shape[1],
        width=images.shape[2],
        stride=(stride[0], stride[1]),
        padding=(padding[0], padding[1]),
        dilation=(dilation[0], dilation[1]),
    )
