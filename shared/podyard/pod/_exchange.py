"""Giving each device any block of an array, from whichever devices hold it."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import product

from podyard.pod._base_array import BaseArray
from podyard.pod._devices import Buffers
from podyard.pod._layout import Box, block


def fetch(x: BaseArray, wanted: Sequence[Box], into: Buffers) -> tuple[tuple[str, ...], int]:
    """Fill each device's buffer with its box of `x`. Where a box overhangs `x`, it is left alone.

    Returns the mesh axes that data crossed, and the most bytes that any device received.
    """
    layout, grid, devices = x.layout, x.mesh.grid, x.mesh.devices
    # A device takes from the replica that it belongs to, which is the nearest.
    replicas = grid.groups(layout.axes)
    replica_of, held = grid.places(grid.others(layout.axes)), layout.boxes
    along = {axis: grid.places((axis,)) for axis in layout.axes}
    crossed: set[str] = set()
    most = 0
    for device, box in enumerate(wanted):
        x.mesh.check_cancel()
        received = 0
        for parts in product(*map(_overlaps, layout.edges, box)):
            place = 0
            for (piece, _), edges in zip(parts, layout.edges, strict=True):
                place = place * (len(edges) - 1) + piece
            owner, part = replicas[replica_of[device]][place], tuple(side for _, side in parts)
            source = block(x.shards[owner], part, held[owner])
            if into.is_first(device):
                block(into[device], part, box)[...] = source
            if owner != device:
                received += source.nbytes
                crossed.update(axis for axis, at in along.items() if at[owner] != at[device])
        devices.moved(received)
        most = max(most, received)
    return tuple(axis for axis in layout.axes if axis in crossed), most


def _overlaps(edges: tuple[int, ...], side: range) -> Iterator[tuple[int, range]]:
    """The pieces of a dimension that a range meets, and where."""
    for piece in range(max(0, bisect_right(edges, side.start) - 1), len(edges) - 1):
        if edges[piece] >= side.stop:
            return
        if common := range(max(edges[piece], side.start), min(edges[piece + 1], side.stop)):
            yield piece, common
