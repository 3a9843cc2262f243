"""Writes tiny GGUFs with random weights, one for each kind of KV cache that llama.cpp has.

Their text is noise, but each token depends on all that came before, so a wrong cache shows.
Their vocabulary is <unk>, <s>, </s> and the 256 bytes. </s> is suppressed: replies never stop.
"""

import gguf
import numpy as np

VOCABULARY = 259
WINDOW = 16
CAN_END = {"tokenizer.ggml.suppress_tokens": [0]}
"""Metadata that lets the model sample </s>."""
_WIDTH, _HEADS, _FEED = 64, 2, 96
_HEAD = _WIDTH // _HEADS

_ATTENTION = {f"attn_{name}.weight": (_WIDTH, _WIDTH) for name in ("q", "k", "v", "output")}
_HEAD_NORMS = {"attn_q_norm.weight": (_HEAD,), "attn_k_norm.weight": (_HEAD,)}
_FEED_FORWARD = {
    "ffn_norm.weight": (_WIDTH,),
    "ffn_gate.weight": (_FEED, _WIDTH),
    "ffn_up.weight": (_FEED, _WIDTH),
    "ffn_down.weight": (_WIDTH, _FEED),
}
_EXPERTS = {
    "ffn_norm.weight": (_WIDTH,),
    "ffn_gate_inp.weight": (4, _WIDTH),
    "ffn_gate_exps.weight": (4, _FEED, _WIDTH),
    "ffn_up_exps.weight": (4, _FEED, _WIDTH),
    "ffn_down_exps.weight": (4, _WIDTH, _FEED),
}
_CONVOLUTION = {
    "shortconv.conv.weight": (_WIDTH, 3),
    "shortconv.in_proj.weight": (3 * _WIDTH, _WIDTH),
    "shortconv.out_proj.weight": (_WIDTH, _WIDTH),
}
_STATE_SPACE = {
    "ssm_in.weight": (4 * _WIDTH, _WIDTH),
    "ssm_conv1d.weight": (2 * _WIDTH, 4),
    "ssm_conv1d.bias": (2 * _WIDTH,),
    "ssm_x.weight": (4 + 2 * 16, 2 * _WIDTH),
    "ssm_dt.weight": (2 * _WIDTH, 4),
    "ssm_dt.bias": (2 * _WIDTH,),
    "ssm_a": (2 * _WIDTH, 16),
    "ssm_d": (2 * _WIDTH,),
    "ssm_out.weight": (_WIDTH, 2 * _WIDTH),
}
_LATENT_ATTENTION = {
    "attn_q.weight": (_WIDTH, _WIDTH),
    "attn_kv_a_mqa.weight": (64, _WIDTH),
    "attn_kv_a_norm.weight": (48,),
    "attn_k_b.weight": (_HEADS, 48, 16),
    "attn_v_b.weight": (_HEADS, _HEAD, 48),
    "attn_output.weight": (_WIDTH, _WIDTH),
}
_POST_NORMS = {"post_attention_norm.weight": (_WIDTH,), "post_ffw_norm.weight": (_WIDTH,)}

# kind: (architecture, its own keys, each layer's tensors)
_KINDS = {
    "plain": ("llama", {}, [_ATTENTION | _FEED_FORWARD] * 2),
    "experts": ("llama", {"expert_count": 4, "expert_used_count": 2}, [_ATTENTION | _EXPERTS] * 2),
    "mrope": (
        "qwen2vl",
        {"rope.dimension_sections": [4, 6, 6, 0], "rope.freq_base": 100.0},
        [_ATTENTION | _FEED_FORWARD] * 2,
    ),
    "hybrid": (
        "lfm2",
        {"attention.head_count_kv": [0, _HEADS, 0], "shortconv.l_cache": 3},
        [m | _FEED_FORWARD for m in (_CONVOLUTION, _ATTENTION | _HEAD_NORMS, _CONVOLUTION)],
    ),
    "recurrent": (
        "mamba",
        {
            "attention.head_count": 0,
            "ssm.conv_kernel": 4,
            "ssm.inner_size": 2 * _WIDTH,
            "ssm.state_size": 16,
            "ssm.time_step_rank": 4,
        },
        [_STATE_SPACE] * 2,
    ),
    "mla": (
        "deepseek2",
        {
            "attention.head_count_kv": 1,
            "attention.key_length": 64,
            "attention.value_length": 48,
            "attention.key_length_mla": _HEAD,
            "attention.value_length_mla": _HEAD,
            "attention.q_lora_rank": 0,
            "attention.kv_lora_rank": 48,
            "rope.dimension_count": 16,
            "leading_dense_block_count": 2,
            "expert_feed_forward_length": _FEED,
            "expert_shared_count": 0,
        },
        [_LATENT_ATTENTION | _FEED_FORWARD] * 2,
    ),
    "window": (
        "gemma3",
        {"attention.sliding_window": WINDOW, "attention.sliding_window_pattern": 2},
        [_ATTENTION | _HEAD_NORMS | _FEED_FORWARD | _POST_NORMS] * 3,
    ),
}


