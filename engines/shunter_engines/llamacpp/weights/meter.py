"""Progress reports at a pace that a person can read."""

import time
from collections.abc import Callable

from shunter import Progress

Report = Callable[[Progress], None]

INTERVAL = 0.2


class Meter:
    """Counts one step's bytes. Its start and its end are always reported."""

    def __init__(self, report: Report, step: str, total: int | None, done: int = 0) -> None:
        self._report, self._step, self._total = report, step, total
        self.done = done
        self._send()

    def advance(self, count: int) -> None:
        self.done += count
        if self.done == self._total or time.monotonic() - self._sent_at >= INTERVAL:
            self._send()

    def _send(self) -> None:
        self._sent_at = time.monotonic()
        self._report(Progress(step=self._step, done=self.done, total=self._total))
