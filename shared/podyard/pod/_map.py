"""A function of numpy arrays, run by each device on its own shards."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from podyard.base.shapes import refuse, spell
from podyard.hardware.model import memory_time
from podyard.hardware.plans import Split
from podyard.pod._base_array import Array, BaseArray, mesh_of
from podyard.pod._devices import Buffer
from podyard.pod._dtypes import is_numeric
from podyard.pod._layout import Axes, Grid, Layout
from podyard.pod._map_checks import check_alignment, check_terms

Sharding = tuple[Axes, ...]


def map(
    function: Callable[..., Any],
    /,
    *arrays: BaseArray,
    out: str | Sharding | list[Sharding] | None = None,
    linear: bool = False,
) -> Any:
    """Call `function` with each device's shards, and join what it returns into a sharded array.

    `out` is the result's sharding; by default, the first array's. Along any other mesh axis on
    which an argument differs between devices, the result is unreduced. If `function` returns a
    tuple then so does this, and `out` may be a list with a sharding for each.

    Dimensions that correspond must be sharded alike. An unreduced argument is refused, unless
    `linear` declares that the function is linear in the unreduced arguments taken together.
    """
    if not arrays:
        raise TypeError("pod.map needs at least one sharded array.")
    mesh = mesh_of(*arrays)
    check_terms(arrays, linear)
    is_elementwise = isinstance(function, np.ufunc) and function.signature is None
    check_alignment(arrays, () if is_elementwise else _named(mesh.grid, out), is_elementwise)
    returned = [function(*(array.shards[d] for array in arrays)) for d in range(mesh.size)]
    several = isinstance(returned[0], tuple)
    columns = list(zip(*returned, strict=True)) if several else [tuple(returned)]
    shardings = out if isinstance(out, list) and several else [out] * len(columns)
    if len(shardings) != len(columns):
        raise refuse(f"out has {len(shardings)} shardings, for {len(columns)} results.")

    varying = {axis for array in arrays for axis in array.layout.axes + array.unreduced}
    results = []
    for column, sharding in zip(columns, shardings, strict=True):
        shards = [np.asarray(each) for each in column]
        if sharding is None and shards[0].ndim != arrays[0].ndim and shards[0].ndim:
            raise refuse(
                f"The function makes {spell(shards[0].shape)} out of a shard of {arrays[0]}, "
                "so say how the result is sharded, with out=."
            )
        given: Any = arrays[0].layout.split[: shards[0].ndim] if sharding is None else sharding
        split = mesh.grid.split(shards[0].shape, (given,) if isinstance(given, str) else given)
        results.append(_join(arrays[0], shards, split, varying))

    everything = [array.shards for array in (*arrays, *results)]
    traffic = max(sum(s.nbytes for s in shards) for shards in zip(*everything, strict=True))
    mesh.devices.computed(lambda spec: memory_time(spec, traffic))
    return tuple(results) if several else results[0]


def _named(grid: Grid, out: str | Sharding | list[Sharding] | None) -> Split:
    """The axes of each dimension that `out` names, of any result."""
    shardings = out if isinstance(out, list) else [out]
    dimensions = (each if isinstance(each, tuple | list) else (each,) for each in shardings)
    return tuple(grid.axes(axes) for each in dimensions for axes in each)


def _join(like: Array, shards: Sequence[Buffer], split: Split, varying: set[str]) -> Array:
    """Shards of any sizes will do, if they fit together as the blocks of one array."""
    mesh = like.mesh
    grid, first, edges = mesh.grid, shards[0], []
    if not is_numeric(first.dtype):
        raise TypeError(f"A device holds numbers, but the function returned {first.dtype}.")
    for device, shard in enumerate(shards):
        if (shard.ndim, shard.dtype) != (first.ndim, first.dtype):
            raise _misfit(shards, 0, device)
    for dim, axes in enumerate(split):
        holders: dict[int, int] = {}
        for device, place in enumerate(grid.places(axes)):
            other = holders.setdefault(place, device)
            if shards[other].shape[dim] != shards[device].shape[dim]:
                raise _misfit(shards, other, device)
        sizes = (shards[holders[place]].shape[dim] for place in sorted(holders))
        edges.append(tuple(accumulate(sizes, initial=0)))
    layout = Layout(grid, split, tuple(edges))

    unused = grid.others(layout.axes)
    replicated = tuple(axis for axis in unused if axis not in varying)
    for leader, *rest in grid.groups(replicated):
        for device in rest:
            if shards[device].tobytes() != shards[leader].tobytes():
                raise refuse(
                    f"Devices {leader} and {device} were given the same shards, and the function "
                    "gave them different results. If it draws random numbers, pass it a seed."
                )
    unreduced = tuple(axis for axis in unused if axis in varying)
    buffers = mesh.allocate(layout, first.dtype, unreduced)
    for device, shard in enumerate(shards):
        if buffers.is_first(device):
            buffers[device][...] = shard
    return like.with_buffers(layout, buffers, unreduced)


def _misfit(shards: Sequence[Buffer], one: int, other: int) -> Exception:
    a, b = (f"{spell(shards[d].shape)} {shards[d].dtype} on device {d}" for d in (one, other))
    return refuse(f"The function returned {a} and {b}, which are not blocks of one array.")
