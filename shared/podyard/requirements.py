"""An image's `requirements.txt`: names and versions only.

A path, a URL or an option could make pip run a tenant's code, or reach another host, on the worker.
"""

import re
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from podyard import disk
from podyard.errors import Code, PodyardError
from podyard.units import KIB

NAME = "requirements.txt"

_MAX_BYTES = 64 * KIB
_READ_AS_A_PATH = re.compile(r"\.(whl|zip|tar|tgz|tbz|txz|tlz|gz|bz2|xz|lz|lzma)$", re.IGNORECASE)


def read_requirements(path: Path, shown_as: object = NAME) -> list[str]:
    """Each requirement once, in a standard spelling and order."""
    if path.stat().st_size > _MAX_BYTES:
        raise PodyardError(Code.BAD_FILE, f"{shown_as} is larger than {_MAX_BYTES:,} bytes.")
    with disk.reading(path) as file:
        lines = disk.decode_text(file.read(), shown_as).split("\n")
    found = set()
    for number, line in enumerate(lines, 1):
        if text := re.sub(r"(^|\s)#.*", "", line).strip():
            if (requirement := _parse(text)) is None:
                raise PodyardError(
                    Code.BAD_FILE,
                    f"{shown_as}, line {number}: {text[:80]!r} is not a package's name with "
                    "versions, such as scipy>=1.13. Paths, URLs and pip's options are not taken.",
                )
            if requirement.marker is None or requirement.marker.evaluate():
                requirement.marker = None
                found.add(str(requirement))
    return sorted(found)


def _parse(text: str) -> Requirement | None:
    try:
        requirement = Requirement(text)
        if requirement.marker:
            requirement.marker.evaluate()
    except (InvalidRequirement, ValueError, KeyError, RecursionError):
        return None
    spelled = f"{requirement.name}{requirement.specifier}"
    if requirement.url or not re.fullmatch(r"[\w.,<>=!~*+-]+", spelled):
        return None
    return None if _READ_AS_A_PATH.search(spelled) else requirement
