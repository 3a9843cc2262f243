"""Times the ways to multiply with one type of weights, in steps of several sizes."""

import numpy as np

from shunter_engines.llamacpp import binding
from shunter_engines.llamacpp.tuning.timing import Times, Way, fastest_runs
from shunter_engines.llamacpp.weights.quantizations import TYPE_NUMBERS

_COLUMNS = 2048
_ROWS = {1: 4096, 4: 1024, 16: 1024, 32: 512, 64: 512}  # so that each step size takes a while


def time_products(kind: int, kernels: binding.Kernels | None) -> Times:
    """Time a row in the file's layout and in llama.cpp's repacked one, and with our kernel."""
    with binding.Graph() as graph:
        inputs = {n: graph.tensor(TYPE_NUMBERS["F32"], _COLUMNS, n) for n in _ROWS}
        products = {n: _each_way(graph, kind, _ROWS[n], inputs[n]) for n in _ROWS}
        graph.allocate()
        if hook := binding.GraphHook(kernels) if kernels else None:
            hook.use_matmul_kernel(1, {kind: 1})
        for tokens, each in inputs.items():
            graph.write(each, np.ones(tokens * _COLUMNS, np.float32))
        # A model's weights never stay in the CPU's caches from one step to the next.
        times = fastest_runs(graph, products, hook, kernels.evict_matrix if kernels else None)
    return {n: {way: each / _ROWS[n] for way, each in ways.items()} for n, ways in times.items()}


def _each_way(
    graph: binding.Graph, kind: int, rows: int, inputs: binding.Tensor
) -> dict[Way, binding.Tensor]:
    matrix = graph.tensor(kind, _COLUMNS, rows)
    matrices: dict[Way, binding.Tensor] = {"kernel": matrix, "file": matrix}
    if repacked := graph.repacked(kind, _COLUMNS, rows):
        matrices["repacked"] = repacked
    return {way: graph.apply("mul_mat", each, inputs) for way, each in matrices.items()}
