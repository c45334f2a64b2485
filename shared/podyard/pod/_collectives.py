"""Collectives along mesh axes. Where one takes an axis, it also takes a tuple of them."""

from itertools import pairwise
from typing import Literal

import numpy as np

from podyard.base.shapes import refuse
from podyard.hardware.plans import Split
from podyard.pod._base_array import Array, BaseArray, mesh_of
from podyard.pod._exchange import fetch
from podyard.pod._layout import Axes, Layout, cut, without
from podyard.pod._rings import ring_reduce

Op = Literal["sum", "max", "min"]
_OPS: dict[str, np.ufunc] = {"sum": np.add, "max": np.maximum, "min": np.minimum}


def all_reduce(x: Array, axis: Axes, op: Op = "sum") -> Array:
    """Combine what the devices along `axis` hold, and give each of them the result.

    They hold the terms of an unreduced array, or equal shards of one that `axis` splits.
    """
    mesh, combine = mesh_of(x), _ufunc(op)
    axes = mesh.grid.axes(axis)
    layout = _combined(x, axes)
    left = tuple(each for each in x.unreduced if each not in axes)
    if mesh.grid.ways(axes) == 1:
        return x.viewed(layout, left)
    results = mesh.allocate(layout, x.dtype, left)
    for group in mesh.grid.groups(axes):
        mesh.check_cancel()
        terms, whole = [x.shards[d].reshape(-1) for d in group], results[group[0]].reshape(-1)
        edges = cut(mesh.grid, (0, whole.size), axes)
        pieces = [whole[start:end] for start, end in pairwise(edges)]
        ring_reduce(mesh.devices, terms, edges, pieces, combine)
        mesh.devices.moved((len(group) - 1) * whole.nbytes)  # Each piece goes to all the others.
    mesh.communicated("all-reduce", _largest(x), axes)
    return x.with_buffers(layout, results, left)


def reduce_scatter(x: Array, axis: Axes, dim: int = 0, op: Op = "sum") -> Array:
    """As `all_reduce`, but leave the result split by `axis` along the dimension `dim`."""
    mesh, combine = mesh_of(x), _ufunc(op)
    grid, axes, dim = mesh.grid, mesh.grid.axes(axis), x.dimension(dim)
    before = _combined(x, axes)
    layout = before.with_dimension(
        dim, before.split[dim] + axes, cut(grid, before.edges[dim], axes)
    )
    left = tuple(each for each in x.unreduced if each not in axes)
    if grid.ways(axes) == 1:
        return x.viewed(layout, left)
    results = mesh.allocate(layout, x.dtype, left)
    for group in grid.groups(axes):
        mesh.check_cancel()
        terms, pieces = ([each[d].swapaxes(0, dim) for d in group] for each in (x.shards, results))
        ring_reduce(mesh.devices, terms, cut(grid, (0, len(terms[0])), axes), pieces, combine)
    mesh.communicated("reduce-scatter", _largest(x), axes)
    return x.with_buffers(layout, results, left)


def all_gather(x: Array, axis: Axes) -> Array:
    """The same array, no longer split by `axis`: each device along it gets all their shards."""
    axes = _splitting(x, axis, "gather")
    kept = without(x.layout.split, axes)
    if all(now[: len(then)] == then for now, then in zip(x.layout.split, kept, strict=True)):
        return _gather(x, kept)
    return arrange(x, kept)


def all_to_all(x: Array, axis: Axes, dim: int) -> Array:
    """The same array, with `axis` splitting the dimension `dim` and not the one that it split."""
    axes, dim = _splitting(x, axis, "exchange"), x.dimension(dim)
    split = list(without(x.layout.split, axes))
    split[dim] += axes
    return arrange(x, tuple(split))


def reshard(x: Array, *axes: Axes) -> Array:
    """The same array in any other sharding, given as for `Mesh.shard`."""
    return arrange(x, mesh_of(x).grid.split(x.shape, axes))


