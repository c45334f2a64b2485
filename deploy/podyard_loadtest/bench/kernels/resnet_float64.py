"""The example's ResNet-18 in float64: the same weights, and none of its arithmetic."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from podyard_loadtest.bench.kernels.reference import correlate
from podyard_loadtest.bench.kernels.resnet import Conv, ResNet18


class Float64ResNet:
    def __init__(self, network: ResNet18) -> None:
        self.network = network
        self.flops = 0
        """Of the convolutions and products computed so far."""

    def logits(self, images: Any) -> Any:
        network = self.network
        x = _max_pool(np.maximum(self._conv(network.stem, images), 0))
        for block in network.blocks:
            shortcut = self._conv(block.downsample, x) if block.downsample else x
            hidden = np.maximum(self._conv(block.first, x), 0)
            x = np.maximum(self._conv(block.second, hidden) + shortcut, 0)
        self.flops += 2 * len(images) * network.class_weights.size
        return x.mean(axis=(1, 2)) @ network.class_weights + network.class_bias

    def _conv(self, conv: Conv, x: Any) -> Any:
        y = correlate(x, conv.filters, conv.stride, conv.padding)
        self.flops += 2 * y.size * conv.filters[..., 0].size
        return y + conv.bias


def _max_pool(x: Any) -> Any:
    padded = np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)], constant_values=-np.inf)
    return sliding_window_view(padded, (3, 3), axis=(1, 2))[:, ::2, ::2].max(axis=(-2, -1))
