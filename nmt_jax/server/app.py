"""The ASGI application: the three APIs, the page, and the routes for operators."""

import importlib.metadata
import importlib.resources
from collections.abc import Awaitable, Callable

import prometheus_client
from fastapi import APIRouter, FastAPI, Request
from fastapi.responses import JSONResponse, Response
from starlette.exceptions import HTTPException

from nmt_jax.server import deepl, files, libretranslate, opus_cat
from nmt_jax.server.guard import Guard, error_response
from nmt_jax.server.service import Service

_PAGE_FILES = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
}


def make_app(service: Service) -> FastAPI:
    # FastAPI's own pages of documentation load their scripts from another site.
    app = FastAPI(title="nmt-jax", version=importlib.metadata.version("nmt-jax"), docs_url=None, redoc_url=None)
    plugin_routes = opus_cat.routes(service)
    for router in (libretranslate.routes(service), files.routes(service), deepl.routes(service), plugin_routes):
        app.include_router(router)
    app.include_router(_operator_routes(service))
    for path, (name, media_type) in _PAGE_FILES.items():
        app.add_route(path, _page_file(name, media_type), ["GET"], include_in_schema=False)

    @app.exception_handler(HTTPException)
    async def as_api_error(request: Request, error: HTTPException) -> Response:
        return error_response(error.status_code, f"{error.detail.rstrip('.')}. /openapi.json lists the routes.")

    app.add_middleware(opus_cat.AnyLetterCase, paths=[getattr(route, "path", "") for route in plugin_routes.routes])
    app.add_middleware(Guard, metrics=service.metrics, has_keys=service.has_keys)
    return app


def _operator_routes(service: Service) -> APIRouter:
    router = APIRouter(tags=["Operation"])

    @router.get("/health")
    async def health() -> JSONResponse:
        """Answers once the server is ready, which is when it first takes connections."""
        return JSONResponse({"status": "ok"})

    @router.get("/metrics")
    async def metrics(request: Request) -> Response:
        """Gives metrics for Prometheus. A key goes in the header `Authorization: Bearer KEY`."""
        service.check_key(request, request.query_params)
        content = prometheus_client.generate_latest(service.metrics.registry)
        return Response(content, media_type=prometheus_client.CONTENT_TYPE_LATEST)

    return router


def _page_file(name: str, media_type: str) -> Callable[[Request], Awaitable[Response]]:
    content = (importlib.resources.files("nmt_jax.server") / "page" / name).read_bytes()

    async def respond(request: Request) -> Response:
        return Response(content, media_type=media_type)

    return respond
