"""What an instance is measured as: the worker's code, and the devices that it presents."""

from functools import lru_cache
from hashlib import sha256
from importlib.util import find_spec
from pathlib import Path

import msgspec

from podyard.hardware.catalogue import Gpu
from podyard.messages.facts import Fact, Grant, Instance


class Description(Fact, frozen=True):
    """An instance as its driver sees it."""

    host: str
    instance_type: str
    device: Gpu | None
    devices: tuple[int, ...]

    @classmethod
    def promised(cls, grant: Grant, instance: Instance) -> "Description":
        return cls(instance.host, grant.instance_type, grant.device, instance.devices)


def software_digest() -> str:
    """The digest of the installed source of the worker and of the kernels that it runs."""
    digest = sha256()
    for package, part in (("podyard_worker", ""), ("podyard", "kernels")):
        spec = find_spec(package)
        assert spec and spec.origin
        root = Path(spec.origin).parent
        for path in sorted((root / part).rglob("*.py")):
            name = f"{package}/{path.relative_to(root).as_posix()}"
            digest.update(f"{name} {sha256(path.read_bytes()).hexdigest()}\n".encode())
    return f"sha256:{digest.hexdigest()}"


@lru_cache(maxsize=16384)
def measurement(software: str, description: Description) -> str:
    return f"sha256:{sha256(msgspec.json.encode([software, description])).hexdigest()}"
