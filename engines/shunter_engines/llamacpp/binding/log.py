"""Reads llama.cpp's log, which alone says why a call failed and how large its buffers are."""

import logging
import re
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_log = logging.getLogger("shunter.llamacpp")
_WARNING, _ERROR = 3, 4  # enum ggml_log_level
_BUFFER = re.compile(r": +(\S+) .*buffer size = +([\d.]+) MiB")
# These follow from how the engine uses llama.cpp, and a user can do nothing about them.
_EXPECTED = re.compile(
    "possible training context overflow"  # it means the KV cache of all slots together
    "|failed to find a memory slot"  # the scheduler then makes room
    "|failed with error 1$|compute status: 1$|removing memory module|ret = 2$"  # an aborted step
    "|does not match expectation"
    "|model has unused tensor"
    "|sharing with layer|to match the shared source cache"  # Gemma 4's assistant
)
_MAX_KINDS_SHOWN = 1000

_recent_errors: deque[str] = deque(maxlen=3)
_kinds_shown: set[str] = set()
_buffers: ContextVar[Counter[str] | None] = ContextVar("buffers", default=None)


def record(level: int, line: str) -> None:
    """Log a line. A warning or an error is shown once, since some come for each layer or token."""
    if level == _ERROR:
        _recent_errors.append(line)
    if (buffers := _buffers.get()) is not None and (found := _BUFFER.search(line)):
        buffers[found[1]] += int(float(found[2]) * 2**20)
    if level in (_WARNING, _ERROR) and _is_worth_showing(line):
        _log.warning("llama.cpp: %s", line)
    elif line.strip("."):
        _log.debug("%s", line)


def take_errors() -> list[str]:
    errors = list(_recent_errors)
    _recent_errors.clear()
    return errors


@contextmanager
def allocations() -> Iterator[Counter[str]]:
    """Count the bytes that llama.cpp allocates on this thread, by the name of the buffer's type."""
    buffers = Counter[str]()
    token = _buffers.set(buffers)
    try:
        yield buffers
    finally:
        _buffers.reset(token)


def _is_worth_showing(line: str) -> bool:
    kind = re.sub(r"\d+|'.*'", "", line)
    if kind in _kinds_shown or _EXPECTED.search(line) or not re.search("[a-zA-Z]", line):
        return False
    if len(_kinds_shown) >= _MAX_KINDS_SHOWN:
        _kinds_shown.clear()
    _kinds_shown.add(kind)
    return True
