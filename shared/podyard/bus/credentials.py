"""NATS keys, JWTs and `.creds` files."""

import base64
import binascii
import hashlib
import re
import secrets
import time
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path
from typing import Any

import msgspec
from nacl.signing import SigningKey

from podyard.base import disk
from podyard.base.errors import Code, PodyardError
from podyard.base.units import MIB


class Kind(IntEnum):
    """The first byte of a public key."""

    ACCOUNT = 0
    OPERATOR = 112
    USER = 160


PRIVATE = "_PRIVATE"
"""Under it, each user and each worker has an inbox that nobody else may listen on."""
INBOX_HEADER = "Podyard-Inbox"
"""In it an asker names its inbox prefix, which the server hides from another account's service."""

_SEED = 144
_CA = "CERTIFICATE"
_BLOCK = re.compile(r"-BEGIN ([A-Z ]+)-{3,9}(?!-)(.*?)-{5,6}END \1-", re.DOTALL)
_LABELS = {"url": "Bus", "console_url": "Console", "log_key": "Log key"}


@dataclass(frozen=True)
class NKey:
    kind: Kind
    secret: bytes = field(repr=False)

    @classmethod
    def generate(cls, kind: Kind) -> "NKey":
        return cls(kind, secrets.token_bytes(32))

    @classmethod
    def from_seed(cls, seed: str) -> "NKey":
        raw = base64.b32decode(seed + "=" * (-len(seed) % 8))
        if len(raw) != 36 or _with_checksum(raw[:-2]) != seed:
            raise ValueError("the seed's checksum is wrong")
        return cls(Kind((raw[0] & 7) << 5 | raw[1] >> 3), raw[2:-2])

    @property
    def seed(self) -> str:
        return _with_checksum(bytes([_SEED | self.kind >> 5, (self.kind & 31) << 3]) + self.secret)

    @property
    def public(self) -> str:
        return _with_checksum(bytes([self.kind]) + bytes(SigningKey(self.secret).verify_key))

    def derive(self, kind: Kind, purpose: str) -> "NKey":
        """Another key that only this one's holder can compute."""
        return NKey(
            kind, hashlib.blake2b(purpose.encode(), key=self.secret, digest_size=32).digest()
        )

    def sign(self, message: bytes) -> bytes:
        return SigningKey(self.secret).sign(message).signature

    def issue(
        self, subject: str, name: str, kind: str, claims: dict[str, Any], at: int | None = None
    ) -> str:
        """A JWT about the public key `subject`."""
        header = {"typ": "JWT", "alg": "ed25519-nkey"}
        payload = {
            # Servers in a cluster compare accounts by `jti`, and miss an update that lacks one.
            "jti": secrets.token_hex(16),
            "iat": at or int(time.time()),
            "iss": self.public,
            "sub": subject,
            "name": name,
            "nats": {**claims, "type": kind, "version": 2},
        }
        signed = b".".join(_base64url(msgspec.json.encode(part)) for part in (header, payload))
        return (signed + b"." + _base64url(self.sign(signed))).decode()


@dataclass(frozen=True)
class Credentials:
    """A user's JWT and key, as in a standard `.creds` file."""

    jwt: str = field(repr=False)
    key: NKey
    ca: str = field(default="", repr=False)
    """The certificate of the yard's authority. It stands last, where other clients pass over it."""
    url: str = ""
    """With the next two, what a user's file says of the yard. An older one says nothing."""
    console_url: str = ""
    log_key: str = ""

    @classmethod
    def load(cls, path: Path) -> "Credentials":
        return cls.parse(disk.read_text_within(path, MIB, "a credentials file"), path)

    @classmethod
    def parse(cls, whole: str, path: Path) -> "Credentials":
        """It may have been pasted into a message, and so be wrapped, indented or quoted."""
        said = dict(re.findall(r"^[\s>]*(\w[\w ]*):[^\S\n]+(\S+)", whole, re.MULTILINE))
        directions = {name: said.get(label, "") for name, label in _LABELS.items()}
        blocks = [(kind, re.sub(r"[\s>]", "", body)) for kind, body in _BLOCK.findall(whole)]
        try:
            if whole.count("-BEGIN ") != len(blocks):
                raise ValueError("it is cut short")
            jwt, seed = (body for kind, body in blocks if kind != _CA)
            ca = "".join(_pem(body) for kind, body in blocks if kind == _CA)
            return cls(jwt, NKey.from_seed(seed), ca, **directions)
        except ValueError:
            raise PodyardError(
                Code.BAD_FILE, f"{path} is not a NATS credentials file, or it is damaged."
            ) from None

    @property
    def inbox(self) -> str:
        """The prefix for replies: a private one, if these may listen on one."""
        may_hear = self._claims().get("sub", {}).get("allow", ())
        return next((s[:-2] for s in may_hear if s.startswith(f"{PRIVATE}.")), "_INBOX")

    @property
    def is_a_users(self) -> bool:
        """False only for those that are plainly the operator's, a service's or a worker's."""
        claims = self._claims()
        return not claims or "tags" in claims

    @property
    def text(self) -> str:
        said = {label: getattr(self, name) for name, label in _LABELS.items()}
        directions = "".join(f"{label}: {value}\n" for label, value in said.items() if value)
        if directions:
            directions = f"To use this yard, give this file to `podyard login`.\n{directions}\n"
        return (
            f"-----BEGIN NATS USER JWT-----\n{self.jwt}\n------END NATS USER JWT------\n\n"
            "Whoever holds the seed below can act as this user. Keep this file secret.\n\n"
            f"-----BEGIN USER NKEY SEED-----\n{self.key.seed}\n------END USER NKEY SEED------\n"
            f"\n{directions}{self.ca}"
        )

    def save(self, path: Path) -> None:
        disk.write_bytes(path, self.text.encode(), secret=True)

    def allows_the_same_as(self, other: "Credentials") -> bool:
        return (self.key, self.ca, self._claims()) == (other.key, other.ca, other._claims())

    def _claims(self) -> dict[str, Any]:
        try:
            payload = base64.urlsafe_b64decode(self.jwt.split(".")[1] + "==")
            return dict(msgspec.json.decode(payload)["nats"])
        except (ValueError, LookupError, TypeError):  # The server will refuse them.
            return {}


def _pem(body: str) -> str:
    lines = (body[at : at + 64] for at in range(0, len(body), 64))
    return "\n".join([f"-----BEGIN {_CA}-----", *lines, f"-----END {_CA}-----\n"])


def _with_checksum(raw: bytes) -> str:
    checksum = binascii.crc_hqx(raw, 0).to_bytes(2, "little")
    return base64.b32encode(raw + checksum).decode().rstrip("=")


def _base64url(raw: bytes) -> bytes:
    return base64.urlsafe_b64encode(raw).rstrip(b"=")
