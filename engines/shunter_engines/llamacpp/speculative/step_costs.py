"""Measures what a step of each size costs, and so how long a draft is worth its time."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from statistics import median_low

_MAX_SAMPLES = 5
_MIN_SAMPLES = 2  # a single one may have been disturbed
_RETRY_STEPS = 2000
_SHALLOW = 1024  # tokens
_MIN_SPEEDUP = 1.02  # that a draft has to promise


class StepCosts:
    """Learns the seconds for each step size. The curve is uneven, as kernels favour some sizes.

    Steps also slow down as contexts grow or the machine gets busy. That slowdown is tracked apart,
    so that sizes which were measured at different times stay comparable.
    """

    def __init__(self) -> None:
        self._samples: dict[int, deque[float]] = {}
        self._costs: dict[int, float] = {}
        self._measured: dict[int, int] = {}  # the step at which each size last ran
        self._slowdown = 1.0
        self._steps = 0

    def record(self, size: int, seconds: float) -> None:
        self._steps += 1
        samples = self._samples.setdefault(size, deque(maxlen=_MAX_SAMPLES))
        # Consecutive steps of one size show the slowdown, but not how sizes compare.
        if len(samples) < _MIN_SAMPLES or self._measured[size] != self._steps - 1:
            samples.append(seconds / self._slowdown)
        self._measured[size] = self._steps
        if size in self._costs:
            self._slowdown *= min(2, max(0.5, seconds / self._slowdown / self._costs[size])) ** 0.25
        if len(samples) >= _MIN_SAMPLES:
            self._costs[size] = median_low(samples)

    def seconds(self, size: int) -> float | None:
        """Return the cost of a step, or `None` for a size that has not been measured lately."""
        if size in self._costs and self._steps - self._measured[size] < _RETRY_STEPS:
            return self._costs[size] * self._slowdown
        return None


def depth_class(positions: Iterable[int]) -> int:
    """Group steps by their depth, as attention makes each drafted token dearer in a deeper one."""
    return (max(positions) // _SHALLOW).bit_length()


def best_draft_length(
    cost: Callable[[int], float | None],
    token_cost: float,
    size: int,
    certain: int,
    probabilities: Sequence[float],
) -> int:
    """Return the number of draft tokens that gives the most tokens per second.

    Without them, the step has `size` tokens and yields `certain` new ones. `probabilities` has each
    draft token's probability of acceptance, best first. In a size whose `cost` is not known, a
    token is taken to cost the least that was seen below it, or `token_cost` of a step of one.
    """
    estimate = 1 + token_cost * (size - 1)
    seconds = (measured := cost(size)) or estimate
    per_token = token_cost * seconds / estimate
    best, best_rate, expected = 0, _MIN_SPEEDUP * certain / seconds, float(certain)
    for length, probability in enumerate(probabilities, 1):
        expected += probability
        if known := measured and cost(size + length):
            per_token = max(0, min(per_token, (known - seconds) / length))
        if (rate := expected / (known or seconds + per_token * length)) > best_rate:
            best, best_rate = length, rate
    return best
