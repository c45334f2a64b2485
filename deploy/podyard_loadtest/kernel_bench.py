"""The numba core beside numpy and PyTorch: interleaved in one run, with every result checked.

Absolute speed drifts by tens of percent between runs on a shared machine. A ratio of times taken
moments apart does not, so the ratio is the figure.
"""

import ctypes
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from importlib.util import find_spec
from typing import Any

import msgspec
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from threadpoolctl import threadpool_info, threadpool_limits

from podyard import kernels
from podyard.errors import Code, PodyardError
from podyard.kernels._target import VECTOR_UNIT
from podyard_loadtest.shape_lists import ConvCase, MatmulCase

_BURST_S = 0.03
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3

_Run = Callable[[], Any]


class Row(msgspec.Struct):
    kernel: str
    shape: str
    gflops: float
    peer: str | None
    peer_gflops: float | None
    ratio: float | None
    """The peer's time over ours: above 1, Podyard is faster."""


class Results(msgspec.Struct):
    threads: int
    vector_unit: str
    rows: list[Row]
    geometric_means: dict[str, float]


def summarise(rows: list[Row], threads: int) -> Results:
    means = {
        kernel: statistics.geometric_mean(ratios)
        for kernel in ("matmul", "conv2d")
        if (ratios := [row.ratio for row in rows if row.kernel == kernel and row.ratio])
    }
    return Results(threads, VECTOR_UNIT, rows, means)


def measure(
    matmuls: Sequence[MatmulCase], convs: Sequence[ConvCase], threads: int, rounds: int
) -> Iterator[Row]:
    _keep_freed_memory()
    with threadpool_limits(threads):
        for product in matmuls:
            yield _matmul(product, threads, rounds)
        for layer in convs:
            yield _conv2d(layer, threads, rounds)


def _matmul(case: MatmulCase, threads: int, rounds: int) -> Row:
    a = _random(case.k, case.m).T if case.a_t else _random(case.m, case.k)
    b = _random(case.n, case.k).T if case.b_t else _random(case.k, case.n)

    def ours() -> Any:
        return kernels.matmul(a, b, threads=threads)

    _check(case, ours(), a.astype(np.float64) @ b)
    blas: dict[str, str] = next(
        (pool for pool in threadpool_info() if pool["user_api"] == "blas"), {}
    )
    peer = " ".join(filter(None, ["numpy", blas.get("internal_api"), blas.get("architecture")]))
    flops = 2 * case.m * case.n * case.k
    return _race("matmul", case, flops, ours, {peer: lambda: a @ b}, rounds)


def _conv2d(case: ConvCase, threads: int, rounds: int) -> Row:
    x = _random(case.n, case.h, case.w, case.c)
    w = _random(case.filter_h, case.filter_w, case.c, case.k)
    stride, padding = (case.stride_h, case.stride_w), (case.pad_h, case.pad_w)

    def ours() -> Any:
        return kernels.conv2d(x, w, stride, padding, threads=threads)

    y = ours()
    padded = np.pad(x, [(0, 0), (case.pad_h,) * 2, (case.pad_w,) * 2, (0, 0)])
    windows = sliding_window_view(padded, w.shape[:2], (1, 2))[:, :: stride[0], :: stride[1]]
    exact = np.stack(
        [np.tensordot(one, w.astype(np.float64), ((3, 4, 2), (0, 1, 2))) for one in windows]
    )
    _check(case, y, exact)
    peers = _torch_peers(x, w, stride, padding, threads) if find_spec("torch") else {}
    for peer in peers.values():
        _check(case, peer().permute(0, 2, 3, 1).numpy(), exact)
    return _race("conv2d", case, 2 * y.size * w.size // case.k, ours, peers, rounds)


def _torch_peers(x: Any, w: Any, stride: Any, padding: Any, threads: int) -> dict[str, _Run]:
    import torch

    torch.set_num_threads(threads)

    def in_layout(layout: Any) -> _Run:
        images = torch.from_numpy(x).permute(0, 3, 1, 2).contiguous(memory_format=layout)
        filters = torch.from_numpy(w).permute(3, 2, 0, 1).contiguous(memory_format=layout)
        return lambda: torch.nn.functional.conv2d(images, filters, None, stride, padding)

    return {
        "torch NCHW": in_layout(torch.contiguous_format),
        "torch channels_last": in_layout(torch.channels_last),
    }


def _race(
    kernel: str, case: object, flops: int, ours: _Run, peers: dict[str, _Run], rounds: int
) -> Row:
    """Time all in turn, `rounds` times, and compare with the fastest peer round by round."""
    runs = {"": ours} | peers
    times: dict[str, list[float]] = {name: [] for name in runs}
    for turn in range(rounds):
        for name in list(runs)[:: -1 if turn % 2 else 1]:
            times[name].append(_burst(runs[name]))
    gflops = {name: flops / statistics.median(each) / 1e9 for name, each in times.items()}
    peer = max(peers, key=gflops.__getitem__, default=None)
    if peer is None:
        return Row(kernel, str(case), gflops[""], None, None, None)
    ratio = statistics.median(t / mine for t, mine in zip(times[peer], times[""], strict=True))
    return Row(kernel, str(case), gflops[""], peer, gflops[peer], ratio)


def _burst(run: _Run) -> float:
    """Seconds a call, with warm caches."""
    run()
    began, calls = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - began) < _BURST_S or not calls:
        run()
        calls += 1
    return elapsed / calls


def _random(*shape: int) -> Any:
    return np.random.default_rng(shape).standard_normal(shape, dtype=np.float32)


def _check(case: object, found: Any, exact: Any) -> None:
    error = np.abs(found - exact).max() / np.abs(exact).max()
    if not error < 1e-4:
        raise PodyardError(Code.INTERNAL, f"The result for {case} is wrong by {error:.1e}.")


def _keep_freed_memory() -> None:
    """By default glibc gives large blocks back at once, and whoever allocates more then pays for
    page faults on every call. That alone can halve PyTorch's speed, and flatter ours."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        mallopt(_M_TRIM_THRESHOLD, 2**30)
