"""Who is calling over HTTP."""

from collections.abc import Mapping

import anyio

from podyard.base.errors import Code, PodyardError
from podyard.base.home import Home
from podyard.messages.api import Caller
from podyard.messages.identity import Identity
from podyard.messages.requests import Nothing
from podyard.runtime.view import View
from podyard_gateway.core import Gateway
from podyard_gateway.http.relay import Relay
from podyard_gateway.http.tokens import Tokens, unauthenticated

_PATIENCE_S = 10.0


def bearer_token(headers: Mapping[str, str]) -> str:
    scheme, _, token = headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer":
        raise unauthenticated("The request lacks the header `Authorization: Bearer TOKEN`.")
    return token.strip()


async def identify(http_url: str, caller: Caller, _: Nothing) -> Identity:
    """What a user on the bus needs in order to make a token, and to use it."""
    return Identity(caller.org, caller.user, caller.role, http_url)


class Authenticator:
    """Knows users over HTTP by their tokens."""

    def __init__(self, view: View[Gateway], home: Home) -> None:
        self._view = view
        self._tokens = Tokens(view.core.state.users, home.operator_public_key.read_text())

    async def admit(self, token: str) -> Relay:
        """Acts for the token's holder. A user whose removal was acknowledged is never admitted."""
        await self._catch_up()
        return Relay(self._view.bus, self._tokens.holder(token, self._view.clock.now()))

    async def _catch_up(self) -> None:
        with anyio.move_on_after(_PATIENCE_S):
            return await self._view.catch_up()
        raise PodyardError(Code.UNAVAILABLE, "The gateway cannot reach the journal. Try again.")
