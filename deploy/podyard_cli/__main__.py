"""Where the command's process begins.

Modules last as long as the process does. Left alone, the garbage collector would walk them as they
load and take them apart at the end, which is about a quarter of a short command's time.
"""

import gc
from typing import NoReturn


def start() -> NoReturn:
    gc.disable()
    from podyard_cli.main import main

    main(on_loaded=_collect_only_what_comes_later)


def _collect_only_what_comes_later() -> None:
    gc.freeze()
    gc.enable()


if __name__ == "__main__":
    start()
