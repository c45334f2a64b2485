import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

from meshes import assert_holds, meshes, seeds, shardings
from podyard import pod

sizes = st.sampled_from([0, 1, 2, 3, 5, 8, 13, 17])
CLOSE = {"rtol": 1e-4, "atol": 1e-4}


def draw_operand(data, mesh, shape, spoiled):
    rng = np.random.default_rng(data.draw(seeds))
    whole = rng.standard_normal(shape, "f")
    if spoiled and whole.size:
        whole.flat[rng.integers(whole.size)] = rng.choice([np.nan, np.inf, -np.inf])
    return whole.astype("d"), mesh.shard(whole, *data.draw(shardings(mesh.shape, len(shape))))


def convolved(x, w, stride, padding, dilation, groups):
    x = np.pad(x, [(0, 0), (padding[0],) * 2, (padding[1],) * 2, (0, 0)])
    span = [(taps - 1) * gap + 1 for taps, gap in zip(w.shape, dilation, strict=False)]
    windows = np.lib.stride_tricks.sliding_window_view(x, span, (1, 2))
    windows = windows[:, :: stride[0], :: stride[1], :, :: dilation[0], :: dilation[1]]
    parts = zip(np.split(windows, groups, 3), np.split(w, groups, 3), strict=True)
    return np.concatenate([np.einsum("nhwcij,ijco->nhwo", *part) for part in parts], axis=3)


@settings(max_examples=300)
@given(meshes(), sizes, sizes, sizes, st.booleans(), st.data())
def test_matmul_is_numpys_for_any_sharding(mesh, m, n, k, spoiled, data):
    stacks = mutually_broadcastable_shapes(num_shapes=2, max_dims=3, min_side=0, max_side=4)
    over_a, over_b = data.draw(st.just([(), ()]) | stacks.map(lambda both: both.input_shapes))
    shapes = (
        data.draw(st.sampled_from([(*over_a, m, k)] * 3 + [(k,)])),
        data.draw(st.sampled_from([(*over_b, k, n)] * 3 + [(k,)])),
    )
    (a, left), (b, right) = (draw_operand(data, mesh, shape, spoiled) for shape in shapes)
    with np.errstate(invalid="ignore"):
        expected = np.asarray(a @ b)
    out = data.draw(st.none() | shardings(mesh.shape, expected.ndim))
    product = pod.matmul(left, right, out=out)
    assert_holds(product, expected, **CLOSE)
    assert out is None or product.sharding == mesh.shard(expected, *out).sharding


@settings(max_examples=150)
@given(meshes(), st.booleans(), st.data())
def test_conv2d_is_numpys_for_any_sharding(mesh, spoiled, data):
    def pairs(least, most):
        return data.draw(st.tuples(st.integers(least, most), st.integers(least, most)))

    taps, stride, padding, dilation = pairs(1, 3), pairs(1, 3), pairs(0, 3), pairs(1, 2)
    groups, (depth, filters) = data.draw(st.sampled_from([1, 1, 2, 6])), pairs(1, 5)
    shapes = (
        (data.draw(st.integers(0, 3)), *pairs(5, 11), groups * depth),
        (*taps, depth, groups * filters),
    )
    (x, images), (w, weights) = (draw_operand(data, mesh, shape, spoiled) for shape in shapes)
    out = data.draw(st.none() | shardings(mesh.shape, 4))
    y = pod.conv2d(images, weights, stride, padding, dilation=dilation, groups=groups, out=out)
    assert_holds(y, convolved(x, w, stride, padding, dilation, groups), **CLOSE)


@pytest.mark.parametrize(
    ("a", "b", "options", "collectives"),
    [
        (("x", None), (None, "y"), {}, {}),
        ((None, "x"), (None, None), {}, {"all-gather": 1}),
        (("x", None), (None, "x"), {}, {"all-gather": 1}),
        ((None, "x"), ("x", None), {}, {"all-reduce": 1}),
        ((None, "x"), ("x", None), {"out": (None, "x")}, {"reduce-scatter": 1}),
        ((None, "x"), ("x", None), {"reduce": False}, {}),
    ],
)
def test_matmul_runs_only_the_collectives_that_it_needs(a, b, options, collectives):
    mesh, ones = pod.mesh(gpu="v5p-16", x=4, y=2), np.ones((8, 8), "f")
    pod.matmul(mesh.shard(ones, *a), mesh.shard(ones, *b), **options)
    report = mesh.report()
    assert report.collectives == collectives
    assert (report.link_s > 0) == (report.bytes_moved > 0) == bool(collectives)
    assert report.modelled_s == pytest.approx(report.compute_s + report.link_s)


@pytest.mark.parametrize(
    ("a", "b", "sharding", "gathers"),
    [
        (((8, 6, 4), "x"), ((8, 4, 5), "x"), ("x", None, None), 0),
        (((8, 1, 6, 4), "x"), ((2, 4, 5), "y"), ("x", "y", None, None), 0),
        (((6, 4), "y"), ((8, 4, 5), "x"), ("x", "y", None), 0),
        (((4,), None), ((8, 4, 5), "x"), ("x", None), 0),
        (((1, 6, 4), "y"), ((8, 4, 5), "x"), ("x", None, None), 1),
        (((6, 4), "x"), ((8, 4, 5), "x"), ("x", None, None), 1),
    ],
)
def test_a_stack_stays_split(a, b, sharding, gathers):
    mesh = pod.mesh(gpu="v5p-16", x=4, y=2)
    left, right = (mesh.shard(np.ones(shape), axis) for shape, axis in (a, b))
    assert (left @ right).sharding == sharding
    assert mesh.report().collectives == ({"all-gather": gathers} if gathers else {})


def test_complex_numbers_are_refused():
    mesh = pod.mesh(gpu="l4:2", k=2)
    with pytest.raises(TypeError, match="real numbers"):
        mesh.shard(np.ones((9, 2), complex), None, "k") @ mesh.shard(np.ones((2, 9)), "k")


def test_images_split_by_rows_exchange_only_their_borders():
    mesh = pod.mesh(gpu="v5p-8", rows=4)
    x = mesh.shard(np.ones((1, 32, 10, 3), "f"), None, "rows")
    pod.conv2d(x, mesh.shard(np.ones((3, 3, 3, 8), "f")), padding=1)
    assert mesh.report().bytes_moved == 2 * 3 * (10 * 3 * 4)


def test_bf16_rounds_to_nearest_even_and_sums_in_float32():
    mesh, step = pod.mesh(gpu="l4:2", k=2), 2**-7
    given = [1 + step / 2, 1 + 3 * step / 2, 1 + step * 0.51, 3.4e38, np.nan, -np.inf]
    rounded = mesh.shard(np.array(given, "f"), "k", dtype="bf16").numpy().astype("f")
    np.testing.assert_array_equal(rounded, [1, 1 + 2 * step, 1 + step, np.inf, np.nan, -np.inf])
    ones = mesh.shard(np.ones(1001), "k", dtype="bf16")  # In bf16, a count would stick at 256.
    assert (ones @ ones).numpy() == 1001
