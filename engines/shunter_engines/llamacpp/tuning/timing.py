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
    results: Mapping[int, dict[Way, binding.Tensor]],
    hook: binding.GraphHook | None,
    before: Callable[[binding.Tensor], object] | None = None,
) -> Times:
    """Count one thread's CPU time, in rounds, so that a drift in speed favours none.

    The kernel's way is left out where `hook` does not take it over.
    """
    for ways in results.values():
        if not (hook and hook.visit(ways["kernel"])):
            del ways["kernel"]
    times: Times = {tokens: {} for tokens in results}
    for _ in range(_ROUNDS):
        for tokens, ways in results.items():
            for way, result in ways.items():
                if before:
                    before(result)
                seconds = max(graph.compute(result), 1e-6)  # some clocks are coarse
                times[tokens][way] = min(seconds, times[tokens].get(way, seconds))
    return times
