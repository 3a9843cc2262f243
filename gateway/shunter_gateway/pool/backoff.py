"""How long to leave alone something that keeps failing."""

import math
import time

_FIRST, _LONGEST = 0.5, 30.0


class Backoff:
    """One failure costs no wait. From the second in a row, each doubles it."""

    def __init__(self) -> None:
        self.reason = ""
        self._failures = 0
        self._failed = -math.inf

    @property
    def wait(self) -> float:
        if self._failures < 2:
            return 0
        pause = min(_FIRST * 2.0 ** min(self._failures - 2, 16), _LONGEST)
        return max(0, self._failed + pause - time.monotonic())

    def fail(self, reason: str, began: float) -> None:
        """Attempts that were under way together count as one."""
        if began >= self._failed:
            self._failures += 1
            self._failed, self.reason = time.monotonic(), reason

    def reset(self) -> None:
        self._failures, self.reason = 0, ""
