"""Matrix multiplication."""

import numpy as np
from numpy.typing import ArrayLike

from podyard.kernels._arrays import FLOAT32, Floats, biases, copied, given_result, operand
from podyard.kernels._finish import check_relu, finish_in_place
from podyard.kernels._job import Cancel
from podyard.kernels._product_routes import route
from podyard.kernels._shortcuts import remember, repeat
from podyard.kernels._weights import Packed


def matmul(
    a: ArrayLike,
    b: ArrayLike | Packed,
    *,
    bias: ArrayLike | None = None,
    relu: bool = False,
    threads: int | None = None,
    out: Floats | None = None,
    cancel: Cancel | None = None,
) -> Floats:
    """`a @ b` in float32, for vectors, matrices and stacks of them, which broadcast as in numpy.

    `bias` is added to each row, and then `relu` puts zero for what is negative. By default it may
    use every core. A float32 operand is not copied if its rows or its columns are contiguous.
    """
    is_plain = bias is None and out is None and cancel is None and relu is False
    if is_plain and (product := repeat(a, b, threads)) is not None:
        return product

    packed = b if isinstance(b, Packed) else None
    left, right = operand(a, "a"), packed._plain if packed else operand(b, "b")
    way = route(left.shape, left.strides, right.shape, right.strides, packed is not None, threads)
    check_relu(relu)
    if bias is not None:
        bias = biases(bias, right.shape[-1] if right.ndim > 1 else 1, "column of the result")
    product = way.new_result() if out is None else given_result(out, way.shape, left, right, bias)

    if way.copy_a or way.copy_b:
        a = copied(left, summed=-1) if way.copy_a else left
        b = copied(right, summed=-2) if way.copy_b else b
        return matmul(a, b, bias=bias, relu=relu, threads=threads, out=product, cancel=cancel)
    if not way.job:
        product.fill(0)
    elif way.turned:
        turned = np.empty(way.turned, FLOAT32)
        way.job.run(right, left, turned, cancel=cancel)
        results = turned.swapaxes(1, 2)
        np.copyto(product.reshape(results.shape), results)
    elif way.flipped:
        way.job.run(right, left, product, cancel=cancel)
    else:
        weights = packed._in_form(way.form) if packed and way.form else right
        way.job.run(left, weights, product, bias, relu, cancel)
    if (way.flipped or not way.job) and (bias is not None or relu):
        finish_in_place(product, bias, relu)
    if is_plain and left is a and right is b:
        remember(left, right, threads, way)
    return product
