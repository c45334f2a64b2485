"""Python's garbage collector, set for a process that holds many short-lived jobs at once."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def paused_for_loading() -> Iterator[None]:
    """For imports. Modules last as long as the process, so no later collection walks them."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def collect_seldom() -> None:
    """Call this once, when the process has loaded its modules.

    Reference counts free nearly all that a job allocates. By default the collector still walks the
    jobs in flight every 700 allocations, and now and then every module too.
    """
    gc.collect()
    gc.freeze()
    gc.set_threshold(50_000, 10, 10)


def collect_young() -> None:
    """Call this now and then, or a quiet process would keep its few cycles, however large."""
    gc.collect(1)
