"""Listening, and stopping cleanly."""

import asyncio
import contextlib
import errno
import signal
import socket
from collections.abc import Awaitable, Callable, Iterator

import uvicorn
from starlette.types import ASGIApp

from shunter_gateway.config import ConfigError

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_LAST_WORDS = 2  # seconds in which open requests may end with an error of their own


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, TypeError) as error:
        taken = getattr(error, "errno", None) == errno.EADDRINUSE
        reason = "the port is in use. Choose another with --port" if taken else str(error)
        raise ConfigError(f"Cannot listen on {host}:{port}: {reason}.") from None


def local_url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


async def serve(app: ASGIApp, listener: socket.socket, stop: Callable[[], Awaitable[None]]) -> None:
    """Serve until a signal comes. `stop` ends the engines, and with them the running requests."""
    config = uvicorn.Config(
        app,
        http="httptools",
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        timeout_keep_alive=120,  # longer than clients' own, or they reuse a closing connection
        timeout_graceful_shutdown=_LAST_WORDS,
    )
    server = _Server(config)
    serving = asyncio.create_task(server.serve([listener]))
    signalled = asyncio.Event()
    for number in _STOP_SIGNALS:
        asyncio.get_running_loop().add_signal_handler(number, signalled.set)
    serving.add_done_callback(lambda _: signalled.set())
    await signalled.wait()
    server.should_exit = True
    await stop()
    await serving


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # `serve` handles them, because uvicorn would wait for requests first
