"""Reads and decodes a request's body, within its key's budget and off the event loop if large."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeVar

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import Request

from shunter import ShunterError
from shunter_gateway.server.cancel_scope import CancelOnDisconnect
from shunter_gateway.server.middleware.body_budget import Reservation

T = TypeVar("T")
MAX_BODY_BYTES = 64 * 2**20
SMALL_BODY_BYTES = 2**18
"""A body of up to this size never waits for its key's budget."""
_INLINE_VALUES = 2048  # decoding more on the event loop would hold up every stream
_INLINE_JOIN_BYTES = 2**22  # and so would copying more
_MAX_REREAD_BYTES = 2**22  # skipping over this much JSON takes a few milliseconds


class _Named(msgspec.Struct):
    model: str


async def read_and_decode(request: Request, decode: Callable[[bytes], T]) -> T:
    return await decode_body(request, await read_body(request), decode)


async def read_body(request: Request) -> bytes:
    """Read the body whatever its Content-Type, since `curl -d` labels JSON as a form."""
    if (declared := int(request.headers.get("content-length", MAX_BODY_BYTES))) > MAX_BODY_BYTES:
        raise _too_large()
    if (encoding := request.headers.get("content-encoding", "identity")).lower() != "identity":
        raise HTTPException(415, f"Send the body uncompressed, and not as {encoding!r}.")
    reservation: Reservation = request.state.reservation
    chunks, size = [], 0
    try:
        async for chunk in request.stream():
            chunks.append(chunk)
            if (size := size + len(chunk)) > MAX_BODY_BYTES:
                raise _too_large()
            if size > SMALL_BODY_BYTES and not reservation.size:
                # All at once, since bodies that each held a part could wait for each other.
                with CancelOnDisconnect(request.scope):
                    await reservation.acquire(declared)
        reservation.shrink(size)
        if size > _INLINE_JOIN_BYTES:
            return await asyncio.to_thread(b"".join, chunks)
        return b"".join(chunks)
    finally:
        chunks.clear()  # an error's traceback would keep them until a garbage collection


def _too_large() -> HTTPException:
    return HTTPException(413, f"The request body is larger than {MAX_BODY_BYTES >> 20} MiB.")


async def decode_body(request: Request, body: bytes, decode: Callable[[bytes], T]) -> T:
    with naming_refusals(request, body):
        if len(body) <= SMALL_BODY_BYTES and body.count(b",") <= _INLINE_VALUES:
            return decode(body)
        return await decode_in_thread(request, partial(decode, body))


@contextlib.contextmanager
def naming_refusals(request: Request, body: bytes) -> Iterator[None]:
    """If the block refuses the body, record which model it asked for, for the console."""
    try:
        yield
    except ShunterError:
        if len(body) <= _MAX_REREAD_BYTES:
            with contextlib.suppress(ValueError, RecursionError):
                request.state.trace.requested = msgspec.json.decode(body, type=_Named).model[:200]
        raise


async def decode_in_thread(request: Request, decode: Callable[[], T]) -> T:
    """Decode one request of a key at a time, so that no key takes all threads or much memory."""
    turn: asyncio.Lock = request.state.reservation.budget.decoding
    with CancelOnDisconnect(request.scope):
        await turn.acquire()
    try:
        return await asyncio.to_thread(decode)
    finally:
        turn.release()
