"""Compiling ahead of the first real call."""

import numpy as np

from podyard.kernels._conv import conv2d
from podyard.kernels._matmul import matmul


def warm_up() -> None:
    """Compile every path, or load it from the cache, so that no later call pays for it."""
    matmul(np.ones((2, 2)), np.ones((2, 2)))
    conv2d(np.ones((1, 2, 2, 1)), np.ones((1, 1, 1, 1)))
