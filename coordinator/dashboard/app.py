"""The web application: its routes, its guard and its errors."""

from collections.abc import Awaitable, Callable
from http import HTTPStatus

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.gzip import GZipMiddleware
from fastapi.responses import HTMLResponse, JSONResponse, PlainTextResponse
from starlette.exceptions import HTTPException

from coordinator.dashboard import api, pages
from coordinator.dashboard.access import TOKEN_VARIABLE, Access
from coordinator.dashboard.rendering import render
from coordinator.home import Home
from coordinator.overview import NotFound
from coordinator.store.outage import Outage
from coordinator.store.store import Store
from edge_agent import __version__
from edge_agent.core.errors import EdgefedError

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def make_app(home: Home, store: Store, access: Access) -> FastAPI:
    app = FastAPI(
        title="edgefed",
        version=__version__,
        openapi_url=f"{api.PREFIX}/openapi.json",
        docs_url=None,  # Both of these load scripts from a CDN.
        redoc_url=None,
        exception_handlers=dict.fromkeys(
            (HTTPException, RequestValidationError, EdgefedError, Outage), _explain
        ),
    )
    app.include_router(api.routes(home, store))
    app.include_router(pages.routes(home, store), include_in_schema=False)
    app.add_middleware(GZipMiddleware, compresslevel=1)

    @app.middleware("http")
    async def guard(request: Request, answer: Callable[[Request], Awaitable[Response]]) -> Response:
        response = _refusal(request, access) or await answer(request)
        for name, value in _HEADERS.items():
            response.headers.setdefault(name, value)
        return response

    return app


def _refusal(request: Request, access: Access) -> Response | None:
    if not access.knows_host(request.headers.get("host", "")):
        return PlainTextResponse("Reach the dashboard as localhost, or by a name in its certificate.\n", 400)
    if not access.admits(request.headers.get("authorization", "")):
        return PlainTextResponse(
            f"Give {TOKEN_VARIABLE} as the password, with any user name, or as a bearer token.\n",
            401,
            {"WWW-Authenticate": 'Basic realm="edgefed"'},
        )
    return None


async def _explain(request: Request, error: Exception) -> Response:
    status, message = _diagnose(error)
    headers = error.headers if isinstance(error, HTTPException) else None
    if request.url.path.startswith("/api/"):
        return JSONResponse({"error": message}, status, headers)
    page = render("error.html", title=HTTPStatus(status).phrase, status=status, message=message)
    return HTMLResponse(page, status, headers)


def _diagnose(error: Exception) -> tuple[int, str]:
    match error:
        case RequestValidationError():
            first = error.errors()[0]
            problem = "There is no such parameter" if first["type"] == "extra_forbidden" else first["msg"]
            return 400, f"`{first['loc'][1]}`: {problem}."
        case Outage():
            return 503, str(error)
        case HTTPException(status_code=404):
            return 404, "There is nothing at this address."
        case HTTPException(status_code=405):
            return 405, "The dashboard is read-only, and answers GET alone."
        case HTTPException():
            return error.status_code, error.detail
    return 404 if isinstance(error, NotFound) else 500, str(error)
