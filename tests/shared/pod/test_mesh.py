import numpy as np
import pytest

from podyard import PodyardError, pod

GIB = 2**30


def pretend_job(monkeypatch, gpu, hosts="", memory=""):
    for name, value in {"GPU": gpu, "HOSTS": hosts, "GPU_MEMORY": memory}.items():
        monkeypatch.setenv(f"PODYARD_{name}", str(value))


@pytest.mark.parametrize(
    ("gpu", "axes", "laid"),
    [
        ("v5p-16", {"a": 4, "b": 2}, "a=4 (line of 2 by line of 2), b=2 (line of 2)"),
        ("v5p-4x4x8", {"a": 16, "b": 8}, "a=16 (ring of 4 by ring of 4), b=8 (ring of 8)"),
        ("v6e-128", {"a": 8, "b": 16}, "a=8 (line of 8), b=16 (ring of 16)"),
        ("v6e-256", {"a": 64, "b": 4}, "a=64 (ring of 4, 4 apart by ring of 16), b=4 (line of 4)"),
        ("h100:32", {"a": 4, "b": 8}, "a=4 (network of 4), b=8 (switch of 8)"),
        ("gb300:144", {"a": 2, "b": 72}, "a=2 (network of 2), b=72 (switch of 72)"),
        ("trn2:16", {"a": 16}, "a=16 (ring of 4 by ring of 4)"),
    ],
)
def test_axes_are_laid_on_the_links_that_there_are(gpu, axes, laid):
    assert laid in repr(pod.mesh(gpu=gpu, **axes))


def test_in_a_job_the_hosts_decide_the_domains(monkeypatch):
    pretend_job(monkeypatch, "gb300:16", "a4x/0/0,a4x/0/1,a4x/7/0,a4x/7/1")
    assert "all=16 (switch of 8 by network of 2)" in repr(pod.mesh(all=-1))
    pretend_job(monkeypatch, "v5p-8x4x4", "pod/0/0", 95 * GIB)
    assert "ring of 8 by ring of 4 by ring of 4), gpu=v5p-8x4x4" in repr(pod.mesh(all=-1))
    pretend_job(monkeypatch, "none", "cpu/0/0")
    assert pod.mesh(all=-1).size == 1
    pretend_job(monkeypatch, "")
    with pytest.raises(PodyardError, match="not a job"):
        pod.mesh(all=-1)


def test_memory_is_enforced_and_given_back(monkeypatch):
    pretend_job(monkeypatch, "lab-card:2", "lab/0/0", memory=1000)
    mesh, rows = pod.mesh(data=2), np.ones((20, 10), "f")
    x, y = mesh.shard(rows, "data"), mesh.shard(rows, "data").T
    with pytest.raises(MemoryError, match=r"takes 400 B.* 200 B free of 1000 B.* is lab-card:3"):
        mesh.shard(rows, "data")
    del y
    with pytest.raises(pod.OutOfMemory, match="takes 800 B"):
        pod.all_gather(x, "data")
    mesh.shard(rows, "data")
    report = mesh.report(reset=True)
    assert (report.peak_memory_bytes, report.modelled_s) == (800, None)
    assert mesh.report().peak_memory_bytes == 400


def test_a_shard_that_is_too_large_names_the_smallest_slice_that_fits():
    mesh, huge = pod.mesh(gpu="v5p-16", data=8), np.broadcast_to(np.float32(0), (512, GIB))
    with pytest.raises(pod.OutOfMemory, match=r"256 GiB.* of 95 GiB.* would fit is v5p-64\."):
        mesh.shard(huge, "data")
    with pytest.raises(pod.OutOfMemory, match=r"No v5p slice would fit it.*no mesh axis splits"):
        mesh.shard(huge)
