"""The cluster file: the machines that each run a bus node and a copy of every service."""

from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from podyard.base import disk
from podyard.base.decoding import explain
from podyard.base.errors import Code, PodyardError, abridged
from podyard.base.names import check_name
from podyard.base.sockets import EVERYWHERE, is_a_host, is_loopback, socket_name
from podyard.base.units import MIB
from podyard.config import handwritten
from podyard.config.toml_places import Place, line_of
from podyard.config.toml_text import Mistake, read_tables

LOOPBACK = "127.0.0.1"
PORT, ROUTE_PORT, HTTP_PORT, HTTPS_PORT = 4222, 6222, 8420, 8443

_Port = Annotated[int, Meta(ge=1, le=65535)]


class Node(Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    host: str
    """How others reach it, and so the name in its certificate."""
    bind: str | None = None
    """Where it listens, if that is not `host`."""
    port: _Port = PORT
    route_port: _Port = ROUTE_PORT
    http_port: _Port = HTTP_PORT
    https_port: _Port = HTTPS_PORT
    https_host: str | None = None
    """How browsers reach it, if that is not `host`. Nodes may share one."""
    certificate: str | None = None
    """The operator's, for HTTPS: a path on that node."""
    key: str | None = None


class Cluster(Struct, frozen=True, forbid_unknown_fields=True):
    nodes: tuple[Node, ...]
    tls: bool = True
    workers: Annotated[int, Meta(ge=0, le=64)] = 1
    """The yard's own workers. Each runs on one node, with standbys on the others."""
    https: bool = False
    """Whether every node's gateway serves the network."""

    @property
    def url(self) -> str:
        return ",".join(map(self.url_of, self.nodes))

    def url_of(self, node: Node) -> str:
        return f"{'tls' if self.tls else 'nats'}://{socket_name(node.host, node.port)}"


def load_cluster(path: Path) -> Cluster:
    text = disk.read_text_within(path, MIB, "a cluster file")
    try:
        tables = read_tables(text, Cluster.__struct_fields__)
        cluster = msgspec.convert(handwritten.conform(tables, Cluster), Cluster)
        mistake = _mistake_in(cluster)
    except Mistake as error:
        mistake = error.place, error.message
    except msgspec.ValidationError as error:
        mistake = explain(error, Cluster)
    if mistake is None:
        return cluster
    place, message = mistake
    line = line_of(text, place)
    field = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in place)[1:]
    where = ", ".join(filter(None, [str(path), f"line {line}" if line else "", field]))
    raise PodyardError(Code.BAD_FILE, abridged(f"{where}: {message}"))


def _mistake_in(cluster: Cluster) -> tuple[Place, str] | None:
    if len(cluster.nodes) not in (1, 3, 5):
        return ("nodes",), (
            f"There are {len(cluster.nodes)}. A write needs a majority, so use 1, 3 or 5."
        )
    names: set[str] = set()
    sockets: set[str] = set()
    for index, node in enumerate(cluster.nodes):
        try:
            check_name(node.name, "a node")
        except PodyardError as error:
            return ("nodes", index, "name"), error.message
        if node.name in names:
            return ("nodes", index, "name"), f"Two nodes are called {node.name!r}."
        names.add(node.name)
        for field, host in (("host", node.host), ("bind", node.bind or node.host)):
            if not is_a_host(host):
                return ("nodes", index, field), f"{host!r} is not a host's name or address."
            if not (cluster.tls or is_loopback(host)):
                return ("nodes", index, field), (
                    f"{host} is not on loopback, so it requires TLS. Take out `tls = false`."
                )
        if node.host in EVERYWHERE:
            return ("nodes", index, "host"), f"Others cannot reach {node.host}. Put it in `bind`."
        if mistake := _mistake_about_https(cluster, node):
            return ("nodes", index, mistake[0]), mistake[1]
        ports = ["port", "route_port", "http_port"]
        for field in [*ports, "https_port"] if cluster.https else ports:
            if (taken := socket_name(node.host, getattr(node, field))) in sockets:
                return ("nodes", index, field), f"{taken} is used twice."
            sockets.add(taken)
    return None


def _mistake_about_https(cluster: Cluster, node: Node) -> tuple[str, str] | None:
    files = {"certificate": node.certificate, "key": node.key}
    for field, value in {"https_host": node.https_host, **files}.items():
        if value is not None and not cluster.https:
            return field, "This is for HTTPS, which is off. Put `https = true` at the top."
    if (host := node.https_host) is not None and (host in EVERYWHERE or not is_a_host(host)):
        return "https_host", f"{host!r} is not a host's name or address."
    for field, path in files.items():
        if path is not None and None in files.values():
            return field, "`certificate` and `key` go together."
        if path is not None and not Path(path).is_absolute():
            return field, f"{path!r} is not a whole path, from /, on that node."
    return None
