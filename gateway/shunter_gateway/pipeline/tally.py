"""Counts a call's tokens as they pass, so that a client that leaves early is charged too."""

from shunter import Event, Finish, Start
from shunter_gateway.pipeline.meter import Delta, tokens_in
from shunter_gateway.telemetry.trace import Trace


class Tally:
    def __init__(self, trace: Trace, choices: int) -> None:
        self._trace = trace
        self._choices = choices
        self._counted: dict[int, int] = {}
        self._prompts: dict[int, tuple[int, int]] = {}
        trace.prompt_tokens = trace.cached_tokens = trace.completion_tokens = 0

    def count(self, index: int, event: Event) -> None:
        trace = self._trace
        if isinstance(event, Delta):
            self._set(index, self._counted.get(index, 0) + tokens_in(event))
            trace.first_token = trace.first_token or trace.elapsed
        elif isinstance(event, Start):
            self._set_prompt(index, event.prompt_tokens, event.cached_tokens)
        elif isinstance(event, Finish):
            if usage := event.usage:
                self._set(index, usage.completion_tokens)
                self._set_prompt(index, usage.prompt_tokens, usage.cached_tokens)
            if timings := event.timings:
                trace.prefill = max(trace.prefill or 0, timings.prefill)
                trace.decode = max(trace.decode or 0, timings.decode)

    def _set(self, index: int, tokens: int) -> None:
        self._trace.completion_tokens += tokens - self._counted.get(index, 0)
        self._counted[index] = tokens

    def _set_prompt(self, index: int, tokens: int | None, cached: int | None) -> None:
        """The choices of one prompt share it."""
        if index % self._choices == 0:
            before = self._prompts.get(index, (0, 0))
            self._prompts[index] = now = tokens or 0, cached or 0
            self._trace.prompt_tokens += now[0] - before[0]
            self._trace.cached_tokens += now[1] - before[1]
