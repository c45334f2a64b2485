"""Which yard a client goes to, and as whom.

An argument comes first, then its variable, then the login, and last the yard on this machine.
"""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from podyard.base import disk
from podyard.base.errors import Code, PodyardError, suggestion
from podyard.base.home import Home
from podyard.base.names import check_name
from podyard.bus.credentials import Credentials
from podyard.client.logins import Login

_Path = str | os.PathLike[str]


@dataclass(frozen=True)
class Destination:
    url: str
    credentials: Credentials
    source: Path
    """The file that the credentials are from."""


@dataclass(frozen=True)
class Choices:
    """What the user has said, by arguments and variables."""

    home: Home
    org: str | None
    url: str | None
    creds: Path | None

    @classmethod
    def gather(
        cls,
        org: str | None = None,
        url: str | None = None,
        creds: _Path | None = None,
        home: _Path | None = None,
    ) -> "Choices":
        path = creds or os.environ.get("PODYARD_CREDS")
        return cls(
            home=Home.locate(home),
            # Credentials that are given as an argument outrank the variable.
            org=org or (None if creds else os.environ.get("PODYARD_ORG")),
            url=url or os.environ.get("PODYARD_URL"),
            creds=Path(path).expanduser() if path else None,
        )

    def destination(self) -> Destination:
        if self.creds:
            credentials = Credentials.load(self.creds)
            return Destination(self.url or self._url_for(credentials), credentials, self.creds)
        if login := self.login():
            credentials = login.credentials(self.home)
            return Destination(self.url or self._url_for(credentials), credentials, self.home.login)
        url, path = self.url or self._local_url(), self._first_user()
        return Destination(url, Credentials.load(path), path)

    def login(self) -> Login | None:
        """The home's, unless other credentials are given, or are here for the org that is named."""
        if self.creds or not (login := Login.load(self.home)):
            return None
        if not self.org or self.org == login.org:
            return login
        if self.home.creds(check_name(self.org, "an org")).exists():
            return None
        raise PodyardError(
            Code.FORBIDDEN,
            f"You are logged in to the org {login.org!r}, not {self.org!r}. Name no org (--org, "
            "PODYARD_ORG), or `podyard login` with that org's credentials.",
        )

    def log_key(self) -> str | None:
        """The key to check certificates against, if one is known without asking the yard."""
        if self.creds:
            with suppress(PodyardError):  # A check that is offline needs no credentials.
                if known := self._log_key_for(Credentials.load(self.creds)):
                    return known
        elif login := self.login():
            return login.log_key
        pinned = self.home.pinned_key
        return disk.read_text(pinned).strip() if pinned.exists() else None

    def _log_key_for(self, credentials: Credentials) -> str:
        """A key that the user has pinned outranks the file's. A local yard's own does not."""
        if login := self._login_to_the_yard_of(credentials):
            return login.log_key
        is_pinned = self.home.pinned_key.exists() and not self.home.ca.exists()
        return "" if is_pinned else credentials.log_key

    def _url_for(self, credentials: Credentials) -> str:
        if self.home.runs_the_yard_of(credentials.ca):
            return self.home.address().url
        if login := self._login_to_the_yard_of(credentials):
            return login.url
        if credentials.url and not self.home.address_file.exists():
            return credentials.url
        return self._local_url()

    def _login_to_the_yard_of(self, credentials: Credentials) -> Login | None:
        login = Login.load(self.home)
        return login if login and login.credentials(self.home).ca == credentials.ca else None

    def _local_url(self) -> str:
        try:
            return self.home.address().url
        except PodyardError as error:
            if self.home.keys.exists():
                raise
            hint = "To use a yard elsewhere, give `podyard login` the file from its operator."
            raise PodyardError(error.code, f"{error.message} {hint}") from None

    def _first_user(self) -> Path:
        org = self.org or "demo"
        path = self.home.creds(check_name(org, "an org"))
        if not path.exists():
            orgs = [file.stem for file in self.home.orgs.glob("*.creds") if "." not in file.stem]
            raise PodyardError(
                Code.NOT_FOUND,
                f"There are no credentials for the org {org!r} at {path}.{suggestion(org, orgs)} "
                "Use `podyard login` or PODYARD_CREDS, or make the org with "
                f"`podyard admin org add {org}`.",
            )
        return path
