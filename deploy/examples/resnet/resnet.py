"""ResNet-18's forward pass on Podyard's kernels, by itself or as a job.

    python deploy/examples/resnet/resnet.py

    podyard push deploy/examples/resnet resnet:v1
    podyard run --gpu l4 resnet:v1 -- python resnet.py

The architecture and the parameters' names are torchvision's. The weights are seeded and not
trained, so the classes mean nothing. For trained ones, give `ResNet18` a `state_dict()` as numpy
arrays, and normalise each image as its training did. `podyard bench kernels --only network`
times this file.
"""

import os
import time
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from podyard import kernels

Array = NDArray[np.float32]
Parameters = Mapping[str, Array]
"""As in PyTorch's `state_dict()`."""

BLOCKS = [
    # name, channels in, channels out, stride
    ("layer1.0", 64, 64, 1),
    ("layer1.1", 64, 64, 1),
    ("layer2.0", 64, 128, 2),
    ("layer2.1", 128, 128, 1),
    ("layer3.0", 128, 256, 2),
    ("layer3.1", 256, 256, 1),
    ("layer4.0", 256, 512, 2),
    ("layer4.1", 512, 512, 1),
]
CLASSES = 1000
NORM_EPSILON = 1e-5


class Conv:
    """A convolution and the batch norm after it, as one call.

    Once trained, a batch norm only scales and shifts each channel. So the scale goes into the
    filters, and the shift becomes a bias.
    """

    def __init__(self, parameters: Parameters, conv: str, norm: str, stride: int = 1) -> None:
        deviation = np.sqrt(parameters[f"{norm}.running_var"] + NORM_EPSILON)
        scale = parameters[f"{norm}.weight"] / deviation
        filters = parameters[f"{conv}.weight"].transpose(2, 3, 1, 0)  # From OIHW to HWIO.
        self.filters = np.ascontiguousarray(filters * scale)
        self.bias = parameters[f"{norm}.bias"] - parameters[f"{norm}.running_mean"] * scale
        self.stride = stride
        self.padding = len(filters) // 2
        self.packed = kernels.pack(self.filters)

    def __call__(self, x: Array, threads: int | None, *, relu: bool = False) -> Array:
        return kernels.conv2d(
            x, self.packed, self.stride, self.padding, bias=self.bias, relu=relu, threads=threads
        )


class Block:
    """Two 3x3 convolutions, whose result is added to their input."""

    def __init__(self, parameters: Parameters, name: str, stride: int) -> None:
        self.first = Conv(parameters, f"{name}.conv1", f"{name}.bn1", stride)
        self.second = Conv(parameters, f"{name}.conv2", f"{name}.bn2")
        self.downsample = None
        if stride > 1:  # The input must shrink as the result does, which a 1x1 convolution sees to.
            self.downsample = Conv(
                parameters, f"{name}.downsample.0", f"{name}.downsample.1", stride
            )

    def __call__(self, x: Array, threads: int | None) -> Array:
        y = self.second(self.first(x, threads, relu=True), threads)
        y += self.downsample(x, threads) if self.downsample else x
        return y.clip(0, np.inf, out=y)  # A ReLU, and faster in numpy than `maximum` with 0.


class ResNet18:
    def __init__(self, parameters: Parameters) -> None:
        self.stem = Conv(parameters, "conv1", "bn1", stride=2)
        self.blocks = [Block(parameters, name, stride) for name, _, _, stride in BLOCKS]
        self.class_weights = parameters["fc.weight"].T
        self.class_bias = parameters["fc.bias"]
        self.packed = kernels.pack(self.class_weights)

    def __call__(self, images: Array, threads: int | None = None) -> Array:
        """The logits of NHWC images: a row for each image, and a column for each class."""
        x = max_pool(self.stem(images, threads, relu=True))
        for block in self.blocks:
            x = block(x, threads)
        features = x.mean(axis=(1, 2))
        return kernels.matmul(features, self.packed, bias=self.class_bias, threads=threads)


def max_pool(x: Array) -> Array:
    """The largest of each 3x3 window, at stride 2 and padding 1: first down, and then across."""
    return _pool_rows(_pool_rows(x).swapaxes(1, 2)).swapaxes(1, 2)


def _pool_rows(x: Array) -> Array:
    """The largest of each even row and the odd rows on either side of it."""
    pooled = x[:, ::2].copy(order="K")
    below, above = x[:, 1::2], x[:, 1:-1:2]
    not_last, not_first = pooled[:, : below.shape[1]], pooled[:, 1:]
    np.maximum(not_last, below, out=not_last)
    np.maximum(not_first, above, out=not_first)
    return pooled


def seeded_parameters(seed: int = 0) -> Parameters:
    """Random, and scaled so that activations neither die out nor blow up."""
    rng = np.random.default_rng(seed)
    parameters = {}

    def add(conv: str, norm: str, inputs: int, outputs: int, size: int, gain: float = 1) -> None:
        spread = (2 / (inputs * size * size)) ** 0.5  # He's: a ReLU halves the mean square.
        parameters[f"{conv}.weight"] = rng.normal(0, spread, (outputs, inputs, size, size))
        parameters[f"{norm}.weight"] = gain * rng.uniform(0.8, 1.2, outputs)
        parameters[f"{norm}.bias"] = rng.normal(0, 0.1, outputs)
        parameters[f"{norm}.running_mean"] = rng.normal(0, 0.1, outputs)
        parameters[f"{norm}.running_var"] = rng.uniform(0.8, 1.2, outputs)

    add("conv1", "bn1", 3, 64, size=7)
    for name, inputs, outputs, stride in BLOCKS:
        add(f"{name}.conv1", f"{name}.bn1", inputs, outputs, size=3)
        # At full strength, each block's sum would double the variance.
        add(f"{name}.conv2", f"{name}.bn2", outputs, outputs, size=3, gain=0.3)
        if stride > 1:
            add(f"{name}.downsample.0", f"{name}.downsample.1", inputs, outputs, size=1, gain=0.9)
    parameters["fc.weight"] = rng.normal(0, 512**-0.5, (CLASSES, 512))
    parameters["fc.bias"] = rng.normal(0, 0.1, CLASSES)
    return {name: values.astype(np.float32) for name, values in parameters.items()}


def main() -> None:
    network = ResNet18(seeded_parameters())
    image = np.random.default_rng(1).standard_normal((1, 224, 224, 3), dtype=np.float32)
    network(image)  # The first pass lays out the packed weights, and loads the kernels.

    began = time.perf_counter()
    (logits,) = network(image)
    print(f"one 224x224 image in {1000 * (time.perf_counter() - began):.1f} ms")
    for label in np.argsort(-logits)[:5]:
        print(f"class {label:3}: logit {logits[label]:.3f}")
    if output := os.environ.get("PODYARD_OUTPUT"):
        np.save(Path(output) / "logits.npy", logits)


if __name__ == "__main__":
    main()
