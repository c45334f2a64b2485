"""Strategies for meshes of odd sizes, and for any sharding on them."""

import math

import numpy as np
from hypothesis import strategies as st

from podyard import pod

seeds = st.integers(0, 2**32 - 1)


@st.composite
def meshes(draw):
    sizes = draw(st.sampled_from([(3,), (2, 2), (2, 3), (4, 1), (5, 1, 1), (2, 2, 2), (2, 4, 3)]))
    axes = dict(zip("xyz", draw(st.permutations(sizes)), strict=False))
    return pod.mesh(gpu=f"h100:{math.prod(sizes)}", **axes)


@st.composite
def shardings(draw, axes, dimensions):
    """Each of `axes` splits one dimension, or none."""
    places = [(axis, draw(st.integers(0, dimensions))) for axis in draw(st.permutations([*axes]))]
    return tuple(tuple(axis for axis, at in places if at == dim) for dim in range(dimensions))


def assert_holds(array, expected, **tolerance):
    """Every device has just its own block of `expected`, and shares it only with replicas."""
    assert array.shape == expected.shape
    np.testing.assert_allclose(array.numpy(), expected, **tolerance)
    sizes = array.mesh.shape
    for shard, place in zip(array.shards, np.ndindex(*sizes.values()), strict=True):
        block, at, splitting = expected, dict(zip(sizes, place, strict=True)), []
        for dim, axes in enumerate(array.sharding):
            for axis in (axes,) if isinstance(axes, str) else axes or ():
                block = np.array_split(block, sizes[axis], dim)[at[axis]]
                splitting.append(axis)
        assert shard.shape == block.shape
        np.testing.assert_allclose(shard, block, **tolerance)
        if any(at[axis] for axis in splitting):
            assert not np.shares_memory(shard, array.shards[0])
