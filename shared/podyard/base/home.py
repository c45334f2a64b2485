"""Where a yard keeps things on disk."""

import os
from dataclasses import dataclass
from pathlib import Path

import msgspec
import platformdirs

from podyard.base.errors import Code, PodyardError


class Address(msgspec.Struct, frozen=True, omit_defaults=True):
    """Where a yard listens."""

    url: str
    """The bus's; with several nodes, all of theirs, between commas."""
    http_url: str
    """This machine's gateway, on loopback."""
    https_url: str = ""
    """The same, if it is on the network."""

    @property
    def console_url(self) -> str:
        return self.https_url or self.http_url


@dataclass(frozen=True)
class Home:
    """The folder of one yard's data, keys and credentials."""

    root: Path

    @classmethod
    def locate(cls, root: str | os.PathLike[str] | None = None) -> "Home":
        chosen = root or os.environ.get("PODYARD_HOME") or platformdirs.user_data_dir("podyard")
        return cls(Path(chosen).expanduser().absolute())

    @property
    def bus(self) -> Path:
        """The NATS server's configuration, accounts and streams: all of the yard's data."""
        return self.root / "bus"

    @property
    def keys(self) -> Path:
        return self.root / "keys"

    @property
    def orgs(self) -> Path:
        return self.root / "orgs"

    @property
    def state(self) -> Path:
        """The services' SQLite files, all of which the journal can rebuild."""
        return self.root / "state"

    @property
    def scratch(self) -> Path:
        """The folders and logs of the commands that are running."""
        return self.root / "scratch"

    @property
    def volumes(self) -> Path:
        """Volumes and checkpoints, unless the fleet file names another root."""
        return self.root / "volumes"

    @property
    def logs(self) -> Path:
        return self.root / "logs"

    @property
    def run(self) -> Path:
        """What matters only while the yard is up: its address, and its processes' records."""
        return self.root / "run"

    @property
    def fleet(self) -> Path:
        """The fleet file as it was at the last start. The built-in fleet has none."""
        return self.root / "fleet.toml"

    @property
    def clock(self) -> Path:
        """What is known of this machine's clock, and of its steps."""
        return self.root / "clock.json"

    @property
    def pinned_key(self) -> Path:
        """The log key that `podyard verify` trusts when it is given no other."""
        return self.root / "log.vkey"

    @property
    def login(self) -> Path:
        """What `podyard login` remembers."""
        return self.root / "login.json"

    @property
    def operator_creds(self) -> Path:
        return self.keys / "operator.creds"

    @property
    def worker_creds(self) -> Path:
        """Only a machine that has joined a yard as a worker has these."""
        return self.keys / "worker.creds"

    @property
    def operator_public_key(self) -> Path:
        """By which the gateway checks the operator's tokens."""
        return self.run / "operator.pub"

    @property
    def wrapping_key(self) -> Path:
        """Opens the vault, in which the bus keeps the key to secrets. Each start derives it."""
        return self.run / "wrapping.key"

    @property
    def ca(self) -> Path:
        """The certificate of the yard's own authority, which signs those of its bus nodes."""
        return self.root / "ca.pem"

    @property
    def address_file(self) -> Path:
        return self.run / "address.json"

    @property
    def restart_mark(self) -> Path:
        """While this is there and fresh, a client waits for a bus that does not answer."""
        return self.run / "restarting"

    def process_creds(self, name: str) -> Path:
        """A service's or a worker's own. Each start makes them from the operator's key."""
        return self.worker_creds if self.worker_creds.exists() else self.run / f"{name}.creds"

    def signing_key(self, holder: str) -> Path:
        return self.keys / f"{holder}.key"

    def creds(self, org: str, user: str = "admin") -> Path:
        return self.orgs / (f"{org}.creds" if user == "admin" else f"{org}.{user}.creds")

    def runs_the_yard_of(self, ca: str) -> bool:
        """Whether the yard with this authority's certificate is up in this home."""
        return self.address_file.exists() and self.ca.exists() and self.ca.read_text() == ca

    def address(self) -> Address:
        try:
            return msgspec.json.decode(self.address_file.read_bytes(), type=Address)
        except (OSError, msgspec.DecodeError):
            remedy = "Start one with `podyard up`."
            if self.login.exists() and not self.keys.exists():
                remedy = "The operator's commands work only on a yard's own machines."
            raise PodyardError(
                Code.NOT_RUNNING, f"No yard is running in {self.root}. {remedy}"
            ) from None


def cache_folder() -> Path:
    """The user's cache, for downloaded programs and compiled kernels."""
    return Path(os.environ.get("PODYARD_CACHE") or platformdirs.user_cache_dir("podyard"))
