"""A server behind pooled connections. Whatever goes wrong comes out as a `ShunterError`."""

import asyncio
import ipaddress
import ssl
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing, asynccontextmanager, contextmanager, suppress
from functools import cache
from typing import Any, Self, TypeVar
from urllib.parse import urlsplit

import httpx
import msgspec

from shunter import EngineFailure, ShunterError
from shunter_engines.remote.credentials import Credentials
from shunter_engines.remote.errors import Complaint, read_complaint, read_retry_after
from shunter_engines.remote.framing import Lines
from shunter_engines.remote.options import ServerOptions

_T = TypeVar("_T")

LOOKUP_TIMEOUT = 10.0
"""Seconds for a question that loads no model."""
_LONGEST_MESSAGE = 600
# Servers hang up on an idle connection after 5 s. Retire it first, so that no request meets that.
_POOL = httpx.Limits(max_connections=None, max_keepalive_connections=64, keepalive_expiry=2)


class Unreachable(EngineFailure):
    """No answer came, not even an error."""


class Upstream:
    title = "The server"
    start_hint = "Start it, or correct `options.url`."
    path_hint = "Check `options.url`: it usually ends in /v1."

    def __init__(self, url: str, options: ServerOptions) -> None:
        self.credentials = Credentials(url, options)
        self.url = self.credentials.url
        self._options = options
        with self.translating():
            self._client = httpx.AsyncClient(base_url=self.url, **self.client_settings())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._client.aclose()

    def client_settings(self, patience: float | None = None) -> dict[str, Any]:
        return {
            "headers": {"content-type": "application/json", **self.credentials.headers},
            "timeout": self._timeout(patience),
            "follow_redirects": False,  # the headers would follow too
            "limits": _POOL,
            "verify": _tls_context(),
            "trust_env": not _is_loopback(self.url),  # a proxy has a loopback of its own
        }

    async def ask(
        self, path: str, shape: type[_T], body: Any = None, *, patience: float | None = None
    ) -> _T:
        """GET, or POST a `body`, and decode the answer."""
        async with self._exchange(path, body, patience) as response:
            return self.decode(await response.aread(), shape)

    async def status(self, path: str) -> int:
        with self.translating():
            return (await self._client.get(path, timeout=self._timeout(LOOKUP_TIMEOUT))).status_code

    @asynccontextmanager
    async def stream(
        self, path: str, body: Any, framing: Lines
    ) -> AsyncIterator[AsyncIterator[str]]:
        """POST, and give the answer's records. Leaving by an exception hangs up."""
        async with (
            self._exchange(path, body, None) as response,
            aclosing(_records(response, framing)) as records,
        ):
            yield records
            # Only a connection that was read to its end goes back to the pool.
            with suppress(TimeoutError, httpx.HTTPError):
                async with asyncio.timeout(0.25):
                    await anext(records, None)

    def decode(self, data: str | bytes, shape: type[_T]) -> _T:
        try:
            return msgspec.json.decode(data, type=shape)
        except (ValueError, msgspec.DecodeError, RecursionError) as error:
            raise self.failure(f"sent something that is not its API's JSON ({error}).") from None

    def check(self, response: httpx.Response) -> None:
        """Raise what an error response means. Its body must have been read."""
        if not response.is_success:
            complaint = read_complaint(response.text, response.status_code)
            raise self.error(complaint, read_retry_after(response.headers))

    def error(self, complaint: Complaint, retry_after: float | None = None) -> ShunterError:
        status, kind = complaint.status, complaint.kind
        if status in (401, 403, 407):
            # Its own words are left out: some quote a part of the key, which no filter would know.
            return self.failure(
                f"refused Shunter's credentials ({status}). "
                "Check `options.api_key` and `options.headers`."
            )
        if 300 <= status < 400:
            return self.failure(f"redirects ({status}). Put the final address in `options.url`.")
        if status in (404, 405) and kind is EngineFailure:
            return self.failure(f"has no such route ({status}). {self.path_hint}")
        words = " ".join(self.credentials.hide(complaint.message).split())[:_LONGEST_MESSAGE]
        message = f"{self.title} at {self.url} answered {status}: {words or 'no reason given'}"
        return kind(message, retry_after=retry_after)

    def failure(self, what: str, kind: type[EngineFailure] = EngineFailure) -> EngineFailure:
        words = self.credentials.hide(what)[:_LONGEST_MESSAGE]
        return kind(f"{self.title} at {self.url} {words}")

    @contextmanager
    def translating(self) -> Iterator[None]:
        """The causes are cut off, since they may quote what the server sent."""
        try:
            yield
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError, OSError) as error:
            cause = str(error) or "timed out"
            what = f"cannot be reached ({cause}). {self.start_hint}"
            raise self.failure(what, Unreachable) from None
        except httpx.TimeoutException as error:
            seconds = error.request.extensions["timeout"]["read"]
            what = f"was silent for {seconds:g} s."
            if seconds == self._options.timeout:
                what += " If it is only slow, raise `options.timeout`."
            raise self.failure(what, Unreachable) from None
        except httpx.HTTPError as error:
            what = f"broke off its answer ({str(error) or type(error).__name__})."
            raise self.failure(what, Unreachable) from None
        except (httpx.InvalidURL, ValueError, ImportError) as error:  # a SOCKS proxy is an extra
            raise self.failure(f"could not be used: {error}.") from None

    @asynccontextmanager
    async def _exchange(
        self, path: str, body: Any, patience: float | None
    ) -> AsyncIterator[httpx.Response]:
        with self.translating():
            async with self._client.stream(
                "GET" if body is None else "POST",
                path,
                content=None if body is None else msgspec.json.encode(body),
                timeout=self._timeout(patience),
            ) as response:
                if not response.is_success:
                    await response.aread()
                self.check(response)
                yield response

    def _timeout(self, patience: float | None) -> httpx.Timeout:
        silence = min(patience or self._options.timeout, self._options.timeout)
        return httpx.Timeout(silence, connect=min(silence, self._options.connect_timeout))


async def _records(response: httpx.Response, framing: Lines) -> AsyncGenerator[str, None]:
    async for data in response.aiter_bytes():
        for record in framing.feed(data):
            yield record
    for record in framing.end():
        yield record


@cache
def _tls_context() -> ssl.SSLContext:
    """Shared, because reading the certificates blocks the event loop."""
    return httpx.create_ssl_context()


def _is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
