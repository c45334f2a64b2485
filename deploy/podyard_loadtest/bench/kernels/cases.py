"""The problems that the kernel benchmark can time, and lists of them in CSV files."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, TypeVar

from podyard.base.errors import Code, PodyardError
from podyard.base.shapes import Shape, ShapeError, conv2d_shape, spell
from podyard_replay.tables import Layout, Table, find_table, read_text

_Axes = str | tuple[str, ...] | None


@dataclass(frozen=True)
class MatmulCase:
    m: int
    n: int
    k: int
    a_t: int = 0
    """1 if A is stored transposed."""
    b_t: int = 0
    batch: int = 1
    """Above 1, both operands are stacks of this many matrices."""

    @property
    def is_stack(self) -> bool:
        return self.batch > 1

    def __str__(self) -> str:
        count = f"{self.batch} of " if self.is_stack else ""
        transposed = " At" * bool(self.a_t) + " Bt" * bool(self.b_t)
        return f"{count}{self.m}x{self.n}x{self.k}{transposed}"


@dataclass(frozen=True)
class ConvCase:
    """Named as in DeepBench: `n` images of `h` x `w` x `c`, and `k` filters."""

    w: int
    h: int
    c: int
    n: int
    k: int
    filter_w: int
    filter_h: int
    pad_w: int = 0
    pad_h: int = 0
    stride_w: int = 1
    stride_h: int = 1
    dilation_w: int = 1
    dilation_h: int = 1
    groups: int = 1

    def __post_init__(self) -> None:
        conv2d_shape(*self.shapes, **self.options)

    @property
    def shapes(self) -> tuple[Shape, Shape]:
        """Of the NHWC images and the HWIO filters."""
        filters = self.filter_h, self.filter_w, self.c // self.groups, self.k
        return (self.n, self.h, self.w, self.c), filters

    @property
    def options(self) -> dict[str, Any]:
        """Named as both `kernels.conv2d` and PyTorch name them."""
        return {
            "stride": (self.stride_h, self.stride_w),
            "padding": (self.pad_h, self.pad_w),
            "dilation": (self.dilation_h, self.dilation_w),
            "groups": self.groups,
        }

    @property
    def is_plain_3x3(self) -> bool:
        steps = self.stride_h, self.stride_w, self.dilation_h, self.dilation_w, self.groups
        return self.filter_h == self.filter_w == 3 and max(steps) == 1

    def __str__(self) -> str:
        notes = {
            "/": (self.stride_h, self.stride_w),
            "dilation ": (self.dilation_h, self.dilation_w),
            "groups ": (self.groups,),
        }
        return (
            f"{spell(self.shapes[0])} * {spell((self.filter_h, self.filter_w, self.k))}"
            + "".join(
                f" {mark}{spell(list(dict.fromkeys(sizes)))}"
                for mark, sizes in notes.items()
                if max(sizes) > 1
            )
        )


@dataclass(frozen=True)
class Sharding:
    """The mesh's axes, `x` and `y`, that split the rows and the columns of each operand."""

    name: str
    a: tuple[_Axes, _Axes]
    b: tuple[_Axes, _Axes]


@dataclass(frozen=True)
class ShardedCase:
    """A product of two square matrices, on a mesh of `x` by `y` devices."""

    size: int
    gpu: str
    x: int
    y: int
    sharding: Sharding

    def __str__(self) -> str:
        return f"{spell([self.size] * 3)} on {self.x}x{self.y}, {self.sharding.name}"


@dataclass(frozen=True)
class NetworkCase:
    """ResNet-18 on one square image."""

    size: int

    def __str__(self) -> str:
        return f"ResNet-18 1x{self.size}x{self.size}x3"


Case = MatmulCase | ConvCase | ShardedCase | NetworkCase

_Listed = TypeVar("_Listed", MatmulCase, ConvCase)
_MAY_BE_ZERO = {"a_t", "b_t", "pad_w", "pad_h"}


def read_cases(path: Path, kind: type[_Listed]) -> list[_Listed]:
    """The rows under the first line that names `kind`'s columns. Other columns are passed over."""
    known = [field.name for field in fields(kind)]
    optional = tuple(name for name in known if hasattr(kind, name))
    layout = Layout("a list of shapes", tuple(n for n in known if n not in optional), optional)
    _, table = find_table(read_text(path), str(path), [layout])
    if table.misfits:
        raise table.refuse(*table.misfits[0])
    if not table.rows:
        raise PodyardError(Code.BAD_FILE, f"{path} has no rows under its header.")
    columns = {name: _sizes(table, name) for name in known if name in table}
    cases = []
    for line, *sizes in zip(table.lines, *columns.values(), strict=True):
        try:
            cases.append(kind(**dict(zip(columns, sizes, strict=True))))
        except ShapeError as error:
            raise table.refuse(line, str(error)) from None
    return cases


def _sizes(table: Table, name: str) -> Iterator[int]:
    least = 0 if name in _MAY_BE_ZERO else 1
    for line, text, size in zip(table.lines, table.texts(name), table.numbers(name), strict=True):
        if not (isinstance(size, float) and size.is_integer() and least <= size < 10**9):
            raise table.refuse(
                line, f"{name} is {text!r}, not a whole number from {least} to 999,999,999."
            )
        yield int(size)
