"""Where a yard listens."""

import errno
import socket
from contextlib import ExitStack, suppress

import msgspec

from podyard.base import disk
from podyard.base.errors import Code, PodyardError
from podyard.base.home import Address, Home
from podyard.base.sockets import is_loopback, listen_at, reserve_port, socket_name
from podyard_launcher.cluster.cluster_file import LOOPBACK
from podyard_launcher.home.exposure import Exposure

_OR_LOOPBACK = "`podyard up --loopback` keeps the yard off the network."


def choose_address(port: int, http_port: int, exposure: Exposure | None = None) -> Address:
    """Check that the ports are free, and pick one for each that is 0."""
    with ExitStack() as held:
        bus = _bind(held, exposure.bind if exposure else LOOPBACK, port, "--port")
        http_url = f"http://{LOOPBACK}:{_port(_bind(held, LOOPBACK, http_port, '--http-port'))}"
        if exposure is None:
            return Address(f"nats://{LOOPBACK}:{_port(bus)}", http_url)
        https = _bind(held, exposure.bind, exposure.https_port, "--https-port")
        _check_the_way_in(exposure, bus)
        return Address(
            url=f"tls://{socket_name(exposure.host, _port(bus))}",
            http_url=http_url,
            https_url=f"https://{socket_name(exposure.host, _port(https))}",
        )


def publish_address(home: Home, address: Address) -> None:
    disk.write_bytes(home.address_file, msgspec.json.encode(address))


def _check_the_way_in(exposure: Exposure, bus: socket.socket) -> None:
    """The services reach the bus by the same name as users do."""
    if is_loopback(bound := bus.getsockname()[0]) and not is_loopback(exposure.bind):
        raise PodyardError(
            Code.BAD_REQUEST,
            f"On this machine {exposure.bind} is {bound}, which no other can reach. "
            "Add --bind 0.0.0.0.",
        )
    try:
        socket.create_connection((exposure.host, _port(bus)), timeout=5).close()
    except OSError as error:
        raise PodyardError(
            Code.BAD_REQUEST,
            f"This machine cannot reach itself as {exposure.host}: {error.strerror or error}. "
            f"Correct --host or --bind, or put the name in /etc/hosts. {_OR_LOOPBACK}",
        ) from None


def _bind(held: ExitStack, host: str, port: int, flag: str) -> socket.socket:
    if not 0 <= port < 2**16:
        raise PodyardError(Code.BAD_REQUEST, f"{flag} must be from 0 to 65535, not {port}.")
    try:
        listener = held.enter_context(listen_at(host, port))
    except OSError as error:
        if error.errno not in (errno.EADDRINUSE, errno.EACCES):
            raise PodyardError(
                Code.BAD_REQUEST,
                f"{host} is no name or address of this machine's. Correct --host, or say where "
                f"to listen with --bind. {_OR_LOOPBACK}",
            ) from None
        why = "is in use" if error.errno == errno.EADDRINUSE else "is not open to this user"
        raise PodyardError(
            Code.PORT_IN_USE,
            f"Port {port} {why}. Choose another with {flag}, or {flag} 0 for any free one.",
        ) from None
    if port == 0:  # Its server binds it some seconds from now.
        with suppress(OSError):
            reserve_port(listener)
    return listener


def _port(listener: socket.socket) -> int:
    return int(listener.getsockname()[1])
