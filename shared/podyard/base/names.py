"""What orgs, users, workers, images, volumes and secrets may be called."""

import re

from podyard.base.errors import Code, PodyardError


def check_name(name: str, what: str) -> str:
    """The name of an org, user or worker, which becomes part of subjects and of file names."""
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,39}", name):
        raise PodyardError(
            Code.BAD_REQUEST,
            f"{name!r} cannot be the name of {what}. Use up to 40 lower-case letters, digits, "
            "'-' and '_'.",
        )
    return name


def region_of(zone: str) -> str:
    """`lab` for `lab-a`."""
    return zone.rpartition("-")[0] or zone


def check_volume_name(name: str) -> str:
    return _check_label(name, "a volume")


def check_secret_name(name: str) -> str:
    return _check_label(name, "a secret")


def check_variable_name(name: str) -> str:
    if not (name.isascii() and name.isidentifier()):
        raise PodyardError(
            Code.BAD_REQUEST, f"{name[:100]!r} cannot be the name of an environment variable."
        )
    return name


def _check_label(name: str, what: str) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,63}", name, re.ASCII):
        raise PodyardError(
            Code.BAD_REQUEST,
            f"{name[:100]!r} cannot be the name of {what}. Use up to 64 letters, digits, '.', '-' "
            "and '_', and begin with neither '.' nor '-'.",
        )
    return name


def image_name(given: str) -> str:
    """`NAME:TAG`, where the tag is `latest` unless one is given."""
    name = given.strip() if ":" in given else f"{given.strip()}:latest"
    if not re.fullmatch(r"[a-z0-9][a-z0-9._/-]{0,127}:\w[\w.-]{0,63}", name, re.ASCII):
        raise PodyardError(
            Code.BAD_REQUEST,
            f"{given!r} cannot be the name of an image. Write NAME:TAG, as in train:v2, with "
            "letters (lower-case in the name), digits, '.', '-' and '_'.",
        )
    return name


def is_a_digest(text: str) -> bool:
    return bool(re.fullmatch(r"sha256:[0-9a-f]{64}", text))
