"""Products of stacks of matrices."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

from kernel_oracle import assert_agrees, fenced, finished, normal
from podyard import kernels


def reordered(array, place, axes):
    return place(array.transpose(axes)).transpose(np.argsort(axes))


LAYOUTS = {
    "plain": lambda a, place: place(a),
    "each transposed": lambda a, place: reordered(
        a, place, [*range(a.ndim - 2), a.ndim - 1, a.ndim - 2]
    ),
    "heads inside rows": lambda a, place: reordered(
        a, place, [a.ndim - 2, *range(a.ndim - 2), a.ndim - 1]
    ),
    "stack innermost": lambda a, place: place(a.T).T,
    "last first": lambda a, place: place(a[::-1])[::-1],
    "every other": lambda a, place: place(a.repeat(2, axis=0))[::2],
    "all the first": lambda a, place: np.broadcast_to(place(a[:1]), a.shape),
}
layouts = st.sampled_from(list(LAYOUTS))
sizes = st.integers(1, 5) | st.integers(1, 80)


def assert_is_product(found, a, b):
    assert_agrees(found, np.asarray(a.astype(float) @ b), np.abs(a) @ np.abs(b))


@settings(max_examples=300)
@given(
    stacks=mutually_broadcastable_shapes(num_shapes=2, max_dims=3, max_side=4),
    size=st.tuples(sizes, sizes, sizes | st.integers(100, 600)),
    lie=st.tuples(layouts, layouts),
    prepare=st.sampled_from([np.asarray, kernels.pack]),
    at_end=st.booleans(),
)
def test_any_stacks_agree_with_float64_and_stay_in_bounds(stacks, size, lie, prepare, at_end):
    def place(array):
        return fenced(array, at_end)

    (m, n, k), (a_stack, b_stack) = size, stacks.input_shapes
    a = LAYOUTS[lie[0]](normal(*a_stack, m, k), place)
    b = LAYOUTS[lie[1]](normal(*b_stack, k, n), place)
    weights, bias = prepare(b), place(normal(n))
    plain = kernels.matmul(a, weights, threads=1)
    assert_is_product(plain, a, b)
    out = place(np.full(plain.shape, np.nan, np.float32))
    kernels.matmul(a, weights, bias=bias, relu=True, threads=3, out=out)
    np.testing.assert_array_equal(out, finished(plain, bias, relu=True))


@pytest.mark.parametrize(
    ("a", "b"),
    [
        *[((99,), (5, 99, 70)), ((5, 70, 99), (99,)), ((2, 3, 1, 99), (99,)), ((9,), (1, 1, 9, 1))],
        *[((0, 4, 5), (5, 3)), ((1, 4, 5), (0, 5, 3)), ((2, 4, 0), (2, 0, 3)), ((2, 0, 5), (5,))],
    ],
)
@pytest.mark.parametrize("prepare", [np.asarray, kernels.pack])
def test_vectors_and_empty_stacks_give_what_numpy_gives(a, b, prepare):
    a, b = normal(*a), normal(*b)
    assert_is_product(kernels.matmul(a, prepare(b)), a, b)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((12, 128, 64), (12, 64, 128)),
        ((3, 200, 700), (3, 700, 190)),
        ((30_001, 3, 4), (30_001, 4, 3)),
        ((5, 7, 1, 300), (7, 300, 500)),
    ],
)
def test_a_stack_gives_the_same_bits_on_any_threads(a, b):
    a, b = normal(*a), normal(*b)
    results = [kernels.matmul(a, b, threads=count) for count in (1, 2, 3, 7)]
    assert len({result.tobytes() for result in results}) == 1
    assert_is_product(results[0], a, b)


@pytest.mark.parametrize("a", [(3, 2, 900), (3, 1, 900), (2, 1, 2, 900), (3, 70, 900)])
@pytest.mark.parametrize("b", [(70, 900), (3, 70, 900), (3, 2, 900), (1, 900)])
@pytest.mark.parametrize("a_is", ["plain", "each transposed"])
def test_thin_stacks_that_are_computed_as_their_transposes_are_turned_back(a, b, a_is):
    a = LAYOUTS[a_is](normal(*a), np.ascontiguousarray)
    b = normal(1, *b)[0].swapaxes(-1, -2)  # Arrays of one shape would have the same numbers.
    assert_is_product(kernels.matmul(a, b), a, b)


@pytest.mark.parametrize(
    "keys", [normal(2, 1, 64, 256)[..., ::2], normal(2, 1, 64, 128).astype("f2")]
)
def test_keys_that_must_be_copied_are_copied_once_for_all_who_share_them(keys):
    q, shared = normal(2, 100, 1, 64), np.broadcast_to(keys, (2, 100, 64, 128))
    for a, b in ((q, shared), (shared.swapaxes(-1, -2), q.swapaxes(-1, -2))):
        out = kernels.matmul(a, b, threads=1)
        tracemalloc.start()
        kernels.matmul(a, b, threads=1, out=out)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < shared.size / 10
        assert_is_product(out, a, b)


def test_attention_copies_neither_its_heads_nor_keys_that_heads_share():
    q = normal(2, 256, 4, 3, 64).transpose(0, 2, 3, 1, 4)
    k = normal(2, 256, 4, 1, 64).transpose(0, 2, 3, 1, 4)
    out = kernels.matmul(q, k.swapaxes(-1, -2), threads=1)
    tracemalloc.start()
    kernels.matmul(q, k.swapaxes(-1, -2), threads=1, out=out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < k.nbytes / 10
    assert_is_product(out, q, k.swapaxes(-1, -2))
