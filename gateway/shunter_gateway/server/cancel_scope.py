"""Cancels a request's work when its client leaves, without a task that waits for that."""

import asyncio
from collections.abc import Callable
from typing import Self

from starlette.requests import ClientDisconnect
from starlette.types import Scope

from shunter import EngineFailure


class CancelOnDisconnect:
    """Cancels its block when the connection closes, and then raises `ClientDisconnect`.

    The block runs in the request's own task, as with `asyncio.timeout`.
    """

    def __init__(self, scope: Scope) -> None:
        self._closed: asyncio.Future[None] = scope["state"]["connection"].closed
        self._task: asyncio.Task[object] | None = None
        self._error: Callable[[], Exception] | None = None

    def __enter__(self) -> Self:
        self._task = asyncio.current_task()
        self._closed.add_done_callback(self._on_closed)
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._closed.remove_done_callback(self._on_closed)
        task, self._task = self._task, None
        assert task
        if self._error or kind is asyncio.CancelledError:
            task.uncancel()
        if kind is asyncio.CancelledError:
            # The server itself never cancels a request. To shut down, it closes the engines.
            raise (self._error or _cancelled_by_engine)() from None

    def cancel(self, error: Callable[[], Exception]) -> None:
        """Cancel the block from outside its task, and have it raise a new `error()`."""
        if self._task and not self._error:
            self._error = error
            self._task.cancel()

    def _on_closed(self, _: object) -> None:
        self.cancel(ClientDisconnect)


def _cancelled_by_engine() -> EngineFailure:
    return EngineFailure("The engine cancelled the request.")
