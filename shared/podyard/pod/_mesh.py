"""A job's devices as a mesh, and the arrays on it, as programs see them."""

import math
import os
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from podyard.base.errors import Code, PodyardError
from podyard.base.shapes import refuse
from podyard.hardware.names import FRACTION, parse_gpu
from podyard.hardware.topology import Topology, topology_of
from podyard.pod._base_array import BaseArray
from podyard.pod._base_mesh import BaseMesh
from podyard.pod._dtypes import is_numeric, numpy_dtype
from podyard.pod._layout import Axes, Grid, Layout, block
from podyard.pod._products import matmul

_HOST_MEMORY = 2**60
"""A job without a device computes in its host's memory, which the sandbox limits instead."""


def mesh(*, gpu: str | None = None, **axes: int) -> "Mesh":
    """The job's devices as a grid, such as `mesh(data=4, model=2)`. Outside a job, name a `gpu`.

    One size may be -1, for whatever is left. Later axes get the faster links.
    """
    if not isinstance(gpu, str | None):
        raise TypeError(f'gpu is one name, such as "h100:8", not {gpu!r}.')
    topology = _of_this_job() if gpu is None else topology_of(parse_gpu(gpu))
    for axis, size in axes.items():
        if not isinstance(size, Integral) or size == 0 or size < -1:
            raise refuse(f"The size of an axis is 1 or more, or -1, but {axis} is {size!r}.")
    free = [axis for axis, size in axes.items() if size == -1]
    if len(free) > 1:
        raise refuse(f"Only one axis may be -1, not {' and '.join(free)}.")
    fixed, devices = abs(math.prod(axes.values())), topology.devices
    if devices % fixed if free else devices != fixed:
        cores = " (its name counts cores, two to a chip)" * (f"-{2 * devices}" in topology.name)
        raise refuse(
            f"A mesh of {Grid(axes)} takes {'a multiple of ' * bool(free)}{fixed} "
            f"device{'s' * (fixed > 1)}, but {topology.name} has {devices}{cores}."
        )
    sizes = {axis: devices // fixed if size == -1 else int(size) for axis, size in axes.items()}
    return Mesh(topology, sizes)


def _of_this_job() -> Topology:
    name = os.environ.get("PODYARD_GPU")
    if not name:
        raise PodyardError(
            Code.BAD_REQUEST, 'This is not a job, so name the devices: mesh(..., gpu="v5p-16").'
        )
    memory: str | int | None = os.environ.get("PODYARD_GPU_MEMORY")
    try:
        ask = parse_gpu(name)
    except PodyardError:
        if not memory:
            raise
        ask = parse_gpu(name, [name.partition(":")[0].removesuffix(FRACTION)])  # The fleet's own.
    memory = memory if ask.count else _HOST_MEMORY
    hosts = os.environ.get("PODYARD_HOSTS", "").replace(",", " ").split()
    return topology_of(ask, hosts, int(memory) if memory else None)


class Mesh(BaseMesh):
    """Made by `mesh()`. Each mesh counts its devices' memory and work apart from any other."""

    def shard(self, array: ArrayLike, /, *axes: Axes, dtype: DTypeLike | None = None) -> "Sharded":
        """Copy an array to the devices. Give a mesh axis, a tuple of them, or None for each
        dimension; along any other mesh axis it is replicated. `dtype` may be `bf16`."""
        whole = np.asarray(array)
        stored = whole.dtype if dtype is None else numpy_dtype(dtype)
        if not (is_numeric(whole.dtype) and is_numeric(stored)):
            raise TypeError(f"A device holds numbers, not {stored if dtype else whole.dtype}.")
        layout = Layout.even(self.grid, whole.shape, self.grid.split(whole.shape, axes))
        buffers = self.allocate(layout, stored)
        with np.errstate(over="ignore", invalid="ignore"):
            for device, box in enumerate(layout.boxes):
                self.check_cancel()
                if buffers.is_first(device):
                    buffers[device][...] = block(whole, box)
        return Sharded(self, layout, buffers)


class Sharded(BaseArray):
    """Made by `Mesh.shard` and by the functions of `podyard.pod`. It never changes.

    Along each axis of its mesh it is split, or replicated, or *unreduced*: each device along the
    axis holds a term of its own, and the array has no one value until they are combined.
    """

    mesh: Mesh

    def __matmul__(self, other: "Sharded") -> "Sharded":
        return matmul(self, other)
