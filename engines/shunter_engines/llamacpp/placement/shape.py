"""Reads from a GGUF's header what each layer of a model takes, as llama.cpp would load it."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from shunter_engines.llamacpp.weights.header import Header, hyperparameters, read_number
from shunter_engines.llamacpp.weights.header_parser import TensorSummary
from shunter_engines.llamacpp.weights.mtp import is_assistant
from shunter_engines.llamacpp.weights.quantizations import BLOCK_SIZES, TENSOR_TYPES

_BLOCKS = {name: BLOCK_SIZES[number] for number, name in TENSOR_TYPES.items()}
_MAX_LAYERS = 4096  # against a damaged header
_LAYER_TENSOR = re.compile(r"blk\.(\d{1,9})\.(.*)")
_EXPERT_TENSOR = re.compile(r"ffn_(up|down|gate|gate_up)_(ch|)exps")
_RECURRENT_TENSORS = ("ssm_", "shortconv.", "time_mix_")
_INPUT_TENSORS = ("token_embd.", "per_layer_token_embd.", "position_embd.", "token_types.")
# Where a GGUF lists no pattern, llama.cpp knows that one layer in so many attends to all tokens.
_FULL_LAYER_LAST = {
    "afmoe": 4, "cohere2": 4, "exaone-moe": 4, "exaone4": 4, "gemma2": 2, "gemma3": 6,
    "gemma3n": 5, "gpt-oss": 2, "llama4": 4, "mellum": 4, "muse-glimmer": 4, "olmo2": 4,
    "plamo3": 8,
}  # fmt: skip
_FULL_LAYER_FIRST = {"cohere2moe": 4, "laguna": 4, "smallthinker": 4}
_DEFAULT_WINDOWS = {"gemma2": 4096, "llama4": 8192}


class Layer(NamedTuple):
    """The memory of one layer. The output layer has only weights."""

    weights: int = 0
    experts: int = 0
    """Bytes. The weights leave out the experts."""
    largest_tensor: int = 0
    keys: int = 0
    values: int = 0
    """The numbers that the KV cache holds for each token."""
    slides: bool = False
    state: int = 0
    """The bytes of one sequence's recurrent state."""


class Shape(NamedTuple):
    """All that a model's memory depends on."""

    layers: tuple[Layer, ...]
    """The last is the output layer."""
    input_weights: int
    """The embeddings, which stay in main memory."""
    tied_weights: int
    """The bytes of those that serve as the output layer too, and that a GPU needs a copy of."""
    trained_context: int
    window: int
    width: int
    vocabulary: int
    heads: int
    activations: int
    """The most numbers that one token needs at once inside a layer, beside the hidden states."""
    latent: bool
    """Whether the KV cache holds MLA's compressed keys."""
    has_head: bool = False
    """Whether the layer before the output layer is an MTP head, which is loaded."""
    is_assistant: bool = False
    """Whether it is an MTP head in a file of its own, which reads another model's KV cache."""

    @property
    def has_experts(self) -> bool:
        return any(layer.experts for layer in self.layers)

    @property
    def trimmable(self) -> bool:
        """False if each sequence has a window or a recurrent state of its own."""
        return not any(layer.slides or layer.state for layer in self.layers)


def read_shape(header: Header, *, with_head: bool = False) -> Shape:
    model = _Hyperparameters(header)
    by_layer = defaultdict[int, list[TensorSummary]](list)
    outer = {}
    for name, kind, dimensions in header.tensors:
        if found := _LAYER_TENSOR.fullmatch(name):
            by_layer[int(found[1])].append((found[2], kind, dimensions))
        else:
            outer[name] = _size(kind, dimensions)
    # Layers that predict further tokens count as layers, even if they are not loaded.
    loaded = model.layer_count if with_head or model.is_assistant else model.trunk_layers
    layers = [
        _read_layer(model, index, by_layer[index]) if index < loaded else Layer()
        for index in range(model.layer_count)
    ]
    inputs = sum(size for name, size in outer.items() if name.startswith(_INPUT_TENSORS))
    embeddings = header.outer_tensors.get("token_embd.weight")
    is_tied = model.has_kv_cache and "output.weight" not in outer
    return Shape(
        layers=(*layers, Layer(weights=sum(outer.values()) - inputs)),
        input_weights=inputs,
        tied_weights=embeddings.size if embeddings and is_tied else 0,
        trained_context=model.number("context_length"),
        window=model.window,
        width=model.number("embedding_length"),
        vocabulary=embeddings.rows if embeddings else 0,
        heads=model.number("attention.head_count"),
        activations=_activations(model, by_layer.values()),
        latent=model.latent,
        has_head=with_head,
        is_assistant=model.is_assistant,
    )


