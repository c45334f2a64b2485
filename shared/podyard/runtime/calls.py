"""A request as a service receives it: who asks, whether they may, and what."""

from dataclasses import dataclass
from typing import Any

import msgspec
import structlog
from nats.aio.msg import Msg

from podyard.base.decoding import decode
from podyard.base.errors import INTERNAL, Code, PodyardError
from podyard.base.units import KIB, format_size
from podyard.bus.accounts import identify
from podyard.bus.credentials import INBOX_HEADER, PRIVATE
from podyard.bus.permissions import worker_inbox
from podyard.config.fleet import Limits
from podyard.journal.entries import MAX_MESSAGE_BYTES
from podyard.messages import api
from podyard.messages.api import Caller, Endpoint
from podyard.messages.facts import ROLES
from podyard.messages.requests import check_size
from podyard.messages.work import MAX_BULLETIN_BYTES

log = structlog.get_logger()


_INBOXES = "_R_.", "_INBOX.", f"{PRIVATE}."


@dataclass(slots=True)
class Call:
    endpoint: Endpoint[Any, Any]
    caller: Caller
    body: bytes
    """It is decoded only when its turn comes: as objects it may take fifty times the memory."""
    reply_to: str
    refusal: PodyardError | None = None
    """What the core said before it had caught up with the journal."""

    @classmethod
    def read(cls, endpoint: Endpoint[Any, Any], message: Msg, limits: Limits) -> "Call":
        caller, most = api.OPERATOR, MAX_MESSAGE_BYTES
        if endpoint.from_workers:
            caller, most = (
                Caller("", message.subject.split(".", 2)[1], "viewer"),
                MAX_BULLETIN_BYTES,
            )
        elif endpoint.role:
            caller = _sender(message)
            if ROLES.index(caller.role) < ROLES.index(endpoint.role):
                raise PodyardError(
                    Code.FORBIDDEN,
                    f"{endpoint.subject} takes the role {endpoint.role}, "
                    f"and {caller.user} is a {caller.role}.",
                )
            if endpoint.private and not _is_relayed(message):
                _require_a_private_inbox(endpoint, caller, message)
            most = endpoint.most_bytes or limits.request_kib * KIB
        check_size(len(message.data), most)
        return cls(endpoint, caller, message.data, reply_subject(endpoint, message))

    def request(self) -> Any:
        return decode(self.body or b"{}", self.endpoint.request)


def reply_subject(endpoint: Endpoint[Any, Any], message: Msg) -> str:
    """Blank unless it is an inbox. The server does not check the subject that an asker names, so a
    worker could otherwise have a service write into the journal."""
    inboxes: tuple[str, ...] = _INBOXES
    if endpoint.from_workers and message.reply:
        inboxes = (f"{worker_inbox(message.subject.split('.', 2)[1])}.",)
    return message.reply if message.reply.startswith(inboxes) else ""


def _require_a_private_inbox(endpoint: Endpoint[Any, Any], caller: Caller, message: Msg) -> None:
    """The asker's word will do, since all that it could give away is its own."""
    inbox = f"{PRIVATE}.{caller.user}"
    if (message.headers or {}).get(INBOX_HEADER) != inbox:
        raise PodyardError(
            Code.FORBIDDEN,
            f"{endpoint.subject} is private to {caller.user}, and anyone in {caller.org} may "
            f"listen on a NATS client's default inbox. Set your client's inbox prefix to {inbox}, "
            f"and say so with the header `{INBOX_HEADER}: {inbox}`.",
        )


def _is_relayed(message: Msg) -> bool:
    return message.subject.startswith("for.")


def _sender(message: Msg) -> Caller:
    if not _is_relayed(message):
        return identify(message.subject, message.headers)
    _, org, user, role, _ = message.subject.split(".", 4)
    return Caller(org, user, ROLES[ROLES.index(role)])


def encode_reply(reply: object) -> bytes:
    """What the bus could not carry becomes an error, so that its asker hears of it."""
    if isinstance(reply, bytes):
        return reply
    try:
        data = msgspec.json.encode(reply.document() if isinstance(reply, PodyardError) else reply)
    except (TypeError, ValueError, RecursionError) as error:
        log.error("a reply cannot be encoded", reply=type(reply).__name__, exc_info=error)
        return encode_reply(INTERNAL)
    if len(data) <= MAX_MESSAGE_BYTES:
        return data
    log.error("a reply is too large to send", reply=type(reply).__name__, size=len(data))
    return encode_reply(
        PodyardError(
            Code.TOO_LARGE,
            f"The reply has {format_size(len(data))}, and the bus carries up to "
            f"{format_size(MAX_MESSAGE_BYTES)}. Ask for less at once.",
        )
    )
