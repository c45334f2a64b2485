"""An operator's certificate for HTTPS, from an authority that is not the yard's."""

import ipaddress
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

PEM = serialization.Encoding.PEM


def write_certificate(folder, host, days=(-1, 90), passphrase=None):
    """Returns the paths of a certificate that signs itself, and of its key."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    try:
        address = x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        address = x509.DNSName(host)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "a lab")])
    begins, ends = (now + timedelta(days=each) for each in days)
    builder = x509.CertificateBuilder(
        name, name, key.public_key(), x509.random_serial_number(), begins, ends
    ).add_extension(x509.SubjectAlternativeName([address]), critical=False)
    lock = serialization.NoEncryption()
    if passphrase:
        lock = serialization.BestAvailableEncryption(passphrase)
    folder.mkdir(exist_ok=True)
    (folder / "web.key").write_bytes(
        key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, lock)
    )
    (folder / "web.pem").write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(PEM))
    return folder / "web.pem", folder / "web.key"
