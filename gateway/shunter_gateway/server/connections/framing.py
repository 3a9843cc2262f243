"""Reads HTTP/1.1 from one connection: one request at a time, with a limit on its headers.

uvicorn hands its parser all that arrives, so it stores pipelined requests and trailers without
end. Its h11 protocol does not, but h11 takes quadratic time on a header line of spaces.
"""

import asyncio
from collections.abc import Callable
from http import HTTPStatus
from typing import cast

import httptools
from uvicorn.protocols.http.flow_control import FlowControl
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEADER_BYTES = 2**20
MAX_HEADER_LINES = 256
READ_AHEAD_BYTES = 2**14
"""How much may wait unparsed while the socket is still read, which is how a disconnect shows."""
_SLICE_BYTES = 2**12  # of a chunked body
_STEPS_PER_TURN = 256  # slices, lines and chunks; an ordinary read has fewer


class FramingProtocol(HttpToolsProtocol):
    """Feeds uvicorn's parser in slices that never reach into the next request."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        reading = cast(asyncio.Transport, _SharedPause(transport))
        self.flow, self._read_ahead = FlowControl(reading), FlowControl(reading)
        self.unparsed = bytearray()
        self.headers = []
        self.header_bytes = 0  # with the trailers, and whatever else has come since the last chunk
        self._head_bytes = self._body_left = self._steps = 0
        self._in_body = self._awaits_turn = False
        self.offered_upgrade = b""
        """The protocol that the current request asks for. Only a handler can accept it."""
        self.is_upgraded = False
        self.closed: asyncio.Future[None] = self.loop.create_future()
        """For callbacks only: to cancel a task that awaits it would cancel it for all."""

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self.unparsed.clear()
        self.mark_closed()

    def mark_closed(self) -> None:
        if not self.closed.done():
            self.closed.set_result(None)

    def data_received(self, data: bytes) -> None:
        self.unparsed += data
        self.parse(must_wait=self._is_unusual())

    def resume_writing(self) -> None:
        super().resume_writing()
        self._parse_later()

    def take_turn(self, work: Callable[[], None]) -> None:
        """Run the work once other connections have had a chance."""
        self.loop.call_soon(work)

    def on_request_done(self) -> None:
        """Called when a request has been both received and answered."""

    def parse(self, *, must_wait: bool = False) -> None:
        """Parse a turn's worth of what has arrived, and leave the rest for later turns."""
        self._steps = _STEPS_PER_TURN if must_wait else 0
        while self.unparsed and self._may_parse() and self._steps < _STEPS_PER_TURN:
            self._feed(self._next_slice())
        self._parse_later()
        if len(self.unparsed) > READ_AHEAD_BYTES:
            self._read_ahead.pause_reading()
        else:
            self._read_ahead.resume_reading()

    def break_off(self) -> None:
        """Close without the last chunk, so that the client does not take the body for whole."""
        self.cycle.disconnected = True  # or uvicorn would log an unfinished response
        self.transport.abort()

    def refuse(self, status: HTTPStatus, reason: str) -> None:
        """Close the connection, with the reason if no response has begun."""
        if self.cycle:
            self.cycle.disconnected = True  # or its handler might answer as well
        if not (self.cycle and self.cycle.response_started):
            head = f"HTTP/1.1 {status.value} {status.phrase}\r\ncontent-length: {len(reason)}\r\n"
            head += "content-type: text/plain; charset=utf-8\r\nconnection: close\r\n\r\n"
            self.transport.write((head + reason).encode())
        self.transport.close()

    def on_header(self, name: bytes, value: bytes) -> None:
        self._steps += 1
        if not self._in_body:  # a trailer must not pass for a header
            super().on_header(name, value)
            if len(self.headers) > MAX_HEADER_LINES:
                raise ValueError  # which stops the parser

    def on_headers_complete(self) -> None:
        if self.parser.should_upgrade():
            return  # `_feed` declines it
        self._body_left = int(dict(self.headers).get(b"content-length", 0))
        super().on_headers_complete()
        self._in_body, self._head_bytes = True, self.header_bytes

    def on_body(self, body: bytes) -> None:
        self._steps += 1
        self._body_left = max(0, self._body_left - len(body))
        self.header_bytes = self._head_bytes
        super().on_body(body)

    def on_message_complete(self) -> None:
        if self._in_body:
            self._in_body = False
            super().on_message_complete()
            self.flow.resume_reading()  # or a disconnect would not show after a large body
            if self.cycle.response_complete:
                self._end_request()

    def on_response_complete(self) -> None:
        self.cycle.body = bytearray()  # what the handler did not read
        self.flow.resume_reading()
        if not self._in_body:
            self._end_request()

    def _end_request(self) -> None:
        self.cycle = self.scope = None  # type: ignore[assignment]
        self.url, self.headers, self.header_bytes = b"", [], 0
        self.offered_upgrade = b""
        self.on_request_done()
        self._parse_later()

    def _is_unusual(self) -> bool:
        """Whether what has arrived is long headers or trailers, or a body that nobody reads."""
        if self.header_bytes > READ_AHEAD_BYTES:
            return True
        if self._in_body:
            return self.cycle.response_complete
        is_long = len(self.unparsed) > READ_AHEAD_BYTES
        return is_long and self.unparsed.find(b"\n\r\n", 0, READ_AHEAD_BYTES) < 0

    def _may_parse(self) -> bool:
        if self._awaits_turn or self.is_upgraded or self.transport.is_closing():
            return False
        return self._in_body or not (self.cycle or self.flow.write_paused)

    def _parse_later(self) -> None:
        if self.unparsed and self._may_parse():
            self._awaits_turn = True
            self.take_turn(self._resume_parsing)

    def _resume_parsing(self) -> None:
        self._awaits_turn = False
        self.parse()

    def _next_slice(self) -> bytearray:
        """Take the rest of a body of known length, or else what ends at the next blank line."""
        data = self.unparsed
        most = _SLICE_BYTES if self._in_body else len(data)
        if self._body_left:
            size = self._body_left
        elif (end := data.find(b"\n", 0, 2)) >= 0:  # a blank line may have begun in the last slice
            size = end + 1
        elif (end := data.find(b"\n\r\n", 0, most)) >= 0:
            size = end + 3
        else:
            size = most
        piece = data[:size]
        del data[:size]
        return piece

    def _feed(self, piece: bytearray) -> None:
        self._steps += 1
        self.header_bytes += len(piece)
        if self.header_bytes > MAX_HEADER_BYTES and not self._in_body:
            self._refuse_headers(f"are larger than {MAX_HEADER_BYTES >> 20} MiB")
            return
        try:
            self.parser.feed_data(piece)
        except httptools.HttpParserUpgrade:
            self._decline_upgrade()
        except httptools.HttpParserError:
            if len(self.headers) > MAX_HEADER_LINES:
                self._refuse_headers(f"have more than {MAX_HEADER_LINES} lines")
            else:
                self.refuse(HTTPStatus.BAD_REQUEST, "This is not a valid HTTP/1.1 request.")
        else:
            if self.header_bytes > MAX_HEADER_BYTES:
                self._refuse_headers(f"and trailers are larger than {MAX_HEADER_BYTES >> 20} MiB")

    def _refuse_headers(self, problem: str) -> None:
        self.refuse(HTTPStatus.BAD_REQUEST, f"The headers {problem}.")

    def _decline_upgrade(self) -> None:
        """Parse the head again without `Upgrade`, with which the parser skips the body."""
        method, version = self.parser.get_method(), self.parser.get_http_version().encode()
        if method == b"CONNECT":
            self.refuse(HTTPStatus.BAD_REQUEST, "Shunter is not a proxy.")
            return
        self.offered_upgrade = dict(self.headers).get(b"upgrade", b"").strip().lower()
        lines = [b"%s:%s\r\n" % header for header in self.headers if header[0] != b"upgrade"]
        request_line = b"%s %s HTTP/%s\r\n" % (method, self.url, version)
        self.unparsed[:0] = b"".join([request_line, *lines, b"\r\n"])
        self.parser, self.header_bytes = httptools.HttpRequestParser(self), 0


class _SharedPause:
    """Lets a transport read only while none of those who paused it is still waiting."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._pauses = 0

    def pause_reading(self) -> None:
        self._pauses += 1
        if self._pauses == 1 and not self._transport.is_closing():
            self._transport.pause_reading()

    def resume_reading(self) -> None:
        self._pauses -= 1
        if self._pauses == 0 and not self._transport.is_closing():
            self._transport.resume_reading()
