"""Who is calling over HTTP."""

import math
import time
from collections.abc import Mapping

import anyio

from podyard.bus.credentials import Credentials, Kind
from podyard.bus.leader import Leader
from podyard.errors import Code, PodyardError
from podyard.home import Home
from podyard.messages.api import Caller
from podyard.messages.replies import Token
from podyard.messages.requests import CreateToken
from podyard.units import to_datetime
from podyard_gateway.core import Gateway
from podyard_gateway.relay import Relay
from podyard_gateway.tokens import Tokens, unauthenticated

_PATIENCE_S = 10.0


def token_secret(home: Home) -> bytes:
    """The same in every gateway of a yard, so a token outlives a restart and a takeover."""
    return Credentials.load(home.operator_creds).key.derive(Kind.USER, "bearer tokens").secret


def bearer_token(headers: Mapping[str, str]) -> str:
    scheme, _, token = headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer":
        raise unauthenticated("The request lacks the header `Authorization: Bearer TOKEN`.")
    return token.strip()


class Doorman:
    """Gives tokens to users on the bus, and knows them again over HTTP."""

    def __init__(self, leader: Leader[Gateway], secret: bytes, http_url: str) -> None:
        self._leader, self._http_url = leader, http_url
        self._tokens = Tokens(secret, leader.core.state.users)

    async def issue(self, caller: Caller, request: CreateToken) -> Token:
        await self._catch_up()
        expiry = math.ceil(time.time()) + request.valid_s
        token = self._tokens.issue(caller, expiry)
        return Token(
            token, caller.org, caller.user, caller.role, to_datetime(expiry), self._http_url
        )

    async def admit(self, token: str) -> Relay:
        """Acts for the token's holder. A user whose removal was acknowledged is never admitted."""
        await self._catch_up()
        return Relay(self._leader.bus, self._tokens.holder(token, time.time()))

    async def _catch_up(self) -> None:
        with anyio.move_on_after(_PATIENCE_S):
            return await self._leader.catch_up()
        raise PodyardError(Code.UNAVAILABLE, "The gateway cannot reach the journal. Try again.")
