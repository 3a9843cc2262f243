"""Orders waiting items by priority, and round-robin among API keys of equal priority."""

from collections import deque
from collections.abc import Callable
from typing import Generic, TypeVar

from shunter_gateway.config import Caller

T = TypeVar("T")


class FairQueue(Generic[T]):
    """Orders waiting items, with one FIFO for each key. It has no clock and no tasks."""

    def __init__(self) -> None:
        self._fifos: dict[tuple[int, str], deque[T]] = {}
        self._kept: set[T] = set()

    def __len__(self) -> int:
        return sum(map(len, self._fifos.values()))

    @property
    def highest_priority(self) -> int:
        """That of the items that go first. The queue must not be empty."""
        return max(priority for priority, _ in self._fifos)

    def add(self, item: T, caller: Caller, max_size: int | None) -> T | None:
        """Add an item, and return the one that is dropped if the queue is full.

        That is the last in the longest FIFO of the lowest priority, so a key that fills the queue
        shuts out only itself and the keys below it. An item that is added with no `max_size` is
        never dropped, and takes room only from its own key.
        """
        own = caller.priority, caller.name
        self._fifos.setdefault(own, deque()).append(item)
        if max_size is None:
            self._kept.add(item)
            return None
        if len(self._fifos[own]) > max_size:
            dropped = item
        elif len(self) - len(self._kept) > max_size:
            keys = [key for key, fifo in self._fifos.items() if not self._kept.issuperset(fifo)]
            longest = min(keys, key=lambda key: (key[0], -len(self._fifos[key]), key != own))
            dropped = next(i for i in reversed(self._fifos[longest]) if i not in self._kept)
        else:
            return None
        self.remove(dropped)
        return dropped

    def pop(self, is_eligible: Callable[[T], bool] = lambda _: True) -> T | None:
        """Take the next item that is eligible, and send its key to the back."""
        # Of keys with equal priority, the one that has waited longest comes first.
        for key in sorted(self._fifos, key=lambda key: -key[0]):
            for item in filter(is_eligible, self._fifos[key]):
                fifo = self._fifos.pop(key)
                fifo.remove(item)
                self._kept.discard(item)
                if fifo:
                    self._fifos[key] = fifo
                return item
        return None

    def remove(self, item: T) -> None:
        self._kept.discard(item)
        for key, fifo in list(self._fifos.items()):
            if item in fifo:
                fifo.remove(item)
                if not fifo:
                    del self._fifos[key]