def arrange(x: Array, split: Split) -> Array:
    """Exchange first and gather last, so that the array is small for as long as it can be."""
    mesh, wanted = x.mesh, sum(split, ())
    if clash := [axis for axis in x.unreduced if axis in wanted]:
        raise refuse(f"{x} cannot be split by {clash[0]!r} until reduce_scatter combines it.")
    finer = tuple(a + b for a, b in zip(split, without(x.layout.split, wanted), strict=True))
    layout = Layout.even(mesh.grid, x.shape, finer)
    if layout.boxes == x.layout.boxes:
        return _gather(x if layout == x.layout else x.viewed(layout, x.unreduced), split)
    buffers = mesh.allocate(layout, x.dtype, x.unreduced)
    crossed, _ = fetch(x, layout.boxes, buffers)
    moved = x.with_buffers(layout, buffers, x.unreduced)
    if crossed:
        mesh.communicated("all-to-all", max(_largest(x), _largest(moved)), crossed)
    return _gather(moved, split)


def _gather(x: Array, split: Split) -> Array:
    """Join pieces until only `split` is left, which each dimension's axes must begin with."""
    mesh = x.mesh
    for dim, kept in enumerate(split):
        if not (axes := x.layout.split[dim][len(kept) :]):
            continue
        ways = mesh.grid.ways(axes)
        layout = x.layout.with_dimension(dim, kept, x.layout.edges[dim][::ways])
        if ways == 1:
            x = x.viewed(layout, x.unreduced)
            continue
        results = mesh.allocate(layout, x.dtype, x.unreduced)
        for group in mesh.grid.groups(axes):
            mesh.check_cancel()
            whole = results[group[0]]
            if results.is_first(group[0]):
                np.concatenate([x.shards[device] for device in group], dim, out=whole)
            mesh.devices.moved((ways - 1) * whole.nbytes)  # Each piece goes to all the others.
        x = x.with_buffers(layout, results, x.unreduced)
        mesh.communicated("all-gather", _largest(x), axes)
    return x


def _combined(x: BaseArray, axes: tuple[str, ...]) -> Layout:
    """Check that the devices along `axes` hold terms of one shape, and lay out their result."""
    grid, layout = x.mesh.grid, x.layout
    for axis in axes:
        if axis not in x.unreduced + layout.axes:
            raise refuse(
                f"{x} is already the same all along {axis!r}, so there is nothing to combine. "
                "pod.matmul sums its own result unless it is given reduce=False."
            )
    for dim, now in enumerate(x.layout.split):
        if (kept := tuple(axis for axis in now if axis not in axes)) != now:
            sizes = np.diff(layout.edges[dim]).reshape([grid.sizes[axis] for axis in now])
            combined_first = np.argsort([axis in kept for axis in now], stable=True)
            sizes = sizes.transpose(combined_first).reshape(-1, grid.ways(kept))
            if (sizes != sizes[0]).any():
                raise refuse(
                    f"The shards of {x} have {sizes.min()} to {sizes.max()} along dimension {dim}, "
                    "so they cannot be combined. Reduce each to one shape first, with pod.map."
                )
            layout = layout.with_dimension(dim, kept, (0, *sizes[0].cumsum().tolist()))
    return layout


def _splitting(x: BaseArray, axis: Axes, verb: str) -> tuple[str, ...]:
    axes = mesh_of(x).grid.axes(axis)
    for each in axes:
        if each not in x.layout.axes:
            raise refuse(f"{x} is not split by {each!r}, so there is nothing to {verb}.")
    return axes


def _ufunc(op: str) -> np.ufunc:
    if op not in _OPS:
        raise refuse(f"op is 'sum', 'max' or 'min', not {op!r}.")
    return _OPS[op]


def _largest(x: BaseArray) -> int:
    return max(shard.nbytes for shard in x.shards)
