import numpy as np
import pytest

from podyard import PodyardError, kernels

rng = np.random.default_rng(0)


def saved(folder, **arrays):
    for name, array in arrays.items():
        np.save(folder / f"{name}.npy", array)
    return [folder / f"{name}.npy" for name in arrays]


def seeded(shape, seed):
    values = np.random.default_rng(seed).standard_normal(shape, dtype="float32")
    return {"shape": shape, "seed": seed}, values


def as_bf16(array):
    bits = array.view(np.uint32)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view(np.float32)


async def run(yard, gpu, task, folder):
    async with yard.client() as client:
        job = await client.wait(await client.submit({"gpu": gpu, "task": task, "limit_s": 60}))
        assert job.state == "succeeded", job.reason
        await client.download(job.id, "outputs/result.npy", folder / "result.npy")
    return job, np.load(folder / "result.npy")


def test_a_job_shards_itself_and_takes_the_time_that_was_estimated(yard, tmp_path):
    a, b = rng.standard_normal((301, 203), "f"), rng.standard_normal((203, 99), "f")
    options = "--gpu", "h100:8", "--dtype", "bf16"
    job = yard.json("matmul", *saved(tmp_path, a=a, b=b), "-o", tmp_path / "c.npy", *options)
    expected = as_bf16(a).astype("d") @ as_bf16(b)
    np.testing.assert_allclose(np.load(tmp_path / "c.npy"), expected, atol=1e-4)
    estimate = yard.json("estimate", "matmul", "301x99x203", *options)
    assert job["sharding"] == estimate["sharding"]
    assert job["modelled_s"] == pytest.approx(estimate["modelled_s"])


def test_a_stack_spreads_by_item_and_takes_the_time_that_was_estimated(yard, tmp_path):
    a, b = rng.standard_normal((2, 8, 30, 20), "f"), rng.standard_normal((2, 8, 20, 10), "f")
    options = "--gpu", "h100:8", "--dtype", "bf16"
    job = yard.json("matmul", *saved(tmp_path, a=a, b=b), "-o", tmp_path / "c.npy", *options)
    expected = as_bf16(a).astype("d") @ as_bf16(b)
    np.testing.assert_allclose(np.load(tmp_path / "c.npy"), expected, atol=1e-4)
    estimate = yard.json("estimate", "matmul", "30x10x20", "--items", "16", *options)
    assert job["sharding"] == estimate["sharding"] == {"items": 8, "m": 1, "n": 1, "k": 1}
    assert job["modelled_s"] == pytest.approx(estimate["modelled_s"])
    assert yard.cli("verify", job["id"]).stdout.startswith("SIMULATED")


@pytest.mark.parametrize("dtype", ["float32", "bf16"])
@pytest.mark.parametrize(
    ("a", "b"),
    [((3, 1, 6, 9), (4, 9, 7)), ((9,), (4, 9, 7)), ((2, *[1] * 29, 6, 9), (3, 9, 7))],
    ids=["broadcast", "a vector", "the deepest"],
)
async def test_one_device_takes_stacks(yard, tmp_path, a, b, dtype):
    (left, a), (right, b) = seeded(a, 1), seeded(b, 2)
    task = {"kind": "matmul", "a": left, "b": right, "dtype": dtype}
    _, result = await run(yard, "l4", task, tmp_path)
    expected = as_bf16(a) @ as_bf16(b) if dtype == "bf16" else a @ b
    np.testing.assert_allclose(result, expected, atol=1e-4, strict=True)


def test_conv2d_takes_groups_and_dilation(yard, tmp_path):
    x, w = rng.random((2, 19, 8, 6), "f"), rng.random((3, 2, 3, 4), "f")
    files = saved(tmp_path, x=x.transpose(0, 3, 1, 2), w=w.transpose(3, 2, 0, 1))
    flags = "--layout", "nchw", "--groups", "2", "--dilation", "2,1", "--gpu", "t4:4"
    yard.cli("conv2d", *files, "-o", tmp_path / "y.npy", *flags)
    expected = kernels.conv2d(x, w, dilation=(2, 1), groups=2).transpose(0, 3, 1, 2)
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("gpu", "a", "b"),
    [
        ("v5p-32", (130, 77), (77, 50)),
        ("h100:16", (5, 300), (300,)),
        ("v6e-256", (3, 3), (3, 3)),
        ("l4:3", (900,), (900,)),
        ("l4:2", (0, 4), (4, 3)),
        ("l4:2", (3, 0), (0, 2)),
        ("v5p-16", (12, 20, 9), (12, 9, 7)),
        ("l4:2", (2, 5, 20, 9), (9, 7)),
        ("l4:3", (20, 9), (4, 9, 7)),
        ("h100:8", (2, 1, 3, 6, 9), (5, 3, 9, 7)),
        ("l4:2", (9,), (2, 3, 9, 7)),
        ("l4:2", (2, 3, 7, 9), (9,)),
        ("l4:2", (0, 3, 4), (0, 4, 2)),
        ("l4:2", (1, 3, 4), (0, 4, 2)),
    ],
)
async def test_any_product_runs_on_any_allocation(yard, tmp_path, gpu, a, b):
    (left, a), (right, b) = seeded(a, 1), seeded(b, 2)
    job, result = await run(yard, gpu, {"kind": "matmul", "a": left, "b": right}, tmp_path)
    assert (result.shape, np.prod([*job.sharding.values()])) == ((a @ b).shape, job.count)
    np.testing.assert_allclose(result, a.astype("d") @ b, atol=1e-3)


@pytest.mark.parametrize("gpu", ["l4-fraction", "none"])
async def test_bf16_rounds_on_one_device_too(yard, tmp_path, gpu):
    task = {"kind": "matmul", "a": {"values": [1.001, 257]}, "b": {"values": [1, 1]}}
    job, result = await run(yard, gpu, task | {"dtype": "bf16"}, tmp_path)
    assert (result, job.sharding, job.modelled_s is None) == (257, None, gpu == "none")


SMALL_CARDS = """
currency = "AUD"
timezone = "Australia/Sydney"
prices.tiny = { hourly = "0", billed_by = "second" }
gpus.tiny = { memory_gb = 0.002 }
machines.box = { gpu = "tiny", gpus = 8, cpus = 8, memory_gib = 8 }
blocks = [{ name = "lab", zone = "lab-a", machine = "box", hosts = 1 }]
"""


@pytest.mark.heavy
async def test_operands_too_big_for_one_device_run_on_several(own_yard, tmp_path):
    own_yard.up(fleet=SMALL_CARDS)
    (left, a), (right, b) = seeded((6000, 128), 1), seeded((128, 64), 2)
    task = {"kind": "matmul", "a": left, "b": right}
    with pytest.raises(PodyardError, match=r"4\.43 MiB on a device.* would fit is tiny:3"):
        await run(own_yard, "tiny", task, tmp_path)
    job, result = await run(own_yard, "tiny,tiny:2,tiny:3", task, tmp_path)
    assert (job.count, job.modelled_s) == (3, None)
    np.testing.assert_allclose(result, a.astype("d") @ b, atol=1e-3)
