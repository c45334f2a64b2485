"""float32 matmul and conv2d on numpy arrays, compiled by numba around one register tile.

There is no BLAS inside. Calls release the GIL, and give the same bits at any number of threads.
"""

from podyard.kernels._compile import warm_up
from podyard.kernels._conv import conv2d
from podyard.kernels._job import Cancel, Cancelled
from podyard.kernels._matmul import matmul
from podyard.kernels._weights import Packed, pack

__all__ = ["Cancel", "Cancelled", "Packed", "conv2d", "matmul", "pack", "warm_up"]
