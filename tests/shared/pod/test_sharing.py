"""Devices share host buffers and arithmetic, and a program sees no more of that than its speed."""

import tracemalloc
from unittest.mock import Mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from meshes import assert_holds, meshes, shardings
from podyard import kernels, pod
from podyard.hardware.names import parse_gpu
from podyard.hardware.plans import Product, mesh_bytes
from podyard.hardware.topology import topology_of

rng = np.random.default_rng(0)
sizes = st.sampled_from([0, 1, 2, 5, 13, 40])
BOTH = ("x", "y")


def step_by_step(a, b, rows, columns, inner, out):
    """What `pod.matmul` stands for. Like it, this keeps the operands and terms until the end."""
    a, b = pod.reshard(a, rows, inner), pod.reshard(b, inner, columns)
    result = terms = pod.matmul(a, b, reduce=False)
    assert terms.unreduced == inner
    for dim, axes in enumerate(out or ()):
        if scattered := tuple(axis for axis in axes if axis in result.unreduced):
            result = pod.reduce_scatter(result, scattered, dim)
    if result.unreduced:
        result = pod.all_reduce(result, result.unreduced)
    return result if out is None else pod.reshard(result, *out)


@settings(max_examples=200)
@given(meshes(), sizes, sizes, sizes, st.data())
def test_a_product_costs_its_devices_what_the_explicit_collectives_do(mesh, m, n, k, data):
    a, b = rng.standard_normal((m, k), "f"), rng.standard_normal((k, n), "f")
    a_split, b_split, out = (data.draw(shardings(mesh.shape, 2)) for _ in range(3))
    if data.draw(st.booleans()):  # Otherwise few products would have terms to sum.
        b_split = a_split[1], tuple(axis for axis in b_split[1] if axis not in a_split[1])
    out = data.draw(st.sampled_from([None, out]))
    terms = pod.matmul(mesh.shard(a, *a_split), mesh.shard(b, *b_split), reduce=False)

    def outcome(multiply, memory_bytes):
        topology = topology_of(parse_gpu(f"h100:{mesh.size}"), memory_bytes=memory_bytes)
        fresh = pod.Mesh(topology, mesh.shape)
        try:
            left, right = fresh.shard(a, *a_split), fresh.shard(b, *b_split)
            result = multiply(left, right)
        except pod.OutOfMemory as error:
            return error.message, fresh.report()
        assert_holds(result, a @ b, atol=1e-4)
        return result.sharding, fresh.report()

    def at_once(left, right):
        return pod.matmul(left, right, out=out)

    def in_steps(left, right):
        return step_by_step(left, right, *terms.sharding, terms.unreduced, out)

    _, report = roomy = outcome(at_once, 2**30)
    assert roomy == outcome(in_steps, 2**30)
    if (too_little := report.peak_memory_bytes - 1) > 0:
        message, _ = cramped = outcome(at_once, too_little)
        assert "free of" in message
        assert cramped == outcome(in_steps, too_little)


def test_replicas_share_a_buffer_and_each_is_charged_for_it():
    mesh = pod.mesh(gpu="v5p-16", x=4, y=2)
    x = pod.all_gather(mesh.shard(np.ones((8, 10), "f"), BOTH), "y")
    assert np.shares_memory(x.shards[6], x.shards[7])
    report = mesh.report()
    assert (report.peak_memory_bytes, report.bytes_moved) == (40 + 80, 8 * 40)


@pytest.mark.parametrize(
    ("a", "b", "reduce", "calls"),
    [
        ((), (), True, 1),
        (("x",), (), True, 4),
        (("x",), (None, "y"), True, 8),
        ((None, "y"), ("y",), False, 2),
        ((None, BOTH), (BOTH,), False, 8),
        ((None, BOTH), (BOTH,), True, 2),
    ],
)
def test_no_arithmetic_is_repeated(monkeypatch, a, b, reduce, calls):
    mesh, ones, volumes = pod.mesh(gpu="v5p-16", x=4, y=2), np.ones((16, 16), "f"), []
    core = kernels.matmul

    def counted(left, right, *, out, **options):
        volumes.append(left.shape[-1] * out.size)
        return core(left, right, out=out, **options)

    monkeypatch.setattr(kernels, "matmul", counted)
    pod.matmul(mesh.shard(ones, *a), mesh.shard(ones, *b), reduce=reduce)
    assert (len(volumes), sum(volumes)) == (calls, 16**3)


