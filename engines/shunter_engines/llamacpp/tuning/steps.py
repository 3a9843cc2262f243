"""Chooses the size of a step that streams wait for, and the price of a drafted token."""

import math
from typing import NamedTuple

from shunter import Placement
from shunter_engines.llamacpp.tuning.timing import Times

_CHUNKS = (16, 32, 64, 128)
_CHUNK_COST = 8  # as a multiple of a step of one token: nearly full speed, and a short wait


class Steps(NamedTuple):
    """What the scheduler and the drafter know about steps before any has run."""

    prefill_chunk: int
    """Tokens in a step while any request is decoding."""
    token_cost: float
    """Roughly what one more token adds to a step, as a share of a step of one token."""


_CPU = Steps(prefill_chunk=64, token_cost=0.35)
_GPU = Steps(prefill_chunk=512, token_cost=0.03)


def choose_steps(placement: Placement, times: Times | None) -> Steps:
    """`times` are those of the products that take most of a step, if that is known."""
    if placement.gpu_layers:
        # Where any weights are in main memory, they set the price of a drafted token.
        return _GPU._replace(token_cost=_CPU.token_cost) if uses_cpu(placement) else _GPU
    if not times:
        return _CPU
    one, sixteen, large = (min(times[tokens].values()) for tokens in (1, 16, 64))
    tokens = _CHUNK_COST * one / (large / 64)
    # Where the timed matrix stays in the CPU's caches, one token seems cheaper than it is.
    cost = min(_CPU.token_cost, max(0.1, round((sixteen / one - 1) / 15, 2)))
    return Steps(min(_CHUNKS, key=lambda size: abs(math.log(size / tokens))), cost)


def uses_cpu(placement: Placement) -> bool:
    return placement.gpu_layers < placement.layers or bool(placement.cpu_experts)
