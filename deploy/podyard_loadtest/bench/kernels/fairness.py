"""Warnings of what tilts a run's ratios: a missing peer, unlike vector units, or busy cores."""

import time
from collections.abc import Iterator, Sequence
from importlib.util import find_spec

import psutil
from llvmlite.binding import get_host_cpu_features
from threadpoolctl import threadpool_info

from podyard.base.processors import available_cores
from podyard.kernels._target import VECTOR_UNIT
from podyard_loadtest.bench.kernels.timing import Row

ONNX_RUNTIME = "ONNX Runtime"
_AVX2_OPENBLAS = "Haswell", "Zen"
_X86_UNITS = {"AVX-512": "avx512f", "AVX2": "avx2", "AVX": "avx"}
"""The widest first, each with LLVM's name for it."""


class OtherPrograms:
    """Their use of the processors, from when this is made."""

    def __init__(self) -> None:
        self._began = time.monotonic()
        self._began_cpu_s = self._cpu_s()

    def cores(self) -> float:
        return max(0, self._cpu_s() - self._began_cpu_s) / (time.monotonic() - self._began)

    @staticmethod
    def _cpu_s() -> float:
        machine = psutil.cpu_times()
        return machine.user + machine.nice + machine.system - time.process_time()


def blas() -> dict[str, str]:
    """What threadpoolctl knows of numpy's."""
    return next((pool for pool in threadpool_info() if pool["user_api"] == "blas"), {})


def warnings(rows: Sequence[Row], other_cores: float) -> Iterator[str]:
    timed = {row.kernel for row in rows}
    if timed & {"matmul", "conv2d", "network"}:
        yield from _of_pytorch()
    if "matmul" in timed:
        yield from _of_openblas()
    if any(row.peer == ONNX_RUNTIME for row in rows):
        yield from _of_onnx_runtime()
    yield from _of_cores(max(row.threads for row in rows), other_cores)


def _of_pytorch() -> Iterator[str]:
    if not find_spec("torch"):
        yield "Install PyTorch to give conv2d and the network a peer, and matmul a second one."
        return
    import torch

    if VECTOR_UNIT == "AVX-512" and torch.backends.cpu.get_cpu_capability() != "AVX512":
        yield (
            "PyTorch does not use AVX-512, and that flatters Podyard, which does. Unset "
            "ATEN_CPU_CAPABILITY and ONEDNN_MAX_CPU_ISA to compare like with like."
        )


def _of_openblas() -> Iterator[str]:
    if VECTOR_UNIT == "AVX-512" and (chosen := blas().get("architecture")) in _AVX2_OPENBLAS:
        yield (
            f"OpenBLAS runs its {chosen} kernel, which is AVX2, and that flatters Podyard's "
            "AVX-512. Set OPENBLAS_CORETYPE=SkylakeX to compare like with like."
        )


def _of_onnx_runtime() -> Iterator[str]:
    features = get_host_cpu_features()
    widest = next((unit for unit, name in _X86_UNITS.items() if features.get(name)), VECTOR_UNIT)
    if widest != VECTOR_UNIT:
        yield (
            f"ONNX Runtime picks its own vector unit, and this CPU has {widest}. Podyard is held "
            f"to {VECTOR_UNIT}, so that ratio is too low."
        )


def _of_cores(threads: int, other_cores: float) -> Iterator[str]:
    if threads + other_cores > available_cores() + 0.1:
        yield (
            f"There were too few cores for {threads} thread{'s' * (threads > 1)}: of "
            f"{available_cores()}, other programs took {other_cores:.1f}. The peers "
            "suffer more from that than Podyard does, so these ratios are too high."
        )
