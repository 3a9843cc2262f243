"""Gives a connection its deadlines, and counts what it holds against a quota."""

import asyncio
import contextlib
import socket
import weakref
from collections.abc import Awaitable, Callable
from functools import partial
from http import HTTPStatus
from typing import NamedTuple

import uvicorn
from uvicorn.server import ServerState

from shunter_gateway.server.connections.framing import READ_AHEAD_BYTES, FramingProtocol
from shunter_gateway.server.connections.quota import Quota
from shunter_gateway.server.connections.websocket import WebSocket

REQUEST_TIMEOUT = 30
"""Seconds in which a request must arrive. With a key, each part of its body earns more."""
MIN_BODY_RATE = 4096
"""Bytes a second."""
IDLE_TIMEOUT = 120  # longer than clients' own, or they reuse a closing connection
_WRITE_BUFFER = 4 * 2**20  # most replies fit whole, so that a slow reader's ends on time
_ANONYMOUS_WRITE_BUFFER = 2**12
_HEADER_LINE_BYTES = 128  # what Python's objects add to each
_PAUSED_BYTES = 2**18  # what a paused transport may have read already


class Quotas(NamedTuple):
    """Keeps connections without a key apart, so that they never displace those with one."""

    anonymous: "Quota[Connection]"
    """Its owners are addresses."""
    identified: "Quota[Connection]"
    """Its owners are keys."""


class Connection(FramingProtocol):
    """Serves one accepted socket. It counts against a quota from before its TLS handshake."""

    def __init__(
        self, config: uvicorn.Config, state: ServerState, quotas: Quotas, sock: socket.socket
    ) -> None:
        # A strong reference would keep a closed connection's headers until a garbage collection.
        super().__init__(config, state, {"connection": weakref.proxy(self)})
        self._quotas, self._quota = quotas, quotas.anonymous
        self._socket = sock
        self._deadline = self.loop.time() + REQUEST_TIMEOUT
        self._is_idle = self._was_answered = False
        self._largest_read = 0
        self._turn: asyncio.Task[None] | None = None
        self._websocket: WebSocket | None = None
        self._serve_websocket: Callable[[WebSocket], Awaitable[None]] | None = None
        self._handshake_bytes = 0

    @property
    def is_being_served(self) -> bool:
        """Whether a client with a key is waiting for the gateway, and not the other way round."""
        if websocket := self._websocket:
            return not (websocket.is_idle or websocket.awaits_piece)
        if not (self._has_key and self.cycle) or self.cycle.response_complete:
            return False
        return self.flow.read_paused or not self.cycle.more_body

    def identify(self, key_name: str | None) -> None:
        """Count the connection as this key's, or as anonymous, until its next request."""
        if self.transport.is_closing():
            return
        self._quota.remove(self)
        if key_name is None:
            self._quota, owner = self._quotas.anonymous, self.client[0] if self.client else ""
        else:
            self._quota, owner = self._quotas.identified, key_name
        self._limit_write_buffer()
        self._quota.add(self, owner)
        self._count_memory()

    def upgrade(self, serve: Callable[[WebSocket], Awaitable[None]]) -> None:
        """Become a WebSocket for `serve`, once the current request has had its 101."""
        self.cycle.chunked_encoding = False  # or uvicorn would write an empty chunk after the 101
        self._serve_websocket = serve
        self._handshake_bytes = self.header_bytes + _HEADER_LINE_BYTES * len(self.headers)

    def check_deadline(self, now: float) -> None:
        if self.is_being_served or (self._websocket and self._websocket.is_idle):
            self._deadline = now + REQUEST_TIMEOUT
        elif now < self._deadline:
            return
        elif self._is_idle and self._has_key:
            self.transport.close()  # a slow reader still gets the end of its reply
        else:
            if self.transport and self.header_bytes and not self.transport.is_closing():
                reason = f"The request did not arrive in {REQUEST_TIMEOUT} s, or came too slowly."
                self.refuse(HTTPStatus.REQUEST_TIMEOUT, reason)
                if not self.transport.get_write_buffer_size():
                    return
            self.abort()

    def abort(self) -> None:
        if self.transport:
            self.transport.abort()
        else:
            with contextlib.suppress(OSError):  # this fails the TLS handshake
                self._socket.shutdown(socket.SHUT_RDWR)

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._limit_write_buffer()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._quota.remove(self)
        if self._websocket:
            self._websocket.close()

    def shutdown(self) -> None:
        if self._websocket:
            self._websocket.drain()
        else:
            super().shutdown()

    def data_received(self, data: bytes) -> None:
        self._largest_read = max(self._largest_read, len(data))
        if self._websocket:
            self._earn_time(len(data))
        super().data_received(data)

    def parse(self, *, must_wait: bool = False) -> None:
        if self._is_idle and not self.flow.write_paused:
            self._is_idle, self._deadline = False, self.loop.time() + REQUEST_TIMEOUT
        super().parse(must_wait=must_wait)
        self._count_memory()
        if self._websocket:
            self._websocket.notify()

    def take_turn(self, work: Callable[[], None]) -> None:
        self._turn = self.loop.create_task(self._quota.take_turn(self, work))

    def on_body(self, body: bytes) -> None:
        if self._has_key:
            self._earn_time(len(body))
        super().on_body(body)

    def on_response_complete(self) -> None:
        self._was_answered = True
        super().on_response_complete()
        self._count_memory()

    def on_request_done(self) -> None:
        serve, self._serve_websocket = self._serve_websocket, None
        if not serve or self.transport.is_closing():
            self._is_idle, self._deadline = True, self.loop.time() + IDLE_TIMEOUT
            return
        self.is_upgraded = True
        self._websocket = WebSocket(self, partial(self._quota.take_turn, self, lambda: None))
        self.tasks.add(task := self.loop.create_task(self._websocket.run(serve)))
        task.add_done_callback(self._on_websocket_done)

    def _on_websocket_done(self, task: asyncio.Task[None]) -> None:
        self.tasks.discard(task)
        self._websocket = None
        self.on_request_done()

    def _earn_time(self, received: int) -> None:
        earned = self._deadline + received / MIN_BODY_RATE
        self._deadline = min(earned, self.loop.time() + REQUEST_TIMEOUT)

    @property
    def _has_key(self) -> bool:
        return self._quota is self._quotas.identified

    def _limit_write_buffer(self) -> None:
        limit = _WRITE_BUFFER if self._has_key else _ANONYMOUS_WRITE_BUFFER
        self.transport.set_write_buffer_limits(high=limit)

    def _count_memory(self) -> None:
        """Count all but a key's bodies and replies, which have limits of their own."""
        size = self.header_bytes + _HEADER_LINE_BYTES * len(self.headers) + len(self.unparsed)
        if self._websocket:
            size += self._handshake_bytes + self._websocket.waiting_bytes
        if len(self.unparsed) > READ_AHEAD_BYTES:
            size += _PAUSED_BYTES
        if self._was_answered and not self._has_key:  # until then, its key may just be unchecked
            if self.flow.write_paused:
                size += self.transport.get_write_buffer_size()
            if self.scheme == "https":  # which has two buffers that never shrink
                size += 2 * self._largest_read
        self._quota.resize(self, size)
