"""Where the command's process begins. A short command spends most of its time loading modules."""

from typing import NoReturn

from podyard.runtime.collector import paused_for_loading


def start() -> NoReturn:
    with paused_for_loading():
        from podyard_cli.main import main
    main()


if __name__ == "__main__":
    start()
