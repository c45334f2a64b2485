"""Named axes over devices, as the collectives and products use them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from podyard.hardware.model import Collective, collective_time
from podyard.hardware.topology import Route, Topology
from podyard.kernels import Cancel
from podyard.pod._devices import Allocator, Buffers, Devices, Report
from podyard.pod._layout import Box, Grid, Layout


class BaseMesh:
    """All of a `Mesh` but its making of arrays."""

    def __init__(
        self,
        topology: Topology,
        sizes: Mapping[str, int],
        allocator: Allocator | None = None,
        threads: int | None = None,
        cancel: Cancel | None = None,
    ) -> None:
        self.grid, self.devices = Grid(sizes), Devices(topology, allocator)
        self._routes = dict(zip(sizes, topology.lay(list(sizes.values())), strict=True))
        self.threads, self.cancel = threads, cancel

    @property
    def shape(self) -> dict[str, int]:
        return dict(self.grid.sizes)

    @property
    def size(self) -> int:
        return self.grid.count

    def report(self, *, reset: bool = False) -> Report:
        """What the devices have done since the mesh was made, or since the last `reset`."""
        report = self.devices.report()
        if reset:
            self.devices.start_afresh()
        return report

    def __repr__(self) -> str:
        axes = (
            f"{axis}={size}" + f" ({' by '.join(map(str, self._routes[axis]))})" * (size > 1)
            for axis, size in self.grid.sizes.items()
        )
        return f"Mesh({', '.join([*axes, f'gpu={self.devices.topology.name}'])})"

    def allocate(
        self,
        layout: Layout,
        dtype: np.dtype[Any],
        unreduced: tuple[str, ...] = (),
        boxes: Sequence[Box] | None = None,
    ) -> Buffers:
        """Devices share a buffer unless they differ along an axis that is split or `unreduced`."""
        shapes = [tuple(map(len, box)) for box in boxes or layout.boxes]
        blocks = self.grid.places(layout.axes + unreduced)
        return self.devices.allocate(shapes, dtype, blocks, split=bool(layout.axes))

    def route(self, axes: Sequence[str]) -> Route:
        return self.devices.topology.joined(*(self._routes[axis] for axis in axes))

    def communicated(self, kind: Collective, size: int, axes: Sequence[str]) -> None:
        if route := self.route(axes):
            self.devices.communicated(kind, lambda spec: collective_time(spec, kind, size, route))

    def check_cancel(self) -> None:
        if self.cancel:
            self.cancel.check()
