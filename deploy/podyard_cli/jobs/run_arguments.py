"""Where Podyard's own arguments to `run`, `rerun` or `exec` end, and the program's begin.

They are parted before any parsing, or a mistyped option would become the command.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from podyard.base.errors import BAD_INPUT, PodyardError

TIMED_OUT, NOT_RUN, STOPPED = 124, 125, 130
HUNG_UP, UNREAD = 129, 141
"""The job runs on. These are the statuses after SIGHUP and SIGPIPE."""

_APP = re.compile(r"[^-=][^=]*\.py(::.*)?")
_TAKE_ANY_TEXT = (
    "--name",
    "--key",
    "--volume",
    "-v",
    "--secret",
    "--entrypoint",
    "--after",
    "--after-any",
)


@dataclass(frozen=True)
class Program:
    words: tuple[str, ...] = ()
    is_app: bool = False


class NotRun(PodyardError):
    """A refusal of good arguments, whose exit status must not look like a job's own."""


@contextmanager
def not_run_if_refused() -> Iterator[None]:
    try:
        yield
    except PodyardError as refusal:
        if refusal.code in BAD_INPUT:
            raise
        raise NotRun(refusal.code, refusal.message) from None


def part(arguments: list[str]) -> tuple[list[str], Program]:
    takes_one = arguments[:1] in (["run"], ["rerun"], ["exec"])
    for at, word in enumerate(arguments if takes_one else ()):
        if word == "--":
            return arguments[:at], Program(tuple(arguments[at + 1 :]))
        if (
            arguments[0] == "run"
            and _APP.fullmatch(word)
            and arguments[at - 1] not in _TAKE_ANY_TEXT
        ):
            return arguments[: at + 1], Program(tuple(arguments[at + 1 :]), is_app=True)
    return arguments, Program()
