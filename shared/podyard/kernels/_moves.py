"""Copying operands into scratch memory, in the order that the arithmetic wants them."""

from podyard.kernels._compile import emitted, routine
from podyard.kernels._ir import Emitter, Int
from podyard.kernels._target import LANES, LINE
from podyard.kernels._tile import COLUMNS, Matrix, Panels

_ROWS_AHEAD = 4
"""Rows are too short for the CPU to notice them and fetch the next by itself."""


@routine
def pack_panels(panels: Panels, b: Matrix, depth: int, width: int) -> None:
    """Copy `depth` x `width` of B into `panels`."""
    _pack(panels, b, depth, width)


@emitted
def copy(emit: Emitter, target: Int, source: Int, count: Int) -> None:
    for offset, mask in emit.overlapping_vectors(count):
        emit.store(emit.load(source, offset, mask), target, offset, mask)


@emitted
def gather(emit: Emitter, target: Int, source: Int, step: Int, count: Int) -> None:
    """Copy floats that lie `step` apart. `target` is written to a whole vector."""
    for together in emit.either(step.equals(1)):
        if together:
            for offset, mask in emit.vectors(count):
                emit.store(emit.load(source, offset, mask), target, offset)
        else:
            for offset in emit.loop(count):
                emit.store(emit.load(source, offset * step, 1), target, offset, 1)


@emitted
def clear(emit: Emitter, target: Int, count: Int) -> None:
    for offset, mask in emit.overlapping_vectors(count):
        emit.store(emit.constant(0), target, offset, mask)


@emitted
def _pack(emit: Emitter, panels: Panels, b: Matrix, depth: Int, width: Int) -> None:
    count = (width + panels.width - 1) // panels.width
    for k in emit.loop(depth):
        for panel in emit.loop(count):
            source = b.at + k * b.stride + panel * panels.width
            target = panels.at + k * panels.stride + panel * panels.gap
            floats = (width - panel * panels.width).at_most(panels.width)
            ahead = source + _ROWS_AHEAD * b.stride
            for whole in emit.either(floats.equals(COLUMNS)):
                if whole:
                    for place in range(0, COLUMNS, LINE):
                        emit.prefetch(ahead, place)
                    for place in range(0, COLUMNS, LANES):
                        emit.store(emit.load(source, place), target, place)
                else:
                    for offset, mask in emit.vectors(floats):
                        emit.prefetch(ahead, offset)
                        emit.store(emit.load(source, offset, mask), target, offset)
