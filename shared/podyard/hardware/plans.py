"""The fastest way to spread one kernel over all of a job's devices, from its shapes alone.

Each operand starts stored once, split over all the devices, and the result ends that way. So a
plan pays for gathering what each device multiplies, and for summing what it leaves unsummed.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NamedTuple

from podyard.errors import Code, PodyardError
from podyard.hardware.model import Time, collective_time, halo_time, product_time
from podyard.hardware.names import ANY, Ask
from podyard.hardware.specs import ITEM_BYTES, SPECS, Dtype, Spec
from podyard.hardware.topology import Topology, remedy
from podyard.shapes import Pair, Shape, conv2d_shape, pair, spell
from podyard.units import format_size

Split = tuple[tuple[str, ...], ...]
"""For each dimension of an array, the mesh axes that cut it, coarsest first."""

_STAND_IN = SPECS["h100"]
"""Plans for a device of unknown speed are chosen as for this one, and their time is withheld."""
_MOST_WASTE = 4
"""Times the leanest plan's memory. Unchecked, a plan would copy a whole operand to thousands of
devices to save a few microseconds."""


@dataclass(frozen=True)
class Plan:
    mesh: dict[str, int]
    operands: tuple[Split, Split]
    result: Split
    time: Time
    device_bytes: int
    """All the buffers of the fullest device."""


class Product(NamedTuple):
    """M x K by K x N."""

    m: int
    n: int
    k: int
    dtype: Dtype

    def __str__(self) -> str:
        return f"A {spell(self[:3])} {self.dtype} matmul"

    def least_bytes(self, devices: int) -> int:
        """No plan needs less of a device: three blocks of a fixed product are least when equal."""
        volume = self.m * self.n * self.k / devices
        return math.floor(3 * math.cbrt(4 * (ITEM_BYTES[self.dtype] * volume) ** 2)) - 1

    def plans(self, topology: Topology, spec: Spec) -> Iterator[Plan]:
        item = ITEM_BYTES[self.dtype]
        for ways in _triples(topology.devices):
            m, n, k = map(_part, self[:3], ways)
            along_m, along_n, along_k = topology.lay(ways)
            a, b, c = item * m * k, item * k * n, 4 * m * n
            time = (
                collective_time(spec, "all-gather", a, along_n)
                + collective_time(spec, "all-gather", b, along_m)
                + product_time(spec, m, n, k, self.dtype)
                + collective_time(spec, "reduce-scatter", c, along_k)
            )
            size = a + b + c
            size += item * m * _stored(k, ways[1]) + item * n * _stored(k, ways[0])
            size += 4 * min(m, n) * _stored(max(m, n), ways[2])
            yield Plan(
                dict(zip("mnk", ways, strict=True)),
                ((("m",), ("k", "n")), (("k", "m"), ("n",))),
                (("m", "k"), ("n",)) if m >= n else (("m",), ("n", "k")),
                time,
                size,
            )


class Convolution(NamedTuple):
    """NHWC images by HWIO filters."""

    x: Shape
    w: Shape
    stride: Pair
    padding: Pair
    dilation: Pair
    groups: int
    dtype: Dtype

    def __str__(self) -> str:
        return f"A {self.dtype} conv2d of {spell(self.x)} by {spell(self.w)}"

    def least_bytes(self, devices: int) -> int:
        operands = ITEM_BYTES[self.dtype] * (math.prod(self.x) + math.prod(self.w))
        return (operands + 4 * math.prod(self.result)) // devices

    @property
    def options(self) -> dict[str, Any]:
        """As `conv2d` takes them."""
        return {name: getattr(self, name) for name in ("stride", "padding", "dilation", "groups")}

    @property
    def result(self) -> Shape:
        return conv2d_shape(self.x, self.w, self.stride, self.padding, self.dilation, self.groups)

    def plans(self, topology: Topology, spec: Spec) -> Iterator[Plan]:
        x, w, item, grouped = self.x, self.w, ITEM_BYTES[self.dtype], self.groups > 1
        y = self.result
        stride, span = pair(self.stride)[0], (w[0] - 1) * pair(self.dilation)[0] + 1
        for ways in _triples(topology.devices):
            if grouped and self.groups % ways[2]:
                continue
            batch, rows, filters = map(_part, (y[0], y[1], y[3]), ways)
            along_batch, along_rows, along_filters = topology.lay(ways)
            along_pixels = topology.joined(along_batch, along_rows)
            groups = self.groups // ways[2] if grouped else 1
            row, own_rows = batch * x[2] * w[2] * groups, _part(x[1], ways[1])
            read_rows = (rows - 1) * stride + span if ways[1] > 1 else x[1]
            images, weights = row * own_rows, w[0] * w[1] * w[2] * filters
            pixels = batch * rows * y[2]

            shape = pixels, filters // groups, w[0] * w[1] * w[2]
            time = (
                collective_time(spec, "all-gather", item * images, () if grouped else along_filters)
                + collective_time(spec, "all-gather", item * weights, along_pixels)
                + halo_time(spec, item * row * max(0, span - stride), along_rows)
                + product_time(spec, *shape, self.dtype, groups, row * read_rows + weights)
            )
            numbers = images + weights + (row * read_rows if ways[1] > 1 else 0)
            numbers += w[0] * w[1] * filters * _stored(w[2], ways[0] * ways[1])
            numbers += 0 if grouped else batch * own_rows * x[2] * _stored(x[3], ways[2])
            split = ("batch",), ("rows",), (), ("filters",)
            yield Plan(
                dict(zip(("batch", "rows", "filters"), ways, strict=True)),
                (split, ((), (), ("batch", "rows"), ("filters",))),
                split,
                time,
                item * numbers + 4 * pixels * filters,
            )


Work = Product | Convolution


@lru_cache(maxsize=256)
def best_plan(work: Work, topology: Topology) -> Plan:
    """The fastest plan that fits the devices' memory, and does not squander it."""
    require_fit(work, topology.ask, topology.memory_bytes)
    plans = work.plans(topology, topology.spec or _STAND_IN)
    most = min(topology.memory_bytes, _MOST_WASTE * _needed(work, topology.devices))
    fitting = (plan for plan in plans if plan.device_bytes <= most)
    return min(fitting, key=lambda plan: plan.time.total_s)