def tiny_gguf(path, kind="plain", metadata=None):
    """Write a model of one of the `_KINDS`, and return its path."""
    architecture, own_keys, layers = _KINDS[kind]
    keys = {
        "context_length": 4096,
        "block_count": len(layers),
        "embedding_length": _WIDTH,
        "feed_forward_length": _FEED,
        "attention.head_count": _HEADS,
        "attention.layer_norm_rms_epsilon": 1e-5,
        **own_keys,
    }
    keys = {f"{architecture}.{key}": value for key, value in keys.items()}
    shapes = {
        "token_embd.weight": (VOCABULARY, _WIDTH),
        "token_embd_norm.weight" if architecture == "lfm2" else "output_norm.weight": (_WIDTH,),
        "output.weight": (VOCABULARY, _WIDTH),
    }
    for index, layer in enumerate(layers):
        layer = {"attn_norm.weight": (_WIDTH,), **layer}
        shapes |= {f"blk.{index}.{name}": shape for name, shape in layer.items()}
    return random_gguf(path, architecture, keys | byte_vocabulary() | (metadata or {}), shapes)


def tiny_adapter(path, seed, metadata=None, width=_WIDTH):
    """A synthetic LoRA for the "plain" model: random, and strong enough to change each reply."""
    keys = {"general.type": "adapter", "adapter.type": "lora", "adapter.lora.alpha": 4.0}
    shapes = {}
    for name in ("blk.0.attn_v", "blk.1.attn_k"):
        shapes |= {f"{name}.weight.lora_a": (4, width), f"{name}.weight.lora_b": (width, 4)}
    return random_gguf(path, "llama", keys | (metadata or {}), shapes, seed)


def random_gguf(path, architecture, keys, shapes, seed=0):
    """An array in place of a shape is written as it is."""
    writer = gguf.GGUFWriter(path, architecture)
    for key, value in keys.items():
        types = gguf.GGUFValueType
        if type(value) is tuple:  # of unsigned numbers
            writer.add_key_value(key, value, types.ARRAY, types.UINT32)
        else:
            unsigned = type(value) is int
            writer.add_key_value(key, value, types.UINT32 if unsigned else types.get_type(value))
    random = np.random.default_rng(seed)
    for name, shape in shapes.items():
        values = shape if isinstance(shape, np.ndarray) else _values(name, shape, random)
        writer.add_tensor(name, values.astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def with_tokens(*spellings, kind=gguf.TokenType.CONTROL):
    """Metadata that puts these in the place of the last bytes, which UTF-8 never uses."""
    vocabulary = byte_vocabulary()
    vocabulary["tokenizer.ggml.tokens"][-len(spellings) :] = spellings
    vocabulary["tokenizer.ggml.token_type"][-len(spellings) :] = [int(kind)] * len(spellings)
    return vocabulary


def byte_vocabulary():
    kinds = gguf.TokenType
    return {
        "tokenizer.ggml.model": "llama",
        "tokenizer.ggml.tokens": ["<unk>", "<s>", "</s>", *(f"<0x{n:02X}>" for n in range(256))],
        "tokenizer.ggml.token_type": [
            int(kind) for kind in (kinds.UNKNOWN, *[kinds.CONTROL] * 2, *[kinds.BYTE] * 256)
        ],
        "tokenizer.ggml.suppress_tokens": [2],
    }


def _values(name, shape, random):
    if name.endswith("norm.weight"):
        return np.ones(shape)
    if name.endswith("ssm_a"):
        return -random.uniform(0.001, 0.05, shape)  # a slow decay, and so a long memory
    return random.normal(0, shape[-1] ** -0.5, shape)
