"""`podyard completion`."""

from typing import Literal

from podyard_cli import output
from podyard_cli.main import build_app
from podyard_cli.options import Json


def completion(shell: Literal["bash", "zsh", "fish"], /, *, json: Json = False) -> None:
    """Print a script that lets a shell complete Podyard's commands and flags.

    Example: `podyard completion bash > ~/.local/share/bash-completion/completions/podyard`

    Parameters
    ----------
    shell
        For zsh, save it as `_podyard` in a folder on `fpath`; for fish, as
        `~/.config/fish/completions/podyard.fish`.
    """
    script = build_app().generate_completion(shell=shell)
    output.print_json({"script": script}) if json else print(script)
