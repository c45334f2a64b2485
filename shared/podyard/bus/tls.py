"""A client's side of TLS, which every address but loopback requires."""

import logging
import ssl
from urllib.parse import urlsplit

from podyard.base.errors import Code, PodyardError
from podyard.base.sockets import is_loopback

# nats-py starts TLS on an open stream, and asyncio then warns at each ordinary close.
logging.getLogger("asyncio").addFilter(lambda line: "eof_received()" not in str(line.msg))


def client_context(urls: list[str], ca: str) -> ssl.SSLContext | None:
    """None for plain text. `ca` is the yard's own authority, and the only one that is trusted."""
    if all([_is_plain(url) for url in urls]):  # noqa: C419 (each must be checked)
        return None
    try:
        return ssl.create_default_context(cadata=ca or None)
    except (ssl.SSLError, TypeError):
        raise PodyardError(
            Code.BAD_FILE, "The certificate in the credentials file is damaged."
        ) from None


def _is_plain(url: str) -> bool:
    try:
        parts = urlsplit(url if "://" in url else f"nats://{url}")
        host, _ = parts.hostname, parts.port
    except ValueError:
        host = None
    if host and parts.scheme in ("http", "https"):
        raise PodyardError(
            Code.BAD_REQUEST,
            f"{url} is a web address, such as the console's. The bus's is like tls://{host}:4222.",
        )
    if not host or parts.scheme not in ("nats", "tls"):
        raise PodyardError(Code.BAD_REQUEST, f"{url!r} is not an address like tls://host:4222.")
    if parts.scheme == "nats" and not is_loopback(host):
        raise PodyardError(
            Code.BAD_REQUEST,
            f"{url} is not on loopback, so it requires TLS. Use tls://{parts.netloc}.",
        )
    return parts.scheme == "nats"
