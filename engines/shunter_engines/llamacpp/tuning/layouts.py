"""Chooses from the timings how each type of weights is laid out and multiplied."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from shunter_engines.llamacpp.tuning.timing import Times, Way

_MIN_GAIN = 1.05


class Layouts(NamedTuple):
    """For each tensor type, the step sizes from which llama.cpp's default is not the fastest."""

    repack: bool
    """Whether llama.cpp makes its repacked copy of the weights."""
    kernel_from: dict[int, int]
    file_from: dict[int, int]
    in_both: list[int]
    """The types that are read from the file beside their repacked copy."""


def choose_layouts(
    times: Mapping[int, Times], covered: Collection[int], *, may_hold_both: bool
) -> Layouts:
    """`covered` has the types of which our kernel can take every product."""
    kernel_from = {
        kind: wins_from(own, "kernel", ("file", "repacked")) for kind, own in times.items()
    }
    repacked = [kind for kind, own in times.items() if "repacked" in own[1]]
    is_needless = bool(repacked) and all(n in covered and kernel_from[n] == 1 for n in repacked)
    file_from = {}
    for kind in () if is_needless else repacked:
        if may_hold_both:
            file_from[kind] = wins_from(times[kind], "file", ("repacked",))
        else:
            kernel_from[kind] = None
    return Layouts(
        repack=not is_needless,
        kernel_from={kind: tokens for kind, tokens in kernel_from.items() if tokens},
        file_from={kind: tokens for kind, tokens in file_from.items() if tokens},
        in_both=[kind for kind, tokens in file_from.items() if tokens or kernel_from[kind]],
    )


def wins_from(times: Times, way: Way, rivals: tuple[Way, ...]) -> int | None:
    """Return the smallest step size at which, as at all larger ones, `way` beats its rivals."""
    best = None
    for tokens, seconds in sorted(times.items(), reverse=True):
        others = [seconds[rival] for rival in rivals if rival in seconds]
        if way not in seconds or min(others) < _MIN_GAIN * seconds[way]:
            break
        best = tokens
    return best
