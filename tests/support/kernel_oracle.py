"""Operands for the kernels, and what it means for their answers to be right."""

import ctypes
import mmap

import numpy as np


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, dtype=np.float32)


def assert_agrees(found, exact, scale, tolerance=1e-6):
    """Within `tolerance` of `scale`, and with the same NaNs and infinities in the same places."""
    assert (found.shape, found.dtype) == (exact.shape, np.float32)
    finite = np.isfinite(exact)
    np.testing.assert_array_equal(found[~finite], exact[~finite])
    with np.errstate(invalid="ignore"):
        assert (np.abs(found - exact) <= tolerance * scale)[finite].all()


def finished(plain, bias, relu):
    """A fused bias and activation give the same bits as these passes."""
    biased = plain if bias is None else plain + bias
    return np.maximum(biased, 0) if relu else biased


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
