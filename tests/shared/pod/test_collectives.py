import math

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from meshes import assert_holds, meshes, seeds, shardings
from podyard import pod

shapes = st.lists(st.sampled_from([0, 1, 2, 3, 5, 7, 12]), max_size=3).map(tuple)
ops = st.sampled_from(["sum", "max", "min"])


def draw_array(data, mesh):
    whole = np.random.default_rng(data.draw(seeds)).standard_normal(data.draw(shapes))
    sharding = data.draw(shardings(mesh.shape, whole.ndim))
    return whole, sharding, mesh.shard(whole, *sharding)


def draw_axes(data, among):
    assume(among)
    return tuple(data.draw(st.lists(st.sampled_from([*among]), min_size=1, unique=True)))


def draw_terms(data, mesh):
    """An array that is unreduced along some axes, and its terms stacked on the host."""
    axes, shape = draw_axes(data, mesh.shape), data.draw(shapes)
    count = math.prod(mesh.shape[axis] for axis in axes)
    terms = np.random.default_rng(data.draw(seeds)).standard_normal((count, *shape))
    sharding = data.draw(shardings([a for a in mesh.shape if a not in axes], len(shape)))
    return terms, axes, pod.map(lambda t: t[0], mesh.shard(terms, axes, *sharding), out=sharding)


def held_bytes(array):
    return sum(shard.nbytes for shard in array.shards)


@given(meshes(), st.data())
def test_any_sharding_becomes_any_other(mesh, data):
    whole, _, x = draw_array(data, mesh)
    assert_holds(x, whole)
    assert_holds(x.T, whole.T)
    if whole.ndim > 1:
        assert_holds(x.mT, whole.mT)
        assert_holds(x.swapaxes(0, -1), whole.swapaxes(0, -1))
    other = data.draw(shardings(mesh.shape, whole.ndim))
    y = pod.reshard(x, *other)
    assert y.sharding == mesh.shard(whole, *other).sharding
    assert_holds(y, whole)


@given(meshes(), st.data())
def test_all_gather(mesh, data):
    whole, sharding, x = draw_array(data, mesh)
    axes = draw_axes(data, sum(sharding, ()))
    y = pod.all_gather(x, axes)
    kept = [tuple(axis for axis in each if axis not in axes) for each in sharding]
    assert y.sharding == mesh.shard(whole, *kept).sharding
    assert_holds(y, whole)
    if all(now[: len(then)] == then for now, then in zip(sharding, kept, strict=True)):
        assert mesh.report().bytes_moved == held_bytes(y) - held_bytes(x)


@given(meshes(), st.data())
def test_all_to_all(mesh, data):
    whole, sharding, x = draw_array(data, mesh)
    axes = draw_axes(data, sum(sharding, ()))
    dim = data.draw(st.integers(0, whole.ndim - 1))
    y = pod.all_to_all(x, axes, dim)
    moved = [tuple(axis for axis in each if axis not in axes) for each in sharding]
    moved[dim] += axes
    assert y.sharding == mesh.shard(whole, *moved).sharding
    assert_holds(y, whole)
    # No two numbers are equal, so those that a device lacked are those that had to reach it.
    lacked = sum(np.setdiff1d(new, old).size for new, old in zip(y.shards, x.shards, strict=True))
    assert mesh.report().bytes_moved == 8 * lacked


@given(meshes(), ops, st.data())
def test_all_reduce(mesh, op, data):
    terms, axes, x = draw_terms(data, mesh)
    assert set(x.unreduced) == set(axes)
    assert_holds(pod.all_reduce(x, axes, op), getattr(terms, op)(axis=0), atol=1e-12)
    assert mesh.report().bytes_moved == 2 * (len(terms) - 1) * held_bytes(x) // len(terms)


@given(meshes(), ops, st.data())
def test_reduce_scatter(mesh, op, data):
    terms, axes, x = draw_terms(data, mesh)
    assume(x.ndim)
    y = pod.reduce_scatter(x, axes, data.draw(st.integers(-x.ndim, x.ndim - 1)), op)
    assert_holds(y, getattr(terms, op)(axis=0), atol=1e-12)
    assert held_bytes(y) == held_bytes(x) // len(terms)
    assert mesh.report().bytes_moved == held_bytes(x) - held_bytes(y)


def test_all_reduce_adds_equal_shards_up():
    whole = np.arange(36).reshape(12, 3)
    x = pod.mesh(gpu="l4:6", a=2, b=3).shard(whole, ("a", "b"))
    blocks = whole.reshape(2, 3, 2, 3)
    assert_holds(pod.all_reduce(x, "a"), blocks.sum(0).reshape(6, 3))
    assert_holds(pod.all_reduce(x, "b"), blocks.sum(1).reshape(4, 3))


def test_a_mapped_function_may_give_shards_of_any_size():
    mesh, whole = pod.mesh(gpu="v5p-8", data=4), np.array([5, 6, 7, 0, 0, 0, 8, 0, 0, 9])
    kept, count = pod.map(lambda x: (x[x > 0], np.count_nonzero(x)), mesh.shard(whole, "data"))
    assert [len(shard) for shard in kept.shards] == [3, 0, 1, 1]
    assert_holds(pod.all_gather(kept, "data"), whole[whole > 0])
    assert_holds(pod.reshard(kept, "data"), whole[whole > 0])
    assert pod.all_reduce(count, "data").numpy() == 5


