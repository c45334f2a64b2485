"""`python -m podyard.runtime.start MODULE ARGUMENT...` calls that module's `main`.

A yard's processes begin here. Loading modules is most of what it costs to start a yard, and this
way of loading them is faster.
"""

import sys
from importlib import import_module

from podyard.runtime.collector import paused_for_loading


def _load_structlog_without_rich() -> None:
    """Where it finds rich, structlog loads it for coloured tracebacks. Our logs have plain ones."""
    sys.modules["rich"] = None  # type: ignore[assignment]
    import_module("structlog")
    del sys.modules["rich"]


def start(module: str, *arguments: str) -> None:
    with paused_for_loading():
        _load_structlog_without_rich()
        main = import_module(module).main
    main(*arguments)


if __name__ == "__main__":
    start(*sys.argv[1:])
