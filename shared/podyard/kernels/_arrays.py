"""Arrays that are safe to hand to code that works on raw addresses."""

import ctypes
import math
from collections.abc import Callable
from functools import partial
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from podyard.base.shapes import Shape, refuse, spell
from podyard.kernels._compile import emitted
from podyard.kernels._ir import Emitter, Int
from podyard.kernels._target import LINE

Floats = NDArray[np.float32]

FLOAT32 = np.dtype(np.float32)
_WORTH_ALIGNING = 32_768
# The field that numpy's C API calls `PyArray_DATA` is the first after the object's header. Three
# of `array.ctypes.data` would take longer than all the rest of a small product.
DATA_AT, _word_at = object.__basicsize__, ctypes.c_size_t.from_address


def operand(value: ArrayLike, name: str) -> Floats:
    """`value` as aligned, native float32 in any order; a copy only if it is not that already."""
    array = np.asarray(value)
    if (array.dtype is FLOAT32 or array.dtype == FLOAT32) and array.flags.aligned:
        return array
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} has dtype {array.dtype}, but the kernels take real numbers.")
    if 0 not in array.strides:
        return array.astype(FLOAT32)
    return np.broadcast_to(_unrepeated(array).astype(FLOAT32), array.shape)


def copied(array: Floats, summed: int) -> Floats:
    """A C-ordered copy, in which what was broadcast still is, except along the axis `summed`."""
    return np.broadcast_to(_unrepeated(array, summed % array.ndim).copy(), array.shape)


def _unrepeated(array: NDArray[Any], whole_axis: int | None = None) -> NDArray[Any]:
    repeats = (step == 0 and axis != whole_axis for axis, step in enumerate(array.strides))
    return array[tuple(slice(1 if repeated else None) for repeated in repeats)]


def biases(value: ArrayLike, count: int, of: str) -> Floats:
    """A row of `count` numbers, one for each column or filter."""
    array = operand(value, "bias")
    if array.shape == (count,):
        return np.ascontiguousarray(array)
    if math.prod(array.shape[:-1]) == 1 and array.size in (1, count):
        return np.full(count, array.reshape(-1), FLOAT32)
    raise refuse(
        f"bias is {spell(array.shape)}, but must be a row with one number for each {of}: {count}.",
    )


def allocator(shape: Shape) -> Callable[[], Floats]:
    """Makes results of this shape."""
    if math.prod(shape) < _WORTH_ALIGNING:
        return cast(Callable[[], Floats], partial(np.empty, shape, FLOAT32))
    return partial(aligned, shape)


def given_result(out: Floats, shape: Shape, *operands: Floats | None) -> Floats:
    if not isinstance(out, np.ndarray):
        raise TypeError(f"out must be a numpy array, not {type(out).__name__}.")
    if out.shape != shape or out.dtype != FLOAT32:
        raise refuse(
            f"out must be a float32 array of {spell(shape)}, not {out.dtype} of {spell(out.shape)}."
        )
    if not out.flags.carray:
        fault = "is not contiguous and aligned" if out.flags.writeable else "is read-only"
        raise refuse(f"out must be a writable, C-ordered array, but it {fault}.")
    for other in operands:
        if other is not None and np.may_share_memory(out, other):
            raise refuse("out must not overlap an operand or the bias.")
    return out


def aligned(shape: Shape) -> Floats:
    """Starts on a cache line. numpy's own arrays seldom do, so each wide store would touch two."""
    buffer = np.empty(math.prod(shape) + LINE, FLOAT32)
    return np.ndarray(shape, FLOAT32, buffer, -address(buffer) % LINE * 4)


def address(array: NDArray[Any]) -> int:
    """Counted in floats."""
    return _word_at(id(array) + DATA_AT).value >> 2


@emitted
def data(emit: Emitter, array_id: Int) -> Int:
    """`address`, for compiled code."""
    return emit.word((array_id + DATA_AT) // 4, 0) // 4


if address(_probe := np.empty(1)) != _probe.ctypes.data >> 2:
    raise ImportError(f"The kernels do not know how numpy {np.__version__} lays out its arrays.")
