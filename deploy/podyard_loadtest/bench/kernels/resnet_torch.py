"""The example's ResNet-18 in PyTorch, prepared in each of the ways that might be its fastest."""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from podyard_loadtest.bench.kernels.resnet import Array, Block, Conv, ResNet18
from podyard_loadtest.bench.kernels.timing import Side

_WARMING_PASSES = 3
"""TorchScript profiles its first passes, and only then optimises."""

_Prepared = tuple[Any, Any]
"""A model, and its input in the layout that it computes in."""


def sides(network: ResNet18, image: Array, warn: Callable[[str], None]) -> list[Side]:
    """The ways that work in this release of PyTorch. `warn` is told of the others."""
    ways: dict[str, Callable[[Any, Any], _Prepared]] = {
        "torch NCHW": lambda model, x: (model, x),
        "torch channels_last": _channels_last,
        "torch mkldnn": _mkldnn,
        "torch frozen NCHW": _frozen,
        "torch frozen channels_last": lambda model, x: _frozen(*_channels_last(model, x)),
    }
    found = []
    for name, prepare in ways.items():
        try:
            # Preparing needs ordinary tensors, and some of these ways are deprecated.
            with torch.inference_mode(False), warnings.catch_warnings(action="ignore"):
                model, x = prepare(_model(network), _tensor(image.transpose(0, 3, 1, 2)))
            for _ in range(_WARMING_PASSES):
                model(x)
        except (AttributeError, ImportError, RuntimeError) as error:
            reason = str(error).strip().partition("\n")[0]
            warn(f"The network was not timed as {name}, which fails in this PyTorch: {reason}")
        else:
            found.append(_side(name, model, x))
    return found


def _side(name: str, model: Any, x: Any) -> Side:
    return Side(name, lambda: model(x), lambda logits: logits.to_dense().numpy(), "PyTorch")


def _channels_last(model: Any, x: Any) -> _Prepared:
    layout = torch.channels_last
    return model.to(memory_format=layout), x.contiguous(memory_format=layout)


def _mkldnn(model: Any, x: Any) -> _Prepared:
    """Weights are packed for oneDNN, and activations stay in its layout."""
    from torch.utils.mkldnn import to_mkldnn

    return to_mkldnn(model), x.to_mkldnn()


def _frozen(model: Any, x: Any) -> _Prepared:
    return torch.jit.optimize_for_inference(torch.jit.freeze(torch.jit.trace(model, x))), x


def _model(network: ResNet18) -> Any:
    classifier = nn.Linear(*network.class_weights.shape)
    classifier.weight.data = _tensor(network.class_weights.T)
    classifier.bias.data = _tensor(network.class_bias)
    model = nn.Sequential(
        _conv(network.stem),
        nn.ReLU(inplace=True),
        nn.MaxPool2d(3, stride=2, padding=1),
        *map(_Block, network.blocks),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        classifier,
    )
    return model.eval().requires_grad_(False)


class _Block(nn.Module):  # type: ignore[misc]  # PyTorch is optional, so its types are not read.
    def __init__(self, block: Block) -> None:
        super().__init__()
        self.first = _conv(block.first)
        self.second = _conv(block.second)
        self.downsample = _conv(block.downsample) if block.downsample else None

    def forward(self, x: Any) -> Any:
        y = self.second(self.first(x).relu_())
        y += x if self.downsample is None else self.downsample(x)
        return y.relu_()


def _conv(conv: Conv) -> Any:
    size, _, inputs, outputs = conv.filters.shape
    layer = nn.Conv2d(inputs, outputs, size, conv.stride, conv.padding)
    layer.weight.data = _tensor(conv.filters.transpose(3, 2, 0, 1))
    layer.bias.data = _tensor(conv.bias)
    return layer


def _tensor(array: Array) -> Any:
    return torch.from_numpy(array).clone(memory_format=torch.contiguous_format)
