"""The NATS server's configuration."""

from pathlib import Path
from urllib.parse import urlsplit

import msgspec

from podyard.base import disk
from podyard.base.home import Address, Home
from podyard.base.sockets import socket_name
from podyard.bus.accounts import Authority
from podyard.bus.credentials import Kind
from podyard.journal.entries import MAX_MESSAGE_BYTES
from podyard_launcher.cluster.membership import NodeMember, member_of
from podyard_launcher.home.exposure import exposure_of


def write_config(home: Home, address: Address) -> Path:
    authority = Authority.load(home)
    config: dict[str, object] = {
        "listen": address.url.removeprefix("nats://"),
        "max_payload": MAX_MESSAGE_BYTES,
        "log_file": str(home.logs / "bus.log"),
        "logfile_size_limit": 32 * 2**20,
        "logfile_max_num": 5,
        "logtime_utc": True,
        # By default the server acknowledges a write up to two minutes before it is on disk.
        "jetstream": {"store_dir": str(home.bus), "sync_interval": "always"},
        "operator": authority.operator_jwt(),
        "system_account": authority.system.public,
        "resolver": {"type": "full", "dir": str(home.bus / "accounts"), "interval": "2s"},
        "resolver_preload": {
            authority.system.public: authority.system_jwt(),
            authority.yard.public: authority.yard_jwt(),
        },
    }
    if isinstance(member := member_of(home), NodeMember):
        config |= _as_a_node(home, authority, member)
    elif address.https_url and (exposure := exposure_of(home)):
        config["listen"] = socket_name(exposure.bind, urlsplit(address.url).port or 0)
        config["tls"] = _tls(home, authority, "bus", exposure.host)
    path = home.bus / "nats.conf"
    disk.write_bytes(path, msgspec.json.format(msgspec.json.encode(config)))
    return path


def _as_a_node(home: Home, authority: Authority, member: NodeMember) -> dict[str, object]:
    cluster, node = member.cluster, member.node
    config: dict[str, object] = {
        "server_name": node.name,
        "listen": socket_name(node.bind or node.host, node.port),
    }
    # Whoever may join the routes can read and write everything.
    password = authority.key.derive(Kind.USER, "routes").secret.hex()
    routes: dict[str, object] = {
        "name": "podyard",
        "listen": socket_name(node.bind or node.host, node.route_port),
        "no_advertise": True,
        "authorization": {"user": "node", "password": password},
        "routes": [
            f"nats://node:{password}@{socket_name(peer.host, peer.route_port)}"
            for peer in cluster.nodes
            if peer != node
        ],
    }
    if cluster.tls:
        config["tls"] = tls = _tls(home, authority, node.name, node.host)
        routes["tls"] = tls | {"ca_file": str(home.ca)}
    return config | {"cluster": routes} if len(cluster.nodes) > 1 else config


def _tls(home: Home, authority: Authority, name: str, host: str) -> dict[str, str]:
    from podyard_launcher.cluster.node_certificates import node_certificate

    paths = {"cert_file": home.bus / "node.pem", "key_file": home.bus / "node.key"}
    for path, pem in zip(paths.values(), node_certificate(authority, name, host), strict=True):
        disk.write_bytes(path, pem, secret=True)
    return {setting: str(path) for setting, path in paths.items()}
