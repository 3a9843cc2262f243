"""Writes tiny Qwen3.5 and Gemma 4 models, with MTP heads that are right about half of the time.

The weights are random, but the embeddings are large, so that a token says much about the next.
A head starts from that same embedding. The rest of what it and the model compute is unrelated, and
depends on all earlier tokens, so that a wrong hidden state or cache shows in the head's logits.
"""

import numpy as np

from tests.support.tiny_gguf import VOCABULARY, WINDOW, byte_vocabulary, random_gguf

FAMILIES = ("qwen35", "qwen35moe", "gemma4")
_WIDTH, _HEAD, _FEED, _ASSISTANT_WIDTH = 64, 32, 96, 96
_KEYS = {
    "context_length": 4096,
    "embedding_length": _WIDTH,
    "feed_forward_length": _FEED,
    "attention.head_count": 2,
    "attention.head_count_kv": 2,
    "attention.key_length": _HEAD,
    "attention.value_length": _HEAD,
    "attention.layer_norm_rms_epsilon": 1e-5,
}
_QWEN_KEYS = {
    "nextn_predict_layers": 1,
    "full_attention_interval": 2,
    "rope.dimension_sections": [4, 6, 6, 0],
    "ssm.conv_kernel": 4,
    "ssm.inner_size": _WIDTH,
    "ssm.state_size": _HEAD,
    "ssm.time_step_rank": 2,
    "ssm.group_count": 2,
}
_EXPERT_KEYS = {"expert_count": 4, "expert_used_count": 2, "expert_feed_forward_length": _FEED}
_GEMMA_KEYS = {
    "attention.sliding_window": WINDOW,
    "attention.sliding_window_pattern": [True, False],
    "attention.key_length_swa": _HEAD,
    "attention.value_length_swa": _HEAD,
    "embedding_length_per_layer_input": 0,
}


def tiny_mtp_model(folder, family):
    """Write a model of one of the `FAMILIES`, and return its path and the options for its head."""
    if family == "gemma4":
        assistant = tiny_assistant(folder / "mtp-tiny.gguf")
        return tiny_gemma4(folder / "tiny.gguf"), {"draft_model": str(assistant)}
    return tiny_qwen35(folder / "tiny.gguf", family), {}


def tiny_qwen35(path, architecture="qwen35", *, head=None, metadata=None):
    """`head` replaces tensors of the head. One that is `None` is left out."""
    common = _norms(_WIDTH, "attn_norm", "post_attention_norm")
    if architecture == "qwen35moe":
        common |= _feed_forward(_WIDTH, "_exps", 4) | _feed_forward(_WIDTH, "_shexp")
        common |= {"ffn_gate_inp.weight": (4, _WIDTH), "ffn_gate_inp_shexp.weight": (_WIDTH,)}
    else:
        common |= _feed_forward(_WIDTH)
    linear = _norms(_HEAD, "ssm_norm") | {
        "attn_qkv.weight": (3 * _WIDTH, _WIDTH),
        "attn_gate.weight": (_WIDTH, _WIDTH),
        "ssm_conv1d.weight": (3 * _WIDTH, 4),
        "ssm_dt.bias": (2,),
        "ssm_a": np.full(2, -0.5),
        "ssm_beta.weight": (2, _WIDTH),
        "ssm_alpha.weight": (2, _WIDTH),
        "ssm_out.weight": (_WIDTH, _WIDTH),
    }
    attention = _queries(_WIDTH, 2 * _WIDTH) | _keys_and_values()
    last = common | attention | _norms(_WIDTH, "nextn.enorm", "nextn.hnorm")
    last |= {"nextn.eh_proj.weight": 2 * _from_embedding(_WIDTH)} | (head or {})
    last = {name: shape for name, shape in last.items() if shape is not None}
    layers = [common | linear, common | attention, last]
    keys = _QWEN_KEYS | (_EXPERT_KEYS if architecture == "qwen35moe" else {})
    return _write(path, architecture, keys, _outer(2), layers, metadata)


def tiny_gemma4(path):
    layer = _gemma_layer(_WIDTH) | _keys_and_values()
    outer = _outer(1) | {"rope_freqs.weight": np.ones(_HEAD // 2)}
    return _write(path, "gemma4", _GEMMA_KEYS, outer, [layer] * 2)


def tiny_assistant(path, metadata=None):
    """Write the head of `tiny_gemma4`."""
    width = _ASSISTANT_WIDTH
    keys = {"embedding_length": width, "embedding_length_out": _WIDTH, "nextn_predict_layers": 2}
    outer = _norms(width, "output_norm") | {
        "token_embd.weight": np.pad(_outer(1)["output.weight"], ((0, 0), (0, width - _WIDTH))),
        "rope_freqs.weight": np.ones(_HEAD // 2),
        "nextn.pre_projection.weight": _from_embedding(width),
        "nextn.post_projection.weight": (_WIDTH, width),
    }
    layer = _gemma_layer(width) | {"layer_output_scale.weight": np.ones(1)}
    return _write(path, "gemma4-assistant", _GEMMA_KEYS | keys, outer, [layer] * 2, metadata)


def _outer(scale):
    random = np.random.default_rng(1)
    return {
        "token_embd.weight": random.normal(0, scale, (VOCABULARY, _WIDTH)),
        "output.weight": random.normal(0, 0.8, (VOCABULARY, _WIDTH)),
        "output_norm.weight": random.uniform(0.8, 1.2, _WIDTH),  # a head reads what follows it
    }


def _from_embedding(width):
    """Project an embedding and a hidden state to that embedding, and a little of the state."""
    noise = np.random.default_rng(2).normal(0, 0.02, (width, _WIDTH))
    return np.hstack([np.eye(width, _WIDTH), noise])


def _norms(width, *names):
    return {f"{name}.weight": (width,) for name in names}


def _feed_forward(width, suffix="", *count):
    up = {f"ffn_{name}{suffix}.weight": (*count, _FEED, width) for name in ("gate", "up")}
    return up | {f"ffn_down{suffix}.weight": (*count, width, _FEED)}


def _queries(width, size):
    matrices = {"attn_q.weight": (size, width), "attn_output.weight": (width, _WIDTH)}
    return matrices | _norms(_HEAD, "attn_q_norm")


def _keys_and_values():
    return {f"attn_{x}.weight": (_WIDTH, _WIDTH) for x in "kv"} | _norms(_HEAD, "attn_k_norm")


def _gemma_layer(width):
    norms = _norms(width, "attn_norm", "post_attention_norm", "ffn_norm", "post_ffw_norm")
    return norms | _queries(width, _WIDTH) | _feed_forward(width)


def _write(path, architecture, keys, tensors, layers, metadata=None):
    keys = _KEYS | keys | {"block_count": len(layers)} | (metadata or {})
    keys = {f"{architecture}.{key}": value for key, value in keys.items()}
    for index, layer in enumerate(layers):
        tensors = tensors | {f"blk.{index}.{name}": shape for name, shape in layer.items()}
    return random_gguf(path, architecture, keys | byte_vocabulary(), tensors)
