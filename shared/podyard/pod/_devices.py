"""The devices under a mesh: their memory, and an account of what they have done."""

import math
import weakref
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from podyard.base.errors import Code, PodyardError
from podyard.base.shapes import Shape, spell
from podyard.base.units import format_size
from podyard.hardware.model import Time, format_time
from podyard.hardware.specs import Spec
from podyard.hardware.topology import Topology, remedy

Buffer = NDArray[Any]
Allocator = Callable[[int, Shape, np.dtype[Any]], Buffer]
"""Makes a buffer on the device with this number."""


class OutOfMemory(PodyardError, MemoryError):
    """A shard would not fit the real device. Nothing was allocated for its array."""


class Report(Struct, frozen=True, kw_only=True):
    """What a mesh has done. Times are modelled, and None on a device of unknown speed."""

    gpu: str
    devices: int
    modelled_s: float | None
    compute_s: float | None
    link_s: float | None
    limit: str | None
    bytes_moved: int
    """From one device to another."""
    collectives: dict[str, int]
    """How many of each kind ran."""
    peak_memory_bytes: int
    """On the fullest device."""
    memory_bytes: int
    """What a device has."""

    def __str__(self) -> str:
        time = "not modelled, since the device's speed is not known"
        if self.modelled_s is not None:
            total, compute, link = (
                format_time(part or 0) for part in (self.modelled_s, self.compute_s, self.link_s)
            )
            time = f"{total} ({compute} of compute, {link} on links), limited by {self.limit}"
        ran = ", ".join(f"{count:,} {kind}" for kind, count in self.collectives.items())
        return (
            f"modelled on {self.gpu}: {time}\n"
            f"moved {format_size(self.bytes_moved)} between devices{f' in {ran}' * bool(ran)}\n"
            f"peak memory a device: {format_size(self.peak_memory_bytes)} "
            f"of {format_size(self.memory_bytes)}"
        )


class Buffers(list[Buffer]):
    """Each device's buffer. Their memory is free again once nothing refers to this list.

    Arrays never change, so devices that hold the same block share a buffer. Each is charged for it.
    """

    def is_first(self, device: int) -> bool:
        """Of the devices that share its buffer, this is the one to fill it."""
        return device in self._firsts

    @cached_property
    def _firsts(self) -> set[int]:
        devices = reversed(range(len(self)))
        return set({id(self[device]): device for device in devices}.values())


class Devices:
    def __init__(self, topology: Topology, allocator: Allocator | None = None) -> None:
        self.topology = topology
        self._allocator = allocator or (lambda _, shape, dtype: np.empty(shape, dtype))
        self._used = np.zeros(topology.devices, np.int64)
        self._unsplit = np.zeros(topology.devices, np.int64)
        """Of that, what every device holds whole, which more devices would not make smaller."""
        self.start_afresh()

    def start_afresh(self) -> None:
        self._peak = int(self._used.max())
        self._moved = 0
        self._collectives: dict[str, int] = {}
        self._compute, self._links = Time(), Time()

    def allocate(
        self, shapes: Sequence[Shape], dtype: np.dtype[Any], blocks: Sequence[int], split: bool
    ) -> Buffers:
        """Devices with the same number in `blocks` get one buffer, on the first of them."""
        self._require_room(shapes, dtype, split)
        made: dict[int, Buffer] = {}
        for device, block in enumerate(blocks):
            if block not in made:
                made[block] = self._allocator(device, shapes[device], dtype)
        return self._charge(Buffers(made[block] for block in blocks), split)

    def hold(self, views: Sequence[Buffer], split: bool) -> Buffers:
        """Charge each device for a view of an allocated buffer, as if it had a copy."""
        self._require_room([view.shape for view in views], views[0].dtype, split)
        return self._charge(Buffers(views), split)

    def moved(self, size: int) -> None:
        self._moved += size

    def computed(self, model: Callable[[Spec], Time]) -> None:
        if self.topology.spec:
            self._compute += model(self.topology.spec)

    def communicated(self, kind: str, model: Callable[[Spec], Time]) -> None:
        self._collectives[kind] = self._collectives.get(kind, 0) + 1
        if self.topology.spec:
            self._links += model(self.topology.spec)

    def report(self) -> Report:
        known, total = self.topology.spec is not None, self._compute + self._links
        return Report(
            gpu=self.topology.name,
            devices=self.topology.devices,
            modelled_s=total.total_s if known else None,
            compute_s=self._compute.total_s if known else None,
            link_s=self._links.total_s if known else None,
            limit=total.limit if known else None,
            bytes_moved=self._moved,
            collectives=dict(self._collectives),
            peak_memory_bytes=self._peak,
            memory_bytes=self.topology.memory_bytes,
        )

    def _require_room(self, shapes: Sequence[Shape], dtype: np.dtype[Any], split: bool) -> None:
        sizes = [math.prod(shape) * dtype.itemsize for shape in shapes]
        totals = [size + used for size, used in zip(sizes, self._used.tolist(), strict=True)]
        if (most := max(totals)) > self.topology.memory_bytes:
            device = totals.index(most)
            raise self._out_of_memory(device, shapes[device], dtype, split)

    def _charge(self, buffers: Buffers, split: bool) -> Buffers:
        taken = np.array([buffer.nbytes for buffer in buffers], np.int64)
        for count in (self._used,) if split else (self._used, self._unsplit):
            count += taken
            weakref.finalize(buffers, np.subtract, count, taken, count)
        self._peak = max(self._peak, int(self._used.max()))
        return buffers

    def _out_of_memory(
        self, device: int, shape: Shape, dtype: np.dtype[Any], split: bool
    ) -> OutOfMemory:
        here, size, used = self.topology, math.prod(shape) * dtype.itemsize, int(self._used[device])
        whole = int(self._unsplit[device]) + (0 if split else size)
        shared = (used + size - whole) * here.devices
        advice = remedy(
            here.ask, here.memory_bytes, lambda ask, has: whole + shared / ask.count <= has
        )
        if whole > here.memory_bytes:
            advice += f" Arrays that no mesh axis splits take {format_size(whole)} on every device."
        return OutOfMemory(
            Code.OUT_OF_MEMORY,
            f"A {spell(shape)} {dtype} shard takes {format_size(size)}, but device {device} of "
            f"{here.name} has {format_size(here.memory_bytes - used)} free of "
            f"{format_size(here.memory_bytes)}. {advice}",
        )
