"""Pools keep-alive connections to one server.

It uses aiohttp, because httpx's pool slows as it grows (encode/httpx#3215).
"""

import io
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple
from weakref import WeakSet

import aiohttp
from aiohttp.connector import Connection

from shunter import upstream_headers
from shunter_engines.common.upstream.network import tls_context

_MAX_HEADER_BYTES = 2**16
_MAX_WRITE_BYTES = 2**20
# Servers close an idle connection after 5 s. Close it sooner, so that no request races with that.
_KEEPALIVE_TIMEOUT = 2
_DISCONNECTS = (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError, ConnectionError)
_is_reused = ContextVar[bool]("is_reused")


class Form(NamedTuple):
    """Holds a `multipart/form-data` body, whose one file goes in the field `file`."""

    fields: Sequence[tuple[str, str]]
    filename: str
    file: bytes


class ConnectionPool:
    """Sends requests over keep-alive connections. Create it inside a running event loop."""

    def __init__(self, headers: Mapping[str, str], proxy: str | None) -> None:
        self._session = aiohttp.ClientSession(
            connector=_Connector(limit=0, keepalive_timeout=_KEEPALIVE_TIMEOUT, ssl=tls_context()),
            headers=headers,
            cookie_jar=aiohttp.DummyCookieJar(),  # all API keys share the session
            proxy=proxy,
            max_field_size=_MAX_HEADER_BYTES,
        )

    async def send(
        self, url: str, body: bytes | Form | None, timeout: aiohttp.ClientTimeout
    ) -> aiohttp.ClientResponse:
        """GET, or POST a `body`. Retry if a reused connection closes without a response.

        llama-server disconnects just after a stream, although its headers promise otherwise.
        """
        while True:
            _is_reused.set(False)
            data, headers = _payload(body)
            try:
                return await self._session.request(
                    "GET" if body is None else "POST",
                    url,
                    data=data,
                    headers={**upstream_headers.get(), **headers},
                    timeout=timeout,
                    allow_redirects=False,  # the headers would follow too
                )
            except _DISCONNECTS:
                if not _is_reused.get():
                    raise

    async def close(self) -> None:
        await self._session.close()


class _Connector(aiohttp.TCPConnector):
    """Notes whether a connection was used before. aiohttp's tracing would slow every request."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._used = WeakSet[object]()

    async def connect(self, *args: Any, **options: Any) -> Connection:
        connection = await super().connect(*args, **options)
        _is_reused.set(connection.protocol in self._used)
        self._used.add(connection.protocol)
        return connection


def _payload(body: bytes | Form | None) -> tuple[Any, dict[str, str]]:
    """Return what aiohttp can send once, in pieces if it is large, and the headers it needs."""
    if not isinstance(body, Form):
        return io.BytesIO(body) if body and len(body) > _MAX_WRITE_BYTES else body, {}
    form = aiohttp.FormData(body.fields, quote_fields=False)
    form.add_field("file", io.BytesIO(body.file), filename=body.filename)
    payload = form()
    return payload, {"content-type": payload.content_type}
