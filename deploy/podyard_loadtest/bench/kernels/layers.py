"""`kernels.conv2d` beside PyTorch, in both of its layouts."""

from importlib.util import find_spec
from typing import Any

from podyard import kernels
from podyard_loadtest.bench.kernels.cases import ConvCase
from podyard_loadtest.bench.kernels.reference import correlate
from podyard_loadtest.bench.kernels.timing import OURS, Contest, Side, gaussian


def contest(case: ConvCase) -> Contest:
    image_shape, filter_shape = case.shapes
    x, w, options = gaussian(*image_shape), gaussian(*filter_shape, seed=1), case.options
    exact = correlate(x, w, **options)
    peers = _torch(x, w, options) if find_spec("torch") else []

    def ours(threads: int) -> Side:
        conv2d = kernels.conv2d
        with_threads: dict[str, Any] = options | {"threads": threads}
        return Side(OURS, lambda: conv2d(x, w, **with_threads))

    return Contest(
        kernel="conv2d",
        shape=str(case),
        flops=2 * exact.size * w.size // case.k,
        exact=exact,
        ours=ours,
        peers=lambda _: peers,
    )


def _torch(x: Any, w: Any, options: dict[str, Any]) -> list[Side]:
    import torch

    conv2d = torch.nn.functional.conv2d

    def in_layout(name: str, layout: Any) -> Side:
        # A clone lies in PyTorch's own memory, which is better aligned than numpy's.
        images = torch.from_numpy(x).permute(0, 3, 1, 2).clone(memory_format=layout)
        filters = torch.from_numpy(w).permute(3, 2, 0, 1).clone(memory_format=layout)
        return Side(
            name,
            lambda: conv2d(images, filters, **options),
            as_numpy=lambda result: result.permute(0, 2, 3, 1).numpy(),
        )

    return [
        in_layout("torch NCHW", torch.contiguous_format),
        in_layout("torch channels_last", torch.channels_last),
    ]
