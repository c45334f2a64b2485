"""The example's ResNet-18 beside PyTorch and ONNX Runtime, with weights prepared on all sides.

`resnet.py` is a link to the example, so that there is one copy of it and a wheel holds it too.
"""

from importlib.util import find_spec

from podyard_loadtest.bench.kernels.cases import NetworkCase
from podyard_loadtest.bench.kernels.resnet import ResNet18, seeded_parameters
from podyard_loadtest.bench.kernels.resnet_float64 import Float64ResNet
from podyard_loadtest.bench.kernels.timing import OURS, Contest, Side, gaussian

_BURST_SCALE = 8
"""A pass takes about as long as a whole burst of the usual length."""


def contest(case: NetworkCase) -> Contest:
    network = ResNet18(seeded_parameters())
    image = gaussian(1, case.size, case.size, 3, seed=1)
    reference = Float64ResNet(network)
    exact = reference.logits(image)
    warnings: list[str] = []

    def peers(threads: int) -> list[Side]:
        sides = []
        if find_spec("torch"):
            from podyard_loadtest.bench.kernels import resnet_torch

            sides += resnet_torch.sides(network, image, warn=warnings.append)
        if missing := [name for name in ("onnxruntime", "onnx") if not find_spec(name)]:
            warnings.append(
                f"Install {' and '.join(missing)} to time the network beside ONNX Runtime."
            )
        else:
            from podyard_loadtest.bench.kernels import resnet_onnx

            sides.append(resnet_onnx.side(network, image, threads))
        return sides

    return Contest(
        kernel="network",
        shape=str(case),
        flops=reference.flops,
        exact=exact,
        ours=lambda threads: Side(OURS, lambda: network(image, threads)),
        peers=peers,
        burst_scale=_BURST_SCALE,
        warnings=warnings,
    )
