"""The CPU that the kernels are compiled for."""

import os
from contextlib import suppress
from pathlib import Path

import numba
from numba.core.codegen import get_host_cpu_features

MACHINE = os.uname().machine


def _vector_unit() -> tuple[str, int, int]:
    """Its name, its floats in a vector, and its registers.

    This is numba's target, which NUMBA_CPU_FEATURES can make different from the host.
    """
    chosen = numba.config.CPU_FEATURES
    features = (get_host_cpu_features() if chosen is None else chosen).split(",")
    if "+avx512f" in features:
        return "AVX-512", 16, 32
    if "+avx2" in features:
        return "AVX2", 8, 16
    if "+avx" in features:
        return "AVX", 8, 16
    if MACHINE in ("aarch64", "arm64"):
        return "NEON", 4, 32
    return "128-bit", 4, 16


def _l2_floats() -> int:
    """How many floats a core's second-level cache holds. Past 2 MiB, it is likely to be shared."""
    kib = 512
    with suppress(OSError, ValueError):
        kib = int(Path("/sys/devices/system/cpu/cpu0/cache/index2/size").read_text().strip("K\n"))
    return min(max(kib, 256), 2048) * 256


VECTOR_UNIT, LANES, REGISTERS = _vector_unit()
L2 = _l2_floats()
LINE = 16
"""The floats in a cache line."""
