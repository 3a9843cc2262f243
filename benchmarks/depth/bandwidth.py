"""Estimates how fast one reply could be if reading memory were its only cost."""

import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from shunter_engines.llamacpp.placement.shape import read_shape
from shunter_engines.llamacpp.weights.header import read_header

_BYTES = 2**31  # far more than a CPU's caches hold


def read_bandwidth(threads: int) -> float:
    """Return the bytes a second that these threads read together, at best."""
    parts = [np.ones(_BYTES // 8 // threads, np.uint64) for _ in range(threads)]
    seconds = []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(5):
            began = time.perf_counter()
            list(pool.map(np.max, parts))
            seconds.append(time.perf_counter() - began)
    return _BYTES / min(seconds)


def bytes_per_token(model: Path, depth: int) -> int:
    """Count a dense model's weights, and its F16 KV cache at this depth."""
    shape = read_shape(read_header([model]))
    layers = (each.weights + 2 * depth * (each.keys + each.values) for each in shape.layers)
    return shape.tied_weights + sum(layers)
