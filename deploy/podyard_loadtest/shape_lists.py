"""The problems that the kernel benchmark runs: our own few, or those in a CSV file."""

import csv
import re
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TypeVar

from podyard import disk
from podyard.errors import Code, PodyardError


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
    lines = disk.read_text(path).split("\n")
    known = [field.name for field in fields(kind)]
    needed = [name for name in known if not hasattr(kind, name)]
    for skipped in range(len(lines)):
        line = lines[skipped]
        delimiter = max(",;\t|", key=line.count)
        header = [
            cell.strip().lower() for cell in next(csv.reader([line], delimiter=delimiter), [])
        ]
        if set(needed) <= set(header):
            break
    else:
        raise PodyardError(Code.BAD_FILE, f"{path} has no header with {', '.join(needed)}.")

    cases = []
    rows = csv.reader(lines[skipped + 1 :], delimiter=delimiter, skipinitialspace=True)
    for row in rows:
        if any(cell.strip() for cell in row):
            cells = dict.fromkeys(header, "") | dict(zip(header, row, strict=False))
            place = f"{path}, line {skipped + 1 + rows.line_num}"
            cases.append(kind(**{n: _number(n, cells[n], place) for n in known if n in cells}))
    if not cases:
        raise PodyardError(Code.BAD_FILE, f"{path} has no rows under its header.")
    return cases


def _number(name: str, cell: str, place: str) -> int:
    least = 0 if name in _MAY_BE_ZERO else 1
    match = re.fullmatch(r"([0-9]{1,9})(?:[.,]00?)?", cell.strip())
    if not match or int(match[1]) < least:
        raise PodyardError(
            Code.BAD_FILE, f"{place}: {name} is {cell!r}, not a plain whole number from {least}."
        )
    return int(match[1])
