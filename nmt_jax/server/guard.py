"""The middleware that every request passes: it keeps other sites' pages out, enforces limits, and answers errors."""

import asyncio
import ipaddress
import logging
import time
import traceback
import urllib.parse

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from nmt_jax.errors import UserError
from nmt_jax.server import limits
from nmt_jax.server.batching import AbandonedError
from nmt_jax.server.limits import RefusedError
from nmt_jax.server.metrics import Metrics

log = logging.getLogger(__name__)

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_CLIENT_HAS_GONE = 499  # As nginx counts it.


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def error_response(status: int, message: str) -> JSONResponse:
    """Returns an error as both LibreTranslate's clients (`error`) and DeepL's (`message`) read it."""
    message = message.encode(errors="replace").decode()
    return JSONResponse({"error": message, "message": message}, status, {"Retry-After": "1"} if status == 429 else None)


class Guard:
    """ASGI middleware. With no `has_keys`, a request must name this machine as its host.

    Another site can point a name of its own at 127.0.0.1, and its pages then count as ours. They cannot know a key.
    """

    def __init__(self, app: ASGIApp, metrics: Metrics, has_keys: bool) -> None:
        self._app, self._metrics, self._has_keys = app, metrics, has_keys
        self._requests = self._buffered_bytes = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        started, status, body = time.monotonic(), 0, bytearray()

        async def send_with_headers(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        self._requests += 1
        self._metrics.in_flight.inc()
        try:
            self._admit(scope)
            await self._read_body(scope, receive, body)
            await self._app(scope, _replaying(bytes(body), receive), send_with_headers)
        except AbandonedError:
            await error_response(_CLIENT_HAS_GONE, "The client has gone.")(scope, receive, send_with_headers)
        except Exception as error:
            response = _response_for(error)
            if not status:
                await response(scope, receive, send_with_headers)
        finally:
            self._requests -= 1
            self._buffered_bytes -= len(body)
            self._metrics.in_flight.dec()
            route = getattr(scope.get("route"), "path", "none")
            self._metrics.requests.labels(route, status).inc()
            self._metrics.seconds.labels(route).observe(time.monotonic() - started)

    def _admit(self, scope: Scope) -> None:
        headers = Headers(scope=scope)
        host, origin = headers.get("host", ""), headers.get("origin")
        if not (self._has_keys or is_loopback(_host_name(host))):
            raise RefusedError(403, "With no API key, this server answers only at localhost or 127.0.0.1.")
        # A browser sends no origin for an image or a link, but says where they come from. A link may open the page.
        is_cross_site = headers.get("sec-fetch-site") in ("cross-site", "same-site") and scope["path"] != "/"
        if is_cross_site or (origin is not None and origin.partition("://")[2].lower() != host.lower()):
            raise RefusedError(403, "Pages of other sites may not call this server.")
        if self._requests > limits.MAX_REQUESTS and scope["path"] not in ("/health", "/metrics"):
            raise limits.busy()

    async def _read_body(self, scope: Scope, receive: Receive, body: bytearray) -> None:
        most = limits.MAX_FILE_BYTES if scope["path"] == "/translate_file" else limits.MAX_BODY_BYTES
        too_large = RefusedError(413, f"The request is larger than the limit of {most >> 20} MB. Send it in parts.")
        if int(Headers(scope=scope).get("content-length", 0)) > most:
            raise too_large
        try:
            async with asyncio.timeout(limits.BODY_SECONDS):
                while (message := await receive())["type"] == "http.request":
                    body += message["body"]
                    self._buffered_bytes += len(message["body"])
                    if len(body) > most:
                        raise too_large
                    if message["body"] and self._buffered_bytes > limits.MAX_BUFFERED_BYTES:
                        raise limits.busy()
                    if not message.get("more_body"):
                        return
        except TimeoutError:
            raise RefusedError(408, f"The request did not arrive within {limits.BODY_SECONDS} seconds.") from None
        raise AbandonedError


def _response_for(error: Exception) -> JSONResponse:
    if isinstance(error, RefusedError | UserError):
        return error_response(error.status if isinstance(error, RefusedError) else 400, str(error))
    # The error's own message may quote the text.
    log.error("A request failed with %s:\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__)))
    return error_response(500, "The server failed on this request. Its log says where.")


def _host_name(host: str) -> str:
    """Returns the name in a Host header, without its port."""
    try:
        return urllib.parse.urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""


def _replaying(body: bytes, receive: Receive) -> Receive:
    """Returns a `receive` that gives the body again, and then waits as `receive` does for the client to go."""
    pending: list[Message] = [{"type": "http.request", "body": body}]

    async def replay() -> Message:
        return pending.pop() if pending else await receive()

    return replay
