"""Aborts a step when a job of higher priority arrives, since a step may take seconds."""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Interrupter:
    """Sets a flag while a job that the step loop has not seen outranks the running step."""

    def __init__(self, set_flag: Callable[[bool], None]) -> None:
        self._set_flag = set_flag
        self._lock = threading.Lock()
        self._arrived = -math.inf
        self._running = math.inf
        self._is_set = False

    def announce(self, priority: int) -> None:
        """Note a job that has just been put into the inbox. Any thread may call this."""
        with self._lock:
            self._arrived = max(self._arrived, priority)
            self._update()

    def forget_arrivals(self) -> None:
        """Call this before the inbox is emptied, so that no job goes unnoticed."""
        with self._lock:
            self._arrived = -math.inf

    @contextmanager
    def running(self, priority: int) -> Iterator[None]:
        self._set_running(priority)
        try:
            yield
        finally:
            self._set_running(math.inf)

    def _set_running(self, priority: float) -> None:
        with self._lock:
            self._running = priority
            self._update()

    def _update(self) -> None:
        if self._is_set != (self._arrived > self._running):  # a C call would give up the GIL
            self._is_set = not self._is_set
            self._set_flag(self._is_set)
