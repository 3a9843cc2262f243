"""Calls an upstream server over HTTP, and turns whatever goes wrong into a `ShunterError`."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Mapping
from contextlib import aclosing, asynccontextmanager, contextmanager, suppress
from typing import Any, Self, TypeVar

import aiohttp
import msgspec

from shunter import EngineFailure, ShunterError
from shunter_engines.common.upstream.connections import ConnectionPool, Form
from shunter_engines.common.upstream.credentials import Credentials
from shunter_engines.common.upstream.errors import (
    MAX_ERROR_BYTES,
    ErrorResponse,
    parse_error,
    parse_retry_after,
)
from shunter_engines.common.upstream.framing import LineReader
from shunter_engines.common.upstream.network import proxy_for
from shunter_engines.common.upstream.options import ServerOptions

_T = TypeVar("_T")

LOOKUP_TIMEOUT = 10.0
"""The timeout, in seconds, of a request that loads no model."""
MAX_RESPONSE_BYTES = 256 * 2**20  # enough for 2,048 vectors of 4,096 numbers
_MAX_MESSAGE_LENGTH = 600
_RECORDS_PER_TURN = 64


class Unreachable(EngineFailure):
    """The server sent no complete response, not even an error."""


class NoSuchRoute(EngineFailure):
    """The server does not know the path."""


class UpstreamClient:
    """Sends requests to one server. A subclass may reword its errors' title and hints."""

    title = "The server"
    start_hint = "Start it, or correct `options.url`."
    path_hint = "Check `options.url`: it usually ends in /v1."
    api_headers: Mapping[str, str] = {"content-type": "application/json"}

    def __init__(self, url: str, options: ServerOptions, key_header: str | None = None) -> None:
        self.credentials = Credentials(url, options, key_header)
        self.url = self.credentials.url
        self._options = options
        self._headers = {**self.api_headers, **self.credentials.headers}
        self._pool: ConnectionPool | None = None  # made on first use, in the event loop
        with self.translate_errors():
            self._proxy = proxy_for(self.url)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        if self._pool:
            await self._pool.close()

    async def fetch_json(
        self,
        path: str,
        response_type: type[_T],
        body: Any = None,
        *,
        max_timeout: float | None = None,
    ) -> _T:
        """GET, or POST a `body` as JSON unless it is a `Form`, and decode the response."""
        async with self._response(path, body, max_timeout) as response:
            data = await _read_until_over(response, MAX_RESPONSE_BYTES)
            if len(data) > MAX_RESPONSE_BYTES:
                raise self.failure(f"sent a response of over {MAX_RESPONSE_BYTES >> 20} MiB.")
            return self.decode(data, response_type)

    async def status(self, path: str) -> int:
        async with self._response(path, None, LOOKUP_TIMEOUT, check=False) as response:
            return response.status

    @asynccontextmanager
    async def stream(
        self, path: str, body: Any, framing: LineReader
    ) -> AsyncIterator[AsyncIterator[str]]:
        """POST, and yield an iterator over the response's records. An exception disconnects."""
        async with (
            self._response(path, body, None) as response,
            aclosing(_records(response, framing)) as records,
        ):
            yield records
            # Only a connection that was read to its end goes back to the pool.
            if not response.content.is_eof():
                with suppress(TimeoutError, aiohttp.ClientError):
                    async with asyncio.timeout(0.25):
                        await anext(records, None)

    @asynccontextmanager
    async def stream_file(self, path: str, body: Any) -> AsyncIterator[AsyncIterator[bytes]]:
        """POST, and yield an iterator over the bytes of a response that is not text."""

        async def chunks(response: aiohttp.ClientResponse) -> AsyncGenerator[bytes, None]:
            async for data in response.content.iter_any():
                if response.content.total_bytes > MAX_RESPONSE_BYTES:
                    raise self.failure(f"sent a response of over {MAX_RESPONSE_BYTES >> 20} MiB.")
                yield data

        async with self._response(path, body, None) as response:
            if (kind := response.content_type).startswith(("text/", "application/json")):
                raise self.failure(f"sent {kind}, and not a file. {self.path_hint}")
            async with aclosing(chunks(response)) as data:
                yield data

    def decode(self, data: str | bytearray, response_type: type[_T]) -> _T:
        try:
            return msgspec.json.decode(data, type=response_type)
        except (ValueError, msgspec.DecodeError, RecursionError) as error:
            raise self.failure(f"sent something that is not its API's JSON ({error}).") from None

    def raise_for_status(self, status: int, headers: Mapping[str, str], body: bytes) -> None:
        """Raise the `ShunterError` for an error response. A success needs no `body`."""
        if not _is_success(status):
            problem = parse_error(body.decode(errors="replace"), status)
            raise self.error(problem, parse_retry_after(headers))

    def error(self, problem: ErrorResponse, retry_after: float | None = None) -> ShunterError:
        """Build the error to raise for one that the server reported, with secrets redacted."""
        status, kind = problem.status, problem.error_class
        if status in (401, 403, 407):
            # Its message is left out: some quote a part of the key, which `redact` would miss.
            return self.failure(
                f"refused Shunter's credentials ({status}). "
                "Check `options.api_key` and `options.headers`."
            )
        if 300 <= status < 400:
            return self.failure(f"redirects ({status}). Put the final address in `options.url`.")
        if status in (404, 405) and kind is EngineFailure:
            return self.failure(f"has no such route ({status}). {self.path_hint}", NoSuchRoute)
        detail = " ".join(self.credentials.redact(problem.message).split())[:_MAX_MESSAGE_LENGTH]
        message = f"{self.title} at {self.url} answered {status}: {detail or 'no reason given'}"
        return kind(message, retry_after=retry_after)

    def failure(self, what: str, kind: type[EngineFailure] = EngineFailure) -> EngineFailure:
        """Build an error that reads "The server at URL", and then `what`."""
        detail = self.credentials.redact(what)[:_MAX_MESSAGE_LENGTH]
        return kind(f"{self.title} at {self.url} {detail}")

    @contextmanager
    def translate_errors(self, max_timeout: float | None = None) -> Iterator[None]:
        """Turn aiohttp's errors into `EngineFailure`.

        Their messages are left out, since they may quote the server or a proxy's login.
        """
        try:
            yield
        except aiohttp.ConnectionTimeoutError:
            raise self._connect_failure("timed out") from None
        except aiohttp.ClientConnectorError as error:
            raise self._connect_failure(str(error.__cause__ or "no connection")) from None
        except aiohttp.ClientHttpProxyError as error:
            raise self._connect_failure(f"the proxy answered {error.status}") from None
        except TimeoutError:
            raise self._timeout_failure(max_timeout) from None
        except ValueError as error:
            raise self.failure(f"could not be used: {error}.") from None
        except aiohttp.ClientResponseError:
            raise self._read_failure("it is not valid HTTP") from None
        except (aiohttp.ClientError, OSError) as error:
            cause = getattr(error, "strerror", None) or "it is not whole"
            raise self._read_failure(cause) from None

    def _connect_failure(self, cause: str) -> EngineFailure:
        return self.failure(f"cannot be reached ({cause}). {self.start_hint}", Unreachable)

    def _read_failure(self, cause: str) -> EngineFailure:
        return self.failure(f"broke off its answer ({cause}).", Unreachable)

    def _timeout_failure(self, max_timeout: float | None) -> EngineFailure:
        seconds, _ = self._timeouts(max_timeout)
        hint = " If it is only slow, raise `options.timeout`." * (seconds == self._options.timeout)
        return self.failure(f"was silent for {seconds:g} s.{hint}", Unreachable)

    def _timeouts(self, max_timeout: float | None) -> tuple[float, float]:
        """The read timeout and the connect timeout, neither above `max_timeout`."""
        read = min(max_timeout or self._options.timeout, self._options.timeout)
        return read, min(read, self._options.connect_timeout)

    @asynccontextmanager
    async def _response(
        self, path: str, body: Any, max_timeout: float | None, *, check: bool = True
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        read, connect = self._timeouts(max_timeout)
        timeout = aiohttp.ClientTimeout(connect=connect, sock_read=read)
        url = self.url + path + self.credentials.query if path.startswith("/") else path
        with self.translate_errors(max_timeout):
            self._pool = self._pool or ConnectionPool(self._headers, self._proxy)
            data = body if body is None or isinstance(body, Form) else msgspec.json.encode(body)
            # aiohttp's read timeout never starts for a server that does not read the request.
            async with asyncio.timeout(connect + read):
                response = await self._pool.send(url, data, timeout)
            async with response:
                if check:
                    error_body = b""
                    if not _is_success(response.status):
                        error_body = bytes(await _read_until_over(response, MAX_ERROR_BYTES))
                    self.raise_for_status(response.status, response.headers, error_body)
                yield response


def _is_success(status: int) -> bool:
    return 200 <= status < 300


async def _read_until_over(response: aiohttp.ClientResponse, limit: int) -> bytearray:
    """Read the body to its end, or until more than `limit` bytes have come."""
    data = bytearray()
    while len(data) <= limit and (more := await response.content.readany()):
        data += more
    return data


async def _records(
    response: aiohttp.ClientResponse, framing: LineReader
) -> AsyncGenerator[str, None]:
    count = 0
    while data := await response.content.readany():
        for record in framing.feed(data):
            yield record
            # Reading what has already arrived never suspends, and would stall every other stream.
            if (count := count + 1) % _RECORDS_PER_TURN == 0:
                await asyncio.sleep(0)
    for record in framing.end():
        yield record
