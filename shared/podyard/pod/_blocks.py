"""The arithmetic of a sharded product: each distinct block of its result, from its devices' shards.

Replicas share a block, which is computed once. Devices whose terms are to be summed share one too,
and each term is added to it as soon as it is made.

The core is slow on thin shards, since it passes over something large for little arithmetic: all of
the right operand for a few rows, or a whole term for a short sum. So one call may take the thin
shards of several devices, copied end to end, while the copy is small beside what they share.
"""

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from podyard.pod._base_mesh import BaseMesh
from podyard.pod._devices import Buffer, Buffers
from podyard.pod._layout import Grid

_Floats = NDArray[np.float32]
_Devices = NDArray[np.intp]

_SHARED_PER_COPIED = 4
"""The other operand has this many times the numbers in joined rows or columns and their results."""
_USES_TO_KEEP = 4
"""A left operand in float32 then takes less memory than the copies that its devices would hold,
which `plans.mesh_bytes` relies on."""


class Operand(NamedTuple):
    shards: Sequence[Buffer]
    axes: tuple[str, ...]
    """The mesh axes along which its shards differ."""
    inner: int
    """The dimension that the product sums over."""
    outer: int
    """Shards that are joined along this dimension give results joined along `outer_of_result`."""
    outer_of_result: int

    def runs(self, devices: _Devices, most: int) -> list[slice]:
        """Runs of neighbours among `devices` whose shards can be joined along `outer`."""
        if most == 1 or len(devices) == 1:
            return _runs(0, len(devices), 1)
        sides = (np.delete(self.shards[device].shape, self.outer).tolist() for device in devices)
        runs, start = [], 0
        for _, alike in groupby(sides):
            end = start + len(list(alike))
            runs += _runs(start, end, most)
            start = end
        return runs

    def joined(self, devices: _Devices) -> _Floats:
        """In float32, the shards of one line of a table of devices: outer by inner."""
        shards: list[Buffer] = [self.shards[device] for device in devices.ravel().tolist()]
        if len(shards) == 1:
            return shards[0].astype(np.float32, copy=False)
        dim = self.outer if len(devices) > 1 else self.inner
        return np.concatenate(shards, dim, dtype=np.float32, casting="unsafe")


def compute(
    mesh: BaseMesh,
    core: Callable[..., object],
    left: Operand,
    right: Operand,
    results: Buffers,
    summed: tuple[str, ...],
) -> None:
    """Fill `results` with `core(left, right, out=)`, summed over the devices along `summed`."""
    if not results[0].size:  # The first device has the largest shards.
        return
    tables = _tables(mesh.grid, left, right, summed)
    most_rows, most_columns, most_terms = _most_joined(
        left.shards[0].size, right.shards[0].size, results[0].size, tables[0]
    )

    def run(a: _Floats, b: _Floats, devices: _Devices, adds: bool) -> None:
        mesh.check_cancel()
        blocks = [results[device] for device in devices.ravel().tolist()]
        dim = left.outer_of_result if len(devices) > 1 else right.outer_of_result
        if any(block.size for block in blocks):
            _store(lambda out: core(a, b, out=out), blocks, dim, adds)

    for table in tables:
        row_runs = left.runs(table[:, 0, 0], most_rows)
        column_runs = right.runs(table[0, :, 0], most_columns)
        for terms in _runs(0, table.shape[2], most_terms):
            kept: dict[int, _Floats] = {}
            for columns in column_runs:
                b = right.joined(table[0, columns, terms])
                for rows in row_runs:
                    a = kept.get(rows.start)
                    if a is None:
                        a = left.joined(table[rows, 0, terms])
                    if table.shape[1] >= _USES_TO_KEEP:
                        kept[rows.start] = a
                    run(a, b, table[rows, columns, 0], adds=terms.start > 0)
                    del a  # Each may be a copy, which must be gone before the next is made.
                del b


def _tables(grid: Grid, left: Operand, right: Operand, summed: tuple[str, ...]) -> _Devices:
    """One replica's devices, as tables of rows x columns x terms. Tables share no shard."""
    apart = tuple(axis for axis in left.axes if axis in right.axes and axis not in summed)
    rows = tuple(axis for axis in left.axes if axis not in right.axes)
    columns = tuple(axis for axis in right.axes if axis not in left.axes)
    replica = grid.groups(apart + rows + columns + summed)[0]
    return np.reshape(replica, [grid.ways(axes) for axes in (apart, rows, columns, summed)])


def _most_joined(a: int, b: int, result: int, table: _Devices) -> tuple[int, int, int]:
    """How many devices' rows, columns or terms one call takes, from the numbers that one holds."""
    rows, columns, _ = table.shape
    if rows > 1 and (most := b // (_SHARED_PER_COPIED * (a + result))) > 1:
        return most, 1, 1
    if columns > 1 and (most := a // (_SHARED_PER_COPIED * (b + result))) > 1:
        return 1, most, 1
    # Joined terms copy no more of the operands, in all, than the table's results hold.
    return 1, 1, max(1, rows * columns * result // max(1, rows * a + columns * b))


def _store(make: Callable[[_Floats], object], blocks: list[Buffer], dim: int, adds: bool) -> None:
    """`make` writes all the blocks as one array, in which they are joined along `dim`."""
    first = blocks[0]
    if len(blocks) == 1 and not adds:
        make(first)
        return
    shape, cuts = list(first.shape), []
    for block in blocks[1:]:
        cuts.append(shape[dim])
        shape[dim] += block.shape[dim]
    made = np.empty(shape, np.float32)
    make(made)
    for block, part in zip(blocks, np.split(made, cuts, dim) if cuts else [made], strict=True):
        if adds:
            with np.errstate(all="ignore"):
                block += part
        else:
            block[...] = part


def _runs(start: int, end: int, most: int) -> list[slice]:
    return [slice(at, min(at + most, end)) for at in range(start, end, most)]
