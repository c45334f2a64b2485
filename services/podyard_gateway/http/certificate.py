"""The certificate with which the gateway serves HTTPS, and whether it is fit to be shown."""

import ipaddress
import ssl
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from podyard.base import disk
from podyard.base.errors import Code, PodyardError, abridged, either
from podyard.base.units import MIB


@dataclass(frozen=True)
class Https:
    host: str
    """The name by which browsers reach it."""
    bind: str
    port: int
    certificate: Path
    """The server's own comes first, and then any intermediates."""
    key: Path

    def check(self) -> datetime:
        """When the certificate expires. One that a browser would refuse here is refused."""
        leaf, now = self._leaf(), datetime.now(UTC)
        begins, ends = leaf.not_valid_before_utc, leaf.not_valid_after_utc
        if now > ends:
            raise _bad(f"{self.certificate} expired at {ends:%Y-%m-%d %H:%M} UTC. Renew it.")
        if now < begins:
            raise _bad(
                f"{self.certificate} is not valid until {begins:%Y-%m-%d %H:%M} UTC. "
                "Check this machine's clock."
            )
        if not any(_covers(name, self.host) for name in _names(leaf)):
            named = either(_names(leaf) or ["no subject alternative name"])
            raise _bad(abridged(f"{self.certificate} is for {named}, and not for {self.host}."))
        self._check_the_key(leaf)
        return ends

    def context(self) -> ssl.SSLContext:
        """With what the files now hold."""
        self.check()
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.minimum_version = ssl.TLSVersion.TLSv1_2
        try:
            context.load_cert_chain(self.certificate, self.key, password="")
        except OSError as error:
            raise _bad(f"OpenSSL refuses {self.certificate} with {self.key}: {error}.") from None
        return context

    def _leaf(self) -> x509.Certificate:
        text = disk.read_text_within(self.certificate, MIB, "a certificate")
        try:
            return x509.load_pem_x509_certificates(text.encode())[0]
        except ValueError:
            raise _bad(f"{self.certificate} holds no certificate in PEM's format.") from None

    def _check_the_key(self, leaf: x509.Certificate) -> None:
        text = disk.read_text_within(self.key, MIB, "a key")
        try:
            key = load_pem_private_key(text.encode(), password=None)
        except TypeError:
            raise _bad(f"{self.key} has a passphrase. Give a copy that has none.") from None
        except (ValueError, UnsupportedAlgorithm):
            raise _bad(f"{self.key} holds no private key in PEM's format.") from None
        if key.public_key() != leaf.public_key():
            raise _bad(f"{self.key} is not the key of the first certificate in {self.certificate}.")


def _names(certificate: x509.Certificate) -> list[str]:
    try:
        names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except x509.ExtensionNotFound:
        return []
    addresses = names.get_values_for_type(x509.IPAddress)
    return [*names.get_values_for_type(x509.DNSName), *map(str, addresses)]


def _covers(name: str, host: str) -> bool:
    try:
        return name == str(ipaddress.ip_address(host))
    except ValueError:
        return name.lower() in (host.lower(), f"*.{host.lower().partition('.')[2]}")


def _bad(cause: str) -> PodyardError:
    return PodyardError(Code.BAD_FILE, cause)
