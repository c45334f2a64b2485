"""A plan is worked out from shapes alone. Carried out, it must cost what it said."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from podyard import pod
from podyard.hardware.names import parse_gpu
from podyard.hardware.plans import Convolution, Product, best_plan
from podyard.hardware.topology import topology_of

topologies = (
    st.sampled_from(["l4:6", "v5p-16", "h100:16", "v6e-16"]).map(parse_gpu).map(topology_of)
)
sizes, dtypes = st.integers(1, 40), st.sampled_from(["float32", "bf16"])


def carry_out(data, work, topology, shapes, compute):
    ways = data.draw(st.sampled_from([*work.choices(topology.devices)]))
    plan = work.plan(ways, topology, topology.spec)
    allocated = np.zeros(topology.devices, int)

    def allocate(device, shape, dtype):
        allocated[device] += (buffer := np.empty(shape, dtype)).nbytes
        return buffer

    mesh = pod.Mesh(topology, plan.mesh, allocate)
    pairs = zip(shapes, plan.operands, strict=True)
    compute(*(mesh.shard(np.ones(s), *split, dtype=work.dtype) for s, split in pairs), plan.result)
    assert work.least_bytes(topology.devices) <= plan.device_bytes
    assert allocated.max() <= plan.device_bytes
    return plan, mesh.report()


@given(topologies, st.sampled_from([1, 1, 2, 7, 16]), sizes, sizes, sizes, dtypes, st.data())
def test_a_products_plan(topology, items, m, n, k, dtype, data):
    work, shapes = Product(m, n, k, dtype, items), [(items, m, k), (items, k, n)]
    plan, report = carry_out(data, work, topology, shapes, lambda a, b, c: pod.matmul(a, b, out=c))
    assert report.modelled_s == pytest.approx(plan.time.total_s)


@pytest.mark.parametrize(
    ("a", "b", "product"),
    [
        ((6, 4), (4, 5), Product(6, 5, 4, "bf16")),
        ((2, 3, 6, 4), (2, 3, 4, 5), Product(6, 5, 4, "bf16", items=6)),
        ((2, 3, 6, 4), (4, 5), Product(36, 5, 4, "bf16")),
        ((2, 3, 6, 4), (1, 4, 5), Product(36, 5, 4, "bf16")),
        ((2, 3, 6, 4), (4,), Product(36, 1, 4, "bf16")),
        ((2, 3, 6, 4), (2, 1, 4, 5), Product(18, 5, 4, "bf16", items=2)),
        ((6, 4), (3, 4, 5), Product(6, 15, 4, "bf16", transposed=True)),
        ((4,), (3, 4, 5), Product(1, 15, 4, "bf16", transposed=True)),
        ((2, 3, 6, 4), (3, 4, 5), Product(12, 5, 4, "bf16", items=3, transposed=True)),
    ],
)
def test_a_broadcast_operand_is_counted_once(a, b, product):
    assert Product.of(a, b, "bf16") == product


def test_a_stack_spreads_by_item_and_needs_no_links():
    plan = best_plan(Product(128, 128, 64, "bf16", items=96), topology_of(parse_gpu("h100:8")))
    assert (plan.mesh, plan.time.link_s) == ({"items": 8, "m": 1, "n": 1, "k": 1}, 0)


@pytest.mark.parametrize("gpu", ["v5p-128", "v5p-1024", "h100:64"])
@pytest.mark.parametrize("shape", [(128, 128, 64), (1024, 1024, 1024), (512, 512, 65536)])
def test_a_longer_stack_is_never_faster(gpu, shape):
    stacks = (Product(*shape, "bf16", items) for items in (2, 3, 4, 5, 8, 9, 32, 33))
    times = [best_plan(each, topology_of(parse_gpu(gpu))).time.total_s for each in stacks]
    assert times == sorted(times)


@given(topologies, st.integers(3, 40), st.integers(1, 2), st.sampled_from([1, 4]), st.data())
def test_a_convolutions_plan(topology, height, stride, groups, data):
    x, w = (3, height, 5, 3 * groups), (3, 3, 3, 8)
    work = Convolution(x, w, stride, 1, 1, groups, data.draw(dtypes))
    plan, report = carry_out(
        data, work, topology, [x, w], lambda x, w, y: pod.conv2d(x, w, **work.options, out=y)
    )
    if plan.mesh["rows"] == 1:  # A plan takes all borders to be as deep as the usual one.
        assert report.modelled_s == pytest.approx(plan.time.total_s)
