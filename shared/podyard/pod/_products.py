"""matmul and conv2d for any sharding: move what must move, then run the core on each device."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from podyard import kernels
from podyard.base.shapes import Pair, Shape, conv2d_shape, pair
from podyard.base.stacks import Dimensions
from podyard.hardware.model import halo_time, product_time
from podyard.hardware.plans import Split
from podyard.pod._base_array import Array, BaseArray, mesh_of
from podyard.pod._base_mesh import BaseMesh
from podyard.pod._blocks import Operand, compute
from podyard.pod._collectives import arrange
from podyard.pod._devices import Buffer
from podyard.pod._dtypes import rate
from podyard.pod._exchange import fetch
from podyard.pod._layout import Axes, Layout, without
from podyard.pod._totals import replicate_total, scatter_total

_FLOAT32 = np.dtype(np.float32)


def matmul(a: Array, b: Array, *, out: Sequence[Axes] | None = None, reduce: bool = True) -> Array:
    """`a @ b` in float32, for vectors, matrices and stacks of them, broadcast as in numpy.

    Rows stay split as in `a` and columns as in `b`. If both would use one axis, the smaller operand
    is gathered. An axis that splits the inner dimension of both leaves a term on each device, and
    these are summed unless `reduce` is false; one that splits it in only one is gathered. `out`
    asks for another sharding of the result.
    """
    mesh = _mesh_of_operands(a, b)
    dims = Dimensions.of(a.shape, b.shape)
    wanted = None if out is None else mesh.grid.split(dims.result, out)
    split = _result_split(dims, a, b)
    summable = b.layout.split[dims.inner_b]
    inner = tuple(axis for axis in a.layout.split[dims.inner_a] if axis in summable)
    a, b = (
        arrange(a, _operand_split(a, dims.in_a, split, dims.inner_a, inner)),
        arrange(b, _operand_split(b, dims.in_b, split, dims.inner_b, inner)),
    )

    layout = Layout.even(mesh.grid, dims.result, split)
    summed, unreduced = (inner, ()) if reduce else ((), inner)
    results = mesh.allocate(layout, _FLOAT32, unreduced)
    multiply = partial(kernels.matmul, threads=mesh.threads, cancel=mesh.cancel)
    rows_dim = -2 if b.ndim > 1 else -1
    left = Operand(a.shards, a.layout.axes, dims.inner_a, outer=-2, outer_of_result=rows_dim)
    right = Operand(b.shards, b.layout.axes, dims.inner_b, outer=-1, outer_of_result=-1)
    compute(mesh, multiply, left, right, results, summed)
    items, m, n = dims.counts(results[0].shape)  # The first device has the largest shards.
    k, dtype = a.shards[0].shape[-1], rate(a.dtype, b.dtype)
    mesh.devices.computed(lambda spec: product_time(spec, m, n, k, dtype, items))
    return _finish(a.with_buffers(layout, results, inner), wanted, reduce)


def conv2d(
    x: Array,
    w: Array,
    stride: Pair = 1,
    padding: Pair = 0,
    *,
    dilation: Pair = 1,
    groups: int = 1,
    winograd: bool = True,
    out: Sequence[Axes] | None = None,
    reduce: bool = True,
) -> Array:
    """`kernels.conv2d` of NHWC images and HWIO filters, sharded by the rules of `matmul`.

    Where images are split by height or width, each device fetches only the border that its windows
    reach into. Groups stay split if the axes that split the filters divide them evenly.
    """
    mesh = _mesh_of_operands(x, w)
    shape = conv2d_shape(x.shape, w.shape, stride, padding, dilation, groups)
    wanted = None if out is None else mesh.grid.split(shape, out)
    pixels = x.layout.split[:3]
    (filters,) = without(w.layout.split[3:], *pixels)
    if groups == 1:
        channels = inner = tuple(axis for axis in x.layout.split[3] if axis in w.layout.split[2])
    else:
        channels = filters = () if groups % mesh.grid.ways(filters) else filters
        inner, groups = (), groups // mesh.grid.ways(filters)
    x, w = arrange(x, (*pixels, channels)), arrange(w, ((), (), inner, filters))

    layout = Layout.even(mesh.grid, shape, (*pixels, filters))
    images: Sequence[Buffer] = x.shards
    own_padding = list(pair(padding))
    if cut := [dim for dim in (1, 2) if mesh.grid.ways(pixels[dim]) > 1]:
        windows = {}
        for dim in cut:
            span = (w.shape[dim - 1] - 1) * pair(dilation)[dim - 1] + 1
            windows[dim] = pair(stride)[dim - 1], span, own_padding[dim - 1]
            own_padding[dim - 1] = 0
        images = _with_borders(x, layout, windows)

    summed, unreduced = (inner, ()) if reduce else ((), inner)
    results = mesh.allocate(layout, _FLOAT32, unreduced)
    convolve = partial(
        kernels.conv2d,
        stride=stride,
        padding=own_padding,
        dilation=dilation,
        groups=groups,
        winograd=winograd,
        threads=mesh.threads,
        cancel=mesh.cancel,
    )
    left = Operand(images, x.layout.axes, inner=3, outer=0, outer_of_result=0)
    right = Operand(w.shards, w.layout.axes, inner=2, outer=3, outer_of_result=3)
    compute(mesh, convolve, left, right, results, summed)
    largest: Shape = results[0].shape
    size = math.prod(largest[:3]), largest[3] // groups, math.prod(w.shards[0].shape[:3])
    read, dtype = images[0].size + w.shards[0].size, rate(x.dtype, w.dtype)
    mesh.devices.computed(lambda spec: product_time(spec, *size, dtype, groups, read))
    return _finish(x.with_buffers(layout, results, inner), wanted, reduce)


def _result_split(dims: Dimensions, a: BaseArray, b: BaseArray) -> Split:
    """An axis splits one dimension at most. Items choose first, and then the larger operand."""
    of_a = {dim: a.layout.split[own] for dim, own in dims.in_a.items()}
    of_b = {dim: b.layout.split[own] for dim, own in dims.in_b.items()}
    rows, columns = (dims.rows, of_a), (dims.columns, of_b)
    by_size = (rows, columns) if math.prod(a.shape) >= math.prod(b.shape) else (columns, rows)
    split: list[tuple[str, ...]] = [()] * len(dims.result)
    for dimensions, offered in ((dims.items, of_a), (dims.items, of_b), *by_size):
        for dim in dimensions:
            if not split[dim]:
                (split[dim],) = without((offered[dim],), *split)
    return tuple(split)


def _operand_split(
    x: BaseArray, own: dict[int, int], result: Split, inner_dim: int, inner: tuple[str, ...]
) -> Split:
    """As the result is split. Where it is broadcast, every device needs its one matrix."""
    axes = {own[dim]: result[dim] for dim in own} | {inner_dim: inner}
    return tuple(axes.get(dim, ()) for dim in range(x.ndim))


def _with_borders(
    x: BaseArray, result: Layout, windows: dict[int, tuple[int, int, int]]
) -> Sequence[Buffer]:
    """For each device, all the pixels that its part of the result reads, with zeros as padding."""
    mesh, boxes = x.mesh, []
    for held, made in zip(x.layout.boxes, result.boxes, strict=True):
        box = list(held)
        for dim, (stride, span, padding) in windows.items():
            start, count = made[dim].start * stride - padding, len(made[dim])
            box[dim] = range(start, start + (count - 1) * stride + span if count else start)
        boxes.append(tuple(box))
    buffers = mesh.allocate(x.layout, x.dtype, boxes=boxes)
    for device, buffer in enumerate(buffers):
        if buffers.is_first(device):
            buffer.fill(0)
    crossed, received = fetch(x, boxes, buffers)
    if crossed:
        route = mesh.route(crossed)
        mesh.devices.communicated("halo", lambda spec: halo_time(spec, received, route))
    return buffers


def _finish(terms: Array, wanted: Split | None, reduce: bool) -> Array:
    """Hand out the sums, and scatter rather than replicate where the wanted sharding allows."""
    if reduce:
        for dim, axes in enumerate(wanted or ()):
            if scattered := tuple(axis for axis in axes if axis in terms.unreduced):
                terms = scatter_total(terms, scattered, dim)
        if terms.unreduced:
            terms = replicate_total(terms)
    return terms if wanted is None else arrange(terms, wanted)


def _mesh_of_operands(*operands: BaseArray) -> BaseMesh:
    mesh = mesh_of(*operands)
    for operand in operands:
        operand.require_reduced("A product")
        if operand.dtype.kind == "c":
            raise TypeError(f"A product takes real numbers, not {operand}.")
    return mesh
