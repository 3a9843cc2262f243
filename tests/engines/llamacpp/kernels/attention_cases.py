"""Makes seeded attention problems, and solves them with ggml, with our kernel and with numpy."""

from ctypes import c_bool, c_void_p
from dataclasses import dataclass

import gguf
import numpy as np

from shunter_engines.llamacpp import binding
from shunter_engines.llamacpp.binding.library import ggml_function

Type = gguf.GGMLQuantizationType
HEAD_SIZES = [
    (16, 16),
    (64, 64),
    (80, 80),
    (96, 96),
    (128, 128),
    (192, 128),
    (256, 256),
    (576, 512),
]


@dataclass
class Case:
    """Holds the sources of a FLASH_ATTN_EXT node, laid out as llama.cpp has them."""

    queries: np.ndarray  # slices, tokens, heads, size
    keys: np.ndarray  # cells, KV heads, size
    values: np.ndarray
    mask: np.ndarray  # slices, tokens, columns
    cells: np.ndarray | None  # slices, columns
    sinks: np.ndarray | None = None
    softcap: float = 0.0
    alibi: float = 0.0
    kind: Type = Type.F16
    threads: int = 1

    @property
    def scale(self):
        return self.queries.shape[-1] ** -0.5

    @property
    def result_shape(self):
        return (*self.queries.shape[:-1], self.values.shape[-1])

    def stored(self, cache):
        return gguf.quantize(cache, self.kind)


def random_case(seed, kinds=(Type.F16, Type.F16, Type.Q8_0, Type.Q4_0)):
    random = np.random.default_rng(seed)

    def one_of(*choices):
        return choices[random.integers(len(choices))]

    def normal(*shape):
        return random.standard_normal(shape, np.float32)

    key_size, value_size = HEAD_SIZES[seed % len(HEAD_SIZES)]
    kv_heads, group, slices = one_of(1, 2, 3), one_of(1, 2, 3, 4, 7), one_of(1, 1, 2, 5)
    tokens = one_of(1, 1, 2, 5, 70 // slices)
    lists = _cell_lists(random, slices, tokens)
    columns = max(map(len, lists)) + one_of(0, 1, 100)
    cells = np.full((slices, columns), -1, np.int32)
    mask = np.full((slices, tokens, columns), -np.inf, np.float16)
    window = one_of(columns, columns, 1, 20, 90)
    for number, own in enumerate(lists):
        cells[number, : len(own)] = own
        for token, end in enumerate(range(len(own) - tokens + 1, len(own) + 1)):
            mask[number, token, max(0, end - window) : end] = 0
    is_listed = slices > 1 or one_of(True, True, False)
    pool = cells.max() + 1 if is_listed else columns
    mask[random.random(mask.shape) < one_of(0, 0, 0.5, 0.97)] = -np.inf  # some rows see nothing
    mask += one_of(0, 0, 1) * normal(*mask.shape).astype(np.float16)
    return Case(
        queries=normal(slices, tokens, kv_heads * group, key_size) * one_of(1, 1, 4),
        keys=normal(pool, kv_heads, key_size),
        values=normal(pool, kv_heads, value_size),
        mask=mask,
        cells=cells if is_listed else None,
        sinks=one_of(None, None, 3 * normal(kv_heads * group)),
        softcap=one_of(0.0, 0.0, 0.0, 2.0, 50.0),
        kind=one_of(*kinds) if key_size % 32 == 0 else Type.F16,
        threads=one_of(1, 2, 3, 8),
    )


def _cell_lists(random, slices, tokens):
    """Scatter the sequences over a cache in runs. Each run is of one, several or none of them."""
    lists, start = [[] for _ in range(slices)], 0
    while min(map(len, lists)) < tokens or random.random() < 0.8:
        length = random.choice([1, 1, 3, 17, 64, 130])
        for own in lists:
            if random.random() < 0.6:
                own.extend(range(start, start + length))
        start += length
    return lists


def exact(case):
    """Solve it in doubles."""
    keys, values = (
        gguf.dequantize(case.stored(cache), case.kind).astype(float)
        for cache in (case.keys, case.values)
    )
    result, (slices, tokens, heads, _) = np.zeros(case.result_shape), case.queries.shape
    for number, head in np.ndindex(slices, heads):
        cells = np.arange(case.mask.shape[-1]) if case.cells is None else case.cells[number]
        kv_head = head // (heads // keys.shape[1])
        scores = np.einsum("td,cd", case.queries[number, :, head], keys[cells, kv_head]).T
        scores *= case.scale
        if case.softcap:
            scores = case.softcap * np.tanh(scores / case.softcap)
        weights = np.exp(scores + case.mask[number])
        total = weights.sum(-1) + (0 if case.sinks is None else np.exp(float(case.sinks[head])))
        weights /= np.where(total, total, 1).reshape(tokens, 1)
        result[number, :, head] = np.einsum("tc,cd->td", weights, values[cells, kv_head])
    return result


def by_ggml(case, kernels=None):
    """Solve it with ggml's reference, or on its threads with our kernel if that covers it."""
    with binding.Graph() as graph:
        node, inputs = build_node(graph, case)
        graph.allocate()
        for tensor, values in inputs:
            graph.write(tensor, values)
        if kernels:
            hook = binding.GraphHook(kernels)
            hook.use_attention_kernel(case.threads)
            if not hook.visit(node):
                return None
        use_reference = ggml_function("ggml_backend_cpu_set_use_ref", None, c_void_p, c_bool)
        use_reference(graph._backend, True)
        graph.compute(node, case.threads if kernels else 1)
        graph.read(node, result := np.empty(case.result_shape, np.float32))
    return result


def build_node(graph, case):
    inputs = []

    def tensor(kind, values, shape=None):
        inputs.append((graph.tensor(kind, *reversed(shape or values.shape)), values))
        return inputs[-1][0]

    def by_head(source):
        return graph.apply("permute", source, 0, 2, 1, 3)

    sources = [by_head(tensor(Type.F32, case.queries))]
    for cache in (case.keys, case.values):
        sources.append(by_head(tensor(case.kind, case.stored(cache), cache.shape)))
    sources.append(tensor(Type.F16, case.mask[:, np.newaxis]))
    numbers = (case.scale, case.alibi, case.softcap)
    if case.cells is None:
        node = graph.apply("flash_attn_ext", *sources, *numbers)
    else:
        node = graph.apply("flash_attn_ext_rows", *sources, tensor(Type.I32, case.cells), *numbers)
    if case.sinks is not None:
        add_sinks = ggml_function("ggml_flash_attn_ext_add_sinks", None, c_void_p, c_void_p)
        add_sinks(node, tensor(Type.F32, case.sinks))
    return node, inputs


def assert_right(case, result):
    np.testing.assert_allclose(result, exact(case), atol=1e-4)
    # ggml rounds the queries too: to halves, or to 8 bits if the cache is quantized.
    np.testing.assert_allclose(result, by_ggml(case), atol=0.01 if case.kind == Type.F16 else 0.15)
