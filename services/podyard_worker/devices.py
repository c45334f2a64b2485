"""The small interface through which a worker reaches devices, and the simulated ones behind it."""

import math
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, field
from typing import Protocol

import anyio
import numpy as np
from numpy.typing import NDArray

from podyard.certificates.measurement import Description, measurement, software_digest
from podyard.hardware.catalogue import WHOLE
from podyard.messages.facts import Grant, Instance, Reset
from podyard.shapes import Shape
from podyard.units import KIB, MIB, format_size
from podyard_worker.threads import in_thread

_ZEROED = "device memory zeroed and read back"
_INLINE_BYTES = 256 * KIB
"""Scrubbing this much takes less time than handing it to a thread."""
_MAX_LEFT_BYTES = 256 * MIB
"""What ended jobs may leave in all idle devices together, of the real machine's memory."""

Region = NDArray[np.uint8]


class DeviceMemory:
    """What one attempt has allocated on its device."""

    def __init__(self, capacity_bytes: int) -> None:
        self.regions: list[Region] = []
        self._free_bytes = capacity_bytes

    def array(self, shape: Shape) -> NDArray[np.float32]:
        size = 4 * math.prod(shape)
        if size > self._free_bytes:
            free = format_size(self._free_bytes)
            raise MemoryError(
                f"The device is out of memory: {format_size(size)} asked, {free} free."
            )
        self._free_bytes -= size
        self.regions.append(np.empty(size, np.uint8))
        return self.regions[-1].view(np.float32).reshape(shape)


class Driver(Protocol):
    software: str
    """The digest of the code that this worker runs."""

    def describe(self, grant: Grant, instance: Instance) -> Description: ...

    def measure(self, description: Description) -> str: ...

    async def reset(self, instance: Instance) -> Reset:
        """Wipe what earlier jobs left on the instance's devices, and read it back."""

    def attach(self, grant: Grant, instance: Instance) -> AbstractAsyncContextManager[DeviceMemory]:
        """The memory of the instance's first device, for the length of a job."""


@dataclass
class _Leavings:
    """What is on a device since its last reset."""

    regions: list[Region] = field(default_factory=list)
    zeroed_bytes: int = 0
    """Scrubbed already, because the real machine needed the memory back."""
    nonzero_bytes: int = 0


class SimulatedDriver:
    """A device's memory is real memory of this process. It stays as its job left it, as a real
    card's would, until the next reset zeroes it, reads it back and only then lets it go."""

    def __init__(self) -> None:
        self.software = software_digest()
        self._left: defaultdict[tuple[str, int | None], _Leavings] = defaultdict(_Leavings)
        self._left_bytes = 0

    def describe(self, grant: Grant, instance: Instance) -> Description:
        # A simulated device is whatever the fleet says that it is.
        return Description.promised(grant, instance)

    def measure(self, description: Description) -> str:
        return measurement(self.software, description)

    async def reset(self, instance: Instance) -> Reset:
        zeroed = nonzero = 0
        for device in instance.devices or (None,):
            if left := self._left.pop((instance.host, device), None):
                self._left_bytes -= _size(left.regions)
                zeroed += left.zeroed_bytes + _size(left.regions)
                nonzero += left.nonzero_bytes + await self._scrub(left.regions)
        return Reset(_ZEROED, zeroed, nonzero)

    @asynccontextmanager
    async def attach(self, grant: Grant, instance: Instance) -> AsyncIterator[DeviceMemory]:
        device = grant.device
        memory = DeviceMemory(
            device.memory_bytes * instance.milli // WHOLE if device else instance.memory_mib * MIB
        )
        try:
            yield memory
        finally:
            key, size = (instance.host, next(iter(instance.devices), None)), _size(memory.regions)
            if self._left_bytes + size <= _MAX_LEFT_BYTES:
                self._left[key].regions += memory.regions
                self._left_bytes += size
            else:
                nonzero = await self._scrub(memory.regions)
                self._left[key].zeroed_bytes += size
                self._left[key].nonzero_bytes += nonzero

    def zero(self, region: Region) -> None:
        region.fill(0)

    async def _scrub(self, regions: list[Region]) -> int:
        """Zero memory, and count the bytes that do not read back as zero."""

        def scrub() -> int:
            for region in regions:
                self.zero(region)
            return sum(int(np.count_nonzero(region)) for region in regions)

        if _size(regions) <= _INLINE_BYTES:
            return scrub()
        with anyio.CancelScope(shield=True):
            return await in_thread(scrub)
        raise AssertionError("a shielded scope is never cancelled")


def _size(regions: list[Region]) -> int:
    return sum(region.size for region in regions)
