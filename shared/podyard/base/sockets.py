"""Hosts and ports."""

import ipaddress
import re
import socket

_HOST = re.compile(r"[A-Za-z0-9]([A-Za-z0-9.-]*[A-Za-z0-9])?|[0-9A-Fa-f]*(:[0-9A-Fa-f.]*){2,7}")

EVERYWHERE = ("0.0.0.0", "::")


def is_a_host(text: str) -> bool:
    """Whether this has the form of a name or an address."""
    return bool(_HOST.fullmatch(text)) and all(0 < len(label) < 64 for label in text.split("."))


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def socket_name(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def listen_at(host: str, port: int) -> socket.socket:
    """For a name with addresses of both kinds, at IPv4's, as the bus does."""
    family, *_, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
    return socket.create_server(address, family=family, dualstack_ipv6=host == "::")


def reserve_port(listener: socket.socket) -> None:
    """Keep its port from whoever else asks for any free one, for a minute after it is closed.

    That is how long a connection lingers on the side that closed it first. A server can still bind
    the port by its number.
    """
    with socket.create_connection(listener.getsockname()[:2], timeout=5):
        listener.accept()[0].close()
