"""Small products that have been made before.

Checking two arrays in Python, finding their route and giving up the GIL take longer than a 32x32
product. So one compiled call recognises the operands, and a second runs the job that they had.
"""

import math
from collections.abc import Callable

import numpy as np

from podyard.kernels._arrays import DATA_AT, FLOAT32, Floats
from podyard.kernels._atomics import peek
from podyard.kernels._compile import brief_entry, routine
from podyard.kernels._product_routes import Route
from podyard.kernels._threads import SCRATCH_ALONE, OwnDesk, run_alone

_MAX_SHORTCUTS = 1024
_BRIEF = 2**20
"""Multiply-adds: some tens of microseconds, for which other threads can wait for the GIL."""

# Words of numpy's `PyArrayObject`, counted from its data pointer. Two hold only a 32-bit number.
_TYPE, _DIMENSIONS, _SIZES, _DTYPE, _FLAGS = -1, 1, 2, 5, 6
_LOW_HALF = 2**32 - 1
_C_OR_F_ORDER, _ALIGNED = 0x3, 0x100
_NDARRAY_ID, _FLOAT32_ID = id(np.ndarray), id(FLOAT32)

_SIZE_BITS = 12
_BITS = 2 * _SIZE_BITS + 4

_own = OwnDesk()
_shortcuts: dict[tuple[int, int | None], tuple[Route, Callable[..., None], int]] = {}
"""By fingerprint and threads."""


def repeat(a: object, b: object, threads: int | None) -> Floats | None:
    """`a @ b`, if such a product is remembered."""
    shortcut = _shortcuts.get((_fingerprint()(_NDARRAY_ID, _FLOAT32_ID, id(a), id(b)), threads))
    if shortcut is None:
        return None
    way, run, job = shortcut
    product = way.new_result()
    if way.flipped:
        a, b = b, a
    run(_own.desk, job, id(a), id(b), id(product))
    return product


def remember(a: Floats, b: Floats, threads: int | None, way: Route) -> None:
    """Keep the route of these operands, if it is a brief one."""
    job = way.job
    if not job or way.turned or job.threads > 1 or job.scratch > SCRATCH_ALONE:
        return
    if math.prod(way.shape) * a.shape[-1] > _BRIEF:
        return
    if fingerprint := _fingerprint()(_NDARRAY_ID, _FLOAT32_ID, id(a), id(b)):
        if len(_shortcuts) >= _MAX_SHORTCUTS:
            _shortcuts.clear()
        _shortcuts[fingerprint, threads] = way, run_alone(), job.address


@brief_entry
def _fingerprint(ndarray: int, float32: int, a: int, b: int) -> int:
    """Of any two objects, by their ids. It is zero unless both are contiguous float32 vectors or
    matrices of under 4096 a side. Two pairs share one only if their shapes and orders are alike."""
    left, right = _of_one(ndarray, float32, a), _of_one(ndarray, float32, b)
    return left << _BITS | right if left and right else 0


@routine
def _of_one(ndarray: int, float32: int, array: int) -> int:
    fields = (array + DATA_AT) // 4
    if peek(fields, _TYPE) != ndarray or peek(fields, _DTYPE) != float32:
        return 0
    dimensions, flags = peek(fields, _DIMENSIONS) & _LOW_HALF, peek(fields, _FLAGS)
    if not (1 <= dimensions <= 2 and flags & _ALIGNED and flags & _C_OR_F_ORDER):
        return 0
    sizes = peek(fields, _SIZES) // 4
    rows, columns = peek(sizes, 0), peek(sizes, dimensions - 1)
    if (rows | columns) >> _SIZE_BITS:
        return 0
    return (rows << _SIZE_BITS | columns) << 4 | dimensions << 2 | flags & _C_OR_F_ORDER
