"""Cutting a result into blocks that fit in cache and share out evenly.

Only rows and columns are ever cut by the number of threads. Where the sum is cut, and which path
runs, follow from the shape alone. That is why the bits do not depend on the threads.
"""

from podyard.kernels._target import LANES, LINE

_WORK_A_THREAD = 30_000 * LANES
"""Multiply-adds. With less than about 5 us of them, a helper costs more than it gives."""


def pieces(total: int, size: int) -> int:
    return -(-total // size)


def round_up(total: int, multiple: int) -> int:
    return pieces(total, multiple) * multiple


def spaced(floats: int) -> int:
    """Room for `floats` in an odd number of lines, so that many side by side share no cache set."""
    return round_up(floats, LINE) | LINE


def even_step(total: int, at_most: int, multiple: int = 1) -> int:
    """A step that cuts `total` into the fewest pieces of about `at_most`, and leaves no sliver."""
    return round_up(pieces(total, pieces(total, max(at_most, multiple))), multiple)


def worth(threads: int, multiply_adds: int) -> int:
    """How many of `threads` so much work can keep busy."""
    return max(1, min(threads, multiply_adds // _WORK_A_THREAD))


def grid(
    size: tuple[int, int],
    at_most: tuple[int, int],
    multiple: tuple[int, int],
    overhead: tuple[int, int],
    threads: int,
) -> tuple[int, int, int]:
    """The height and width of a task, and the number of tasks, that `threads` finish soonest.

    A task takes as long as if it had `overhead` more rows and columns: it must fetch its part of
    each operand, however little it does with it.
    """
    (m, n), choices = size, []
    fewest_down, fewest_across = (pieces(size[i], max(at_most[i], multiple[i])) for i in (0, 1))
    for across in range(fewest_across, fewest_across + threads):
        for down in (fewest_down, round_up(across * fewest_down, threads) // across):
            height = round_up(pieces(m, down), multiple[0])
            width = round_up(pieces(n, across), multiple[1])
            tasks = pieces(m, height) * pieces(n, width)
            time = pieces(tasks, threads) * (height + overhead[0]) * (width + overhead[1])
            choices.append((time, height, width, tasks))
    return min(choices)[1:]
