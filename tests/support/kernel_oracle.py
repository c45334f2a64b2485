"""Operands for the kernels, and their answers in float64 by the plainest numpy."""

import ctypes
import mmap

import numpy as np

from podyard.shapes import pair


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, dtype=np.float32)


def correlate(x, w, stride=1, padding=0, dilation=1, groups=1):
    (down, across), gaps = pair(stride), pair(dilation)
    padded = np.pad(x.astype(float), [(0, 0), *((p, p) for p in pair(padding)), (0, 0)])
    height, width = (padded.shape[1 + i] - (w.shape[i] - 1) * gaps[i] for i in (0, 1))
    total = 0
    for i, j in np.ndindex(w.shape[:2]):
        seen = padded[:, i * gaps[0] :, j * gaps[1] :][:, :height:down, :width:across]
        by_group = seen.reshape(-1, groups, w.shape[2]).swapaxes(0, 1)
        with np.errstate(invalid="ignore"):
            total = total + by_group @ w[i, j].reshape(w.shape[2], groups, -1).swapaxes(0, 1)
    return total.swapaxes(0, 1).reshape(*seen.shape[:3], w.shape[3])


def assert_agrees(found, exact, scale, tolerance=1e-6):
    """Within `tolerance` of `scale`, and with the same NaNs and infinities in the same places."""
    assert (found.shape, found.dtype) == (exact.shape, np.float32)
    finite = np.isfinite(exact)
    np.testing.assert_array_equal(found[~finite], exact[~finite])
    with np.errstate(invalid="ignore"):
        assert (np.abs(found - exact) <= tolerance * scale)[finite].all()


def fenced(array, at_end):
    """A copy that ends, or starts, at a page which it is a segmentation fault to touch."""
    page = mmap.PAGESIZE
    inside = -(-array.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, inside + 2 * page), np.uint8)
    for fence in (0, page + inside):
        assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + fence), page, 0)
    start = page + (inside - array.nbytes) * at_end
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy
