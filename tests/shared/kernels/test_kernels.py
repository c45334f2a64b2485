import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

from podyard import PodyardError, kernels


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, dtype=np.float32)


def correlate(x, w, stride, padding):
    padded = np.pad(x.astype(float), [(0, 0), *((p, p) for p in padding), (0, 0)])
    windows = sliding_window_view(padded, w.shape[:2], (1, 2))[:, :: stride[0], :: stride[1]]
    return np.einsum("nhwcij,ijco->nhwo", windows, w.astype(float))


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@given(st.integers(0, 150), st.integers(0, 150), st.integers(0, 700))
def test_matmul_agrees_with_float64(m, n, k):
    a, b = normal(m, k), normal(k, n)
    np.testing.assert_allclose(kernels.matmul(a, b), a.astype(float) @ b, atol=1e-3)


@given(pairs(4, 12), pairs(1, 4), pairs(1, 70), pairs(1, 3), pairs(0, 2))
def test_conv2d_agrees_with_float64(image, window, channels, stride, padding):
    x, w = normal(2, *image, channels[0]), normal(*window, *channels)
    ours = kernels.conv2d(x, w, stride, padding)
    np.testing.assert_allclose(ours, correlate(x, w, stride, padding), atol=1e-3)


@pytest.mark.parametrize("size", [(700, 300, 500), (30, 2000, 500)])
def test_the_bits_do_not_depend_on_the_threads(size):
    m, n, k = size
    a, b = normal(m, k), normal(k, n)
    assert len({kernels.matmul(a, b, threads=count).tobytes() for count in (1, 2, 3)}) == 1


def test_a_cancelled_kernel_stops_short():
    cancel, out = kernels.Cancel(), np.full((2000, 2000), np.nan, np.float32)
    cancel.set()
    with pytest.raises(kernels.Cancelled):
        kernels.matmul(normal(2000, 50), normal(50, 2000), out=out, cancel=cancel)
    assert np.isnan(out).mean() > 0.5


def test_shapes_that_do_not_multiply_are_named():
    with pytest.raises(PodyardError, match=r"2x3.*4x5"):
        kernels.matmul(normal(2, 3), normal(4, 5))
