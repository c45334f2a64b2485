"""The HTTP servers: a plain one on loopback, and one with TLS for the network."""

import math
import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import anyio
import structlog
import uvicorn
from litestar import Litestar
from litestar.exceptions import HTTPException

from podyard.base.errors import PodyardError
from podyard.base.retries import retry
from podyard.base.sockets import listen_at
from podyard.runtime.view import View
from podyard_gateway.core import Gateway
from podyard_gateway.http import compute_api, compute_batch, console, monitoring
from podyard_gateway.http.authentication import Authenticator
from podyard_gateway.http.certificate import Https
from podyard_gateway.http.rest import serving

_LOOK_EVERY_S, _TRY_AGAIN_S = 2.0, 60.0
_HSTS = ("Strict-Transport-Security", "max-age=31536000")

log = structlog.get_logger()


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # They are the service's.


def build_app(view: View[Gateway], authenticator: Authenticator, *, public: bool) -> Litestar:
    return Litestar(
        [
            monitoring.router(view, authenticator, public=public),
            compute_api.router(authenticator),
            compute_batch.router(authenticator),
            serving.router(authenticator, view.core.state.roster),
            console.router(),
        ],
        exception_handlers={HTTPException: serving.refusal},
        openapi_config=None,
        logging_config=None,
    )


async def serve_http(app: Litestar, url: str) -> None:
    """Serve until cancelled."""
    address = urlsplit(url)
    assert address.hostname and address.port
    await _serve(_config(app, []), address.hostname, address.port)


async def serve_https(app: Litestar, https: Https) -> None:
    """Serve until cancelled, and take up a renewed certificate.

    Jobs need the gateway for their files, so a bad certificate holds up nothing but HTTPS.
    """
    # A browser applies HSTS to every port of a host, which would shut out its other servers.
    config = _config(app, [_HSTS] if https.port == 443 else [])
    config.load()
    async with anyio.create_task_group() as tasks:
        while True:
            seen = _changed_at(https.certificate), _changed_at(https.key)
            try:
                context, patience_s = https.context(), math.inf
            except PodyardError as error:
                log.error("refused a certificate", cause=error.message)
                patience_s = _TRY_AGAIN_S
            else:
                if config.ssl:
                    _hand_over(config.ssl, context)
                else:
                    config.ssl = context
                    tasks.start_soon(_serve, config, https.bind, https.port)
                log.info("took up a certificate", file=str(https.certificate))
            with anyio.move_on_after(patience_s):
                while seen == (_changed_at(https.certificate), _changed_at(https.key)):
                    await anyio.sleep(_LOOK_EVERY_S)


def _hand_over(listening: ssl.SSLContext, renewed: ssl.SSLContext) -> None:
    """A context cannot forget a certificate, so each new connection is moved to another."""
    listening.sni_callback = lambda connection, *_: setattr(connection, "context", renewed)


def _config(app: Litestar, headers: list[tuple[str, str]]) -> uvicorn.Config:
    return uvicorn.Config(
        app, log_config=None, access_log=False, lifespan="off", server_header=False, headers=headers
    )


async def _serve(config: uvicorn.Config, host: str, port: int) -> None:
    """A second copy on the same machine waits here for the first one's port."""

    async def listen() -> socket.socket:
        return listen_at(host, port)

    def tell_once(failures: int, error: Exception) -> None:
        if failures == 1:
            log.warning("waiting for a port", host=host, port=port, cause=str(error))

    listener = await retry(
        listen,
        when=lambda error: isinstance(error, OSError),
        longest_pause_s=0.5,
        on_retry=tell_once,
    )
    server = _Server(config)
    try:
        await server.serve([listener])
    finally:
        for listening in getattr(server, "servers", [listener]):
            listening.close()
        for connection in list(server.server_state.connections):  # Or a browser would keep its own.
            connection.transport.abort()


def _changed_at(path: Path) -> int | None:
    try:
        return path.stat().st_ctime_ns
    except OSError:
        return None
