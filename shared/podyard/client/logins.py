"""The login that a home remembers: who a user is, where their yard is, and its log key."""

from dataclasses import replace
from pathlib import Path

import msgspec
from msgspec import Struct

from podyard.base import disk
from podyard.base.errors import Code, PodyardError
from podyard.base.home import Home
from podyard.bus.credentials import Credentials


class Login(Struct, frozen=True):
    org: str
    user: str
    url: str
    log_key: str
    creds: str
    """The text of a credentials file."""

    @classmethod
    def load(cls, home: Home) -> "Login | None":
        if not home.login.exists():
            return None
        try:
            return msgspec.json.decode(disk.read_text(home.login), type=cls)
        except msgspec.DecodeError as error:
            raise PodyardError(
                Code.BAD_FILE,
                f"{home.login} is damaged: {error}. Use `podyard logout`, and log in again.",
            ) from None

    def credentials(self, home: Home) -> Credentials:
        parsed = Credentials.parse(self.creds, home.login)
        return replace(parsed, url=self.url, log_key=self.log_key)

    def save(self, home: Home) -> None:
        disk.write_bytes(authority_file(home), self.credentials(home).ca.encode())
        disk.write_bytes(home.login, msgspec.json.format(msgspec.json.encode(self)), secret=True)


def forget(home: Home) -> bool:
    """False if nobody was logged in."""
    found = home.login.exists()
    try:
        for path in (home.login, authority_file(home)):
            path.unlink(missing_ok=True)
    except OSError as error:
        raise PodyardError(Code.BAD_FILE, f"Cannot delete {path}: {error.strerror}.") from None
    return found


def authority_file(home: Home) -> Path:
    """The certificate of the yard's authority, for a browser or for curl."""
    return home.root / "login-ca.pem"
