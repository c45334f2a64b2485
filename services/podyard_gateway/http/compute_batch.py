"""Several calls of Compute Engine's API in one request, which is how gcloud sends more than one.

The body is `multipart/mixed`, and each part holds an HTTP request. So does the answer, with
responses. The token of the batch counts for all its calls.
"""

import json
import re
import secrets
from collections.abc import AsyncIterator
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any
from urllib.parse import parse_qsl, unquote

from litestar import Request, Router, post
from litestar.response import Stream

from podyard.base.errors import Code, PodyardError
from podyard.base.units import MIB
from podyard_gateway.http import compute_api
from podyard_gateway.http.authentication import Authenticator, bearer_token
from podyard_gateway.http.compute_api import PREFIX, HttpCall

_MAX_CALLS = 1000
_BLANK_LINE = re.compile(rb"\r?\n\r?\n")
_CONTENT_ID = re.compile(rb"^content-id: *<?([ -;=?-~]{1,200})", re.IGNORECASE | re.MULTILINE)
_REQUEST_LINE = re.compile(rb"([A-Z]+) (?:https?://[^/ ]+)?%b(/[!-~]*)" % PREFIX.encode())


@dataclass(frozen=True)
class _Part:
    content_id: str
    call: HttpCall


def router(authenticator: Authenticator) -> Router:
    @post("/", status_code=200)
    async def batch(request: Request[Any, Any, Any]) -> Stream:
        token = bearer_token(request.headers)
        await authenticator.admit(token)
        parts = _split(await request.body(), request.content_type[1].get("boundary", ""))
        base, boundary = compute_api.base_url(request), f"batch_{secrets.token_hex(16)}"

        # One at a time, as the client reads them: a thousand answers could fill the memory.
        async def responses() -> AsyncIterator[str]:
            for part in parts:
                try:
                    relay = await authenticator.admit(token)
                    status, body = 200, await compute_api.answer(part.call, relay, base)
                except Exception as error:
                    status, body = compute_api.refusal(error, part.call.path)
                yield f"--{boundary}\r\n{_response(part, status, body)}\r\n"
            yield f"--{boundary}--\r\n"

        return Stream(responses(), media_type=f"multipart/mixed; boundary={boundary}")

    return Router(
        f"/batch{PREFIX}",
        route_handlers=[batch],
        exception_handlers=compute_api.ERROR_HANDLERS,
        request_max_body_size=MIB,
    )


def _split(body: bytes, boundary: str) -> list[_Part]:
    """All of them are read before any is made, so a malformed batch changes nothing."""
    pieces = (b"\n" + body).split(b"\n--" + boundary.encode())
    if not boundary or len(pieces) < 3 or not pieces[-1].startswith(b"--"):
        raise PodyardError(
            Code.BAD_REQUEST,
            "A batch is multipart/mixed, with at least one part and a closing boundary.",
        )
    parts = pieces[1:-1]
    if len(parts) > _MAX_CALLS:
        raise PodyardError(Code.TOO_LARGE, f"A batch has up to {_MAX_CALLS} calls.")
    return [_read(part, number) for number, part in enumerate(parts, start=1)]


def _read(part: bytes, number: int) -> _Part:
    headers, request = _at_blank_line(part)
    if not (line := _REQUEST_LINE.match(request)):
        raise PodyardError(
            Code.BAD_REQUEST, f"Part {number} of the batch does not begin like `GET {PREFIX}/...`."
        )
    path, _, query = line[2].decode().partition("?")
    call = HttpCall(
        method=line[1].decode(),
        path=unquote(path),
        query=dict(parse_qsl(query, keep_blank_values=True)),
        body=_at_blank_line(request)[1],
    )
    given = _CONTENT_ID.search(headers)
    return _Part(content_id=given[1].decode() if given else str(number), call=call)


def _at_blank_line(message: bytes) -> tuple[bytes, bytes]:
    head, *body = _BLANK_LINE.split(message, maxsplit=1)
    return head, b"".join(body)


def _response(part: _Part, status: int, body: dict[str, Any]) -> str:
    lines = [
        "Content-Type: application/http",
        f"Content-ID: <response-{part.content_id}>",
        "",
        f"HTTP/1.1 {status} {HTTPStatus(status).phrase}",
        "Content-Type: application/json",
        "",
        json.dumps(body),
    ]
    return "\r\n".join(lines)
