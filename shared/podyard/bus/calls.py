"""A request as a service receives it: who asks, whether they may, and what."""

from dataclasses import dataclass
from typing import Any

import msgspec
from nats.aio.msg import Msg

from podyard.bus.accounts import identify
from podyard.errors import Code, PodyardError
from podyard.hardware.fleet import Limits
from podyard.messages import api
from podyard.messages.api import Caller, Endpoint
from podyard.messages.decoding import decode
from podyard.messages.facts import ROLES
from podyard.messages.programs import WriteStream
from podyard.messages.requests import PutFile
from podyard.units import KIB, format_size

INTERNAL = PodyardError(
    Code.INTERNAL, "The yard failed on this request. The operator can see why in its logs."
)


@dataclass(slots=True)
class Call:
    endpoint: Endpoint[Any, Any]
    caller: Caller
    request: Any
    reply_to: str
    refusal: PodyardError | None = None
    """What the core said before it had caught up with the journal."""

    @classmethod
    def read(cls, endpoint: Endpoint[Any, Any], message: Msg, limits: Limits) -> "Call":
        caller = api.OPERATOR
        if endpoint.role:
            caller = _sender(message)
            if ROLES.index(caller.role) < ROLES.index(endpoint.role):
                raise PodyardError(
                    Code.FORBIDDEN,
                    f"{endpoint.subject} takes the role {endpoint.role}, "
                    f"and {caller.user} is a {caller.role}.",
                )
        most = limits.request_kib * KIB
        if len(message.data) > most and endpoint.request not in (PutFile, WriteStream):
            raise PodyardError(
                Code.TOO_LARGE,
                f"The request is {len(message.data):,} bytes, and this yard takes up to "
                f"{format_size(most)}. Upload large arrays as files.",
            )
        return cls(endpoint, caller, decode(message.data or b"{}", endpoint.request), message.reply)


def _sender(message: Msg) -> Caller:
    if not message.subject.startswith("for."):
        return identify(message.subject, message.headers)
    _, org, user, role, _ = message.subject.split(".", 4)
    return Caller(org, user, ROLES[ROLES.index(role)])


def encode_reply(reply: object) -> bytes:
    return msgspec.json.encode(reply.document() if isinstance(reply, PodyardError) else reply)
