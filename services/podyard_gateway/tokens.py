"""Bearer tokens: `podyard.ORG.USER.EXPIRY.MAC`. The operator's has an empty org.

Nothing is stored. The MAC also covers the user's public key, and the role is read from the journal,
so a token dies with its user and stays dead if the name is given to somebody else.
"""

import hmac
import re

from msgspec import Struct

from podyard.errors import Code, PodyardError
from podyard.messages import events as ev
from podyard.messages.api import OPERATOR, Caller
from podyard.units import Instant

_TOKEN = re.compile(r"podyard\.([\w-]*)\.([\w-]+)\.(\d{1,12})\.[0-9a-f]{64}", re.ASCII)
_THE_OPERATOR = ev.UserAdded(OPERATOR.org, OPERATOR.user, OPERATOR.role, public_key="")


class Users(Struct):
    """Everybody who may hold a token."""

    added: dict[str, ev.UserAdded] = {}

    def apply(self, event: ev.UserAdded | ev.UserRemoved) -> None:
        if isinstance(event, ev.UserAdded):
            self.added[f"{event.org}/{event.user}"] = event
        else:
            self.added.pop(f"{event.org}/{event.user}", None)

    def find(self, org: str, user: str) -> ev.UserAdded | None:
        if (org, user) == (OPERATOR.org, OPERATOR.user):
            return _THE_OPERATOR
        return self.added.get(f"{org}/{user}")


class Tokens:
    def __init__(self, secret: bytes, users: Users) -> None:
        self._secret, self._users = secret, users

    def issue(self, caller: Caller, expiry: int) -> str:
        user = self._users.find(caller.org, caller.user)
        if user is None or user.role != caller.role:
            raise PodyardError(Code.FORBIDDEN, f"{caller.user} was removed from {caller.org}.")
        return self._spell(user, expiry)

    def holder(self, token: str, now: Instant) -> Caller:
        parts = _TOKEN.fullmatch(token)
        user = self._users.find(parts[1], parts[2]) if parts else None
        if not (parts and user and hmac.compare_digest(token, self._spell(user, int(parts[3])))):
            raise unauthenticated("This token is not of this yard, or its user was removed.")
        if now >= int(parts[3]):
            raise unauthenticated("This token has expired.")
        return Caller(user.org, user.user, user.role)

    def _spell(self, user: ev.UserAdded, expiry: int) -> str:
        claim = f"podyard.{user.org}.{user.user}.{expiry}"
        mac = hmac.digest(self._secret, f"{claim} {user.public_key}".encode(), "sha256")
        return f"{claim}.{mac.hex()}"


def unauthenticated(cause: str) -> PodyardError:
    return PodyardError(Code.UNAUTHENTICATED, f"{cause} `podyard token` prints a good one.")
