"""Lists the capability names, and works out which ones the gateway adds to an engine's own."""

from collections.abc import Set

from msgspec import Struct

from shunter import Sampling
from shunter_gateway.prompting import dialects

SAMPLING_FIELDS = frozenset(Sampling.__struct_fields__)
EXTRA_PREFIX = "extra."
"""The prefix by which an engine claims a request field of its own."""

# What `PromptedEngine` adds to a model with the capability `tokens`.
_PROMPTING = frozenset(
    {
        *("prompt", "prompt_tokens", "tool_history", "name", "context", "truncate", "max_tokens"),
        *("tokenize", "echo", "prior_tokens", "add_special_tokens", "template_variables"),
        *("continue_final_message", "skip_special_tokens", "spaces_between_special_tokens"),
        *("tools", "parallel_tool_calls", "stop_loops"),
    }
)
# What it adds if the model also has `grammar`.
_CONSTRAINED_DECODING = frozenset(
    {
        *("tool_choice", "allowed_tools", "tool_grammar", "output_format"),
        *("output_format.regex", "output_format.choice", "output_format.grammar"),
    }
)
# What it adds if the model reasons.
_REASONING = frozenset({"thinking", "thinking.budget", "reasoning_history"})

KNOWN_CAPABILITIES = SAMPLING_FIELDS | _PROMPTING | _CONSTRAINED_DECODING | _REASONING | {
    *("tokens", "grammar", "suffix", "images", "logprobs", "prompt_logprobs"),
    *("adapter", "embed", "rerank", "cache_salt", "cache_control", "count", "prediction"),
    *("return_progress", "priority"),
    *("transcribe", "transcribe.language", "transcribe.prompt", "transcribe.temperature"),
    *("transcribe.translate", "transcribe.segment_times", "transcribe.word_times"),
    *("speak", "speak.speed", "speak.instructions"),
}  # fmt: skip


class PromptStyle(Struct, frozen=True, kw_only=True):
    """Holds the chat template and dialect from a model's config, which override the model's own."""

    chat_template: str | None = None
    dialect: str | None = None


def with_prompting(
    declared: frozenset[str], chat_template: str | None, style: PromptStyle
) -> frozenset[str]:
    """Add what `PromptedEngine` provides to the capabilities that a token engine declares."""
    if "tokens" not in declared:
        return declared
    added = _PROMPTING | _CONSTRAINED_DECODING if "grammar" in declared else _PROMPTING
    if dialects.supports_reasoning(style.dialect, style.chat_template or chat_template):
        added |= _REASONING
    return (declared | added) - {"stop"}


def emulated_by_dialect(capabilities: Set[str], style: PromptStyle) -> frozenset[str]:
    """Return the capabilities that the gateway emulates on the plain text of a remote engine.

    A dialect that is set in the config is used even if the engine has tools of its own.
    """
    if "tokens" in capabilities:
        return frozenset()
    names = set()
    has_schemas = "output_format" in capabilities
    if style.dialect or (has_schemas and "tools" not in capabilities):
        names |= {"tools", "parallel_tool_calls", "tool_history"}
    if has_schemas and (names or "tool_choice" not in capabilities):
        names.add("tool_choice")
    has_reasoning_markers = style.dialect and dialects.supports_reasoning(style.dialect, None)
    if has_reasoning_markers and "thinking" not in capabilities:
        names.add("thinking")
    return frozenset(names)
