"""Gives each request an id, and one line in the log."""

import logging
import re
import secrets
import time

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from shunter_gateway import version
from shunter_gateway.access import ANYONE

_log = logging.getLogger("shunter.http")
_USABLE_ID = re.compile(r"[A-Za-z0-9_.:-]{1,128}")
_PROBES = ("/", "/health", "/ready")
_CLIENT_LEFT = 499


class Tracing:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        given = Headers(scope=scope).get("x-request-id", "")
        request_id = given if _USABLE_ID.fullmatch(given) else secrets.token_hex(12)
        stamps = [
            (b"x-request-id", request_id.encode()),
            (b"x-shunter-version", version().encode()),
        ]
        notes: list[str] = []  # what the route wants in the line
        scope.setdefault("state", {})["notes"] = notes
        scope["state"]["caller"] = ANYONE
        status, began = _CLIENT_LEFT, time.perf_counter()

        async def stamp(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message.get("headers", ()), *stamps]
            await send(message)

        try:
            await self._app(scope, receive, stamp)
        finally:
            _log.log(
                logging.DEBUG if scope["path"] in _PROBES else logging.INFO,
                "%s %s %d in %.2f s: %s",
                *(scope["method"], scope["path"][:200], status, time.perf_counter() - began),
                ", ".join([f"id {request_id}", *notes]),
            )
