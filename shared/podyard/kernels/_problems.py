"""The sizes of one product or one convolution, from which a path makes its plan."""

import math
from typing import NamedTuple

from podyard.base.shapes import Shape, conv2d_shape

Two = tuple[int, int]


class Product(NamedTuple):
    """M x K times K x N. A stride is between rows, or between columns if the operand is turned."""

    m: int
    n: int
    k: int
    a_stride: int
    a_turned: int
    b_stride: int
    b_turned: int

    def flipped(self) -> "Product":
        """The transpose of the result: B's transpose times A's."""
        m, n, k, a_stride, a_turned, b_stride, b_turned = self
        return Product(n, m, k, b_stride, 1 - b_turned, a_stride, 1 - a_turned)

    def as_layer(self) -> "Layer | None":
        """The 1x1 convolution of one row of pixels that is the same, if both are C-ordered."""
        m, n, k = self[:3]
        if self != (m, n, k, k, False, n, False):
            return None
        return Layer.of((1, 1, m, k), (1, 1, k, n), (1, 1), (0, 0), (1, 1), 1)


class Layer(NamedTuple):
    images: int
    height: int
    width: int
    channels: int
    out_height: int
    out_width: int
    filters: int
    window: Two
    stride: Two
    padding: Two
    dilation: Two
    groups: int

    @classmethod
    def of(cls, x: Shape, w: Shape, stride: Two, pad: Two, dilation: Two, groups: int) -> "Layer":
        _, *out = conv2d_shape(x, w, stride, pad, dilation, groups)
        return cls._make([*x, *out, w[:2], stride, pad, dilation, groups])

    @property
    def shape(self) -> Shape:
        return self.images, self.out_height, self.out_width, self.filters

    @property
    def pixels(self) -> int:
        return self.images * self.out_height * self.out_width

    @property
    def group_channels(self) -> int:
        return self.channels // self.groups

    @property
    def group_filters(self) -> int:
        return self.filters // self.groups

    @property
    def reach(self) -> Two:
        """From a window's first pixel to its last."""
        return (self.window[0] - 1) * self.dilation[0], (self.window[1] - 1) * self.dilation[1]

    @property
    def is_depthwise(self) -> bool:
        return self.groups == self.channels == self.filters > 1

    @property
    def is_pointwise(self) -> bool:
        """Whether it is one product of all the pixels by the weights."""
        return self.window == self.stride == (1, 1) and self.padding == (0, 0) and self.groups == 1

    @property
    def multiply_adds(self) -> int:
        return self.pixels * self.filters * math.prod(self.window) * self.group_channels

    def in_long_rows(self) -> "Layer":
        """The same work on the same memory, as one row if it can be. Kernels run along rows."""
        if self.window == self.stride == (1, 1) and self.padding == (0, 0):
            count = self.pixels
            return self._replace(images=1, height=1, width=count, out_height=1, out_width=count)
        if self.width == self.out_width == self.window[1] == 1 and not self.padding[1]:
            return self._replace(
                height=1,
                width=self.height,
                out_height=1,
                out_width=self.out_height,
                window=(1, self.window[0]),
                stride=(1, self.stride[0]),
                padding=(0, self.padding[0]),
                dilation=(1, self.dilation[0]),
            )
        return self
