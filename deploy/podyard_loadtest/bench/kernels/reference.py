"""What the kernels should give, in float64 and by the plainest numpy."""

from typing import Any

import numpy as np

from podyard.base.shapes import Pair, pair


def correlate(
    x: Any, w: Any, stride: Pair = 1, padding: Pair = 0, dilation: Pair = 1, groups: int = 1
) -> Any:
    """What `conv2d` should give."""
    (down, across), gaps = pair(stride), pair(dilation)
    padded = np.pad(x.astype(np.float64), [(0, 0), *((p, p) for p in pair(padding)), (0, 0)])
    height, width = (padded.shape[1 + i] - (w.shape[i] - 1) * gaps[i] for i in (0, 1))
    total: Any = 0
    for i, j in np.ndindex(w.shape[:2]):
        seen = padded[:, i * gaps[0] :, j * gaps[1] :][:, :height:down, :width:across]
        by_group = seen.reshape(-1, groups, w.shape[2]).swapaxes(0, 1)
        total += by_group @ w[i, j].reshape(w.shape[2], groups, -1).swapaxes(0, 1)
    return total.swapaxes(0, 1).reshape(*seen.shape[:3], w.shape[3])
