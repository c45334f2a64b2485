"""What a machine is to a yard of many, and the one file that makes it so."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from podyard.base import disk
from podyard.base.errors import Code, PodyardError
from podyard.base.home import Address, Home
from podyard.base.sockets import socket_name
from podyard_launcher.cluster.cluster_file import LOOPBACK, Cluster, Node

OPERATOR_KEY = "keys/operator.seed"

_CARRIED = re.compile(
    r"(keys|orgs)/[\w-][\w.-]*|orgs/\.founded|fleet\.toml|settings\.json|ca\.pem|log\.vkey"
)
"""Other hidden files are an editor's, or halves that a command is still writing."""


class NodeMember(Struct, frozen=True, tag="node"):
    name: str
    cluster: Cluster

    def __post_init__(self) -> None:
        if self.name not in [node.name for node in self.cluster.nodes]:
            raise ValueError(f"the cluster has no node {self.name!r}")

    @property
    def node(self) -> Node:
        return next(node for node in self.cluster.nodes if node.name == self.name)

    @property
    def address(self) -> Address:
        node = self.node
        https_url = f"https://{socket_name(node.https_host or node.host, node.https_port)}"
        return Address(
            url=self.cluster.url,
            http_url=f"http://{LOOPBACK}:{node.http_port}",
            https_url=https_url if self.cluster.https else "",
        )


class WorkerMember(Struct, frozen=True, tag="worker"):
    name: Annotated[str, Meta(pattern=r"^[a-z0-9][a-z0-9_-]*\Z")]
    url: str

    @property
    def address(self) -> Address:
        return Address(self.url, "")


Member = NodeMember | WorkerMember


class Invitation(Struct, frozen=True):
    """A secret file, which `podyard join` unpacks into a home."""

    member: Member
    files: dict[str, str]
    """Texts, by their paths in the home."""

    @classmethod
    def load(cls, path: Path) -> "Invitation":
        try:
            invitation = msgspec.json.decode(disk.read_text(path), type=cls)
            problem = next((f"it holds {n!r}" for n in invitation.files if not is_carried(n)), None)
        except msgspec.DecodeError as error:
            problem = str(error)
        if problem is None:
            return invitation
        raise PodyardError(
            Code.BAD_FILE,
            f"{path} is not a whole file from `admin cluster init` or `admin worker add`: "
            f"{problem}.",
        )

    def save(self, path: Path) -> None:
        disk.write_bytes(path, msgspec.json.format(msgspec.json.encode(self)) + b"\n", secret=True)


def member_of(home: Home) -> Member | None:
    """None for a yard on one machine."""
    path = _member_file(home)
    try:
        return _decode_member(disk.read_text(path)) if path.exists() else None
    except msgspec.DecodeError as error:
        raise PodyardError(Code.BAD_FILE, f"{path} is damaged: {error}. Join again.") from None


def record_member(home: Home, member: Member) -> None:
    disk.write_bytes(_member_file(home), msgspec.json.format(msgspec.json.encode(member)))


def is_carried(name: str) -> bool:
    """Whether a path in a home is part of the yard's identity, which the journal does not hold."""
    return _CARRIED.fullmatch(name) is not None


def carried_files(home: Home) -> dict[str, str]:
    paths = sorted([*home.root.glob("*"), *home.keys.glob("*"), *home.orgs.glob("*")])
    names = {path.relative_to(home.root).as_posix(): path for path in paths}
    return {name: disk.read_text(path) for name, path in names.items() if is_carried(name)}


def unpack(home: Home, files: dict[str, str]) -> None:
    for name, text in files.items():
        disk.write_bytes(home.root / name, text.encode(), secret=True)


def _member_file(home: Home) -> Path:
    return home.root / "member.json"


_decode_member: Callable[[str], Member] = msgspec.json.Decoder(Member).decode
