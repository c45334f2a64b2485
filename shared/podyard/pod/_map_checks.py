"""Whether the shards that a mapped function is given on each device belong together."""

from collections.abc import Iterator, Sequence
from itertools import combinations, product

from podyard.base.shapes import refuse
from podyard.hardware.plans import Split
from podyard.pod._base_array import BaseArray

_Dimensions = list[tuple[int, int]]
"""Pairs of a dimension of one array and a dimension of another."""


def check_terms(arrays: Sequence[BaseArray], linear: bool) -> None:
    """Only a linear function of a sum is the sum of that function of its terms."""
    if not (unreduced := [array for array in arrays if array.unreduced]):
        return
    first = unreduced[0]
    if not linear:
        raise refuse(
            f"Each device holds only its own term of {first}, so a bias or an activation would "
            "be applied to every term. Combine them first, with all_reduce or reduce_scatter. "
            "If the function is linear, as adding or scaling terms is, pass linear=True."
        )
    for array in arrays:
        is_split_by_terms = set(array.layout.axes) & set(first.unreduced)
        if is_split_by_terms or (array.unreduced and set(array.unreduced) != set(first.unreduced)):
            raise refuse(
                f"The terms of {first} do not pair up with the shards of {array}. "
                "Combine them first, with all_reduce or reduce_scatter."
            )


def check_alignment(arrays: Sequence[BaseArray], out: Split, is_elementwise: bool) -> None:
    """Dimensions that correspond must be cut alike, or a device would pair the wrong elements."""
    for a, b in combinations(arrays, 2):
        readings = [
            all(_are_cut_alike(a, i, b, j) or _are_crossed(a, i, b, j, out) for i, j in dimensions)
            for dimensions in _correspondences(a, b, is_elementwise)
        ]
        if (readings and not any(readings)) or not _use_axes_alike(a, b):
            raise refuse(
                f"{a} and {b} are sharded differently, so a device's shards of them do not hold "
                "the same elements. Give them the same sharding first, with pod.reshard."
            )


def _correspondences(a: BaseArray, b: BaseArray, is_elementwise: bool) -> Iterator[_Dimensions]:
    """Where the shapes allow it: from the end, as numpy broadcasts a bias, and from the start, as
    a batch goes with its labels."""
    common = min(a.ndim, b.ndim)
    from_the_end = [(a.ndim - back, b.ndim - back) for back in range(1, common + 1)]
    from_the_start = [(dim, dim) for dim in range(common)]
    for dimensions in [from_the_end] if is_elementwise else [from_the_end, from_the_start]:
        compared = [(i, j) for i, j in dimensions if 1 not in (a.shape[i], b.shape[j])]
        if all(a.shape[i] == b.shape[j] for i, j in compared):
            yield compared


def _are_cut_alike(a: BaseArray, i: int, b: BaseArray, j: int) -> bool:
    """A whole dimension beside a split one may be a table to look up in. If the function is
    elementwise then numpy objects, unless it can broadcast every piece."""
    of_a, of_b = ([box[dim] for box in x.layout.boxes] for x, dim in ((a, i), (b, j)))
    if of_a == of_b:
        return True
    if _axes(a, i) and _axes(b, j):
        return False
    return any(len(piece) != 1 for piece in (of_a if _axes(a, i) else of_b))


def _are_crossed(a: BaseArray, i: int, b: BaseArray, j: int, out: Split) -> bool:
    """Whether each has a dimension of the result to itself, as in a table of all pairs."""
    one, other = a.layout.split[i], b.layout.split[j]
    return bool(one and other) and one != other and one in out and other in out


def _use_axes_alike(a: BaseArray, b: BaseArray) -> bool:
    for i, j in product(range(a.ndim), range(b.ndim)):
        one, other = _axes(a, i), _axes(b, j)
        if one != other and set(one) & set(other):
            return False
    return True


def _axes(x: BaseArray, dim: int) -> tuple[str, ...]:
    """Those that really cut it."""
    return tuple(axis for axis in x.layout.split[dim] if x.mesh.grid.sizes[axis] > 1)
