"""Keeps the thread count within the CPUs that other processes leave free."""

import os
import sys
import time
from collections.abc import Callable
from typing import NamedTuple

import psutil

_INTERVAL = 0.2  # seconds; the system counts CPU time in hundredths
_STALE = 1  # seconds, over which an average says little about the present
_RECHECK = 0.05  # seconds


class CpuSample(NamedTuple):
    """Holds one reading of the clocks, in seconds."""

    time: float
    cpus: int
    used_by_others: float


def sample_cpus() -> CpuSample:
    """Read the CPUs that this process may run on."""
    times = psutil.cpu_times(percpu=True)
    if sys.platform == "linux":
        allowed = os.sched_getaffinity(0)
        times = [each for cpu, each in enumerate(times) if cpu in allowed] or times
    used = sum(each.user + each.nice + each.system for each in times)
    return CpuSample(time.monotonic(), len(times), used - time.process_time())


class ThreadCount:
    """Follows the load. ggml's threads spin at barriers, so one without a CPU stalls them all."""

    def __init__(
        self,
        most: int,
        sample: Callable[[], CpuSample] = sample_cpus,
        sleep: Callable[[float], None] = time.sleep,
    ) -> None:
        self._most = self._count = most
        self._sample, self._sleep = sample, sleep
        self._last = sample()
        self._was_idle = False

    def note_idle(self) -> None:
        self._was_idle = True

    def current(self, now: float) -> int:
        was_idle, self._was_idle = self._was_idle, False
        if (elapsed := now - self._last.time) >= _INTERVAL:
            self._measure()
            # What ran in a pause, such as an agent's build, has often ended before the next turn.
            if was_idle and elapsed >= _STALE and self._count < self._most:
                self._sleep(_RECHECK)
                self._measure()
        return self._count

    def _measure(self) -> None:
        last, self._last = self._last, self._sample()
        taken = (self._last.used_by_others - last.used_by_others) / (self._last.time - last.time)
        self._count = max(1, min(self._most, round(self._last.cpus - taken)))
