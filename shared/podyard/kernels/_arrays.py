"""Arrays that are safe to hand to code that works on raw addresses."""

import threading

import numpy as np
from numpy.typing import ArrayLike

from podyard.kernels._blocks import FLOAT, Floats
from podyard.shapes import Shape, spell

_CACHE_LINE = 64
_scratch = threading.local()


def operand(value: ArrayLike, name: str) -> Floats:
    """`value` as aligned, C-ordered, native float32; a copy only if it is not that already."""
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} has dtype {array.dtype}, but the kernels take real numbers.")
    array = np.asarray(array, np.float32, order="C")
    return array if array.flags.aligned else array.copy()


def result(shape: Shape, out: Floats | None, *operands: Floats) -> Floats:
    if out is None:
        return np.empty(shape, np.float32)
    if out.shape != shape or out.dtype != np.float32 or not out.flags.carray:
        raise ValueError(f"out must be a writable, C-ordered float32 array of {spell(shape)}.")
    if any(np.may_share_memory(out, other) for other in operands):
        raise ValueError("out must not overlap an operand.")
    return out


def address(array: Floats) -> int:
    return array.ctypes.data


def scratch(floats: int) -> int:
    """The address of this thread's own buffer, on a cache line. It lasts until the next call."""
    if getattr(_scratch, "floats", 0) < floats:
        _scratch.buffer = np.empty(floats + _CACHE_LINE // FLOAT, np.float32)
        _scratch.floats = floats
        _scratch.address = -(-address(_scratch.buffer) // _CACHE_LINE) * _CACHE_LINE
    return int(_scratch.address)
