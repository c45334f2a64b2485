"""How a user names a container image that is not yet in the yard."""

import re
from collections.abc import Mapping
from hashlib import sha256
from itertools import chain, count
from pathlib import Path

REGISTRY = "docker://"
ARCHIVES = "docker-archive:", "oci-archive:"


def is_a_source(text: str) -> bool:
    return text.startswith((REGISTRY, *ARCHIVES))


def is_in_a_registry(source: str) -> bool:
    return source.startswith(REGISTRY)


def public_name(source: str) -> str:
    """For a certificate, which should not show the user's folders."""
    if is_in_a_registry(source):
        return source
    transport, _, rest = source.partition(":")
    file, colon, image = rest.partition(":")
    return f"{transport}:{Path(file).name}{colon}{image}"


def name_for(source: str) -> str:
    """Such as `imported/python-3.12-slim:5e1f09a2`. Two sources never share one."""
    words = re.findall(r"[a-z0-9._]+", public_name(source).partition(":")[2].lower())
    tag = sha256(source.encode(errors="surrogateescape")).hexdigest()[:8]
    return f"imported/{'-'.join(words)[:60]}:{tag}"


def own_name_for(source: str, user: str, owners: Mapping[str, str | None]) -> str:
    """A name for it that is this user's already, or else one that is nobody's."""
    usual = name_for(source)
    own = f"{usual}-{user}"
    for name, owner in owners.items():
        if owner == user and re.fullmatch(rf"{re.escape(usual)}(-{re.escape(user)}(-\d+)?)?", name):
            return name
    names = chain([usual, own], (f"{own}-{number}" for number in count(2)))
    return next(name for name in names if name not in owners)
