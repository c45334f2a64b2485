"""How the dimensions of a product of stacks come from its operands. It needs no numpy."""

import math
from typing import NamedTuple

from podyard.base.shapes import Shape, matmul_shape


class Dimensions(NamedTuple):
    """Any `a @ b` as a number of *items*, each a product of *rows* by *columns*.

    A dimension of the result counts items if both operands have it, rows if `b` is broadcast along
    it, and columns if `a` is. So a stack by one matrix is a single tall product.
    """

    result: Shape
    in_a: dict[int, int]
    """For each dimension of the result along which `a` varies, that dimension of `a`."""
    in_b: dict[int, int]
    inner_a: int
    """The dimension of `a` that is summed over."""
    inner_b: int

    @classmethod
    def of(cls, a: Shape, b: Shape) -> "Dimensions":
        result = matmul_shape(a, b)
        depth = max(len(a[:-2]), len(b[:-2]))
        in_a, in_b = _stack(a[:-2], result[:depth]), _stack(b[:-2], result[:depth])
        if len(a) > 1:
            in_a[depth] = len(a) - 2
        if len(b) > 1:
            in_b[len(result) - 1] = len(b) - 1
        return cls(result, in_a, in_b, inner_a=len(a) - 1, inner_b=max(0, len(b) - 2))

    @property
    def items(self) -> list[int]:
        return [dim for dim in self.in_a if dim in self.in_b]

    @property
    def rows(self) -> list[int]:
        return [dim for dim in self.in_a if dim not in self.in_b]

    @property
    def columns(self) -> list[int]:
        return [dim for dim in self.in_b if dim not in self.in_a]

    def counts(self, shape: Shape) -> tuple[int, int, int]:
        """The items, rows and columns in the result, or in a block of it, of this shape."""
        items, rows, columns = (
            math.prod(shape[dim] for dim in dims) for dims in (self.items, self.rows, self.columns)
        )
        return items, rows, columns

    def orders(self) -> tuple[list[int], list[int], list[int]]:
        """The transposes after which `a` can be reshaped to items x rows x inner, `b` to items x
        inner x columns, and the result to items x rows x columns."""
        a = [*(self.in_a[dim] for dim in self.items + self.rows), self.inner_a]
        b = [self.in_b[dim] for dim in self.items]
        b += [self.inner_b, *(self.in_b[dim] for dim in self.columns)]
        return _with_broadcast(a), _with_broadcast(b), self.items + self.rows + self.columns


def _stack(own: Shape, whole: Shape) -> dict[int, int]:
    missing = len(whole) - len(own)
    return {missing + dim: dim for dim, size in enumerate(own) if size == whole[missing + dim]}


def _with_broadcast(order: list[int]) -> list[int]:
    """The dimensions that are left out have a size of 1, so they may stand anywhere."""
    return [dim for dim in range(max(order)) if dim not in order] + order
