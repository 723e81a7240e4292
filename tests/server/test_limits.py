"""The limits on requests in flight and on slow bodies, lowered so that a test reaches them at once."""

import asyncio
import contextlib
import threading

import pytest
from starlette.requests import Request
from starlette.responses import Response

from nmt_jax.server import limits
from nmt_jax.server.batching import Caller
from nmt_jax.server.engines import Engines
from nmt_jax.server.guard import Guard
from nmt_jax.server.metrics import Metrics
from nmt_jax.server.service import Service


class Call:
    """A request to an ASGI application, whose body the test sends in parts."""

    def __init__(self, app, path="/translate"):
        self._received, self._sent = asyncio.Queue(), asyncio.Queue()
        scope = {"type": "http", "path": path, "headers": [(b"host", b"localhost")]}
        self._task = asyncio.create_task(app(scope, self._received.get, self._sent.put))

    async def send(self, body=b"", *, more=False):
        self._received.put_nowait({"type": "http.request", "body": body, "more_body": more})
        await asyncio.sleep(0)
        return self

    async def answer(self):
        """Returns the status, and the header Retry-After."""
        await self._task
        start = self._sent.get_nowait()
        return start["status"], dict(start["headers"]).get(b"retry-after")


OK, BUSY = (200, None), (429, b"1")


@pytest.mark.parametrize("limit", ["MAX_REQUESTS", "MAX_BUFFERED_BYTES"])
def test_a_full_server_answers_429_but_for_health_until_there_is_room(monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 1)
    guard = Guard(Response(), Metrics(), has_keys=False)

    async def answers():
        slow = await Call(guard).send(b"a", more=True)
        refused = await (await Call(guard).send(b"b")).answer()
        health = await (await Call(guard, "/health").send()).answer()
        finished = await (await slow.send()).answer()
        return refused, health, finished, await (await Call(guard).send(b"b")).answer()

    assert asyncio.run(answers()) == (BUSY, OK, OK, OK)


def test_too_many_large_requests_get_429_and_a_short_one_passes(monkeypatch):
    monkeypatch.setattr(limits, "MAX_LARGE_REQUESTS", 1)
    service, may_finish = Service(Engines([]), [], Metrics()), threading.Event()

    async def app(scope, receive, send):
        is_large = scope["path"] == "/large"
        caller = Caller(limits.LARGE_CHARACTERS + is_large)
        await service.run(Request(scope, receive), caller, lambda: is_large and may_finish.wait(10))
        await Response()(scope, receive, send)

    async def answers():
        guard = Guard(app, service.metrics, has_keys=False)
        first, second, short = [await Call(guard, path).send() for path in ("/large", "/large", "/short")]
        meanwhile = await second.answer(), await short.answer()
        may_finish.set()
        return *meanwhile, await first.answer(), await (await Call(guard, "/large").send()).answer()

    with contextlib.closing(service):
        assert asyncio.run(answers()) == (BUSY, OK, OK, OK)


def test_a_body_that_stalls_gets_408_and_frees_its_place(monkeypatch):
    monkeypatch.setattr(limits, "BODY_SECONDS", 0.05)
    monkeypatch.setattr(limits, "MAX_REQUESTS", 1)
    guard = Guard(Response(), Metrics(), has_keys=False)

    async def answers():
        stalled = await (await Call(guard).send(b"a", more=True)).answer()
        return stalled, await (await Call(guard).send(b"a")).answer()

    assert asyncio.run(answers()) == ((408, None), OK)
