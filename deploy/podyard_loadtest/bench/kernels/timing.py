"""One problem, solved by Podyard and its peers in turn: each checked, and then timed.

Absolute speed drifts by tens of percent between runs on a shared machine. A ratio of times taken
moments apart drifts far less, so the ratio is the figure.
"""

import ctypes
import math
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from importlib.util import find_spec
from itertools import repeat
from typing import Any

import msgspec
import numpy as np
from threadpoolctl import threadpool_limits

from podyard.base.errors import Code, PodyardError

OURS = "Podyard"
_BURST_S = 0.03
_TOLERANCE = 1e-4
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


@dataclass(frozen=True)
class Side:
    name: str
    run: Callable[[], Any]
    """Exactly one lambda around the call, on every side: a small call takes a microsecond."""
    as_numpy: Callable[[Any], Any] = np.asarray
    """Brings a result to the form of the exact one. This is not timed."""
    library: str = ""
    """Each library gets a ratio, for the fastest of its sides. Peers that name none share one."""


@dataclass(frozen=True)
class Contest:
    kernel: str
    shape: str
    flops: int
    exact: Any
    ours: Callable[[int], Side]
    """For a number of threads, as is `peers`."""
    peers: Callable[[int], list[Side]]
    burst_scale: int = 1
    warnings: list[str] = field(default_factory=list)
    """Of peers that cannot take part. `peers` may add to it."""


class Row(msgspec.Struct):
    kernel: str
    shape: str
    threads: int
    call_s: float
    gflops: float
    """Counted as for the plain algorithm, so Winograd may pass the CPU's peak."""
    peer: str | None = None
    peer_call_s: float | None = None
    peer_gflops: float | None = None
    ratio: float | None = None
    """The peer's time over ours: above 1, Podyard is faster."""


def race(contest: Contest, threads: int, rounds: int) -> dict[str, Row]:
    """A row for each library, which compares with its fastest side round by round."""
    with _peers_held_to(threads):
        ours, peers = contest.ours(threads), contest.peers(threads)
        sides = [ours, *peers]
        for side in sides:
            _check(side, contest)
        times: dict[str, list[float]] = {side.name: [] for side in sides}
        for turn in range(rounds):
            for side in reversed(sides) if turn % 2 else sides:
                times[side.name].append(_burst(side.run, _BURST_S * contest.burst_scale))

    call_s = {name: statistics.median(each) for name, each in times.items()}
    alone = Row(
        kernel=contest.kernel,
        shape=contest.shape,
        threads=threads,
        call_s=call_s[ours.name],
        gflops=contest.flops / call_s[ours.name] / 1e9,
    )
    rows = {}
    for library in dict.fromkeys(peer.library for peer in peers):
        names = [peer.name for peer in peers if peer.library == library]
        fastest = min(names, key=call_s.__getitem__)
        rows[library] = msgspec.structs.replace(
            alone,
            peer=fastest,
            peer_call_s=call_s[fastest],
            peer_gflops=contest.flops / call_s[fastest] / 1e9,
            ratio=float(np.median(np.divide(times[fastest], times[ours.name]))),
        )
    return rows or {"": alone}


def keep_freed_memory() -> None:
    """By default glibc gives large blocks back at once, and whoever allocates more then pays for
    page faults on every call. That alone can halve PyTorch's speed, and flatter ours."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def gaussian(*shape: int, seed: int = 0) -> Any:
    return np.random.default_rng(seed).standard_normal(shape, dtype=np.float32)


@contextmanager
def _peers_held_to(threads: int) -> Iterator[None]:
    """PyTorch is also put in inference mode, in which its calls cost least."""
    with ExitStack() as stack:
        if find_spec("torch"):
            import torch

            torch.set_num_threads(threads)
            stack.enter_context(torch.inference_mode())
        stack.enter_context(threadpool_limits(threads, "blas"))
        yield


def _check(side: Side, contest: Contest) -> None:
    what = f"{side.name}'s result for {contest.shape}"
    found, exact = side.as_numpy(side.run()), contest.exact
    if found.shape != exact.shape:
        raise PodyardError(Code.INTERNAL, f"{what} has the shape {found.shape}, not {exact.shape}.")
    error = np.abs(found - exact).max()
    if not error <= _TOLERANCE * np.abs(exact).max():
        raise PodyardError(Code.INTERNAL, f"{what} is wrong by {error:.1e}.")


def _burst(run: Callable[[], Any], length_s: float) -> float:
    """Seconds a call, with warm caches and threads."""
    _let_threads_sleep()
    began, warming_calls = time.perf_counter(), 0
    while time.perf_counter() - began < length_s / 6 or not warming_calls:
        run()
        warming_calls += 1

    # Reading the clock after every call would pull the ratios of small ones towards 1.
    calls_per_reading = math.ceil(warming_calls / 4)
    began, calls = time.perf_counter(), 0
    while (elapsed_s := time.perf_counter() - began) < length_s or not calls:
        for _ in repeat(None, calls_per_reading):
            run()
        calls += calls_per_reading
    return elapsed_s / calls


def _let_threads_sleep() -> None:
    """OpenBLAS's threads spin for a tenth of a second after a call, on cores that the next side
    needs. OpenMP's, ONNX Runtime's and ours do too, more briefly."""
    for _ in range(100):
        used = time.process_time()
        time.sleep(0.005)
        if time.process_time() - used < 0.001:
            return
