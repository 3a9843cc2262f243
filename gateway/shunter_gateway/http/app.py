"""The ASGI application: tracing, then the guard, then the routes."""

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.routing import Route, Router
from starlette.types import ASGIApp, Receive, Scope, Send

from shunter import InvalidRequest
from shunter_gateway.config import Config
from shunter_gateway.http.guard import Guard, is_loopback
from shunter_gateway.http.responses import error_response, log_note, reportable
from shunter_gateway.http.tracing import Tracing


def create_app(routes: list[Route], config: Config, host: str) -> ASGIApp:
    return Tracing(
        Guard(
            _Errors(routes),
            check_host=is_loopback(host),
            hosts=config.allowed_hosts,
            origins=config.allowed_origins,
        )
    )


class _Errors:
    """Routes a request, and answers every failure in the shape of the API that it was for."""

    def __init__(self, routes: list[Route]) -> None:
        self._paths = [route.path for route in routes]
        self._router = Router(routes, redirect_slashes=False, default=self._no_route)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # With an "app" in the scope, the router raises for a wrong method instead of answering.
        scope["app"] = self
        if not scope["path"].startswith("/v1/models/"):  # a base URL may end in a slash
            scope["path"] = "/" + "/".join(filter(None, scope["path"].split("/")))
        path = scope["path"]
        try:
            await self._router(scope, receive, send)
        except ClientDisconnect:
            pass
        except HTTPException as error:
            allowed = Headers(error.headers).get("allow")
            detail = f"{path} takes {allowed}, not {scope['method']}." if allowed else error.detail
            response = error_response(
                path, InvalidRequest(detail), error.headers, error.status_code
            )
            await response(scope, receive, send)
        except Exception as unknown:
            failure = reportable(unknown)
            scope["state"]["notes"].append(log_note(failure))
            await error_response(path, failure)(scope, receive, send)

    async def _no_route(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope["path"][:200]
        hint = " The base URL of the OpenAI API ends in /v1." if f"/v1{path}" in self._paths else ""
        if path.startswith("/v1/v1/"):
            hint = " This client adds /v1 itself, so leave that out of its base URL."
        raise HTTPException(404, f"There is no route {path!r}.{hint}")
