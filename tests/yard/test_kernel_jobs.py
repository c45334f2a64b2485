import pickle

import numpy as np
import psutil
import pytest

from podyard import PodyardError, kernels
from real_yard import PODYARD

rng = np.random.default_rng(0)


def saved(folder, **arrays):
    for name, array in arrays.items():
        np.save(folder / f"{name}.npy", array)
    return [folder / f"{name}.npy" for name in arrays]


async def result_of(client, task, folder):
    job = await client.wait(await client.submit({"gpu": "l4", "task": task}))
    assert job.state == "succeeded", job.reason
    await client.download(job.id, "outputs/result.npy", folder / "result.npy")
    log = b"".join([data async for data in client.logs(job.id)])
    return np.load(folder / "result.npy"), log.decode()


def test_matmul_gives_a_product_a_charge_and_a_certificate(yard, tmp_path):
    a, b = rng.random((300, 200), "f"), rng.random((200, 100), "f")
    job = yard.json("matmul", *saved(tmp_path, a=a, b=b), "-o", tmp_path / "c.npy", "--gpu", "l4")
    np.testing.assert_allclose(np.load(tmp_path / "c.npy"), a @ b, rtol=1e-4)
    assert (job["instance_type"], job["zone"]) == ("g6.xlarge", "sydney-a")
    assert job["charge_ticks"] == 455 * job["billed_s"] > 0
    assert yard.cli("verify", job["id"]).stdout.startswith("SIMULATED")


def test_conv2d_takes_pytorchs_layout(yard, tmp_path):
    x, w = rng.random((2, 9, 8, 3), "f"), rng.random((3, 2, 3, 5), "f")
    files = saved(tmp_path, x=x.transpose(0, 3, 1, 2), w=w.transpose(3, 2, 0, 1))
    flags = "--layout", "nchw", "--stride", "2,1", "--padding", "1", "--gpu", "t4"
    yard.cli("conv2d", *files, "-o", tmp_path / "y.npy", *flags)
    expected = kernels.conv2d(x, w, (2, 1), 1).transpose(0, 3, 1, 2)
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("array", "loses"),
    [
        (rng.random((50, 40)), True),
        (np.arange(2000).reshape(50, 40), False),
        (np.arange(2000).reshape(50, 40) + 2**40, True),
        (np.asfortranarray(rng.random((1500, 900), "f")), False),
        (rng.random((50, 40)).astype(">f4"), False),
        (np.zeros((0, 40), "f"), False),
    ],
    ids=["float64", "small integers", "large integers", "fortran", "big-endian", "empty"],
)
async def test_any_real_array_works_with_a_note_where_precision_is_lost(
    yard, tmp_path, array, loses
):
    async with yard.client() as client:
        files = saved(tmp_path, a=array, b=np.eye(array.shape[1], dtype="f"))
        a, b = [{"file": await client.upload(path)} for path in files]
        result, log = await result_of(client, {"kind": "matmul", "a": a, "b": b}, tmp_path)
    np.testing.assert_array_equal(result, array.astype("f"))
    assert ("lost precision" in log) == loses


async def test_a_seeded_array_is_numpys_however_large(yard, tmp_path):
    a = {"shape": [700_001, 2], "seed": 5}
    task = {"kind": "matmul", "a": a, "b": {"values": [[1, 0], [0, 1]]}}
    async with yard.client() as client:
        result, _ = await result_of(client, task, tmp_path)
    expected = np.random.default_rng(5).standard_normal(a["shape"], dtype="float32")
    np.testing.assert_array_equal(result, expected)


@pytest.mark.heavy
def test_large_operands_stream_through_the_gateway(yard, tmp_path):
    a, b = rng.random((256, 2**18), "f"), rng.random((2**18, 256), "f")
    gateway = psutil.Process(yard.pids()["gateway"])
    before = peak = gateway.memory_info().rss
    files = saved(tmp_path, a=a, b=b)
    command = yard.spawn(PODYARD, "matmul", *files, "-o", tmp_path / "c.npy", "--gpu", "l4")
    while command.poll() is None:
        gateway.cpu_percent(interval=0.05)
        peak = max(peak, gateway.memory_info().rss)
    np.testing.assert_allclose(np.load(tmp_path / "c.npy"), a @ b, rtol=1e-3)
    assert peak - before < a.nbytes / 4


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-5]), "truncated"),
        (lambda path: path.write_bytes(pickle.dumps([1])), "pickle"),
        (lambda path: np.save(path, np.array([{}])), "pickled"),
    ],
    ids=["truncated", "a pickle", "objects"],
)
async def test_a_bad_array_is_refused_by_the_command_and_by_the_yard(yard, tmp_path, spoil, words):
    (path,) = saved(tmp_path, a=np.eye(3))
    spoil(path)
    code, message = yard.refusal("matmul", path, path, "-o", "c.npy", "--gpu", "l4")
    assert (code, words in message, "a.npy" in message) == ("bad_array", True, True)
    async with yard.client() as client:
        file = {"file": await client.upload(path)}
        with pytest.raises(PodyardError, match=words):
            await client.submit({"gpu": "l4", "task": {"kind": "matmul", "a": file, "b": file}})
