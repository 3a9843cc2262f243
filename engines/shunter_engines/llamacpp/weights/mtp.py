"""Tells from headers whether a model has a multi-token prediction (MTP) head that can be used."""

from typing import Any

from shunter_engines.llamacpp.weights.header import Header, hyperparameters

ASSISTANT = "gemma4-assistant"
# llama.cpp runs the heads of more families, but their caches differ and most allow no gaps.
_WITH_OWN_HEAD = ("qwen35", "qwen35moe")


def has_own_head(header: Header) -> bool:
    """Whether the last layer is a head. Some files count that layer, and leave it out."""
    keys = hyperparameters(header.metadata)
    layers = keys.get("block_count")
    return (
        keys.get("general.architecture") in _WITH_OWN_HEAD
        and keys.get("nextn_predict_layers") == 1
        and isinstance(layers, int)
        and any(name == f"blk.{layers - 1}.nextn.eh_proj.weight" for name, _, _ in header.tensors)
    )


def is_assistant(header: Header) -> bool:
    """Whether this is Gemma 4's head, which comes in a file of its own."""
    return header.metadata.get("general.architecture") == ASSISTANT


def assists(assistant: Header, model: Header) -> bool:
    """Whether the assistant can read this model's states. If it cannot, llama.cpp aborts."""
    ours, theirs = hyperparameters(assistant.metadata), hyperparameters(model.metadata)
    return (
        theirs.get("general.architecture") == "gemma4"
        and ours.get("embedding_length_out") == theirs.get("embedding_length")
        and _vocabulary(assistant) == _vocabulary(model)
        and set(_kv_layouts(ours)) <= set(_kv_layouts(theirs)[-2:])  # the two that it reads
    )


def _vocabulary(header: Header) -> int:
    embeddings = header.outer_tensors.get("token_embd.weight")
    return embeddings.rows if embeddings else 0


def _kv_layouts(keys: dict[str, Any]) -> list[tuple[bool, object, object]]:
    """For each layer: whether it has a sliding window, its KV heads, and their size."""
    pattern = keys.get("attention.sliding_window_pattern")
    heads = keys.get("attention.head_count_kv")
    slides = pattern if isinstance(pattern, list) else []
    return [
        (bool(swa), count, keys.get("attention.key_length_swa" if swa else "attention.key_length"))
        for swa, count in zip(
            slides, heads if isinstance(heads, list) else [heads] * len(slides), strict=False
        )
    ]
