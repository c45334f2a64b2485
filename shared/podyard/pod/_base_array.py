"""An array on the devices of a mesh, as the collectives and products use it."""

from collections.abc import Sequence
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from podyard.base.shapes import Shape, refuse, spell
from podyard.pod._base_mesh import BaseMesh
from podyard.pod._devices import Buffer, Buffers
from podyard.pod._layout import Layout, block


class BaseArray:
    """All of a `Sharded` array but its operators, which are built on this."""

    def __init__(
        self,
        mesh: BaseMesh,
        layout: Layout,
        buffers: Buffers,
        unreduced: tuple[str, ...] = (),
        views: list[Buffer] | None = None,
    ) -> None:
        self.mesh, self.unreduced = mesh, unreduced
        self.layout, self._buffers = layout, buffers
        self.shards = tuple(buffer.view() for buffer in views or buffers)
        """Each device's part, read-only, in row-major order of the mesh."""
        for shard in self.shards:
            shard.flags.writeable = False

    @property
    def shape(self) -> Shape:
        return self.layout.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.shards[0].dtype

    @property
    def sharding(self) -> tuple[str | tuple[str, ...] | None, ...]:
        """As `Mesh.shard` takes it."""
        return tuple(axes[0] if len(axes) == 1 else axes or None for axes in self.layout.split)

    @property
    def T(self) -> Self:
        """With its dimensions reversed. Nothing moves, and no memory is taken."""
        return self._in_order(range(self.ndim)[::-1])

    @property
    def mT(self) -> Self:
        """With each matrix of a stack transposed."""
        return self.swapaxes(-1, -2)

    def swapaxes(self, first: int, second: int, /) -> Self:
        """With two dimensions exchanged, each split as it was. Nothing moves."""
        order = list(range(self.ndim))
        first, second = self.dimension(first), self.dimension(second)
        order[first], order[second] = second, first
        return self._in_order(order)

    def dimension(self, dim: int) -> int:
        """`dim`, counted from the start."""
        if not -self.ndim <= dim < self.ndim:
            raise refuse(f"{self} has no dimension {dim}.")
        return dim % self.ndim

    def _in_order(self, dims: Sequence[int]) -> Self:
        split = tuple(self.layout.split[dim] for dim in dims)
        layout = Layout(self.layout.grid, split, tuple(self.layout.edges[dim] for dim in dims))
        views = [shard.transpose(dims) for shard in self.shards]
        return type(self)(self.mesh, layout, self._buffers, self.unreduced, views)

    def numpy(self, out: Buffer | None = None) -> Buffer:
        """The whole array, copied to the host."""
        self.require_reduced("Reading it")
        whole = np.empty(self.shape, self.dtype) if out is None else out
        if whole.shape != self.shape:
            raise refuse(f"out is {spell(whole.shape)}, and cannot take {self}.")
        for box, shard in dict(zip(self.layout.boxes, self.shards, strict=True)).items():
            block(whole, box)[...] = shard
        return whole

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Buffer:
        return np.asarray(self.numpy(), dtype)

    def __repr__(self) -> str:
        terms = f", unreduced over {','.join(self.unreduced)}" * bool(self.unreduced)
        return f"Sharded({self.dtype}{self.layout}{terms})"

    def with_buffers(self, layout: Layout, buffers: Buffers, unreduced: tuple[str, ...]) -> Self:
        """Another array on the same mesh."""
        return type(self)(self.mesh, layout, buffers, unreduced)

    def viewed(self, layout: Layout, unreduced: tuple[str, ...]) -> Self:
        """The same shards, taken as the parts of another array."""
        return type(self)(self.mesh, layout, self._buffers, unreduced, list(self.shards))

    def require_reduced(self, doing: str) -> None:
        if self.unreduced:
            raise refuse(
                f"{doing} needs one value, but each device holds its own term of {self}. "
                "Combine them with all_reduce or reduce_scatter."
            )


Array = TypeVar("Array", bound=BaseArray)
"""A function of arrays returns the class of array that it was given."""


def mesh_of(*arrays: BaseArray) -> BaseMesh:
    for array in arrays:
        if not isinstance(array, BaseArray):
            raise TypeError(
                f"Expected a sharded array, not {type(array).__name__}. Use mesh.shard(array, ...)."
            )
        if array.mesh is not arrays[0].mesh:
            raise refuse(f"{arrays[0]} and {array} are on different meshes.")
    return arrays[0].mesh
