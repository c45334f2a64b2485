"""From an HTTP request to a route's answer, and from a refusal to a response."""

import re
from dataclasses import replace
from functools import cache, partial
from typing import Any

import msgspec
import structlog
from litestar import Request, Response, Router, get, route
from litestar.exceptions import HTTPException
from litestar.handlers import HTTPRouteHandler

from podyard.base.decoding import convert, decode
from podyard.base.errors import INTERNAL, Code, PodyardError
from podyard.domain.roster import Roster
from podyard.messages import api
from podyard.messages.requests import JobId
from podyard.messages.schemas import bus_schemas
from podyard_gateway.http.authentication import Authenticator, bearer_token
from podyard_gateway.http.relay import http_status
from podyard_gateway.http.rest.openapi import openapi_document
from podyard_gateway.http.rest.route import PREFIX, Route, Visit
from podyard_gateway.http.rest.table import ROUTES

_Request = Request[Any, Any, Any]

_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'none'; frame-ancestors 'none'; sandbox",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}

log = structlog.get_logger()


def router(authenticator: Authenticator, roster: Roster) -> Router:
    """No cookie is set or read and no other origin is allowed, so no other site can act here."""
    described, schemas = cache(partial(openapi_document, ROUTES)), cache(bus_schemas)

    @get("/openapi.json")
    async def openapi() -> Response[bytes]:
        return _json(described())

    @get("/bus.json")
    async def bus() -> Response[bytes]:
        return _json(schemas())

    return Router(
        PREFIX,
        route_handlers=[openapi, bus, *(_handler(each, authenticator, roster) for each in ROUTES)],
        exception_handlers={Exception: refusal},
        response_headers=_HEADERS,
    )


def refusal(request: _Request, error: Exception) -> Response[bytes]:
    if isinstance(error, HTTPException) and error.status_code < 500:
        status = error.status_code
        code = {404: Code.NOT_FOUND, 413: Code.TOO_LARGE}.get(status, Code.BAD_REQUEST)
        error = PodyardError(code, f"{error.detail}. {PREFIX}/openapi.json describes the routes.")
    else:
        if not isinstance(error, PodyardError):
            log.error("request failed", path=request.scope["path"], exc_info=error)
            error = INTERNAL
        status = http_status(error)
    challenge = {"WWW-Authenticate": "Bearer"} if status == 401 else {}
    return _json(error.document(), status, _HEADERS | challenge)


def _handler(served: Route, authenticator: Authenticator, roster: Roster) -> HTTPRouteHandler:
    @route(
        re.sub(r"\{(\w+)\}", r"{\1:str}", served.path),
        http_method=served.method,
        request_max_body_size=served.max_body_bytes,
    )
    async def handle(request: _Request) -> Response[Any]:
        admit = partial(authenticator.admit, bearer_token(request.headers))
        visit = Visit(await admit(), roster, admit)
        asked = await _read(served, request)
        if not served.only_operator:
            org = request.query_params.get("org")
            if not org and visit.relay.is_operator and served.path.startswith("/jobs/{id}"):
                org = (await visit.ask(api.ANY_JOB, JobId(asked.id))).org
            if org:
                visit = replace(visit, relay=visit.relay.within(org))
        reply = await served.answer(visit, asked)
        return reply if isinstance(reply, Response) else _json(reply)

    return handle


async def _read(served: Route, request: _Request) -> Any:
    if served.has_body:
        body = await request.body()
        return body if served.request is bytes else decode(body, served.request)
    fields: dict[str, Any] = {}
    for name, value in request.query_params.multi_items():
        if label := re.fullmatch(r"labels\[(.*)\]", name, re.DOTALL):
            fields.setdefault("labels", {})[label[1]] = value
        elif name == "labels":
            raise PodyardError(Code.BAD_REQUEST, "Write each label as labels[KEY]=VALUE.")
        elif name in fields:
            raise PodyardError(Code.BAD_REQUEST, f"The query has {name!r} twice.")
        elif name != "org":
            fields[name] = value
    return convert(fields | request.path_params, served.request, from_text=True)


def _json(
    body: object, status: int = 200, headers: dict[str, str] | None = None
) -> Response[bytes]:
    data = msgspec.json.encode(body)
    return Response(data, status_code=status, media_type="application/json", headers=headers)
