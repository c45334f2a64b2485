"""Whether a patch's values span too wide a range for Winograd.

Its rounding error goes with the largest magnitude in a 6x6 patch, even for an output whose 3x3
window misses that value. Looking into every patch would take too long, so `is_too_wide` is asked
only about one that `is_loud`, beside a few pixels from all over the input.

A *peak* is the largest magnitude over all channels. It is held as the bits of a positive float,
which order as the floats do. Doubling it adds one to the exponent.
"""

from podyard.kernels._compile import emitted, routine
from podyard.kernels._ir import I32, I64, Emitter, Int, Sum
from podyard.kernels._target import LANES
from podyard.kernels._transforms import PLANES, SIDE, Patch, Planes

_DOUBLING = 1 << 23
_INFINITY = 255 * _DOUBLING
_WIDEST = 10 * _DOUBLING
_FEW = 4
"""In a sparse input, a window with fewer values than this may have only small ones by chance."""
_WIDEST_FOR_FEW = 23 * _DOUBLING
"""By then, float32 keeps nothing of them."""

_SAMPLES = 16
_GOLDEN = 40503
"""Of 2**16. Its multiples spread evenly, and keep step with no row or image."""
_TAPS = 3
_CORNERS = 0, SIDE - 1, PLANES - SIDE, PLANES - 1
"""Each input of a patch goes into one of these planes, with a weight of 1 to 8 in magnitude."""


@routine
def limit_for(x: int, pixels: int, channels: int) -> int:
    """The widest range above the quietest of some pixels. They are the same for every task."""
    quietest = _INFINITY
    for sample in range(1, _SAMPLES + 1):
        peak = _peak(x + ((sample * _GOLDEN & 0xFFFF) * pixels >> 16) * channels, channels)
        if peak:
            quietest = min(quietest, peak)
    return min(quietest + _WIDEST, _INFINITY) if quietest < _INFINITY else 0


@emitted
def is_loud(emit: Emitter, planes: Planes, count: Int, limit: Int) -> Int:
    """Whether `count` channels of a transformed patch pass the limit, going by four planes."""
    peaks = Sum(emit)
    for start in emit.loop(count, LANES):
        at = planes.at + start.at_most(count - LANES)
        for plane in _CORNERS:
            peaks.value = emit.larger_magnitude(peaks.value, emit.load(at, plane * planes.gap))
    return emit.exceeds(peaks.value, limit)


@routine
def is_too_wide(patch: Patch) -> int:
    """Compares the patch's peak with that of each window. A window of zeros is let pass."""
    loudest, outputs = _square_peak(patch, patch.row, patch.column, SIDE), SIDE + 1 - _TAPS
    for row in range(patch.row, patch.row + outputs):
        for column in range(patch.column, patch.column + outputs):
            peak = _square_peak(patch, row, column, _TAPS)
            if (peak == 0) | (loudest - peak <= _WIDEST):
                continue
            if loudest - peak > _WIDEST_FOR_FEW or _count_values(patch, row, column) >= _FEW:
                return 1
    return 0


@routine
def _square_peak(patch: Patch, top: int, left: int, side: int) -> int:
    start, stop, peak = max(left, 0), min(left + side, patch.width), 0
    for row in range(max(top, 0), min(top + side, patch.height)):
        first = patch.image + (row * patch.width + start) * patch.channels
        peak = max(peak, _peak(first, (stop - start) * patch.channels))
    return peak


@routine
def _count_values(patch: Patch, top: int, left: int) -> int:
    """Those of a window that are not zero."""
    start, stop, count = max(left, 0), min(left + _TAPS, patch.width), 0
    for row in range(max(top, 0), min(top + _TAPS, patch.height)):
        first = patch.image + (row * patch.width + start) * patch.channels
        for index in range((stop - start) * patch.channels):
            count += min(1, _magnitude(first + index))
    return count


@emitted
def _peak(emit: Emitter, at: Int, count: Int) -> Int:
    """Of at least a vector of floats, or of none."""
    peaks, builder = Sum(emit), emit.builder
    for start in emit.loop(count, LANES):
        peaks.value = emit.larger_magnitude(
            peaks.value, emit.load(at, start.at_most(count - LANES))
        )
    peak = builder.extract_element(emit.totals([peaks.value], emit.larger_magnitude), I32(0))
    return Int(builder, builder.zext(builder.bitcast(peak, I32), I64))


@emitted
def _magnitude(emit: Emitter, at: Int) -> Int:
    bits = emit.builder.load(emit.pointer(at, 0, I32))
    return Int(emit.builder, emit.builder.zext(bits, I64)) & (2**31 - 1)
