"""Whose token is good. None is stored: each is checked against its user's key in the journal.

So a token dies with its user, and stays dead if the name is given to somebody else.
"""

from msgspec import Struct

from podyard.base.errors import Code, PodyardError
from podyard.base.units import Instant
from podyard.bus.bearer import MAX_VALID_S, Claim
from podyard.messages import events as ev
from podyard.messages.api import OPERATOR, Caller

_CLOCK_SKEW_S = 300


class Users(Struct):
    added: dict[str, ev.UserAdded] = {}

    def apply(self, event: ev.UserAdded | ev.UserRemoved) -> None:
        if isinstance(event, ev.UserAdded):
            self.added[f"{event.org}/{event.user}"] = event
        else:
            self.added.pop(f"{event.org}/{event.user}", None)


class Tokens:
    def __init__(self, users: Users, operator_key: str) -> None:
        self._users = users
        self._operator = ev.UserAdded(OPERATOR.org, OPERATOR.user, OPERATOR.role, operator_key)

    def holder(self, token: str, now: Instant) -> Caller:
        claim = Claim.read(token)
        user = self._user(claim) if claim else None
        if not (claim and user and claim.is_signed_by(user.public_key)):
            raise unauthenticated(
                "This token is not of this yard, or its user was removed or renewed."
            )
        if now >= claim.expiry:
            raise unauthenticated("This token has expired.")
        if claim.expiry > now + MAX_VALID_S + _CLOCK_SKEW_S:
            raise unauthenticated("This token would last for more than a year.")
        return OPERATOR if user is self._operator else Caller(user.org, user.user, user.role)

    def _user(self, claim: Claim) -> ev.UserAdded | None:
        if (claim.org, claim.user) == (OPERATOR.org, OPERATOR.user):
            return self._operator
        return self._users.added.get(f"{claim.org}/{claim.user}")


def unauthenticated(cause: str) -> PodyardError:
    return PodyardError(Code.UNAUTHENTICATED, f"{cause} `podyard token` prints a good one.")
