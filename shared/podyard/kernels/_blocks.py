"""What surrounds the tile in both kernels: packed panels of B, and a sweep over a block of C."""

import numpy as np
from numpy.typing import NDArray

from podyard.kernels._target import compiled
from podyard.kernels._tile import COLUMNS, ROWS, copy_floats, tile

Floats = NDArray[np.float32]
Offsets = NDArray[np.int64]

FLOAT = 4


@compiled
def pack_panels(packed: int, b: int, b_stride: int, depth: int, width: int) -> None:
    """Lay `depth` x `width` of B out as panels of COLUMNS, each contiguous, at address `packed`."""
    for k in range(depth):
        for column in range(0, width, COLUMNS):
            copy_floats(
                packed + FLOAT * (column * depth + k * COLUMNS),
                b + FLOAT * (k * b_stride + column),
                min(COLUMNS, width - column),
            )


@compiled
def sweep(
    a: int,
    rows: Offsets,
    runs: Offsets,
    panels: int,
    depth: int,
    c: int,
    c_stride: int,
    height: int,
    width: int,
    accumulate: bool,
) -> None:
    """Compute `height` x `width` of C, tile by tile. `rows` is padded to whole tiles."""
    for row in range(0, height, ROWS):
        for column in range(0, width, COLUMNS):
            tile(
                a,
                rows.ctypes.data + 8 * row,
                runs.ctypes.data,
                len(runs),
                panels + FLOAT * column * depth,
                c + FLOAT * (row * c_stride + column),
                c_stride,
                min(ROWS, height - row),
                min(COLUMNS, width - column),
                accumulate,
            )


def even_step(total: int, at_most: int, multiple: int = 1) -> int:
    """A step that cuts `total` into the fewest pieces of `at_most`, and leaves no sliver."""
    pieces = -(-total // at_most)
    return -(-total // (pieces * multiple)) * multiple
