"""Packed weights as an object. The other files check what is computed with them."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from kernel_oracle import normal
from podyard import PodyardError, kernels
from podyard_loadtest.bench.kernels.reference import correlate


def test_changing_the_array_afterwards_changes_nothing():
    a, w = normal(50, 40), normal(40, 70)
    packed, expected = kernels.pack(w), a @ w
    w.fill(np.nan)
    np.testing.assert_allclose(kernels.matmul(a, packed), expected, atol=1e-4)
    with pytest.raises(ValueError, match="read-only"):
        np.asarray(packed)[0] = 0


def test_weights_are_laid_out_once_whatever_the_batch_and_the_threads():
    packed = kernels.pack(normal(3, 3, 64, 96))
    sizes = [packed.nbytes]
    for stride in (1, 2):
        for batch, side, threads in ((1, 20, 1), (3, 20, 2), (1, 41, 3)):
            kernels.conv2d(normal(batch, side, side, 64), packed, stride, threads=threads)
            sizes.append(packed.nbytes)
    assert sizes[0] < sizes[1] == sizes[2] == sizes[3] < sizes[4] == sizes[5] == sizes[6]


def test_tiny_matrices_are_not_padded_to_many_times_their_size():
    packed = kernels.pack(w := normal(1000, 2, 2))
    np.testing.assert_allclose(kernels.matmul(a := normal(1000, 8, 2), packed), a @ w, atol=1e-5)
    assert packed.nbytes == w.nbytes


def test_one_packing_serves_every_kind_of_call_from_many_threads_at_once():
    w = normal(3, 3, 32, 64)
    packed, x, wide = kernels.pack(w), normal(1, 20, 20, 32), normal(1, 20, 20, 64)
    calls = [
        (lambda: kernels.conv2d(x, packed), correlate(x, w)),
        (lambda: kernels.conv2d(x, packed, 2), correlate(x, w, 2)),
        (lambda: kernels.conv2d(wide, packed, groups=2), correlate(wide, w, groups=2)),
        (lambda: kernels.matmul(x[0, 0], packed), x[0, 0] @ w),
        (lambda: kernels.matmul(packed, w[0, 0].T), w @ w[0, 0].T),
    ]
    with ThreadPoolExecutor(4) as pool:
        started = [(pool.submit(call), exact) for call, exact in calls for _ in range(4)]
    for future, exact in started:
        np.testing.assert_allclose(future.result(), exact, atol=1e-3)


def test_it_travels_as_its_plain_weights():
    a, packed = normal(50, 400), kernels.pack(normal(400, 70))
    expected = kernels.matmul(a, packed)
    sent = pickle.dumps(packed)
    assert len(sent) < 400 * 70 * 4 + 1000 < packed.nbytes
    np.testing.assert_array_equal(kernels.matmul(a, pickle.loads(sent)), expected)
    assert kernels.pack(packed) is packed
    assert (repr(packed), packed.shape) == ("Packed(400x70)", (400, 70))


def test_mistakes_are_named():
    with pytest.raises(TypeError, match="weights has dtype complex"):
        kernels.pack(normal(3, 3) * 1j)
    with pytest.raises(PodyardError, match="a has 3 columns and b has 4 rows"):
        kernels.matmul(normal(2, 3), kernels.pack(normal(4, 5)))
    with pytest.raises(PodyardError, match="4 dimensions, but w is 4x5"):
        kernels.conv2d(normal(1, 5, 5, 4), kernels.pack(normal(4, 5)))
