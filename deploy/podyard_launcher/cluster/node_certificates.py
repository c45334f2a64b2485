"""The yard is its own certificate authority.

The authority's key derives from the operator's, so each node signs itself a fresh certificate when
its bus starts, and there is nothing to hand round or renew.
"""

import ipaddress
from datetime import UTC, datetime

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from podyard.bus.accounts import Authority
from podyard.bus.credentials import Kind

# RFC 5280's way to say that a certificate has no end.
_VALID = datetime(2020, 1, 1, tzinfo=UTC), datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC)


def authority_certificate(authority: Authority) -> bytes:
    usage = x509.KeyUsage(
        digital_signature=False,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        key_cert_sign=True,
        crl_sign=True,
        encipher_only=False,
        decipher_only=False,
    )
    extensions = [(x509.BasicConstraints(ca=True, path_length=0), True), (usage, True)]
    return _issue(authority, _own_name(authority), _own_key(authority), extensions, _VALID)


def node_certificate(
    authority: Authority, name: str, host: str, valid: tuple[datetime, datetime] = _VALID
) -> tuple[bytes, bytes]:
    """A certificate and its key, which a node may show both to clients and to its peers."""
    key = ec.generate_private_key(ec.SECP256R1())
    address: x509.GeneralName
    try:
        address = x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        address = x509.DNSName(host)
    purposes = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
    extensions = [
        (x509.SubjectAlternativeName([address]), False),
        (x509.ExtendedKeyUsage(purposes), False),
    ]
    secret = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    return _issue(authority, name, key, extensions, valid), secret


def _issue(
    authority: Authority,
    name: str,
    key: ec.EllipticCurvePrivateKey,
    extensions: list[tuple[x509.ExtensionType, bool]],
    valid: tuple[datetime, datetime],
) -> bytes:
    signer = _own_key(authority)
    builder = x509.CertificateBuilder(
        issuer_name=x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, _own_name(authority))]),
        subject_name=x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)]),
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=valid[0],
        not_valid_after=valid[1],
    )
    for extension, critical in [
        *extensions,
        (x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False),
        (x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), False),
    ]:
        builder = builder.add_extension(extension, critical)
    return builder.sign(signer, hashes.SHA256()).public_bytes(Encoding.PEM)


def _own_name(authority: Authority) -> str:
    return f"Podyard {authority.key.public[:16]}"


def _own_key(authority: Authority) -> ec.EllipticCurvePrivateKey:
    secret = authority.key.derive(Kind.OPERATOR, "certificate authority").secret
    # One bit fewer keeps the number below the order of the curve.
    return ec.derive_private_key(int.from_bytes(secret) >> 1, ec.SECP256R1())
