"""The requests that wait for a model: by priority, and in turns between keys of equal priority."""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncIterator, Callable
from typing import Generic, TypeVar

from shunter import Busy
from shunter_gateway.config import Caller

T = TypeVar("T")
_RETRY_SECONDS = 5
_QUICK_PLACES = 16


class Lanes(Generic[T]):
    """One for each key. It has no clock and no tasks."""

    def __init__(self) -> None:
        self._lanes: dict[tuple[int, str], deque[T]] = {}

    def __len__(self) -> int:
        return sum(map(len, self._lanes.values()))

    def add(self, item: T, caller: Caller, most: int) -> T | None:
        """Return whom there is no room for: the last in the longest lane of the lowest priority.

        So a key that fills the queue shuts out only itself, and those below it.
        """
        own = caller.priority, caller.name
        self._lanes.setdefault(own, deque()).append(item)
        if len(self) <= most:
            return None
        lane = min(self._lanes, key=lambda key: (key[0], -len(self._lanes[key]), key != own))
        self.remove(refused := self._lanes[lane][-1])
        return refused

    def pop(self) -> T:
        key = max(self._lanes, key=lambda key: key[0])  # of equals, the one that has waited longest
        lane = self._lanes.pop(key)
        item = lane.popleft()
        if lane:
            self._lanes[key] = lane
        return item

    def remove(self, item: T) -> None:
        for key, lane in list(self._lanes.items()):
            if item in lane:
                lane.remove(item)
                if not lane:
                    del self._lanes[key]


class Queue:
    def __init__(self, name: str, places: Callable[[], int]) -> None:
        """`places` says how many requests may run now."""
        self.running = 0
        self._quick = 0
        self.waiting = Lanes[asyncio.Future[bool]]()
        self.paused = False
        self._name = name
        self._places = places
        self._left = asyncio.Event()

    @contextlib.asynccontextmanager
    async def turn(self, caller: Caller, most: int, *, quick: bool = False) -> AsyncIterator[None]:
        """`quick` work, such as counting tokens, has places of its own beside those of replies."""
        self.advance()
        if quick := quick and not self.paused and self._quick < _QUICK_PLACES:
            self._quick += 1
        elif not self.paused and self.running < self._places():
            self.running += 1
        else:
            await self._wait(caller, most)
        try:
            yield
        finally:
            self._leave(quick=quick)

    @contextlib.asynccontextmanager
    async def drained(self) -> AsyncIterator[None]:
        """New requests wait until the block ends, which begins once the running ones have."""
        self.paused = True
        try:
            while self.running or self._quick:
                self._left.clear()
                await self._left.wait()
            yield
        finally:
            self.paused = False
            self.advance()

    def advance(self) -> None:
        while self.waiting and not self.paused and self.running < self._places():
            if not (ticket := self.waiting.pop()).done():
                self.running += 1
                ticket.set_result(True)

    async def _wait(self, caller: Caller, most: int) -> None:
        ticket: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        if (refused := self.waiting.add(ticket, caller, most)) and not refused.done():
            refused.set_result(False)
        try:
            if await ticket:
                return
        except asyncio.CancelledError:
            self.waiting.remove(ticket)
            if not ticket.cancelled() and ticket.result():  # its turn came as it left
                self._leave()
            raise
        raise Busy(
            f"The queue of {self._name!r} is full: {self.running} request(s) are running and "
            f"{len(self.waiting)} are waiting. Try again shortly.",
            retry_after=_RETRY_SECONDS,
        )

    def _leave(self, *, quick: bool = False) -> None:
        self._quick -= quick
        self.running -= not quick
        self.advance()
        self._left.set()
