"""The problems that the kernel benchmark runs: our own few, or those in a CSV file."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TypeVar

from podyard.errors import Code, PodyardError
from podyard_loadtest.tables import Layout, Table, find_table, read_text


@dataclass(frozen=True)
class MatmulCase:
    m: int
    n: int
    k: int
    a_t: int = 0
    """1 if A is stored transposed."""
    b_t: int = 0

    def __str__(self) -> str:
        return f"{self.m}x{self.n}x{self.k}{' At' * self.a_t}{' Bt' * self.b_t}"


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

    def __str__(self) -> str:
        stride = f" /{self.stride_h}" if self.stride_h > 1 else ""
        images = f"{self.n}x{self.h}x{self.w}x{self.c}"
        return f"{images} * {self.filter_h}x{self.filter_w}x{self.k}{stride}"


MATMULS = [MatmulCase(size, size, size) for size in (256, 1024, 2048)]
CONVS = [
    ConvCase(128, 128, 3, 2, 32, 5, 5, 2, 2, 2, 2),
    ConvCase(32, 32, 96, 4, 96, 3, 3, 1, 1),
    ConvCase(16, 16, 384, 4, 192, 1, 1),
]

_Case = TypeVar("_Case", MatmulCase, ConvCase)
_MAY_BE_ZERO = {"a_t", "b_t", "pad_w", "pad_h"}


def read_cases(path: Path, kind: type[_Case]) -> list[_Case]:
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
    rows = zip(*columns.values(), strict=True)
    return [kind(**dict(zip(columns, row, strict=True))) for row in rows]


def _sizes(table: Table, name: str) -> Iterator[int]:
    least = 0 if name in _MAY_BE_ZERO else 1
    for line, text, size in zip(table.lines, table.texts(name), table.numbers(name), strict=True):
        if not (isinstance(size, float) and size.is_integer() and least <= size < 10**9):
            raise table.refuse(line, f"{name} is {text!r}, not a whole number from {least}.")
        yield int(size)
