"""Splitting a result between threads, and stopping them.

The kernels run without the GIL on a pool of our own. numba's `prange` is no substitute: by its
threading layer, it aborts when two threads call it, or kills a child that is forked after it.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from itertools import pairwise

import numpy as np

from podyard.kernels._tile import COLUMNS, ROWS

_MIN_FLOPS_A_THREAD = 8_000_000
"""Waking a thread takes as long as about this much arithmetic."""


class Cancelled(Exception):
    """The kernel was cancelled, and its output is incomplete."""


class Cancel:
    """Stops the kernels that it was passed to within milliseconds. Any thread may set it."""

    def __init__(self) -> None:
        self._flag = np.zeros(1, np.int64)
        self._address = self._flag.ctypes.data

    def set(self) -> None:
        self._flag[0] = 1

    def check(self) -> None:
        """Raise `Cancelled` if it is set."""
        if self._flag[0]:
            raise Cancelled


_NEVER = Cancel()


def available_cores() -> int:
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count() or 1


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max(4, available_cores()), "podyard-kernel")


# A child inherits the pool but not its threads, and would wait on it for ever.
os.register_at_fork(after_in_child=_pool.cache_clear)


def spread(
    work: Callable[[int, int, int, int, int], None],
    size: tuple[int, int, int],
    threads: int | None,
    cancel: Cancel | None,
) -> None:
    """Call `work(row, end_row, column, end_column, cancel_flag)` over an M x N x K product.

    Only M or N is ever split, never the sum, so the bits do not depend on the number of threads.
    """
    if threads is not None and threads < 1:
        raise ValueError(f"threads must be 1 or more, not {threads}.")
    cancel = cancel or _NEVER
    (m, n, k), flag = size, cancel._address
    parts = 2 * m * n * k // _MIN_FLOPS_A_THREAD
    if parts < 2 or (parts := min(parts, threads or available_cores())) == 1:
        work(0, m, 0, n, flag)
    else:
        # Each thread reads the whole of one operand, so split along the larger.
        if m >= n or n < parts * COLUMNS:
            shares = [(start, end, 0, n, flag) for start, end in _cuts(m, parts, ROWS)]
        else:
            shares = [(0, m, start, end, flag) for start, end in _cuts(n, parts, COLUMNS)]
        others = [_pool().submit(work, *share) for share in shares[1:]]
        try:
            work(*shares[0])
        finally:
            wait(others)  # They hold raw addresses of arrays that the caller may free.
        for other in others:
            other.result()
    cancel.check()


def _cuts(total: int, parts: int, multiple: int) -> list[tuple[int, int]]:
    units = -(-total // multiple)
    edges = [min(total, units * part // parts * multiple) for part in range(parts + 1)]
    return [(start, end) for start, end in pairwise(edges) if start < end]
