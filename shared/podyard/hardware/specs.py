"""How fast each accelerator is: what its maker publishes, and the share of that which is reached.

Rates are dense, and a link's is one way. The efficiencies and start-up times are calibrated on the
measurements that `podyard estimate accuracy` lists. A device with none has its family's defaults.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

Dtype = Literal["float32", "bf16"]
ITEM_BYTES: dict[Dtype, int] = {"float32": 4, "bf16": 2}

_GIGA, _TERA, _MICRO = 1e9, 1e12, 1e-6

HOP_S = 1 * _MICRO
"""Across one link, or through one switch."""
MEMORY_EFFICIENCY = 0.87
NETWORK_EFFICIENCY = 0.98
NETWORK_HOP_S = 2.5 * _MICRO
NETWORK_START_S = 250 * _MICRO
"""What a collective pays for leaving its fast interconnect."""
IN_SWITCH_GAIN = 1.28
"""How much faster than a ring an all-reduce is when the switch does the sum (NVLink SHARP)."""

_TPU_FLOAT32_PASSES = 6
"""A TPU multiplies only bf16, and builds a full float32 product out of this many."""


@dataclass(frozen=True)
class Spec:
    bf16_flops: float
    float32_flops: float
    memory_bytes_s: float
    link_bytes_s: float
    """One link of a torus, or all that a device has to its switch."""
    network_bytes_s: float
    """A device's share of the network between domains."""
    tile: int
    """The edge of the systolic array or tensor core, to which a product is padded."""
    matmul_efficiency: float
    link_efficiency: float
    kernel_start_s: float
    collective_start_s: float
    sums_in_switch: bool = False
    domain: int | None = None
    """How many devices one switch joins, where that is more than a host has."""

    def flops(self, dtype: Dtype) -> float:
        return self.bf16_flops if dtype == "bf16" else self.float32_flops

    def share(self, part: float) -> "Spec":
        """A part of a card has that part of its arithmetic and of its memory's bandwidth."""
        return replace(
            self,
            bf16_flops=self.bf16_flops * part,
            float32_flops=self.float32_flops * part,
            memory_bytes_s=self.memory_bytes_s * part,
        )


def _card(
    bf16: float,
    float32: float,
    memory: float,
    link: float,
    network: float,
    *,
    matmul_efficiency: float = 0.8,
    link_efficiency: float = 0.8,
    tile: int = 16,
    sums_in_switch: bool = False,
    domain: int | None = None,
) -> Spec:
    """From TFLOP/s and GB/s."""
    return Spec(
        bf16 * _TERA,
        float32 * _TERA,
        memory * _GIGA,
        link * _GIGA,
        network * _GIGA,
        tile,
        matmul_efficiency,
        link_efficiency,
        kernel_start_s=4 * _MICRO,
        collective_start_s=35 * _MICRO,
        sums_in_switch=sums_in_switch,
        domain=domain,
    )


def _tpu(
    bf16: float,
    memory: float,
    link: float,
    *,
    matmul_efficiency: float = 0.9,
    link_efficiency: float = 0.95,
    tile: int = 128,
    collective_start_us: float = 5,
) -> Spec:
    """A slice is one torus, so it never needs the network."""
    return Spec(
        bf16 * _TERA,
        bf16 * _TERA / _TPU_FLOAT32_PASSES,
        memory * _GIGA,
        link * _GIGA,
        0,
        tile,
        matmul_efficiency,
        link_efficiency,
        kernel_start_s=1.7 * _MICRO,
        collective_start_s=collective_start_us * _MICRO,
    )


_ampere = partial(_card, matmul_efficiency=0.88)
_hopper = partial(_card, matmul_efficiency=0.82, link_efficiency=0.82, sums_in_switch=True)
_blackwell = partial(_card, link_efficiency=0.77, sums_in_switch=True)

SPECS = {
    # bf16, float32, memory, link, network. The T4 has no bf16, and its rate is for fp16.
    "t4": _card(65, 8.1, 320, 16, 1.5),
    "l4": _card(121, 30.3, 300, 31, 1.5),
    "a10g": _card(70, 35, 600, 31, 1.5),
    "l40s": _card(362, 91.6, 864, 31, 6.25),
    "a100-40gb": _ampere(312, 19.5, 1555, 300, 1.5),
    "a100-80gb": _ampere(312, 19.5, 2000, 300, 1.5),
    "h100": _hopper(989, 67, 3350, 450, 50),
    "h200": _hopper(989, 67, 4800, 450, 50),
    "b200": _blackwell(2250, 80, 8000, 900, 50, matmul_efficiency=0.8),
    "gb300": _blackwell(2500, 80, 8000, 900, 100, matmul_efficiency=0.76, domain=72),
    "trn2": _card(667, 181, 2900, 128, 25, tile=128),
    # bf16, memory, link
    "v2": _tpu(46, 700, 60, matmul_efficiency=0.99),
    "v3": _tpu(123, 900, 100),
    "v4": _tpu(275, 1200, 45),
    "v5e": _tpu(197, 819, 45),
    "v5p": _tpu(459, 2765, 90),
    "v6e": _tpu(918, 1638, 90, link_efficiency=0.66, tile=256),
}

TPU7X_CORE = _tpu(
    1153.5, 3690, 100, matmul_efficiency=0.82, link_efficiency=0.9, tile=256, collective_start_us=13
)
"""No fleet has it. It is here because it is the TPU with the most published measurements."""
