"""Reads an HTTP request's headers, and notices when its client disconnects."""

import asyncio
from typing import Any

from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.types import Receive

from shunter import InvalidRequest


def bearer_token(headers: Headers) -> str | None:
    """Return the token as UTF-8, since it may be a model's name. Starlette reads it as Latin-1."""
    value = headers.get("authorization", "").encode("latin-1").decode(errors="replace")
    scheme, _, token = value.strip().partition(" ")
    return token.strip() if scheme.lower() == "bearer" else None


def is_strict(request: Request, by_config: bool) -> bool:
    value = request.headers.get("x-shunter-strict", "").strip().lower()
    if value not in ("", "true", "1", "false", "0"):
        raise InvalidRequest("The header `x-shunter-strict` must be true or false.")
    return value in ("true", "1") if value else by_config


async def race(*tasks: asyncio.Task[Any]) -> None:
    """Wait for the first task to end, then cancel the others and wait for them too."""
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)


async def wait_for_disconnect(receive: Receive) -> None:
    """Return when the client leaves. The body must have been read."""
    while (await receive())["type"] != "http.disconnect":
        pass
