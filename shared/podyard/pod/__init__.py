"""A slice of a pod, or a gang of GPUs, as one computer: sharded arrays on a mesh of devices.

The arithmetic and the copies between devices are real, but devices that hold the same block share
one buffer. Times are modelled.
"""

from podyard.pod._collectives import all_gather, all_reduce, all_to_all, reduce_scatter, reshard
from podyard.pod._devices import OutOfMemory, Report
from podyard.pod._map import map
from podyard.pod._mesh import Mesh, Sharded, mesh
from podyard.pod._products import conv2d, matmul

__all__ = [
    "Mesh",
    "OutOfMemory",
    "Report",
    "Sharded",
    "all_gather",
    "all_reduce",
    "all_to_all",
    "conv2d",
    "map",
    "matmul",
    "mesh",
    "reduce_scatter",
    "reshard",
]
