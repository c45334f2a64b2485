"""The ring algorithm for a reduction, on the buffers of one group of devices.

In a ring of N, piece i sets out from one member and is handed on N - 1 times. Taking the pieces one
by one would be N * N small copies. But what a member hands to the next is always all the pieces
before some piece, or all those after it, so two laps of large copies move exactly the same bytes.
"""

from collections.abc import Sequence

import numpy as np

from podyard.pod._devices import Buffer, Devices


def ring_reduce(
    devices: Devices,
    terms: Sequence[Buffer],
    edges: Sequence[int],
    pieces: Sequence[Buffer],
    combine: np.ufunc,
) -> None:
    """Leave in `pieces[i]` the combination of all members' `terms[edges[i]:edges[i + 1]]`."""
    count = len(terms)
    passing = np.empty_like(terms[0])  # What is on the links. No device ever holds all of it.
    for i in range(1, count):
        passing[edges[i - 1] : edges[i]] = terms[i][edges[i - 1] : edges[i]]
        _join(devices, passing[: edges[i - 1]], terms[i][: edges[i - 1]], combine)
    passing[edges[-2] :] = terms[0][edges[-2] :]
    for i in range(count):
        end = edges[-2] if i == 0 else edges[-1]
        _join(devices, passing[edges[i] : end], terms[i][edges[i] : end], combine)
        pieces[i][...] = passing[edges[i] : edges[i + 1]]


def _join(devices: Devices, arriving: Buffer, own: Buffer, combine: np.ufunc) -> None:
    """A running result reaches a member, and goes on with that member's term in it."""
    with np.errstate(all="ignore"):
        combine(own, arriving, out=arriving)
    devices.moved(arriving.nbytes)
