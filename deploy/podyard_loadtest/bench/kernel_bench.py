"""The numba core beside numpy and PyTorch: interleaved in one run, with every result checked.

Absolute speed drifts by tens of percent between runs on a shared machine. A ratio of times taken
moments apart drifts far less, so the ratio is the figure.
"""

import ctypes
import statistics
import time
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from typing import Any, NamedTuple

import msgspec
import numpy as np
import psutil
from threadpoolctl import threadpool_info, threadpool_limits

from podyard import kernels
from podyard.base.errors import Code, PodyardError
from podyard.base.processors import available_cores
from podyard.kernels._target import VECTOR_UNIT
from podyard_loadtest.bench.kernels.reference import correlate
from podyard_loadtest.bench.shape_lists import CUBES, ConvCase, MatmulCase

_BURST_S = 0.03
_TOLERANCE = 1e-4
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_AVX2_OPENBLAS = "Haswell", "Zen"

_Run = Callable[[], Any]
_Case = MatmulCase | ConvCase


class Row(msgspec.Struct):
    kernel: str
    shape: str
    threads: int
    gflops: float
    """Counted as for the plain algorithm, so Winograd may pass the CPU's peak."""
    peer: str | None = None
    peer_gflops: float | None = None
    ratio: float | None = None
    """The peer's time over ours: above 1, Podyard is faster."""


class Results(msgspec.Struct):
    vector_unit: str
    rows: list[Row]
    geometric_means: dict[str, dict[int, float]]
    """By the set of shapes, and then by threads."""
    warnings: list[str]


class _Contest(NamedTuple):
    kernel: str
    ours: Callable[[int], Any]
    peers: dict[str, _Run]
    exact: Any
    flops: int


def measure(
    matmuls: Sequence[MatmulCase],
    convs: Sequence[ConvCase],
    threads: Sequence[int],
    rounds: int,
    progress: Callable[[int, int], None],
) -> Results:
    _keep_freed_memory()
    began, others_began = time.monotonic(), _others_cpu_s()
    sets: dict[str, Sequence[_Case]] = {
        "matmul": matmuls,
        "matmul, 1024 and 2048 cubed": CUBES,
        "conv2d": convs,
        "conv2d, 3x3 at stride 1": [layer for layer in convs if layer.is_plain_3x3],
    }
    cases = dict.fromkeys(case for each in sets.values() for case in each)
    rows = {}
    for done, case in enumerate(cases):
        progress(done, len(cases))
        try:
            contest = _matmul(case) if isinstance(case, MatmulCase) else _conv2d(case)
            for count in threads:
                rows[case, count] = _race(case, contest, count, rounds)
        except MemoryError:
            raise PodyardError(Code.BAD_SHAPE, f"{case} does not fit in memory.") from None
    means: dict[str, dict[int, float]] = {}
    for name, members in sets.items():
        for count in threads:
            if ratios := [ratio for case in members if (ratio := rows[case, count].ratio)]:
                means.setdefault(name, {})[count] = statistics.geometric_mean(ratios)
    others = (_others_cpu_s() - others_began) / (time.monotonic() - began)
    return Results(VECTOR_UNIT, list(rows.values()), means, _warnings(others, max(threads)))


def _others_cpu_s() -> float:
    machine = psutil.cpu_times()
    return machine.user + machine.nice + machine.system - time.process_time()


def _warnings(other_cores: float, threads: int) -> list[str]:
    warnings = [] if find_spec("torch") else ["Install PyTorch to give conv2d a peer."]
    if VECTOR_UNIT == "AVX-512" and (chosen := _blas().get("architecture")) in _AVX2_OPENBLAS:
        warnings.append(
            f"OpenBLAS runs its {chosen} kernel, which is AVX2, and that flatters Podyard's "
            "AVX-512. Set OPENBLAS_CORETYPE=SkylakeX to compare like with like."
        )
    if threads + max(0, other_cores) > available_cores() + 0.1:
        warnings.append(
            f"There were too few cores for {threads} thread{'s' * (threads > 1)}: of "
            f"{available_cores()}, other programs took {max(0, other_cores):.1f}. The peers "
            "suffer more from that than Podyard does, so these ratios are too high."
        )
    return warnings


