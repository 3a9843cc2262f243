"""What vLLM can do with a model, told from its files."""

from collections.abc import Collection, Mapping
from typing import Any

from shunter_engines.vllm import sampling
from shunter_engines.vllm.checkpoint import Checkpoint

GENERATING = frozenset(
    {"tokens", "grammar", "logprobs", "prompt_logprobs", "adapter", "cache_salt", *sampling.NAMES}
)
_INFILL_MARKERS = (
    ("<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"),
    ("<fim_prefix>", "<fim_suffix>", "<fim_middle>"),
    ("<fim-prefix>", "<fim-suffix>", "<fim-middle>"),
    ("<｜fim▁begin｜>", "<｜fim▁hole｜>", "<｜fim▁end｜>"),
    ("<|code_prefix|>", "<|code_suffix|>", "<|code_middle|>"),
    ("▁<PRE>", "▁<SUF>", "▁<MID>"),
)


def capabilities(checkpoint: Checkpoint, options: Mapping[str, Any]) -> frozenset[str]:
    overrides = options.get("hf_overrides")
    config = checkpoint.json("config.json") | (overrides if isinstance(overrides, dict) else {})
    if task := _encoding_task(checkpoint, config, options):
        return frozenset({task, "tokenize", "prompt", "prompt_tokens", "add_special_tokens"})
    limits = options.get("limit_mm_per_prompt")
    is_blind = options.get("language_model_only") or (
        isinstance(limits, dict) and limits.get("image") == 0
    )
    added = checkpoint.json("tokenizer.json").get("added_tokens") or ()
    found = {
        "images": "vision_config" in config and not is_blind,
        "suffix": infill_markers({entry.get("content") for entry in added}),
    }
    return GENERATING | {name for name, is_there in found.items() if is_there}


def infill_markers(spellings: Collection[str]) -> tuple[str, str, str] | None:
    return next((three for three in _INFILL_MARKERS if all(m in spellings for m in three)), None)


def _encoding_task(
    checkpoint: Checkpoint, config: Mapping[str, Any], options: Mapping[str, Any]
) -> str | None:
    """As vLLM chooses its runner: by the options, the files, and the architecture's name."""
    if options.get("runner") == "generate":
        return None
    names = config.get("architectures")
    name = str(names[0]) if isinstance(names, list) and names else ""
    if options.get("convert") == "classify" or name.endswith("ForSequenceClassification"):
        return "rerank"
    is_asked = options.get("runner") == "pooling" or options.get("convert") == "embed"
    is_bare = name.endswith(("Model", "ForMaskedLM")) and not name.endswith(
        ("ChatModel", "HeadModel", "GLMModel")
    )
    return (
        "embed" if is_asked or is_bare or (checkpoint.folder / "modules.json").is_file() else None
    )