class _Hyperparameters:
    """Reads a header's numbers. One that is missing or makes no sense counts as 0."""

    def __init__(self, header: Header) -> None:
        self._values = hyperparameters(header.metadata)
        self.architecture = str(header.metadata.get("general.architecture"))
        self.layer_count = min(self.number("block_count"), _MAX_LAYERS)
        self.trunk_layers = self.layer_count - self.number("nextn_predict_layers")
        self.is_assistant = is_assistant(header)
        self.has_kv_cache = "bert" not in self.architecture
        self.latent = self.has("attention.key_length_mla")
        default_window = _DEFAULT_WINDOWS.get(self.architecture, 0)
        self.window = self.number("attention.sliding_window", default=default_window)

    def has(self, key: str) -> bool:
        return key in self._values

    def number(self, key: str, layer: int | None = None, default: int = 0) -> int:
        return read_number(self._values, key, layer, default)

    def slides(self, layer: int) -> bool:
        key = "attention.sliding_window_pattern"
        if not self.window:
            return False
        if isinstance(self._values.get(key), list):
            return bool(self.number(key, layer))
        if period := _FULL_LAYER_FIRST.get(self.architecture):
            return layer % (self.number(key) or period) != 0
        if period := self.number(key) or _FULL_LAYER_LAST.get(self.architecture):
            return (layer + 1) % period != 0
        return self.architecture == "lfm2"  # others, such as Phi-3, name a window that is not used

    def is_marked_recurrent(self, layer: int) -> bool:
        interval = self.number("full_attention_interval") or 1
        marked = self.number("attention.recurrent_layers", layer) or (layer + 1) % interval
        return bool(marked) and layer < self.trunk_layers

    def shares_kv(self, layer: int) -> bool:
        """Whether the layer reads an earlier layer's KV cache, as Gemma's small models do."""
        shared = self.number("attention.shared_kv_layers")
        return self.is_assistant or layer >= self.layer_count - shared

    @property
    def state_size(self) -> int:
        """The numbers in one layer's recurrent state: `n_embd_r` and `n_embd_s` in llama.cpp."""
        width, taps = self.number("embedding_length"), self.number("ssm.conv_kernel")
        if head := self.number("wkv.head_size"):
            return width * (self.number("token_shift_count", default=2) + head)
        if length := self.number("shortconv.l_cache"):
            return width * (length - 1)
        if head := self.number("kda.head_dim"):
            return self.number("attention.head_count") * head * (3 * ((taps or 4) - 1) + head)
        inner, state = self.number("ssm.inner_size"), self.number("ssm.state_size")
        channels = inner + 2 * self.number("ssm.group_count") * state
        return max(0, taps - 1) * channels + state * inner


def _read_layer(model: _Hyperparameters, index: int, tensors: list[TensorSummary]) -> Layer:
    sizes = {name: _size(kind, dimensions) for name, kind, dimensions in tensors}
    experts = sum(size for name, size in sizes.items() if _EXPERT_TENSOR.match(name))
    recurrent = model.is_marked_recurrent(index) or any(
        name.startswith(_RECURRENT_TENSORS) for name in sizes
    )
    layer = Layer(
        weights=sum(sizes.values()) - experts,
        experts=experts,
        largest_tensor=max(sizes.values(), default=0),
        state=4 * model.state_size if recurrent else 0,
    )
    attends = not recurrent or "attn_output.weight" in sizes  # Falcon-H1's layers do both
    if not (attends and model.has_kv_cache) or model.shares_kv(index):
        return layer
    heads = model.number("attention.head_count", index)
    kv_heads = model.number("attention.head_count_kv", index, default=heads)
    slides = bool(kv_heads) and model.slides(index)

    def head_size(key: str) -> int:
        usual = model.number("embedding_length") // max(1, model.number("attention.head_count"))
        size = model.number(key, default=usual)
        return model.number(f"{key}_swa", default=size) if slides else size

    indexer = model.number("attention.indexer.key_length") if kv_heads else 0
    return layer._replace(
        keys=kv_heads * head_size("attention.key_length") + indexer,
        values=0 if model.latent else kv_heads * head_size("attention.value_length"),
        slides=slides,
    )


def _activations(model: _Hyperparameters, layers: Iterable[list[TensorSummary]]) -> int:
    """A feed-forward block holds its gate, its up projection and their product."""
    width, used = model.number("embedding_length"), model.number("expert_used_count")
    peaks = [5 * model.number("ssm.inner_size")]
    for name, _, dimensions in (tensor for tensors in layers for tensor in tensors):
        if name == "ffn_down.weight" and dimensions:
            peaks.append(3 * dimensions[0])
        elif name == "ffn_down_exps.weight" and dimensions:
            peaks.append(used * max(3 * dimensions[0], 2 * width))
    return max(peaks)


def _size(kind: str, dimensions: tuple[int, ...]) -> int:
    values, size = _BLOCKS.get(kind, (1, 1))
    return math.prod(dimensions) // values * size
