"""The ResNet-18 of `deploy/examples/resnet`."""

from pathlib import Path

import numpy as np
import pytest

from podyard_loadtest.bench.kernels import resnet
from podyard_loadtest.bench.kernels.resnet_float64 import Float64ResNet
from podyard_loadtest.bench.kernels.timing import gaussian
from programs import EXAMPLES


@pytest.fixture(scope="module")
def parameters():
    return resnet.seeded_parameters()


@pytest.fixture(scope="module")
def network(parameters):
    return resnet.ResNet18(parameters)


def assert_close(found, exact):
    np.testing.assert_allclose(found, exact, rtol=0, atol=2e-5 * np.abs(exact).max())


def test_the_benchmark_times_the_example_itself():
    assert Path(resnet.__file__).samefile(EXAMPLES / "resnet" / "resnet.py")


@pytest.mark.parametrize("shape", [(1, 64, 64, 3), (2, 45, 70, 3), (1, 1, 1, 3)])
def test_the_logits_are_those_of_float64_on_any_threads(network, shape):
    images = gaussian(*shape)
    logits = network(images, threads=1)
    assert_close(logits, Float64ResNet(network).logits(images))
    assert np.array_equal(logits, network(images, threads=3))


def test_a_folded_batch_norm_gives_what_it_gives_unfolded(parameters):
    x, norm = gaussian(1, 3, 3, 64), "layer2.0.downsample.1"
    y = x.astype(np.float64) @ parameters["layer2.0.downsample.0.weight"][:, :, 0, 0].T
    y -= parameters[f"{norm}.running_mean"]
    y /= np.sqrt(parameters[f"{norm}.running_var"] + 1e-5)
    y = y * parameters[f"{norm}.weight"] + parameters[f"{norm}.bias"]
    assert_close(resnet.Conv(parameters, "layer2.0.downsample.0", norm)(x, threads=1), y)


def test_activations_neither_die_out_nor_blow_up(network):
    x = resnet.max_pool(network.stem(gaussian(1, 96, 96, 3), None, relu=True))
    for block in network.blocks:
        x = block(x, None)
        assert 0.5 < x.std() < 3
        assert 0.3 < np.mean(x > 0) < 0.99


@pytest.mark.heavy
def test_it_is_pytorchs_resnet_18_with_real_batch_norms(parameters, network):
    torch = pytest.importorskip("torch")
    nn = torch.nn

    class BasicBlock(nn.Module):
        def __init__(self, inputs, outputs):
            super().__init__()
            self.conv1 = nn.Conv2d(inputs, outputs, 3, outputs // inputs, 1, bias=False)
            self.bn1 = nn.BatchNorm2d(outputs)
            self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
            self.bn2 = nn.BatchNorm2d(outputs)
            self.downsample = nn.Sequential()
            if outputs > inputs:
                self.downsample.append(nn.Conv2d(inputs, outputs, 1, 2, bias=False))
                self.downsample.append(nn.BatchNorm2d(outputs))

        def forward(self, x):
            y = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu()))
            return (y + self.downsample(x)).relu()

    model = nn.Sequential()
    model.conv1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False)
    model.bn1 = nn.BatchNorm2d(64)
    model.relu = nn.ReLU()
    model.maxpool = nn.MaxPool2d(3, 2, 1)
    model.layer1 = nn.Sequential(BasicBlock(64, 64), BasicBlock(64, 64))
    model.layer2 = nn.Sequential(BasicBlock(64, 128), BasicBlock(128, 128))
    model.layer3 = nn.Sequential(BasicBlock(128, 256), BasicBlock(256, 256))
    model.layer4 = nn.Sequential(BasicBlock(256, 512), BasicBlock(512, 512))
    model.avgpool = nn.AdaptiveAvgPool2d(1)
    model.flatten = nn.Flatten()
    model.fc = nn.Linear(512, 1000)
    assert sum(each.numel() for each in model.parameters()) == 11_689_512  # As torchvision's has.
    model.load_state_dict({name: torch.from_numpy(values) for name, values in parameters.items()})

    images = gaussian(1, 224, 224, 3)
    with torch.inference_mode():
        expected = model.eval()(torch.from_numpy(images).permute(0, 3, 1, 2))
    assert_close(network(images), expected.numpy())
