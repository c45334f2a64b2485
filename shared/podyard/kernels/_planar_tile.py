"""The register tile of the planar path: a few filters by a few vectors of pixels."""

from podyard.kernels._compile import emitted
from podyard.kernels._finish import Finish, rectify
from podyard.kernels._ir import Emitter, Int, Sum
from podyard.kernels._target import LANES
from podyard.kernels._tile import Matrix, Windows

VECTORS = {1: 8, 2: 5, 3: 4, 4: 3, 5: 2, 6: 2}
"""The vectors of pixels in a tile, by its filters. Each tile fits in sixteen registers."""


@emitted
def filter_planes(
    emit: Emitter,
    x: Windows,
    w: Matrix,
    y: Matrix,
    filters: Int,
    outputs: Int,
    accumulate: Int,
    finish: Finish,
) -> None:
    """Write, or add to, `outputs` floats of the planes of a few `filters`.

    Both sides' planes are used to a whole tile.
    """
    for count, vectors in VECTORS.items():
        with emit.when(filters.equals(count)):
            for start in emit.loop(outputs, vectors * LANES):
                sums = _add_up(emit, x._replace(at=x.at + start), w, count, vectors)
                cells = [
                    (total, y.at + start + i * y.stride, j * LANES)
                    for i, row in enumerate(sums)
                    for j, total in enumerate(row)
                ]
                with emit.when(accumulate >= 1):
                    for total, *place in cells:
                        total.add(emit.load(*place))
                with emit.when(finish.bias >= 1):
                    for i, row in enumerate(sums):
                        bias = emit.broadcast(finish.bias, i)
                        for total in row:
                            total.add(bias)
                rectify(emit, finish, [total for total, _, _ in cells])
                for total, *place in cells:
                    emit.store(total.value, *place)


def _add_up(emit: Emitter, x: Windows, w: Matrix, filters: int, vectors: int) -> list[list[Sum]]:
    """Whichever are fewer, the weights or the pixels, are held while the others pass."""
    sums = [[Sum(emit) for _ in range(vectors)] for _ in range(filters)]
    for step in emit.loop(x.depth):
        source, row = x.at + emit.word(x.offsets, step), w.at + step * w.stride
        if filters <= vectors:
            weights = [emit.broadcast(row, i) for i in range(filters)]
            for j in range(vectors):
                pixels = emit.load(source, j * LANES)
                for i in range(filters):
                    sums[i][j].add_product(weights[i], pixels)
        else:
            runs = [emit.load(source, j * LANES) for j in range(vectors)]
            for i in range(filters):
                weight = emit.broadcast(row, i)
                for j in range(vectors):
                    sums[i][j].add_product(weight, runs[j])
    return sums
