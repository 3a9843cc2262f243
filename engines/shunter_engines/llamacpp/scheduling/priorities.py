"""Decides when sequences of a lower priority sit out a step."""

from collections.abc import Mapping

from shunter_engines.llamacpp.scheduling.sequence import S

_MAX_SLOWDOWN = 0.25


class LowerShare:
    """Lets lower priorities join a higher one's steps, as often as slows those by a quarter.

    So they do not starve, and where a token adds little to a step, as on a GPU, they hardly pause.
    """

    def __init__(self, token_cost: float) -> None:
        """`token_cost` is what a token adds to a step, as a share of a step of one token."""
        self._token_cost = token_cost
        self._steps_missed = 0

    def allows(self, counts: Mapping[S, int], highest: int) -> bool:
        """Whether the lower priorities have waited long enough for their tokens in this step."""
        tokens = sum(count for sequence, count in counts.items() if sequence.priority < highest)
        cost = tokens * self._token_cost
        if tokens == sum(counts.values()):  # a step of their own, as with another adapter
            cost += 1 - self._token_cost
        return cost <= (self._steps_missed + 1) * _MAX_SLOWDOWN

    def count_step(self, *, missed: bool) -> None:
        self._steps_missed = self._steps_missed + 1 if missed else 0
