"""Defines the `options:` of a llama.cpp model."""

from typing import Annotated, Any, Literal, NamedTuple

from msgspec import Meta, Struct, field

_Layers = Annotated[int, Meta(ge=0, le=4096)]
_BatchSize = Annotated[int, Meta(ge=1, le=65536)]
_Address = Annotated[str, Meta(pattern=r"^[\w.-]+:[0-9]{1,5}$")]
_MAX_GPUS = 16  # llama_max_devices()

KvType = Literal["f16", "f32", "q8_0", "q5_1", "q5_0", "q4_1", "q4_0"]
RopeScaling = Literal["none", "linear", "yarn"]

DEFAULT_SLOTS = 8
UBATCH = 512
"""llama.cpp's micro-batch: the tokens that go through the model at once."""


class Rope(NamedTuple):
    """The settings that stretch a model's positions. `None` leaves the model's own."""

    scaling: RopeScaling | None
    scale: float | None
    freq_base: float | None
    original_context: int | None


# A plain default of `None` would replace the one that `_preferably` puts into the schema.
_UNSET: Any = field(default_factory=lambda: None)


def _preferably(value: int) -> Meta:
    """Mark a default that the planner departs from only if memory is short."""
    return Meta(extra_json_schema={"default": value})


class Options(Struct, frozen=True, kw_only=True):
    """Holds the settings that a config gives for one llama.cpp model."""

    threads: Annotated[int, Meta(ge=1, le=512)] | None = None
    """By default the usable physical cores, less those that other processes are using."""
    slots: Annotated[Annotated[int, Meta(ge=1, le=255)] | None, _preferably(DEFAULT_SLOTS)] = _UNSET
    """Requests that run at once. Unless set, fewer if each takes memory and that is short."""
    kv_tokens: Annotated[int, Meta(ge=16, le=2**31 - 1)] | None = None
    """The size of the KV cache that all slots share."""
    kv_type: KvType = "f16"
    flash_attention: bool | None = None
    attention_kernel: bool = True
    """Whether Shunter's own kernel computes attention on the CPU."""
    matmul_kernel: bool = True
    """Whether Shunter's own kernel may multiply with K-quant weights on the CPU."""
    both_layouts: bool = True
    """Whether large steps on the CPU may read the file's weights, beside the repacked copy."""
    gpu_layers: _Layers | None = None
    """By default as many as fit."""
    cpu_experts: Annotated[bool | _Layers | None, _preferably(False)] = _UNSET
    """Keeps experts in main memory: of all layers, or the first so many. Unless set, as needed."""
    devices: Annotated[tuple[str, ...], Meta(max_length=_MAX_GPUS)] = ()
    """The GPUs to use, by llama.cpp's names, such as CUDA1. By default all."""
    tensor_split: tuple[Annotated[float, Meta(ge=0, le=1e9)], ...] = ()
    """Each GPU's share of the layers. By default it follows their free memory."""
    rpc_servers: Annotated[tuple[_Address, ...], Meta(max_length=_MAX_GPUS)] = ()
    """llama.cpp's RPC servers, each as host:port, whose devices count as GPUs."""
    rope_scaling: RopeScaling | None = None
    rope_scale: Annotated[float, Meta(ge=1, le=1024)] | None = None
    """The factor by which `rope_scaling` lengthens the context."""
    rope_freq_base: Annotated[float, Meta(gt=0, le=1e12)] | None = None
    yarn_orig_ctx: Annotated[int, Meta(ge=16, le=2**31 - 1)] | None = None
    """The context that the model was trained on, if its GGUF gives another."""
    batch: _BatchSize | None = None
    """Tokens in a step that only prefills."""
    prefill_chunk: _BatchSize | None = None
    """Tokens in a step while any request is decoding."""
    mmproj: str | bool | None = None
    """The projector for images, or `false` to load none."""
    disk_cache_gib: Annotated[float, Meta(ge=0, le=2**20)] = 4
    """The size of the KV cache on disk, which reveals prompts. 0 turns it off."""
    speculate: bool = True
    draft_model: Annotated[str, Meta(min_length=1)] | None = None
    """A small model, or Gemma 4's assistant, that drafts tokens for speculative decoding."""

    @property
    def rope(self) -> Rope:
        return Rope(self.rope_scaling, self.rope_scale, self.rope_freq_base, self.yarn_orig_ctx)

    def __post_init__(self) -> None:
        if self.rope_scale and self.rope_scaling not in ("linear", "yarn"):
            raise ValueError("`rope_scale` needs `rope_scaling: yarn` or `linear`")
        if self.tensor_split and not any(self.tensor_split):
            raise ValueError("`tensor_split` needs a share above 0")
        if len({name.casefold() for name in self.devices}) < len(self.devices):
            raise ValueError("`devices` names a GPU twice")
        if any(int(server.rpartition(":")[2]) > 65535 for server in self.rpc_servers):
            raise ValueError("`rpc_servers` has a port above 65535")
        if self.kv_type.startswith("q") and self.flash_attention is False:
            raise ValueError("a quantized `kv_type` needs `flash_attention`")
        if self.draft_model and not self.speculate:
            raise ValueError("`draft_model` has no use with `speculate: false`")
