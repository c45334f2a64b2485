"""What a route is, and what its answer has to work with."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Literal

from podyard.base.errors import Code, PodyardError
from podyard.base.units import MIB
from podyard.domain.roster import Roster
from podyard.messages.api import Endpoint, Q, R
from podyard_gateway.http.relay import Relay

PREFIX = "/api/v1"


@dataclass(frozen=True)
class Visit:
    """One admitted request."""

    relay: Relay
    roster: Roster
    admit_again: Callable[[], Awaitable[object]]
    """Raises once the token is no longer good, for an answer that goes on and on."""

    async def ask(self, endpoint: Endpoint[Q, R], request: Q) -> R:
        if self.relay.is_operator and endpoint.role:
            raise PodyardError(Code.BAD_REQUEST, "The operator must say which org: add ?org=NAME.")
        return await self.relay.ask(endpoint, request)


@dataclass(frozen=True)
class Route:
    method: Literal["GET", "POST"]
    path: str
    name: str
    summary: str
    request: type[Any]
    """Made of the path's fields, and the query or else a JSON body. `bytes` is the body itself."""
    reply: type[Any] | str
    """A type that is sent as JSON, or the media type of a response that `answer` makes."""
    answer: Callable[[Visit, Any], Awaitable[Any]]
    only_operator: bool = False
    """The operator asks it as itself, and never as an org's admin."""
    max_body_bytes: int = MIB

    @property
    def has_body(self) -> bool:
        return self.method == "POST" and "{" not in self.path
