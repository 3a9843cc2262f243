"""Speaks WebSocket on a connection that has been upgraded. wsproto does the framing.

uvicorn's own support would take the socket away from its quota, and holds a message whole before
anyone can count it. Here a message is passed on piece by piece, as a request's body is.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Iterable

from wsproto.connection import Connection, ConnectionState, ConnectionType
from wsproto.events import CloseConnection, Event, Message, Ping, TextMessage
from wsproto.frame_protocol import CloseReason

from shunter_gateway.server.connections.framing import FramingProtocol

MAX_WAITING_BYTES = 2**19
"""How much of later messages is read ahead. Up to there, a ping behind them is answered."""
_SLICE_BYTES = 2**16
_PIECE_OVERHEAD = 128


class WebSocket:
    """Reads and writes messages. It answers pings while a reply is being written."""

    def __init__(
        self, connection: FramingProtocol, wait_for_turn: Callable[[], Awaitable[None]]
    ) -> None:
        self.app = connection.app
        self.closed = asyncio.Event()
        self.is_idle = True
        """Whether it is between two messages."""
        self.awaits_piece = False
        self.waiting_bytes = 0
        self._connection, self._wait_for_turn = connection, wait_for_turn
        self._frames = Connection(ConnectionType.SERVER)
        self._pieces = deque[tuple[bytes, bool]]()
        self._changed = asyncio.Event()
        self._is_draining = False

    async def run(self, serve: Callable[["WebSocket"], Awaitable[None]]) -> None:
        reading = asyncio.create_task(self._read())
        try:
            await serve(self)
        finally:
            reading.cancel()
            self.close(CloseReason.GOING_AWAY if self._is_draining else CloseReason.NORMAL_CLOSURE)

    async def wait_for_message(self) -> bool:
        """Return true when a message begins, or false if there will be no more."""
        self.is_idle = True
        await self._wait_until(lambda: self._pieces or self._is_draining)
        await self._wait_for_turn()
        self.is_idle = False
        return not (self.closed.is_set() or self._is_draining)

    async def read_piece(self) -> tuple[bytes, bool] | None:
        """Return a piece of the message and whether it is the last, or `None` once closed."""
        self.awaits_piece = True
        try:
            await self._wait_until(lambda: self._pieces)
        finally:
            self.awaits_piece = False
        if self.closed.is_set():
            return None
        piece = self._pieces.popleft()
        self.waiting_bytes -= len(piece[0]) + _PIECE_OVERHEAD
        self._connection.parse()  # which counts the connection's memory again
        return piece

    async def wait_for_room(self) -> None:
        """Wait while the client is behind with its reading. Call it before each `send`."""
        if self._connection.flow.write_paused and not self.closed.is_set():
            await self._connection.flow.drain()

    def send(self, messages: Iterable[bytes]) -> None:
        for message in messages:
            self._write(TextMessage(message.decode()))

    def close(self, code: int = CloseReason.ABNORMAL_CLOSURE) -> None:
        if self._frames.state in (ConnectionState.OPEN, ConnectionState.REMOTE_CLOSING):
            self._write(CloseConnection(code))
        self._connection.transport.close()
        self._connection.mark_closed()  # the transport waits until the client has read all
        self.closed.set()
        self.notify()

    def drain(self) -> None:
        """Take no further message, as the gateway is stopping."""
        self._is_draining = True
        self.notify()

    def notify(self) -> None:
        self._changed.set()

    async def _read(self) -> None:
        connection = self._connection
        while True:
            await self._wait_until(
                lambda: connection.unparsed and self.waiting_bytes < MAX_WAITING_BYTES
            )
            if self.closed.is_set():
                return
            self._frames.receive_data(bytes(connection.unparsed[:_SLICE_BYTES]))
            del connection.unparsed[:_SLICE_BYTES]
            for event in self._frames.events():
                await self._handle(event)
                connection.parse()  # which resumes reading, and wakes whoever waits
                await self._wait_for_turn()  # or a flood of tiny frames would hold up others
            connection.parse()

    async def _handle(self, event: Event) -> None:
        if isinstance(event, Message):
            data = event.data.encode() if isinstance(event.data, str) else bytes(event.data)
            self._pieces.append((data, event.message_finished))
            self.waiting_bytes += len(data) + _PIECE_OVERHEAD
        elif isinstance(event, Ping):
            await self.wait_for_room()
            self._write(event.response())
        elif isinstance(event, CloseConnection):  # the client's, or the cause of a faulty frame
            self.close(event.code)

    async def _wait_until(self, condition: Callable[[], object]) -> None:
        while not (condition() or self.closed.is_set()):
            self._changed.clear()
            await self._changed.wait()

    def _write(self, event: Event) -> None:
        if not self._connection.transport.is_closing():
            self._connection.transport.write(self._frames.send(event))
