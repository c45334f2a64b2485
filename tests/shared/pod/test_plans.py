"""A plan is worked out from shapes alone. Carried out, it must cost what it said."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from podyard import pod
from podyard.hardware.names import parse_gpu
from podyard.hardware.plans import Convolution, Product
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


@given(topologies, sizes, sizes, sizes, dtypes, st.data())
def test_a_products_plan(topology, m, n, k, dtype, data):
    work, shapes = Product(m, n, k, dtype), [(m, k), (k, n)]
    plan, report = carry_out(data, work, topology, shapes, lambda a, b, c: pod.matmul(a, b, out=c))
    assert report.modelled_s == pytest.approx(plan.time.total_s)


@given(topologies, st.integers(3, 40), st.integers(1, 2), st.sampled_from([1, 4]), st.data())
def test_a_convolutions_plan(topology, height, stride, groups, data):
    x, w = (3, height, 5, 3 * groups), (3, 3, 3, 8)
    work = Convolution(x, w, stride, 1, 1, groups, data.draw(dtypes))
    plan, report = carry_out(
        data, work, topology, [x, w], lambda x, w, y: pod.conv2d(x, w, **work.options, out=y)
    )
    if plan.mesh["rows"] == 1:  # A plan takes all borders to be as deep as the usual one.
        assert report.modelled_s == pytest.approx(plan.time.total_s)
