"""`podyard login`, `whoami` and `logout`."""

import os
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from msgspec import Struct

import podyard
from podyard.base.errors import Code, PodyardError
from podyard.base.home import Home
from podyard.base.sockets import is_a_host, is_loopback, socket_name
from podyard.bus.credentials import Credentials
from podyard.certificates.verify import trusted_key
from podyard.client import logins
from podyard.client.destination import Choices
from podyard.client.logins import Login
from podyard.messages.identity import Identity
from podyard_cli import output
from podyard_cli.options import Json, Org
from podyard_launcher.cluster.cluster_file import PORT

_OVERRIDES = ("PODYARD_CREDS", "PODYARD_URL", "PODYARD_ORG")


class _Standing(Struct):
    org: str
    user: str
    role: str
    url: str
    http_url: str
    log_key: str
    creds: Path
    ca: Path | None


async def login(creds: Path, /, *, url: str | None = None, json: Json = False) -> None:
    """Remember your credentials, the yard's address and its log key, so no variable is needed.

    It asks the yard first, and changes nothing if that fails.

    Example: `podyard login lab.ci.creds`

    Parameters
    ----------
    creds
        The file that the yard's operator gave you. It is not needed afterwards.
    url
        The bus's address, such as `tls://yard.example:4222`; for a cluster, every node's, between
        commas. By default PODYARD_URL, or else the one in the file.
    """
    home, credentials = Home.locate(), Credentials.load(creds.expanduser())
    if not credentials.is_a_users:
        raise PodyardError(
            Code.BAD_FILE,
            f"{creds} is the operator's or a service's. `podyard admin user add` writes a user's.",
        )
    earlier = _earlier_login(home)
    same_yard = earlier if earlier and earlier.credentials(home).ca == credentials.ca else None
    url = _address(url, credentials, same_yard, home)
    async with podyard.connect(url=url, creds=creds) as yard:
        holder, log_key = await yard.whoami(), await yard.log_key()
    trusted_key(log_key)
    _expect_key(log_key, credentials.log_key, f"in {creds}")
    if same_yard:
        remedy = " If that is expected, use `podyard logout` first."
        _expect_key(log_key, same_yard.log_key, "that your last login remembered", remedy)
    Login(holder.org, holder.user, url, log_key, credentials.text).save(home)

    _show(holder, url, log_key, home.login, json)
    if earlier and not same_yard:
        output.tell(
            f"note: This replaces your login to another yard, at {earlier.url}. To verify that "
            f"one's certificates, keep its key for --trust: {earlier.log_key}"
        )
    if not (credentials.log_key or same_yard):
        output.tell(f"note: {creds} has no log key, so this one is on the yard's own word.")
    for name in filter(os.environ.get, _OVERRIDES):
        output.tell(f"note: {name} is set, and outranks this login.")
    output.tell("You are logged in. `podyard logout` forgets this.")


async def whoami(*, org: Org = None, json: Json = False) -> None:
    """Show who commands act as, at which yard, and check its log key.

    Example: `podyard whoami`
    """
    choices = Choices.gather(org)
    async with podyard.connect(org) as yard:
        holder, log_key = await yard.whoami(), await yard.log_key()
    _expect_key(log_key, choices.log_key(), "that is trusted here")
    destination = choices.destination()
    _show(holder, destination.url, log_key, destination.source, json)


def logout(*, json: Json = False) -> None:
    """Forget the login on this machine. Only the operator can revoke its credentials.

    Example: `podyard logout`
    """
    forgotten = logins.forget(Home.locate())
    if json:
        output.print_json({"logged_out": forgotten})
    output.tell("You are logged out." if forgotten else "Nobody was logged in.")


def _earlier_login(home: Home) -> Login | None:
    with suppress(PodyardError):  # A new login mends a damaged one.
        if earlier := Login.load(home):
            earlier.credentials(home)
            return earlier
    return None


def _address(url: str | None, credentials: Credentials, earlier: Login | None, home: Home) -> str:
    if given := url or os.environ.get("PODYARD_URL"):
        return ",".join(_spelled_out(node.strip()) for node in given.split(","))
    if home.runs_the_yard_of(credentials.ca):
        return home.address().url
    if known := credentials.url or (earlier and earlier.url):
        return known
    raise PodyardError(
        Code.BAD_REQUEST,
        "That file does not say where its yard is. Ask the operator for the bus's address, and "
        "give it as in --url tls://yard.example:4222.",
    )


def _spelled_out(node: str) -> str:
    """`yard.example` means `tls://yard.example:4222`. Connecting refuses what is no address."""
    with suppress(ValueError):
        parts = urlsplit(node if "://" in node else f"//{node}")
        if parts.hostname and is_a_host(parts.hostname) and parts.scheme in ("", "nats", "tls"):
            scheme = parts.scheme or ("nats" if is_loopback(parts.hostname) else "tls")
            return f"{scheme}://{socket_name(parts.hostname, parts.port or PORT)}"
    return node


def _expect_key(found: str, expected: str | None, which: str, remedy: str = "") -> None:
    if expected and found != expected:
        raise PodyardError(
            Code.NOT_VERIFIED,
            f"The yard's log key is {found}, but the one {which} is {expected}. A yard never "
            f"changes its key, so ask its operator.{remedy}",
        )


def _show(holder: Identity, url: str, log_key: str, source: Path, json: bool) -> None:
    home = Home.locate()
    standing = _Standing(
        org=holder.org,
        user=holder.user,
        role=holder.role,
        url=url,
        http_url=holder.http_url,
        log_key=log_key,
        creds=source,
        ca=logins.authority_file(home) if source == home.login else None,
    )
    if json:
        return output.print_json(standing)
    return output.show_fields(
        {
            "user": f"{holder.user} ({holder.role})",
            "org": holder.org,
            "bus": url,
            "console": holder.http_url,
            "log key": log_key,
            "credentials": str(source),
            "authority": str(standing.ca or ""),
        }
    )
