"""Which part of an array lies on which device."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from podyard.base.errors import suggestion
from podyard.base.shapes import Shape, refuse, spell
from podyard.hardware.plans import Split

Axes = str | Sequence[str] | None
"""What a user writes for one dimension: a mesh axis, several with the coarsest first, or None."""
Box = tuple[range, ...]
"""A block of an array."""


class Grid:
    """Devices numbered in row-major order of named axes."""

    def __init__(self, sizes: Mapping[str, int]) -> None:
        self.sizes = dict(sizes)
        self.count = math.prod(sizes.values())
        self._places: dict[tuple[str, ...], list[int]] = {}

    def __str__(self) -> str:
        return ", ".join(f"{axis}={size}" for axis, size in self.sizes.items()) or "no axes"

    def ways(self, axes: Iterable[str]) -> int:
        return math.prod(self.sizes[axis] for axis in axes)

    def places(self, axes: tuple[str, ...]) -> list[int]:
        """Each device's position along these axes taken as one."""
        if axes not in self._places:
            indices = np.indices(tuple(self.sizes.values())).reshape(len(self.sizes), self.count)
            along, places = dict(zip(self.sizes, indices, strict=True)), np.zeros(self.count, int)
            for axis in axes:
                places = places * self.sizes[axis] + along[axis]
            self._places[axes] = places.tolist()
        return self._places[axes]

    def others(self, axes: Iterable[str]) -> tuple[str, ...]:
        taken = set(axes)
        return tuple(axis for axis in self.sizes if axis not in taken)

    def groups(self, axes: tuple[str, ...]) -> list[list[int]]:
        """The sets of devices that differ only along these axes, each in order."""
        order = np.argsort(self.places(self.others(axes) + axes))
        return list(order.reshape(-1, self.ways(axes)).tolist())

    def axes(self, given: Axes) -> tuple[str, ...]:
        names = () if given is None else given if isinstance(given, tuple | list) else (given,)
        for name in names:
            if not isinstance(name, str) or name not in self.sizes:
                hint = suggestion(str(name), self.sizes)
                if name is None:
                    hint = " Give each dimension as an argument of its own, not all in one tuple."
                raise refuse(f"The mesh has no axis {name!r}. It has {self}.{hint}")
            if names.count(name) > 1:
                raise refuse(f"The axis {name!r} is named twice, but can be used only once.")
        return tuple(map(str, names))

    def split(self, shape: Shape, given: Sequence[Axes]) -> Split:
        """Dimensions that are left out at the end are whole."""
        if len(given) > len(shape):
            raise refuse(
                f"The sharding {tuple(given)} is for {len(given)} dimensions, "
                f"but the array is {spell(shape)}."
            )
        split = tuple(map(self.axes, given))
        self.axes(sum(split, ()))
        return split + ((),) * (len(shape) - len(split))


@dataclass(frozen=True)
class Layout:
    grid: Grid
    split: Split
    edges: tuple[tuple[int, ...], ...]
    """For each dimension, where its pieces begin, and its length."""

    @classmethod
    def even(cls, grid: Grid, shape: Shape, split: Split) -> "Layout":
        edges = (cut(grid, (0, size), axes) for size, axes in zip(shape, split, strict=True))
        return cls(grid, split, tuple(edges))

    @property
    def shape(self) -> Shape:
        return tuple(edges[-1] for edges in self.edges)

    @property
    def axes(self) -> tuple[str, ...]:
        return sum(self.split, ())

    @cached_property
    def boxes(self) -> list[Box]:
        """What each device holds."""
        ranges = [[range(*piece) for piece in pairwise(edges)] for edges in self.edges]
        sides = [
            [pieces[place] for place in self.grid.places(axes)]
            for pieces, axes in zip(ranges, self.split, strict=True)
        ]
        return list(zip(*sides, strict=True)) if sides else [()] * self.grid.count

    def with_dimension(self, dim: int, axes: tuple[str, ...], edges: tuple[int, ...]) -> "Layout":
        return Layout(
            self.grid,
            (*self.split[:dim], axes, *self.split[dim + 1 :]),
            (*self.edges[:dim], edges, *self.edges[dim + 1 :]),
        )

    def __str__(self) -> str:
        sides = (
            f"{size}/{','.join(axes)}" if axes else str(size)
            for size, axes in zip(self.shape, self.split, strict=True)
        )
        return f"[{', '.join(sides)}]"


def cut(grid: Grid, edges: tuple[int, ...], axes: Iterable[str]) -> tuple[int, ...]:
    """Cut every piece by each axis in turn, as `numpy.array_split` does: longer pieces first."""
    for axis in axes:
        ways, finer = grid.sizes[axis], []
        for start, end in pairwise(edges):
            each, extra = divmod(end - start, ways)
            finer += [start + piece * each + min(piece, extra) for piece in range(ways)]
        edges = (*finer, edges[-1])
    return edges


def block(buffer: NDArray[Any], box: Box, held: Box | None = None) -> NDArray[Any]:
    """A view of `box` in a buffer that holds the box `held`, or else the whole array."""
    starts = [side.start for side in held] if held else [0] * len(box)
    index = tuple(slice(s.start - at, s.stop - at) for s, at in zip(box, starts, strict=True))
    return buffer[index] if index else buffer


def without(split: Split, *taken: tuple[str, ...]) -> Split:
    axes = sum(taken, ())
    return tuple(tuple(axis for axis in each if axis not in axes) for each in split)