def _blas() -> dict[str, str]:
    return next((pool for pool in threadpool_info() if pool["user_api"] == "blas"), {})


def _matmul(case: MatmulCase) -> _Contest:
    a = _random(case.k, case.m).T if case.a_t else _random(case.m, case.k)
    b = _random(case.n, case.k, seed=1).T if case.b_t else _random(case.k, case.n, seed=1)
    peer = ["numpy", *filter(None, map(_blas().get, ("internal_api", "architecture")))]
    return _Contest(
        "matmul",
        lambda threads: kernels.matmul(a, b, threads=threads),
        {" ".join(peer): lambda: a @ b},
        a.astype(np.float64) @ b,
        2 * case.m * case.n * case.k,
    )


def _conv2d(case: ConvCase) -> _Contest:
    x, w, options = _random(*case.shapes[0]), _random(*case.shapes[1], seed=1), case.options
    exact = correlate(x, w, **options)
    return _Contest(
        "conv2d",
        lambda threads: kernels.conv2d(x, w, **options, threads=threads),
        _torch_peers(x, w, options) if find_spec("torch") else {},
        exact,
        2 * exact.size * w.size // case.k,
    )


def _torch_peers(x: Any, w: Any, options: dict[str, Any]) -> dict[str, _Run]:
    import torch

    def in_layout(layout: Any) -> _Run:
        # A clone lies in PyTorch's own memory, which is better aligned than numpy's.
        images = torch.from_numpy(x).permute(0, 3, 1, 2).clone(memory_format=layout)
        filters = torch.from_numpy(w).permute(3, 2, 0, 1).clone(memory_format=layout)
        return lambda: torch.nn.functional.conv2d(images, filters, **options)

    return {
        "torch NCHW": in_layout(torch.contiguous_format),
        "torch channels_last": in_layout(torch.channels_last),
    }


def _race(case: _Case, contest: _Contest, threads: int, rounds: int) -> Row:
    """Time all in turn, `rounds` times, and compare with the fastest peer round by round."""
    runs = {"Podyard": lambda: contest.ours(threads)} | contest.peers
    times: dict[str, list[float]] = {name: [] for name in runs}
    if contest.kernel == "conv2d" and contest.peers:
        import torch

        torch.set_num_threads(threads)
    with threadpool_limits(threads, "blas"):
        for name, run in runs.items():
            _check(f"{name}'s result for {case}", run(), contest.exact)
        for turn in range(rounds):
            for name in list(runs)[:: -1 if turn % 2 else 1]:
                times[name].append(_burst(runs[name]))
    gflops = {name: contest.flops / statistics.median(each) / 1e9 for name, each in times.items()}
    row = Row(contest.kernel, str(case), threads, gflops["Podyard"])
    if peer := max(contest.peers, key=gflops.__getitem__, default=None):
        row.peer, row.peer_gflops = peer, gflops[peer]
        row.ratio = float(np.median(np.divide(times[peer], times["Podyard"])))
    return row


def _burst(run: _Run) -> float:
    """Seconds a call, with warm caches and threads."""
    _let_threads_sleep()
    began = time.perf_counter()
    while time.perf_counter() - began < _BURST_S / 6:
        run()
    began, calls = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - began) < _BURST_S or not calls:
        run()
        calls += 1
    return elapsed / calls


def _let_threads_sleep() -> None:
    """OpenBLAS's threads spin for a tenth of a second after a call, on cores that the next side
    needs. OpenMP's and ours do too, more briefly."""
    for _ in range(100):
        used = time.process_time()
        time.sleep(0.005)
        if time.process_time() - used < 0.001:
            return


def _random(*shape: int, seed: int = 0) -> Any:
    return np.random.default_rng(seed).standard_normal(shape, dtype=np.float32)


def _check(what: str, found: Any, exact: Any) -> None:
    if not isinstance(found, np.ndarray):
        found = found.permute(0, 2, 3, 1).numpy()
    error = np.abs(found - exact).max()
    if not error <= _TOLERANCE * np.abs(exact).max():
        raise PodyardError(Code.INTERNAL, f"{what} is wrong by {error:.1e}.")


def _keep_freed_memory() -> None:
    """By default glibc gives large blocks back at once, and whoever allocates more then pays for
    page faults on every call. That alone can halve PyTorch's speed, and flatter ours."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
