"""Counts and times one reply, for an engine that does not or is stopped before it can."""

import time

from msgspec.structs import replace

from shunter import Finish, ReasoningDelta, Start, TextDelta, Timings, ToolCallDelta, Usage

Delta = TextDelta | ReasoningDelta | ToolCallDelta


def tokens_in(delta: Delta) -> int:
    """A delta without token ids counts as one token."""
    return len(delta.token_ids) or 1


class Meter:
    def __init__(self, start: Start) -> None:
        self.tokens = 0
        self.prompt_tokens = start.prompt_tokens or 0
        self._start = start
        self._started = time.perf_counter()
        self._first_token: float | None = None

    def count(self, delta: Delta) -> None:
        self.tokens += tokens_in(delta)
        self._first_token = self._first_token or time.perf_counter()

    def complete(self, finish: Finish) -> Finish:
        now = time.perf_counter()
        first = self._first_token or now
        usage = finish.usage or Usage(
            prompt_tokens=self.prompt_tokens,
            completion_tokens=self.tokens,
            cached_tokens=self._start.cached_tokens,
        )
        timings = finish.timings or Timings(prefill=first - self._started, decode=now - first)
        return replace(finish, usage=usage, timings=timings)
