"""Reading a matrix once, in place, as fast as memory gives it.

Long rows are read a few at a time, from end to end. Short ones are read in turn, which is one
stream if they lie end to end.
"""

from collections.abc import Iterator

from podyard.kernels._ir import Emitter, Int, Mask
from podyard.kernels._target import LANES, LINE

LONG_ROWS = 4
SHORT = 256
"""The floats in the longest row that counts as short."""
SHORT_AHEAD = 128 * LINE
"""How far ahead the stream of short rows is prefetched."""
LENGTH = 4096
"""The most floats of a row at a time. The vector that they meet stays in the first-level cache."""
WORK = 2**22
"""The most multiply-adds between two looks at the cancel flag."""
READ_COST = 8
"""Reading a number takes about as long as this many multiply-adds in a tile."""

_LONG_AHEAD = 32 * LINE


def along(emit: Emitter, rows: list[Int], stride: Int, length: Int) -> Iterator[tuple[Int, Mask]]:
    """The offset and mask of each vector of some long rows, prefetching these and then the next."""
    lines, band = length & -LINE, len(rows) * stride
    bands = emit.integer(_LONG_AHEAD) // length
    reach = emit.integer(_LONG_AHEAD) - bands * length
    for line in emit.loop(lines, LINE):
        soon = line + reach
        ahead = (soon < length).pick(soon, soon - length + band) + bands * band
        for row in rows:
            emit.prefetch(row, ahead)
        for within in range(0, LINE, LANES):
            yield line + within, None
    for offset, mask in emit.vectors(length - lines):
        yield lines + offset, mask
