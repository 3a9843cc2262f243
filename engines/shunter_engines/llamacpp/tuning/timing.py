"""Times several ways to compute the same thing, at several step sizes."""

from collections.abc import Callable, Mapping
from typing import Literal

from shunter_engines.llamacpp import binding

Way = Literal["kernel", "file", "repacked", "flash", "plain"]
Times = dict[int, dict[Way, float]]
"""For each step size, the seconds that each way takes."""

_ROUNDS = 3


def fastest_runs(
    graph: binding.Graph,
    results: Mapping[int, Mapping[Way, binding.Tensor]],
    before: Callable[[binding.Tensor], object] | None = None,
) -> Times:
    """Count one thread's CPU time, in rounds, so that a drift in speed favours none."""
    times: Times = {tokens: {} for tokens in results}
    for _ in range(_ROUNDS):
        for tokens, ways in results.items():
            for way, result in ways.items():
                if before:
                    before(result)
                seconds = max(graph.compute(result), 1e-6)  # some clocks are coarse
                times[tokens][way] = min(seconds, times[tokens].get(way, seconds))
    return times
