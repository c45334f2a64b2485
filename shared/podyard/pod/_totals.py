"""The collectives that end a product, whose terms were added up as they were computed.

Each device along the unreduced axes already shares the total of its group. What is left is to give
it its part of that, and to charge the memory, bytes and time that the collective takes.
"""

from podyard.hardware.model import Collective
from podyard.pod._base_array import Array
from podyard.pod._layout import Layout, block, cut


def scatter_total(x: Array, axes: tuple[str, ...], dim: int) -> Array:
    """What `reduce_scatter` gives."""
    edges = cut(x.mesh.grid, x.layout.edges[dim], axes)
    layout = x.layout.with_dimension(dim, x.layout.split[dim] + axes, edges)
    return _hand_out(x, axes, layout, "reduce-scatter", laps=1)


def replicate_total(x: Array) -> Array:
    """What `all_reduce` gives, along every unreduced axis."""
    return _hand_out(x, x.unreduced, x.layout, "all-reduce", laps=2)


def _hand_out(
    x: Array, axes: tuple[str, ...], layout: Layout, kind: Collective, laps: int
) -> Array:
    """In one lap of a ring, each byte of a group's total crosses every link but one."""
    mesh, ways = x.mesh, x.mesh.grid.ways(axes)
    left = tuple(axis for axis in x.unreduced if axis not in axes)
    if ways == 1:
        return x.viewed(layout, left)
    parts = mesh.devices.hold(
        list(map(block, x.shards, layout.boxes, x.layout.boxes)), split=bool(layout.axes)
    )
    totals_bytes = sum(shard.nbytes for shard in x.shards) // ways
    mesh.devices.moved(laps * (ways - 1) * totals_bytes)
    mesh.communicated(kind, max(shard.nbytes for shard in x.shards), axes)
    return x.with_buffers(layout, parts, left)
