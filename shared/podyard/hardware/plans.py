"""The fastest way to spread one kernel over all of a job's devices, from its shapes alone.

Each operand starts stored once, split over all the devices, and the result ends that way. So a
plan pays for gathering what each device multiplies, and for summing what it leaves unsummed.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from itertools import groupby
from typing import Any, NamedTuple

from podyard.base.errors import Code, PodyardError
from podyard.base.shapes import Pair, Shape, conv2d_shape, pair, spell
from podyard.base.stacks import Dimensions
from podyard.base.units import format_size
from podyard.hardware.model import Time, collective_time, halo_time, product_time
from podyard.hardware.names import Ask
from podyard.hardware.specs import ITEM_BYTES, SPECS, Dtype, Spec
from podyard.hardware.topology import Topology, remedy

Split = tuple[tuple[str, ...], ...]
"""For each dimension of an array, the mesh axes that cut it, coarsest first."""
Ways = tuple[int, ...]
"""The sizes of a plan's mesh axes."""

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
    """M x K by K x N, for each of `items` pairs of matrices.

    Its ways cut the items, M, N and K. Its plan shards items x M x K by items x K x N.
    """

    m: int
    n: int
    k: int
    dtype: Dtype
    items: int = 1
    transposed: bool = False
    """The arrays take that form only if their dimensions are put in another order."""

    @classmethod
    def of(cls, a: Shape, b: Shape, dtype: Dtype) -> "Product":
        dims = Dimensions.of(a, b)
        items, m, n = dims.counts(dims.result)
        moved = (
            [dim for dim in order if shape[dim] > 1]
            for order, shape in zip(dims.orders(), (a, b, dims.result), strict=True)
        )
        return cls(m, n, a[-1], dtype, items, any(order != sorted(order) for order in moved))

    def __str__(self) -> str:
        if self.items != 1:
            return f"A stack of {self.items:,} {spell(self[:3])} {self.dtype} matmuls"
        return f"A {spell(self[:3])} {self.dtype} matmul"

    @property
    def copy_bytes(self) -> int:
        """Transposing copies the whole arrays, one at a time."""
        largest = max(self.m * self.k, self.k * self.n, self.m * self.n)
        return 4 * self.items * largest if self.transposed else 0

    def least_bytes(self, devices: int) -> int:
        """No plan needs less of a device. Three blocks of a fixed product are least when equal."""
        m, n, k, number = *self[:3], ITEM_BYTES[self.dtype]
        volume = self.items * m * n * k / devices
        equal_blocks = math.floor(3 * math.cbrt(4 * (number * volume) ** 2)) - 1
        return max(equal_blocks, self.items * (number * (m + n) * k + 4 * m * n) // devices)

    def choices(self, devices: int) -> Iterator[Ways]:
        for by_item in _factors(devices) if self.items > 1 else [1]:
            for ways in _triples(devices // by_item):
                yield by_item, *ways

    def device_bytes(self, ways: Ways) -> int:
        (items, m, n, k), (_, m_ways, n_ways, k_ways) = self._share(ways), ways
        operands = m * (k + _stored(k, n_ways)) + n * (k + _stored(k, m_ways))
        result = min(m, n) * (max(m, n) + _stored(max(m, n), k_ways))
        return items * (ITEM_BYTES[self.dtype] * operands + 4 * result)

    def plan(self, ways: Ways, topology: Topology, spec: Spec) -> Plan:
        (items, m, n, k), number = self._share(ways), ITEM_BYTES[self.dtype]
        _, along_m, along_n, along_k = topology.lay(ways)
        mesh = dict(zip(("items", "m", "n", "k"), ways, strict=True))
        stack: tuple[str, ...] = ("items",)
        if self.items <= 1:
            del mesh["items"]
            stack = ()
        return Plan(
            mesh,
            ((stack, ("m",), ("k", "n")), (stack, ("k", "m"), ("n",))),
            (stack, ("m", "k"), ("n",)) if m >= n else (stack, ("m",), ("n", "k")),
            collective_time(spec, "all-gather", number * items * m * k, along_n)
            + collective_time(spec, "all-gather", number * items * k * n, along_m)
            + product_time(spec, m, n, k, self.dtype, items)
            + collective_time(spec, "reduce-scatter", 4 * items * m * n, along_k),
            self.device_bytes(ways),
        )

    def _share(self, ways: Ways) -> Shape:
        """The fullest device's items, M, N and K."""
        return tuple(map(_part, (self.items, self.m, self.n, self.k), ways))


class _Share(NamedTuple):
    """The fullest device's part of a convolution, in numbers."""

    pixels: int
    filters: int
    groups: int
    images: int
    weights: int
    row: int
    """One row of all its images."""
    read: int
    """Its images with their borders."""
    stored: int
    """What it keeps beside the images and weights that it has gathered."""


@dataclass(frozen=True)
class Convolution:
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

    @property
    def options(self) -> dict[str, Any]:
        """As `conv2d` takes them."""
        return {name: getattr(self, name) for name in ("stride", "padding", "dilation", "groups")}

    @cached_property
    def result(self) -> Shape:
        return conv2d_shape(self.x, self.w, **self.options)

    def least_bytes(self, devices: int) -> int:
        """No plan needs less of a device. Each gathers whole rows, and whole filters."""
        (batch, height, *_), w = self.x, self.w
        images = math.prod(self.x) // max(1, min(devices, batch * height * self.groups))
        weights = math.prod(w) // max(1, min(devices, w[3]))
        return ITEM_BYTES[self.dtype] * (images + weights) + 4 * math.prod(self.result) // devices

    def choices(self, devices: int) -> Iterator[Ways]:
        return (ways for ways in _triples(devices) if self.groups == 1 or not self.groups % ways[2])

    def device_bytes(self, ways: Ways) -> int:
        share = self._share(ways)
        numbers = share.images + share.weights + share.stored
        return ITEM_BYTES[self.dtype] * numbers + 4 * share.pixels * share.filters

    def plan(self, ways: Ways, topology: Topology, spec: Spec) -> Plan:
        share, item = self._share(ways), ITEM_BYTES[self.dtype]
        along_batch, along_rows, along_filters = topology.lay(ways)
        along_pixels = topology.joined(along_batch, along_rows)
        along_channels = along_filters if self.groups == 1 else ()
        step, span = self._window
        size = share.pixels, share.filters // share.groups, math.prod(self.w[:3])
        split = ("batch",), ("rows",), (), ("filters",)
        return Plan(
            dict(zip(("batch", "rows", "filters"), ways, strict=True)),
            (split, ((), (), ("batch", "rows"), ("filters",))),
            split,
            collective_time(spec, "all-gather", item * share.images, along_channels)
            + collective_time(spec, "all-gather", item * share.weights, along_pixels)
            + halo_time(spec, item * share.row * max(0, span - step), along_rows)
            + product_time(spec, *size, self.dtype, share.groups, share.read + share.weights),
            self.device_bytes(ways),
        )

    @cached_property
    def _window(self) -> tuple[int, int]:
        """How far down a window steps, and how far it reaches."""
        return pair(self.stride)[0], (self.w[0] - 1) * pair(self.dilation)[0] + 1

    def _share(self, ways: Ways) -> _Share:
        x, w, y, (step, span) = self.x, self.w, self.result, self._window
        batch, rows, filters = map(_part, (y[0], y[1], y[3]), ways)
        groups, own_rows = max(1, self.groups // ways[2]), _part(x[1], ways[1])
        row, taps = batch * x[2] * w[2] * groups, w[0] * w[1] * filters
        read = row * ((rows - 1) * step + span if ways[1] > 1 else x[1])
        stored = taps * _stored(w[2], ways[0] * ways[1]) + (read if ways[1] > 1 else 0)
        if self.groups == 1:
            stored += batch * own_rows * x[2] * _stored(x[3], ways[2])
        pixels = batch * rows * y[2]
        return _Share(pixels, filters, groups, row * own_rows, taps * w[2], row, read, stored)


Work = Product | Convolution


@lru_cache(maxsize=256)
def best_plan(work: Work, topology: Topology) -> Plan:
    """The fastest plan that fits the devices' memory, and does not squander it."""
    require_fit(work, topology.ask, topology.memory_bytes)
    fitting = _frugal_choices(work, topology.devices, topology.memory_bytes)
    plans = (work.plan(ways, topology, topology.spec or _STAND_IN) for ways in fitting)
    return min(plans, key=lambda plan: plan.time.total_s)


def _frugal_choices(work: Work, devices: int, memory_bytes: int) -> Iterator[Ways]:
    """Waste is judged among the plans that give an item as many devices. So a stack's length has no
    say in it, and a shorter stack may take any plan that a longer one may."""
    for _, alike in groupby(work.choices(devices), key=lambda ways: ways[:-3]):
        needs = {ways: work.device_bytes(ways) for ways in alike}
        most = min(memory_bytes, _MOST_WASTE * min(needs.values()))
        yield from (ways for ways, needed in needs.items() if needed <= most)


def mesh_bytes(work: Work, topology: Topology) -> int:
    """The most real memory that simulating a plan takes, beside the whole operands and result: the
    devices' buffers if none were shared, and the copies made while one of them computes."""
    plan, busy, copy_bytes = best_plan(work, topology), topology.devices, 0
    if isinstance(work, Product):  # A device with no item holds nothing.
        by_item = plan.mesh.get("items", 1)
        busy, copy_bytes = busy // by_item * min(by_item, work.items), work.copy_bytes
    return (busy + 2) * plan.device_bytes + copy_bytes


def on_mesh(work: Work, devices: int) -> bool:
    """One device in float32 computes on the whole arrays, where they lie."""
    return devices > 1 or work.dtype != "float32"


def fits(work: Work, ask: Ask, memory_bytes: int) -> bool:
    devices = max(1, ask.count)
    return work.least_bytes(devices) <= memory_bytes and _needed(work, devices) <= memory_bytes


def require_fit(work: Work, ask: Ask, memory_bytes: int) -> None:
    if not fits(work, ask, memory_bytes):
        raise does_not_fit(work, ask, memory_bytes)


def does_not_fit(work: Work, ask: Ask, memory_bytes: int) -> PodyardError:
    return PodyardError(
        Code.OUT_OF_MEMORY,
        f"{work} needs {format_size(_needed(work, max(1, ask.count)))} on a device of {ask}, "
        f"which has {format_size(memory_bytes)}. " + remedy(ask, memory_bytes, partial(fits, work)),
    )


@lru_cache(maxsize=256)
def _needed(work: Work, devices: int) -> int:
    return min(map(work.device_bytes, work.choices(devices)))


def _triples(count: int) -> Iterator[Ways]:
    """Every way to write `count` as three factors, those with a large first one first."""
    factors = _factors(count)
    return ((a, b, count // (a * b)) for a in factors for b in factors if count % (a * b) == 0)


def _factors(count: int) -> list[int]:
    """The largest first."""
    small = [factor for factor in range(1, math.isqrt(count) + 1) if count % factor == 0]
    return sorted({*small, *(count // factor for factor in small)}, reverse=True)


def _part(size: int, ways: int) -> int:
    return -(-size // ways)


def _stored(size: int, ways: int) -> int:
    """The piece that is kept beside the whole. If there is one way, the whole is the piece."""
    return _part(size, ways) if ways > 1 else 0
