"""Compute Engine's REST API. Capacity answers it; this is the HTTP around that."""

import json
import math
import secrets
from dataclasses import dataclass
from typing import Any, NoReturn

import structlog
from litestar import Request, Response, Router, route
from litestar.exceptions import HTTPException
from litestar.types import ExceptionHandlersMap

from podyard.base.decoding import convert
from podyard.base.errors import INTERNAL, Code, PodyardError, suggestion
from podyard.base.units import MIB
from podyard.messages import api
from podyard.messages.requests import ComputeCall, Nothing
from podyard_gateway.http.authentication import Authenticator, bearer_token
from podyard_gateway.http.relay import Relay, http_status

PREFIX = "/compute/v1"
_LINKS = frozenset(
    {
        *("selfLink", "targetLink", "region", "zone", "instance", "instanceTemplate"),
        *("network", "networkProfile", "subnetwork", "subnetworks", "workloadPolicy"),
        *("instanceGroup", "zones"),
    }
)
_USERS_TEXT = frozenset({"labels", "metadata"})
_REASONS: dict[str, str] = {
    Code.UNAUTHENTICATED: "authError",
    Code.FORBIDDEN: "forbidden",
    Code.NOT_FOUND: "notFound",
    Code.ALREADY_EXISTS: "alreadyExists",
    Code.KEY_CONFLICT: "conflict",
    Code.IN_USE: "resourceInUseByAnotherResource",
    Code.STALE: "conditionNotMet",
    Code.RATE_LIMITED: "rateLimitExceeded",
    Code.INTERNAL: "internalError",
    Code.NOT_RUNNING: "backendError",
    Code.UNAVAILABLE: "backendError",
}
_NOT_JSON = "Invalid JSON payload received."

log = structlog.get_logger()


@dataclass(frozen=True)
class HttpCall:
    method: str
    path: str
    """What follows the prefix."""
    query: dict[str, str]
    body: bytes


def router(authenticator: Authenticator) -> Router:
    @route("/{path:path}", http_method=["GET", "POST", "PUT", "PATCH", "DELETE"])
    async def call(request: Request[Any, Any, Any], path: str) -> Response[Any]:
        relay = await authenticator.admit(bearer_token(request.headers))
        query, body = dict(request.query_params.items()), await request.body()
        asked = HttpCall(method=request.method, path=path, query=query, body=body)
        return Response(await answer(asked, relay, base_url(request)), status_code=200)

    return Router(
        PREFIX, route_handlers=[call], exception_handlers=ERROR_HANDLERS, request_max_body_size=MIB
    )


def base_url(request: Request[Any, Any, Any]) -> str:
    return f"{request.scope['scheme']}://{request.headers.get('host', '')}{PREFIX}/"


async def answer(asked: HttpCall, relay: Relay, base: str) -> dict[str, Any]:
    """The body of a good answer, whose links begin with `base`."""
    if not asked.path.startswith("/projects/"):
        raise PodyardError(Code.NOT_FOUND, f"Every path begins with {PREFIX}/projects/ORG/.")
    call = {
        "method": asked.method,
        "path": asked.path.strip("/"),
        "query": asked.query,
        "body": _parse(asked.body),
        "key": secrets.token_hex(16),
    }
    if relay.is_operator:
        relay = await _as_the_projects_admin(relay, asked.path)
    document: dict[str, Any] = _with_urls(
        await relay.ask(api.COMPUTE, convert(call, ComputeCall)), base
    )
    return document


async def _as_the_projects_admin(operator: Relay, path: str) -> Relay:
    org, *rest = path.removeprefix("/projects/").split("/")
    known = [each.org for each in (await operator.ask(api.LIST_ORGS, Nothing())).orgs]
    if org in known:
        return operator.within(org)
    if known and rest[:2] == ["global", "images"]:
        return operator.within(known[0])  # An image's project is no org, and any org may read it.
    raise PodyardError(Code.NOT_FOUND, f"There is no org {org!r}.{suggestion(org, known)}")


def _parse(data: bytes) -> dict[str, Any]:
    # Not msgspec, which gives only a byte offset, and lets the last of two equal keys win.
    def refuse(problem: str) -> NoReturn:
        raise PodyardError(Code.BAD_REQUEST, f"{_NOT_JSON} {problem}.")

    def distinct(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for name, value in pairs:
            if name in found:
                refuse(f"The field {name!r} is given twice")
            found[name] = value
        return found

    def finite(text: str) -> float:
        return float(text) if math.isfinite(float(text)) else refuse(f"{text[:40]} is too large")

    try:
        body = json.loads(
            data.decode("utf-8-sig") if data.strip() else "{}",
            object_pairs_hook=distinct,
            parse_float=finite,
            parse_constant=lambda word: refuse(f"{word} is not a JSON value"),
        )
    except json.JSONDecodeError as error:
        refuse(f"{error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno}")
    except UnicodeDecodeError as error:
        refuse(f"Byte {error.start} is not UTF-8")
    except (ValueError, RecursionError):
        refuse("It nests too deeply, or has a number that is too long")
    return body if isinstance(body, dict) else refuse("The body must be an object")


def _with_urls(value: Any, base: str, field: str = "") -> Any:
    """Capacity's links begin at `projects/`. Ours lead back here, and never to Google."""
    if isinstance(value, dict) and field not in _USERS_TEXT:
        return {name: _with_urls(inner, base, name) for name, inner in value.items()}
    if isinstance(value, list):
        return [_with_urls(inner, base, field) for inner in value]
    is_link = field in _LINKS and isinstance(value, str) and value.startswith("projects/")
    return base + value if is_link else value


def refusal(error: Exception, path: str) -> tuple[int, dict[str, Any]]:
    """The status, and Google's body for an error."""
    if isinstance(error, HTTPException) and error.status_code < 500:
        status, reason, message = error.status_code, "invalid", error.detail
    else:
        if not isinstance(error, PodyardError):
            log.error("request failed", path=path, exc_info=error)
            error = INTERNAL
        status, reason, message = http_status(error), _reason(error), error.message
    details = [{"message": message, "domain": "global", "reason": reason}]
    return status, {"error": {"code": status, "message": message, "errors": details}}


def _reason(error: PodyardError) -> str:
    if error.message.startswith(_NOT_JSON):
        return "parseError"
    if error.message.startswith("Required field"):
        return "required"
    return _REASONS.get(error.code, "invalid")


def _refuse(request: Request[Any, Any, Any], error: Exception) -> Response[Any]:
    status, body = refusal(error, request.scope["path"])
    headers = {"WWW-Authenticate": "Bearer"} if status == 401 else None
    return Response(body, status_code=status, headers=headers)


# The nearest class wins, and the app has a handler of its own for HTTPException.
ERROR_HANDLERS: ExceptionHandlersMap = {Exception: _refuse, HTTPException: _refuse}
