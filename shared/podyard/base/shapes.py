"""The shapes that the kernels take and give. It needs no numpy, so intake can ask it too."""

import reprlib
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from operator import index

from podyard.base.errors import Code, PodyardError

Shape = tuple[int, ...]
Pair = int | Sequence[int]


class ShapeError(PodyardError, ValueError):
    """Also a ValueError, which is what numpy raises for the same mistakes."""


def refuse(message: str) -> ShapeError:
    return ShapeError(Code.BAD_SHAPE, message)


def spell(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape)) or "a scalar"


def pair(value: Pair, name: str = "A size") -> tuple[int, int]:
    """Height and width, from one number for both or a pair."""
    if type(value) is int:
        return value, value
    try:
        height, width = value if isinstance(value, Iterable) else (value, value)
        return index(height), index(width)
    except (TypeError, ValueError):
        given = f"an array of {spell(shape)}" if (shape := getattr(value, "shape", ())) else None
        raise refuse(
            f"{name} must be a whole number, or two for a height and a width, "
            f"not {given or reprlib.repr(value)}."
        ) from None


def matmul_shape(a: Shape, b: Shape) -> Shape:
    """The shape of `a @ b`. Each is a vector, a matrix, or a stack that broadcasts as in numpy."""
    for name, shape in (("a", a), ("b", b)):
        if not shape:
            raise refuse(f"matmul takes vectors, matrices and stacks, but {name} is a scalar.")
    cannot = f"Cannot multiply {spell(a)} by {spell(b)}"
    rows, *columns = b[-2:]
    if a[-1] != rows:
        raise refuse(f"{cannot}: a has {a[-1]} columns and b has {rows} rows.")
    stack: list[int] = []
    for in_a, in_b in zip_longest(reversed(a[:-2]), reversed(b[:-2]), fillvalue=1):
        if in_a != in_b and 1 not in (in_a, in_b):
            raise refuse(
                f"{cannot}: stacks of {spell(a[:-2])} and {spell(b[:-2])} do not broadcast, "
                f"as {in_a} and {in_b} differ and neither is 1."
            )
        stack.insert(0, in_b if in_a == 1 else in_a)
    return (*stack, *a[-2:-1], *columns)


def conv2d_shape(
    x: Shape, w: Shape, stride: Pair, padding: Pair, dilation: Pair = 1, groups: int = 1
) -> Shape:
    """The NHWC shape that an NHWC input and HWIO weights give. I is one group's channels."""
    for name, shape in (("x", x), ("w", w)):
        if len(shape) != 4:
            raise refuse(f"conv2d takes arrays of 4 dimensions, but {name} is {spell(shape)}.")
    if min(pair(stride, "stride")) < 1 or min(pair(padding, "padding")) < 0:
        raise refuse(f"The stride ({stride}) must be 1 or more, the padding ({padding}) 0 or more.")
    if min(pair(dilation, "dilation")) < 1 or groups < 1:
        raise refuse(f"The dilation ({dilation}) and the groups ({groups}) must be 1 or more.")
    if max(*pair(stride), *pair(padding), *pair(dilation)) >= 2**31:
        raise refuse("A stride, a padding or a dilation must be under 2**31.")
    if x[3] != w[2] * groups:
        takes = f"{w[2]} in each of {groups} groups" if groups > 1 else w[2]
        fitting = x[3] // w[2] if w[2] and x[3] % w[2] == 0 else 0
        hint = f" With groups={fitting} they would fit." if fitting and not w[3] % fitting else ""
        raise refuse(
            f"x has {x[3]} channels, but w takes {takes}.{hint} Check the layout: x is NHWC and w "
            "is HWIO. Only a job whose layout is nchw takes NCHW and OIHW."
        )
    if w[3] % groups:
        raise refuse(f"w has {w[3]} filters, which do not divide into {groups} groups.")
    padded = [size + 2 * pad for size, pad in zip(x[1:3], pair(padding), strict=True)]
    span = [(taps - 1) * gap + 1 for taps, gap in zip(w[:2], pair(dilation), strict=True)]
    if not (0 < span[0] <= padded[0] and 0 < span[1] <= padded[1]):
        dilated = f", dilated to {spell(span)}," if min(w[:2]) and span != list(w[:2]) else ""
        raise refuse(
            f"A {spell(w[:2])} filter{dilated} does not fit the padded {spell(padded)} image."
        )
    height, width = ((padded[axis] - span[axis]) // pair(stride)[axis] + 1 for axis in (0, 1))
    return x[0], height, width, w[3]


def nested_shape(values: object) -> Shape:
    """The shape of lists of numbers nested to any one depth."""
    shape: list[int] = []
    level = [values]
    while level and all(isinstance(item, list) for item in level):
        rows: list[list[object]] = level  # type: ignore[assignment]
        lengths = {len(row) for row in rows}
        if len(lengths) > 1:
            raise PodyardError(
                Code.BAD_ARRAY,
                f"Rows must be of one length, not {min(lengths)} and {max(lengths)}.",
            )
        shape.append(lengths.pop())
        level = [item for row in rows for item in row]
    for item in level:
        if not isinstance(item, int | float) or abs(item) > 1e308:
            raise PodyardError(Code.BAD_ARRAY, f"Values must be numbers, not {item!r:.40}.")
    return tuple(shape)
