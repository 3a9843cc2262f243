"""Times the ways to attend with one shape of heads, and finds the best for an agent's work."""

from typing import NamedTuple

from shunter_engines.llamacpp import binding
from shunter_engines.llamacpp.tuning.timing import Times, Way, fastest_runs
from shunter_engines.llamacpp.weights.header import Header, hyperparameters, read_number
from shunter_engines.llamacpp.weights.quantizations import TYPE_NUMBERS

_F32, _F16 = TYPE_NUMBERS["F32"], TYPE_NUMBERS["F16"]
_LARGE_STEP = 64  # llama.cpp's flash attention has another kernel from this size on
_CELLS = {1: 4096, _LARGE_STEP: 256}  # only a step of one token is bound by memory
_READ_PER_WRITTEN = 8  # roughly, an agent's new prompt tokens for each token of its replies
_MIN_GAIN = 1.2  # over an earlier way, as the later ones have drawbacks
_MAX_WIDTH = 2**15  # against a damaged header


class Heads(NamedTuple):
    """The shape of a model's attention."""

    heads: int
    kv_heads: int
    key_size: int
    value_size: int


def read_heads(header: Header) -> Heads | None:
    """Return `None` unless the model has ordinary attention. Of a list, the largest counts."""
    values = hyperparameters(header.metadata)
    heads = read_number(values, "attention.head_count")
    usual = read_number(values, "embedding_length") // max(1, heads)
    sizes = [read_number(values, f"attention.{n}_length", default=usual) for n in ("key", "value")]
    found = Heads(heads, read_number(values, "attention.head_count_kv", default=heads), *sizes)
    is_sane = all(0 < each < _MAX_WIDTH for each in found) and heads * max(sizes) <= _MAX_WIDTH
    if not is_sane or heads % found.kv_heads:
        return None
    return None if "attention.key_length_mla" in values else found


def time_attention(shape: Heads, kernels: binding.Kernels | None) -> Times:
    """Time our kernel, llama.cpp's flash attention and its plain one, on an F16 cache."""
    with binding.Graph() as graph:
        results = {tokens: _each_way(graph, shape, tokens) for tokens in _CELLS}
        graph.allocate()
        if hook := binding.GraphHook(kernels) if kernels else None:
            hook.use_attention_kernel(1)
        return fastest_runs(graph, results, hook)


def best_attention(times: Times, allowed: list[Way]) -> Way:
    """Choose one of the `allowed` ways, which are in the order of preference."""

    def cost(way: Way) -> float:
        write, read = (times[tokens][way] / tokens / cells for tokens, cells in _CELLS.items())
        return write + read * _READ_PER_WRITTEN

    best, *others = (way for way in allowed if way in times[1])
    for way in others:
        if cost(way) * _MIN_GAIN < cost(best):
            best = way
    return best


def _each_way(graph: binding.Graph, shape: Heads, tokens: int) -> dict[Way, binding.Tensor]:
    def by_head(kind: int, size: int, heads: int, rows: int) -> binding.Tensor:
        return graph.apply("permute", graph.tensor(kind, size, heads, rows), 0, 2, 1, 3)

    own = _CELLS[tokens]
    queries = by_head(_F32, shape.key_size, shape.heads, tokens)
    keys, values = (by_head(_F16, size, shape.kv_heads, own) for size in shape[2:])
    flash = (queries, keys, values, graph.tensor(_F16, own, tokens), 1.0, 0.0, 0.0)
    # The plain way also goes over other conversations' cells. Assume half as many again.
    cells = own * 3 // 2
    scores = graph.apply("mul_mat", by_head(_F16, shape.key_size, shape.kv_heads, cells), queries)
    weights = graph.apply("soft_max_ext", scores, graph.tensor(_F32, cells, tokens), 1.0, 0.0)
    transposed = graph.tensor(_F16, cells, shape.value_size, shape.kv_heads)
    return {
        "kernel": graph.apply("flash_attn_ext", *flash),
        "flash": graph.apply("flash_attn_ext", *flash),
        "plain": graph.apply("mul_mat", transposed, weights),
    }