@pytest.mark.parametrize(
    ("a", "a_split", "b", "b_split"),
    [
        ((11, 90), (BOTH,), (90, 80), ()),
        ((80, 90), (), (90, 11), (None, BOTH)),
        ((5, 3, 90), BOTH, (90, 200), ()),
        ((200, 90), (), (5, 90, 3), ("x", None, "y")),
        ((3, 7, 90), ("y", "x"), (3, 90, 80), ("y",)),
        ((7, 181), ("x", "y"), (181, 80), ("y",)),
        ((90, 11), ("y", "x"), (11, 80), ("x",)),
    ],
    ids=["rows", "columns", "a's stack", "b's stack", "items", "rows of terms", "terms"],
)
def test_thin_shards_of_ragged_sizes_go_to_the_core_together(monkeypatch, a, a_split, b, b_split):
    mesh, core = pod.mesh(gpu="v5p-16", x=4, y=2), Mock(wraps=kernels.matmul)
    a, b = rng.standard_normal(a, "f"), rng.standard_normal(b, "f")
    monkeypatch.setattr(kernels, "matmul", core)
    assert_holds(mesh.shard(a, *a_split) @ mesh.shard(b, *b_split), a @ b, atol=1e-4)
    assert core.call_count < mesh.size


@pytest.mark.parametrize(
    ("x", "x_split", "w", "w_split"),
    [
        ((7, 6, 3, 40), BOTH, (3, 3, 40, 200), ()),
        ((4, 12, 12, 90), (), (3, 3, 90, 9), (None, None, None, BOTH)),
        ((2, 9, 9, 11), (None, None, None, BOTH), (3, 3, 11, 50), (None, None, BOTH)),
    ],
    ids=["images", "filters", "channels"],
)
def test_a_convolutions_thin_shards_go_to_the_core_together(monkeypatch, x, x_split, w, w_split):
    mesh, core = pod.mesh(gpu="v5p-16", x=4, y=2), Mock(wraps=kernels.conv2d)
    x, w = rng.standard_normal(x, "f"), rng.standard_normal(w, "f")
    expected = kernels.conv2d(x, w, padding=1)
    monkeypatch.setattr(kernels, "conv2d", core)
    y = pod.conv2d(mesh.shard(x, *x_split), mesh.shard(w, *w_split), padding=1)
    assert_holds(y, expected, atol=2e-3)
    assert core.call_count < mesh.size


def test_an_unreduced_product_leaves_each_device_its_own_term():
    mesh = pod.mesh(gpu="v5p-16", x=4, y=2)
    a, b = rng.standard_normal((30, 9), "f"), rng.standard_normal((9, 20), "f")
    left, right = mesh.shard(a, None, "x"), mesh.shard(b, "x")
    terms = pod.matmul(left, right, reduce=False)
    for term, own_a, own_b in zip(terms.shards, left.shards, right.shards, strict=True):
        np.testing.assert_allclose(term, own_a @ own_b, atol=1e-5)


@pytest.mark.parametrize("out", [None, ("x", "y"), ("y", "x")])
def test_zeroing_what_the_devices_allocated_leaves_nothing_of_a_result(out):
    """A worker scrubs just what its allocator gave out."""
    regions = []

    def allocate(device, shape, dtype):
        regions.append(np.empty(shape, dtype))
        return regions[-1]

    mesh = pod.Mesh(topology_of(parse_gpu("v5p-16")), {"x": 4, "y": 2}, allocate)
    a, b = mesh.shard(np.ones((40, 8)), "x", "y"), mesh.shard(np.ones((8, 40)), "y", "x")
    product = pod.matmul(a, b, out=out)
    assert product.numpy().all()
    for region in regions:
        region.fill(0)
    assert not any(shard.any() for shard in product.shards)


def test_a_broadcast_operand_is_not_multiplied_in_memory():
    mesh = pod.mesh(gpu="l4:2", x=2)
    a, b = np.ones((50, 1, 2, 30), "f"), np.ones((40, 30, 2), "f")
    product = mesh.shard(a, "x") @ mesh.shard(b)
    assert mesh.report().peak_memory_bytes == a.nbytes // 2 + b.nbytes + product.shards[0].nbytes


@pytest.mark.parametrize("dtype", ["float32", "bf16"])
@pytest.mark.parametrize(
    "sizes",
    [
        (1, 512, 512, 512),
        (1, 1024, 1024, 64),
        (1, 16, 1024, 1024),
        (1, 1024, 16, 1024),
        (2, 512, 512, 512),
    ],
)
def test_every_plan_takes_no_more_real_memory_than_is_set_aside(monkeypatch, sizes, dtype):
    work, topology = Product(*sizes[1:], dtype, items=sizes[0]), topology_of(parse_gpu("v5p-8"))
    wholes = np.ones((work.items, work.m, work.k), "f"), np.ones((work.items, work.k, work.n), "f")

    def carry_out(plan):
        mesh = pod.Mesh(topology, plan.mesh, threads=1)
        pairs = zip(wholes, plan.operands, strict=True)
        pod.matmul(*(mesh.shard(x, *split, dtype=dtype) for x, split in pairs), out=plan.result)

    for ways in work.choices(topology.devices):
        plan = work.plan(ways, topology, topology.spec)
        monkeypatch.setattr("podyard.hardware.plans.best_plan", lambda *_, plan=plan: plan)
        carry_out(plan)  # The core is loaded, and has its scratch memory.
        tracemalloc.start()
        try:
            carry_out(plan)
            _, peak_bytes = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
        assert peak_bytes <= mesh_bytes(work, topology), plan.mesh
