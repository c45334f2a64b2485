"""The bias and the activation, applied to sums while they are still in registers."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from podyard.kernels._arrays import Floats
from podyard.kernels._compile import emitted
from podyard.kernels._ir import Emitter, Int, Mask, Sum, Word


class Finish(NamedTuple):
    bias: Word
    """The address of the first column's, or zero if there is none."""
    relu: Word


@emitted
def finish_from(emit: Emitter, finish: Finish, column: Int, is_last: Int) -> Finish:
    """For a block that starts at `column`. Nothing is done unless its part of the sum `is_last`."""
    due = is_last >= 1
    bias = (due & (finish.bias >= 1)).pick(finish.bias + column, 0)
    return Finish(bias, due.pick(finish.relu, 0))


@emitted
def write_finished(emit: Emitter, target: Int, sums: Int, count: Int, finish: Finish) -> None:
    """Copy out a row of sums, which is read to a whole vector."""
    for column, mask in emit.overlapping_vectors(count):
        total = Sum(emit)
        total.value = emit.load(sums, column)
        finish_columns(emit, finish, [([total], column, mask)])
        emit.store(total.value, target, column, mask)


def finish_columns(
    emit: Emitter, finish: Finish, columns: Sequence[tuple[Sequence[Sum], Int | int, Mask]]
) -> None:
    """Each is some sums whose lanes are the same columns, the first of those, and their mask."""
    with emit.when(finish.bias >= 1):
        for sums, column, mask in columns:
            bias = emit.load(finish.bias, column, mask)
            for total in sums:
                total.add(bias)
    rectify(emit, finish, [total for sums, _, _ in columns for total in sums])


def rectify(emit: Emitter, finish: Finish, sums: Sequence[Sum]) -> None:
    with emit.when(finish.relu >= 1):
        for total in sums:
            total.value = emit.at_least(total.value, emit.constant(0))


def check_relu(relu: object) -> None:
    """Taken as true, `relu=6` or `relu="gelu"` would quietly give another activation."""
    if not isinstance(relu, (bool, np.bool_)):
        raise TypeError(f"relu is True or False, not {relu!r:.40}. There is no other activation.")


def finish_in_place(result: Floats, bias: Floats | None, relu: bool) -> None:
    """The same as passes over the result, for those that the kernels do not write themselves."""
    result = np.asarray(result)  # A subclass may have arithmetic of its own.
    with np.errstate(all="ignore"):
        if bias is not None:
            result += bias if result.ndim else bias[0]
        if relu:
            np.maximum(result, 0, out=result)
