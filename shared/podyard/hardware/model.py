"""The performance model: how long a product or a collective would take on the real devices.

Arithmetic is a roofline. A torus follows the formulas of "How to Scale Your Model" (Austin et al.),
and switches and networks are a pipelined ring. Steps do not overlap one another.
"""

import math
from typing import Literal

from msgspec import Struct

from podyard.hardware import specs
from podyard.hardware.specs import ITEM_BYTES, Dtype, Spec
from podyard.hardware.topology import Route, Span

Collective = Literal["all-reduce", "all-gather", "reduce-scatter", "all-to-all"]

_ROWS = 8
"""Rows stream through a systolic array this many at a time."""


class Time(Struct, frozen=True):
    """Modelled seconds, each put down to what it was spent waiting for."""

    compute_s: float = 0
    memory_s: float = 0
    link_s: float = 0
    network_s: float = 0
    latency_s: float = 0

    def __add__(self, other: "Time") -> "Time":
        return Time(
            *(getattr(self, part) + getattr(other, part) for part in Time.__struct_fields__)
        )

    @property
    def total_s(self) -> float:
        return self.compute_s + self.memory_s + self.link_s + self.network_s + self.latency_s

    @property
    def limit(self) -> str:
        """`compute`, `memory`, `link`, `network` or `latency`: whichever takes the most."""
        if not self.total_s:
            return "nothing"
        return max(Time.__struct_fields__, key=lambda part: getattr(self, part)).removesuffix("_s")


def product_time(
    spec: Spec, m: int, n: int, k: int, dtype: Dtype, count: int = 1, read: int | None = None
) -> Time:
    """`count` products of M x K by K x N on one device, with float32 results.

    `read` is how many numbers the operands have, if fewer than that implies, as in a convolution.
    """
    if 0 in (m, n, count):
        return Time()
    # Either operand may be the one that stays in the array while the other streams through.
    face = min(_up(m, _ROWS) * _up(n, spec.tile), _up(n, _ROWS) * _up(m, spec.tile))
    compute_s = 2 * count * face * _up(k, spec.tile) / (spec.flops(dtype) * spec.matmul_efficiency)
    numbers = count * (m + n) * k if read is None else read
    traffic = memory_time(spec, numbers * ITEM_BYTES[dtype] + 4 * count * m * n)
    return Time(compute_s, latency_s=traffic.latency_s) if compute_s > traffic.memory_s else traffic


def memory_time(spec: Spec, size: int) -> Time:
    """A kernel that reads and writes `size` bytes in all, and does little arithmetic."""
    memory_s = size / (spec.memory_bytes_s * specs.MEMORY_EFFICIENCY)
    return Time(memory_s=memory_s, latency_s=spec.kernel_start_s)


def collective_time(spec: Spec, kind: Collective, size: int, route: Route) -> Time:
    """`size` is the largest buffer that a member has: what all-gather gives, or the others take."""
    if not (route and size):
        return Time()
    near = tuple(span for span in route if span.link != "network")
    members, neighbours = _members(route), _members(near)
    domains, phases = members // neighbours, 2 if kind == "all-reduce" else 1
    link = spec.link_bytes_s * spec.link_efficiency
    network = spec.network_bytes_s * specs.NETWORK_EFFICIENCY
    on_torus = any(span.link != "switch" for span in near)

    hops = phases * (sum(map(_hops, near)) if on_torus else neighbours - 1)
    if kind == "all-to-all":
        link_s = size * max(map(_busiest_link, near), default=0) / link
        network_s = size * (domains - 1) / domains / network if domains > 1 else 0
    else:
        received = phases * size * (members - 1) / members
        ports = sum(map(_ports, near)) if on_torus else 1
        link_s = received / (ports * link) if near else 0
        # One ring runs through each member's network card, so together they carry the data.
        network_s = received / (neighbours * network) if domains > 1 else 0
        if kind == "all-reduce" and spec.sums_in_switch and domains == 1 and members > 2:
            link_s, hops = link_s / specs.IN_SWITCH_GAIN, 2 * phases

    hops_s, start_s = hops * specs.HOP_S, spec.collective_start_s
    if domains > 1:
        hops_s += phases * math.ceil(math.log2(domains)) * specs.NETWORK_HOP_S
        start_s += specs.NETWORK_START_S
    wire_s = max(link_s, network_s)
    if on_torus and domains == 1:
        waiting_s = max(0, hops_s - wire_s)
    else:  # A pipeline cut into the best number of chunks takes (sqrt(hops) + sqrt(wire))^2.
        waiting_s = hops_s + 2 * math.sqrt(hops_s * wire_s)
    if network_s > link_s:
        return Time(network_s=wire_s, latency_s=start_s + waiting_s)
    return Time(link_s=wire_s, latency_s=start_s + waiting_s)


def halo_time(spec: Spec, size: int, route: Route) -> Time:
    """Each member takes `size` bytes from its neighbours, over the slowest link between any."""
    slowest = max(route, key=lambda span: (span.link == "network", span.stride), default=None)
    if slowest is None:
        return Time()
    pair = slowest._replace(link="line" if slowest.link == "ring" else slowest.link, size=2)
    return collective_time(spec, "all-gather", 2 * size, (pair,))


def format_time(seconds: float) -> str:
    for unit, name in ((1, "s"), (1e-3, "ms")):
        if seconds >= unit:
            return f"{seconds / unit:,.2f} {name}"
    return f"{seconds / 1e-6:.2f} us"


def _members(route: Route) -> int:
    return math.prod(span.size for span in route)


def _hops(span: Span) -> int:
    return span.stride * (span.size // 2 if span.link == "ring" else span.size - 1)


def _ports(span: Span) -> float:
    """The links that bring a member data. Groups that are interleaved on an edge share them."""
    return (2 if span.link == "ring" and span.size > 2 else 1) / span.stride


def _busiest_link(span: Span) -> float:
    """What an all-to-all sends over the middle of a span, in members' buffers."""
    if span.link == "switch":
        return (span.size - 1) / span.size
    half = span.size // 2
    return half * (span.size - half) / span.size / _ports(span)


def _up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple
