"""What commands print. Results go to stdout and all else to stderr; users' text stays text."""

import io
import math
import shutil
import signal
import sys
import time
from collections.abc import AsyncIterable, Callable, Iterable, Iterator, Sequence
from contextlib import (
    AbstractContextManager,
    contextmanager,
    nullcontext,
    redirect_stderr,
    redirect_stdout,
)
from functools import cache
from itertools import accumulate
from tempfile import SpooledTemporaryFile
from typing import TYPE_CHECKING, Any

import msgspec
from rich.console import Console
from rich.table import Table
from rich.text import Text

from podyard.base.errors import Code, PodyardError
from podyard.base.units import MIB

if TYPE_CHECKING:
    from rich.progress import Progress

Cell = str | int | Text | None

_UNWRAPPED = 10_000
_PLAIN: dict[str, Any] = {"markup": False, "highlight": False, "emoji": False}


@cache
def _console(stderr: bool = False) -> Console:
    if Console(stderr=stderr).is_terminal:  # It stays one while `screen` collects a frame.
        return Console(stderr=stderr, force_terminal=True, **_PLAIN)
    return Console(stderr=stderr, width=_UNWRAPPED, **_PLAIN)  # A script wants one row a line.


def text(value: Cell, style: str = "") -> Text:
    """Anything as plain text, with control characters spelled out and not obeyed."""
    if isinstance(value, Text):
        return value
    raw = "-" if value is None else str(value)
    return Text("".join(c if c.isprintable() else repr(c)[1:-1] for c in raw), style)


def print_json(document: object) -> None:
    def plain(value: object) -> str:
        return str(value).encode(errors="backslashreplace").decode()

    try:
        encoded = msgspec.json.encode(document, enc_hook=plain)
    except UnicodeEncodeError:  # An error may quote a file name that is not valid text.
        import json

        encoded = json.dumps(document, default=plain).encode()
    sys.stdout.flush()
    sys.stdout.buffer.write(msgspec.json.format(encoded) + b"\n")
    sys.stdout.buffer.flush()


async def print_json_list(items: AsyncIterable[object]) -> None:
    """A list that may be too long for memory. If `items` raises, none of it is printed."""
    with SpooledTemporaryFile(16 * MIB) as spool:
        async for item in items:
            spool.write(b"," if spool.tell() else b"[")
            spool.write(msgspec.json.format(msgspec.json.encode([item]))[1:-2])
        spool.write(b"\n]\n" if spool.tell() else b"[]\n")
        spool.seek(0)
        sys.stdout.flush()
        shutil.copyfileobj(spool, sys.stdout.buffer)
    sys.stdout.buffer.flush()


def show(*parts: Cell) -> None:
    _console().print(Text.assemble(*map(text, parts)), soft_wrap=True)


def tell(message: Cell) -> None:
    _console(stderr=True).print(text(message), soft_wrap=True)


def complain(message: str) -> None:
    tell(Text.assemble(("error: ", "bold red"), text(message)))


def will_ask(*, yes: bool) -> bool:
    return not yes and bool(sys.stdin) and sys.stdin.isatty() and sys.stderr.isatty()


def confirm(what_will_happen: str, *, yes: bool) -> None:
    """Say it, and on a terminal ask. An answer of no ends the command."""
    tell(what_will_happen)
    if not will_ask(yes=yes):
        return
    print("Go on? [y/N] ", end="", file=sys.stderr, flush=True)
    # An event loop would take the first Ctrl-C for itself, and leave the question standing.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        answer = sys.stdin.readline()
    finally:
        signal.signal(signal.SIGINT, handler)
    if answer.strip().lower() not in ("y", "yes"):
        raise PodyardError(Code.REFUSED, "Nothing was done.")


def show_table(headers: Sequence[str], rows: Iterable[Sequence[Cell]]) -> None:
    """A header ends in `>` over a column of numbers, and in `*` over prose that may wrap."""
    table = Table(box=None, pad_edge=False, header_style="bold")
    for header in headers:
        table.add_column(
            header.rstrip(">*"),
            justify="right" if header.endswith(">") else "left",
            no_wrap=not header.endswith("*"),
            overflow="fold",
        )
    for row in rows:
        table.add_row(*map(text, row))
    _print_trimmed(table)


def show_fields(fields: dict[str, Cell]) -> None:
    """Names and values in two columns. Those without a value are left out."""
    table = Table.grid(padding=(0, 2))
    table.add_column(style="dim", no_wrap=True)
    table.add_column(overflow="fold")
    for name, value in fields.items():
        if value not in (None, ""):
            table.add_row(name, text(value))
    _print_trimmed(table)


def _print_trimmed(table: Table) -> None:
    with _console().capture() as captured:
        _console().print(table)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()), flush=True)


@contextmanager
def screen() -> Iterator[Callable[[], AbstractContextManager[None]]]:
    """What is printed within each `with frame():` takes the place of the frame before.

    Off a terminal, a frame is printed only if it differs from the last.
    """
    console, last = _console(), ""

    @contextmanager
    def frame() -> Iterator[None]:
        nonlocal last
        with redirect_stdout(io.StringIO()) as drawn, redirect_stderr(drawn):
            yield
        if terminal:
            lines = _fitted(drawn.getvalue().splitlines(), console.width, console.height - 1)
            print("\x1b[H" + "".join(f"{line}\x1b[K\n" for line in lines), end="\x1b[J", flush=True)
        elif drawn.getvalue() != last:
            print(last := drawn.getvalue(), flush=True)

    with console.screen() if (terminal := console.is_terminal) else nullcontext():
        yield frame


def _fitted(lines: list[str], width: int, height: int) -> list[str]:
    """As many lines as a screen holds, the last of which says if any are left out."""
    rows = (max(1, math.ceil(Text.from_ansi(line).cell_len / width)) for line in lines)
    bottoms = list(accumulate(rows))
    if not bottoms or bottoms[-1] <= height:
        return lines
    kept = sum(bottom < height for bottom in bottoms)
    return [*lines[:kept], f"... {len(lines) - kept:,} more lines do not fit."[:width]]


@contextmanager
def waiting(message: str, *, quiet_s: float = 0) -> Iterator[Callable[[str], None]]:
    """A spinner whose words the yielded function sets. Off a terminal there is a line a change,
    but none for `quiet_s` after each."""
    if _console(stderr=True).is_terminal:
        with _progress("spinner") as progress:
            task = progress.add_task(text(message).plain)
            yield lambda news: progress.update(task, description=text(news).plain)
        return
    last, quiet_until = message, 0.0

    def say_once(news: str) -> None:
        nonlocal last, quiet_until
        if news != last and time.monotonic() >= quiet_until:
            tell(last := news)
            quiet_until = time.monotonic() + quiet_s

    yield say_once


@contextmanager
def bars(unit: str = "bytes") -> Iterator[Callable[[str, int, int], None]]:
    """A progress bar for each name that the yielded function is given, on a terminal."""
    if not _console(stderr=True).is_terminal:
        yield lambda *_: None
        return
    with _progress(unit) as progress:
        task_for = cache(lambda name: progress.add_task(text(name).plain))
        yield lambda name, done, total: progress.update(task_for(name), completed=done, total=total)


def _progress(kind: str) -> "Progress":
    from rich import progress as p

    label = p.TextColumn("{task.description}", markup=False)
    columns = {
        "spinner": (p.SpinnerColumn(), label, p.TimeElapsedColumn()),
        "bytes": (
            label,
            p.BarColumn(),
            p.DownloadColumn(binary_units=True),
            p.TransferSpeedColumn(),
        ),
        "items": (label, p.BarColumn(), p.MofNCompleteColumn(), p.TimeRemainingColumn()),
    }
    console = _console(stderr=True)
    return p.Progress(*columns[kind], console=console, transient=True, redirect_stdout=False)
