"""float32 matmul and conv2d on numpy arrays, compiled by numba around one register tile.

There is no BLAS inside. Calls release the GIL, and give the same bits at any number of threads.
"""

from podyard.kernels._compile import warm_up
from podyard.kernels._conv import conv2d
from podyard.kernels._matmul import matmul
from podyard.kernels._threads import Cancel, Cancelled

__all__ = ["Cancel", "Cancelled", "conv2d", "matmul", "warm_up"]