def test_only_a_linear_function_is_mapped_over_terms():
    mesh, whole = pod.mesh(gpu="v5p-8", data=2, model=2), np.arange(16.0).reshape(4, 4) - 8
    a, b = mesh.shard(whole, None, "model"), mesh.shard(whole, "model")
    terms, bias = pod.matmul(a, b, reduce=False), mesh.shard(whole[0])
    for mistake in [(np.add, terms, bias), (lambda y: np.maximum(y, 0), terms)]:
        with pytest.raises(ValueError, match="applied to every term"):
            pod.map(*mistake)
    mapped = pod.map(lambda s, t, scale: (s + t) * scale, terms, terms, bias, linear=True)
    np.testing.assert_array_equal(pod.all_reduce(mapped, "model"), 2 * whole @ whole * whole[0])
    for other in (pod.map(np.sum, mesh.shard(whole, "data")), a):
        with pytest.raises(ValueError, match="do not pair up"):
            pod.map(np.add, terms, other, linear=True)


MISALIGNED = {
    "axes in another order": ((8,), [("data", "model")], (8,), [("model", "data")]),
    "another axis": ((8,), ["data"], (8,), ["model"]),
    "axes exchanged": ((4, 4), ["data", "model"], (4, 4), ["model", "data"]),
    "a bias split as the batch is": ((8, 6), ["data", "model"], (6,), ["data"]),
    "pieces that numpy would broadcast": ((2, 3), ["data"], (2, 3), []),
    "a row against a column": ((2, 2), ["data"], (2, 2), [None, "data"]),
}


@pytest.mark.parametrize("case", MISALIGNED)
@pytest.mark.parametrize("function", [np.add, lambda a, b: a + b])
def test_shards_that_hold_different_elements_are_not_mapped_together(case, function):
    mesh, (a, of_a, b, of_b) = pod.mesh(gpu="v5p-8", data=2, model=2), MISALIGNED[case]
    with pytest.raises(ValueError, match="sharded differently"):
        pod.map(function, mesh.shard(np.ones(a), *of_a), mesh.shard(np.ones(b), *of_b))


def test_shards_that_belong_together_are_mapped_together():
    mesh, whole = pod.mesh(gpu="v5p-8", data=2, model=2), np.arange(16.0).reshape(4, 4)
    x, row = mesh.shard(whole, "data", "model"), whole[1]
    by_data, by_model = mesh.shard(row, "data"), mesh.shard(row, "model")
    assert_holds(pod.map(np.add, x, by_model), whole + row)
    assert_holds(pod.map(lambda x, each: x * each[:, None], x, by_data), whole * row[:, None])
    assert_holds(pod.map(np.outer, by_data, by_model, out=("data", "model")), np.outer(row, row))
    assert_holds(pod.map(np.matmul, mesh.shard(whole, "data"), mesh.shard(whole)), whole @ whole)
    with pytest.raises(ValueError, match="sharded differently"):
        pod.map(np.add, x, by_data)


MISTAKES = {
    "data=4 takes 4 devices, but v5p-16 has 8": lambda m, x: pod.mesh(gpu="v5p-16", data=4),
    "a multiple of 3 devices": lambda m, x: pod.mesh(gpu="v5p-16", data=-1, model=3),
    "but data is 0": lambda m, x: pod.mesh(gpu="v5p-16", data=0),
    "Only one axis may be -1": lambda m, x: pod.mesh(gpu="v5p-16", a=-1, b=-1),
    "no axis 'dta'. It has data=4, model=2. Did you mean 'data'": lambda m, x: m.shard([1], "dta"),
    "no axis 'rows'": lambda m, x: pod.all_reduce(x, "rows"),
    "named twice": lambda m, x: m.shard([[1]], "data", "data"),
    "for 3 dimensions, but the array is 6x3": lambda m, x: pod.reshard(x, None, None, None),
    "not split by 'model'": lambda m, x: pod.all_gather(x, "model"),
    "no dimension 2": lambda m, x: pod.all_to_all(x, "data", 2),
    "already the same all along 'model'": lambda m, x: pod.all_reduce(x, "model"),
    "have 1 to 2 along dimension 0": lambda m, x: pod.all_reduce(x, "data"),
    "Combine them with all_reduce": lambda m, x: pod.map(np.sum, x).numpy(),
    "not blocks of one array": lambda m, x: pod.map(np.copy, x, out=()),
    "say how the result is sharded": lambda m, x: pod.map(np.ravel, x),
    "different results": lambda m, x: pod.map(lambda s: s + np.random.default_rng().random(), x),
    "different meshes": lambda m, x: x @ pod.mesh(gpu="l4").shard(np.eye(3)),
    "Cannot multiply 6x3 by 6x3": lambda m, x: x @ x,
    "read-only": lambda m, x: pod.map(lambda shard: shard.fill(0), x),
}


@pytest.mark.parametrize("words", MISTAKES)
def test_a_mistake_is_named(words):
    mesh = pod.mesh(gpu="v5p-16", data=-1, model=2)
    with pytest.raises(ValueError, match=words):
        MISTAKES[words](mesh, mesh.shard(np.ones((6, 3)), "data"))
