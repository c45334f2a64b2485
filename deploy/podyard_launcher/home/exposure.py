"""How the network reaches this machine's bus and gateway. By default it does not."""

from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import msgspec
from msgspec import Struct

from podyard.base import disk
from podyard.base.errors import Code, PodyardError
from podyard.base.home import Address, Home
from podyard.base.sockets import EVERYWHERE, is_a_host
from podyard.bus.accounts import Authority
from podyard_launcher.cluster.cluster_file import HTTPS_PORT
from podyard_launcher.cluster.membership import NodeMember, member_of

if TYPE_CHECKING:  # Every process imports this module, and few have any use for X.509.
    from podyard_gateway.http.certificate import Https

_OWN_CERTIFICATE_LASTS = timedelta(days=800)
"""Apple's systems refuse a server's certificate that lasts over 825."""


class Exposure(Struct, frozen=True):
    host: str
    """How others reach the machine, and so the name in its certificates."""
    bind: str
    https_port: int = HTTPS_PORT
    certificate: str | None = None
    """The operator's, for HTTPS. Without one, the yard's own authority signs one."""
    key: str | None = None

    def check(self) -> None:
        """Of one that `podyard up` was given."""
        for flag, host in (("--host", self.host), ("--bind", self.bind)):
            if not is_a_host(host):
                raise PodyardError(
                    Code.BAD_REQUEST, f"{flag}: {host!r} is not a host's name or address."
                )
        if self.host in EVERYWHERE:
            raise PodyardError(
                Code.BAD_REQUEST,
                f"Others cannot reach {self.host}. Give that as --bind, and this machine's name "
                "as --host.",
            )
        if bool(self.certificate) != bool(self.key):
            raise PodyardError(Code.BAD_REQUEST, "--certificate and --key go together.")


def exposure_of(home: Home) -> Exposure | None:
    """A node's is in its cluster file. A yard on one machine keeps what it was last told."""
    if isinstance(member := member_of(home), NodeMember) and member.cluster.https:
        node = member.node
        return Exposure(
            host=node.https_host or node.host,
            bind=node.bind or node.host,
            https_port=node.https_port,
            certificate=node.certificate,
            key=node.key,
        )
    if member or not (path := _file(home)).exists():
        return None
    try:
        return msgspec.json.decode(disk.read_text(path), type=Exposure)
    except msgspec.DecodeError as error:
        raise PodyardError(Code.BAD_FILE, f"{path} is damaged: {error}. Delete it.") from None


def remember(home: Home, exposure: Exposure | None) -> None:
    if exposure:
        disk.write_bytes(_file(home), msgspec.json.format(msgspec.json.encode(exposure)))
    else:
        _file(home).unlink(missing_ok=True)


def https_of(home: Home, exposure: Exposure | None, address: Address) -> "Https | None":
    if not (exposure and (port := urlsplit(address.https_url).port)):
        return None
    from podyard_gateway.http.certificate import Https

    own = _own_certificate(home)
    return Https(
        host=exposure.host,
        bind=exposure.bind,
        port=port,
        certificate=Path(exposure.certificate or own),
        key=Path(exposure.key or own),
    )


def sign_own_certificate(home: Home, exposure: Exposure | None) -> None:
    """Each start signs a fresh one, unless the operator has one."""
    if exposure and not exposure.certificate:
        from podyard_launcher.cluster.node_certificates import node_certificate

        now = datetime.now(UTC)
        valid = now - timedelta(days=7), now + _OWN_CERTIFICATE_LASTS
        pair = node_certificate(Authority.load(home), "gateway", exposure.host, valid)
        disk.write_bytes(_own_certificate(home), b"".join(pair), secret=True)


def ready_the_certificate(home: Home, exposure: Exposure | None, address: Address) -> None:
    """Sign the yard's own, or refuse the operator's if it is not fit."""
    sign_own_certificate(home, exposure)
    if https := https_of(home, exposure, address):
        https.context()


def _own_certificate(home: Home) -> Path:
    return home.run / "gateway.pem"


def _file(home: Home) -> Path:
    """Not among the settings, which a backup carries to other machines."""
    return home.root / "exposure.json"
