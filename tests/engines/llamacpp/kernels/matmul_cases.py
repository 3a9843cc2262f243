"""Makes seeded products with K-quant matrices, and solves them with ggml, our kernel and numpy."""

from dataclasses import dataclass

import gguf
import numpy as np

from shunter_engines.llamacpp import binding

Type = gguf.GGMLQuantizationType
HALVES = {Type.Q4_K: slice(0, 4), Type.Q5_K: slice(0, 4), Type.Q6_K: slice(208, 210)}
"""The bytes of a block that are floats. Any value of the others is valid."""


@dataclass
class Case:
    kind: Type
    matrix: np.ndarray  # rows, blocks, bytes
    inputs: np.ndarray  # tokens, columns
    threads: int

    @property
    def result_shape(self):
        return (len(self.inputs), len(self.matrix))


def random_case(seed):
    random = np.random.default_rng(seed)
    kind = list(HALVES)[seed % 3]
    rows, blocks = random.choice([64, 128, 448]), random.choice([1, 2, 5])
    tokens = random.choice([1, 1, 2, 3, 4, 5, 17, 64, 512])
    matrix = random.integers(256, size=(rows, blocks, gguf.GGML_QUANT_SIZES[kind][1]), dtype="u1")
    halves = matrix[..., HALVES[kind]].view(np.float16)
    halves[:] = random.normal(size=halves.shape) * random.choice([1e-6, 1e-3])  # also subnormal
    inputs = random.standard_normal((tokens, blocks, 256), np.float32)
    inputs *= random.choice([0, 1, 1, 1000], (tokens, blocks, 1))
    if random.random() < 0.3:  # the largest sums that there can be
        inputs = np.sign(inputs[..., :1]).repeat(256, -1)
    return Case(kind, matrix, inputs.reshape(tokens, -1), int(random.choice([1, 2, 3, 8])))


def by_ggml(case, kernels=None, from_tokens=1, slices=1):
    """Solve it with ggml's kernels, or on its threads with ours if that takes it."""
    with binding.Graph() as graph:
        matrix = graph.tensor(case.kind, case.inputs.shape[-1], len(case.matrix))
        inputs = graph.tensor(Type.F32, case.inputs.shape[1], len(case.inputs) // slices, slices)
        node = graph.apply("mul_mat", matrix, inputs)
        graph.allocate()
        graph.write(matrix, case.matrix)
        graph.write(inputs, case.inputs)
        if kernels:
            hook = binding.GraphHook(kernels)
            hook.use_matmul_kernel(case.threads, {case.kind: from_tokens})
            if not hook.visit(node):
                return None
        for _ in range(2 if kernels else 1):  # llama.cpp reuses graphs
            graph.write(node, np.full(case.result_shape, np.nan, np.float32))
            graph.compute(node, case.threads if kernels else 1)
        graph.read(node, result := np.empty(case.result_shape, np.float32))
    return result


def assert_right(case, result):
    weights = gguf.dequantize(case.matrix.reshape(len(case.matrix), -1), case.kind).astype(float)
    blocks = case.inputs.reshape(-1, 256)
    most = np.abs(blocks).max(-1, keepdims=True)
    rounded = np.rint(blocks * (np.float32(127) / np.where(most, most, 1))) * (most / 127)
    exact = rounded.reshape(case.inputs.shape) @ weights.T
    size = np.abs(exact).max(-1, keepdims=True) + 1e-30  # of each token's results
    np.testing.assert_allclose(result / size, exact / size, atol=1e-5)
    # ggml rounds a tie between two bytes the other way now and then.
    np.testing.assert_allclose(result / size, by_ggml(case) / size, atol=3e-3)
