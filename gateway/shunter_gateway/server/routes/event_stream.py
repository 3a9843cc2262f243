"""Streams a reply's events to the client, with heartbeats, and ends a stream that is not read."""

import asyncio
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing, suppress
from typing import Any

from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from shunter import Busy, Finish, ShunterError, Start
from shunter_gateway.pipeline.routing import ModelRoute
from shunter_gateway.server.cancel_scope import CancelOnDisconnect
from shunter_gateway.server.responses import error_response, reportable, stream_start
from shunter_gateway.server.routes.model_requests import (
    record_report,
    reporting_headers,
    response_meta,
)
from shunter_gateway.telemetry.trace import CLIENT_LEFT
from shunter_protocols.exchange import ResponseMeta, StreamEncoder
from shunter_protocols.serialization import Json

HEARTBEAT_SECONDS = 20.0
_STALL_SECONDS = 2.0

OnComplete = Callable[[], Awaitable[Json]]
"""Stores a complete reply before the client can ask for it."""


async def store_reply(on_complete: OnComplete | None, route: ModelRoute) -> Json:
    """Report and return the fields that storing could not honour.

    Even strict mode does not discard a finished reply over them.
    """
    unhonoured = await on_complete() if on_complete else {}
    route.report.ignored |= dict.fromkeys(unhonoured)
    return unhonoured


class EventStream(Response):
    """Sends a stream. The headers wait for the first event, so an early error has a status."""

    def __init__(
        self,
        events: AsyncGenerator[tuple[int, Any], None],
        exchange: StreamEncoder[Any],
        route: ModelRoute,
        on_complete: OnComplete | None,
    ) -> None:
        self._events = events
        self._exchange = exchange
        self._route = route
        self._on_complete = on_complete
        self._last_write = time.perf_counter()
        self._started = False
        self._reported: dict[str, str] = {}  # the reporting headers that the client has
        self._blocked_writes = 0
        self._unsent = b""  # a chunk that waits for room in the buffer, which later ones build on

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._send = send
        try:
            with CancelOnDisconnect(scope) as streaming:
                heartbeat = asyncio.create_task(self._heartbeat_until_stalled(streaming))
                try:
                    await self._stream(scope, receive)
                finally:
                    heartbeat.cancel()
                    record_report(self._route)
        except ClientDisconnect:
            self._route.trace.notes.append(CLIENT_LEFT)
        except ShunterError as error:
            await self._fail(error, scope, receive)

    async def _stream(self, scope: Scope, receive: Receive) -> None:
        is_first = True
        try:
            async with aclosing(self._events) as events:
                async for index, event in events:
                    may_have_news = is_first or isinstance(event, Start | Finish)
                    late = self._late_headers() if may_have_news else b""
                    is_first = False
                    self._unsent = late + self._exchange.encode_chunk(index, event, self._meta())
                    await self._write(self._unsent)
                    self._unsent = b""
            late = (
                self._late_headers() if await store_reply(self._on_complete, self._route) else b""
            )
            await self._write(late + self._exchange.encode_done(self._meta()), last=True)
        except Exception as error:
            await self._fail(reportable(error), scope, receive)

    async def _fail(self, error: ShunterError, scope: Scope, receive: Receive) -> None:
        if self._started or self._exchange.streams_error(error):
            self._route.trace.fail(error)
            chunk = self._exchange.encode_stream_error(error, self._meta())
            if chunk is None:
                scope["state"]["connection"].break_off()
            else:
                await self._write(self._unsent + self._late_headers() + chunk, last=True)
        else:
            response = error_response(scope, error, reporting_headers(self._route))
            await response(scope, receive, self._send)

    async def _heartbeat_until_stalled(self, streaming: CancelOnDisconnect) -> None:
        """Send heartbeats on a quiet stream. End it if its full buffer holds up other requests."""
        while True:
            await asyncio.sleep(min(HEARTBEAT_SECONDS, _STALL_SECONDS) / 2)
            quiet = time.perf_counter() - self._last_write
            if self._blocked_writes:
                if quiet >= _STALL_SECONDS and self._route.blocks_others:
                    streaming.cancel(_not_read)
                    return
            elif quiet >= HEARTBEAT_SECONDS:
                with suppress(TimeoutError):
                    async with asyncio.timeout(_STALL_SECONDS):
                        if (beat := self._exchange.encode_heartbeat(self._meta())) is not None:
                            await self._write(beat)

    async def _write(self, data: bytes, *, last: bool = False) -> None:
        if not self._started:
            self._started = True
            self._reported = reporting_headers(self._route)
            headers = self._reported | {"cache-control": "no-cache"}
            await self._send(stream_start(self._exchange.stream_type, headers))
        if data or last:
            self._last_write = time.perf_counter()
            self._blocked_writes += 1
            try:
                await self._send(
                    {"type": "http.response.body", "body": data, "more_body": not last}
                )
            finally:
                self._blocked_writes -= 1

    def _late_headers(self) -> bytes:
        """Encode what the reporting headers lack, because they went out before it was known."""
        if not self._started:
            return b""
        before, self._reported = self._reported, reporting_headers(self._route)
        now = dict.fromkeys(before, "") | self._reported
        changed = {name: value for name, value in now.items() if value != before.get(name)}
        return self._exchange.encode_late_headers(changed, self._meta()) if changed else b""

    def _meta(self) -> ResponseMeta:
        return response_meta(self._route)


def _not_read() -> Busy:
    return Busy("The reply was ended, as it was not being read and others were waiting.")