def fits(work: Work, ask: Ask, memory_bytes: int) -> bool:
    devices = max(1, ask.count)
    return work.least_bytes(devices) <= memory_bytes and _needed(work, devices) <= memory_bytes


def require_fit(work: Work, ask: Ask, memory_bytes: int) -> None:
    if not fits(work, ask, memory_bytes):
        raise PodyardError(
            Code.OUT_OF_MEMORY,
            f"{work} needs {format_size(_needed(work, max(1, ask.count)))} on a device of {ask}, "
            f"which has {format_size(memory_bytes)}. "
            + remedy(ask, memory_bytes, partial(fits, work)),
        )


@lru_cache(maxsize=1024)
def _needed(work: Work, devices: int) -> int:
    """The memory of the leanest plan, which does not depend on how the devices are joined."""
    anywhere = Topology(Ask(ANY, devices), (), 0, None)
    return min(plan.device_bytes for plan in work.plans(anywhere, _STAND_IN))


def _triples(count: int) -> Iterator[tuple[int, int, int]]:
    """Every way to write `count` as three factors, those with a large first one first."""
    small = [factor for factor in range(1, math.isqrt(count) + 1) if count % factor == 0]
    factors = sorted({*small, *(count // factor for factor in small)}, reverse=True)
    return ((a, b, count // (a * b)) for a in factors for b in factors if count % (a * b) == 0)


def _part(size: int, ways: int) -> int:
    return -(-size // ways)


def _stored(size: int, ways: int) -> int:
    """The piece that is kept beside the whole. If there is one way, the whole is the piece."""
    return _part(size, ways) if ways > 1 else 0
