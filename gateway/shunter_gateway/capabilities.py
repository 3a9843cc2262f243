"""The names in a model's allow-list, and those that the gateway adds to it."""

from msgspec import Struct

from shunter import Sampling

SAMPLING = frozenset(Sampling.__struct_fields__)
EXTRA = "extra."
"""The prefix by which an engine claims a request field of its own."""

# What the prompting stage adds to a model with the capability `tokens`.
_PROMPTING = frozenset(
    {
        *("prompt", "prompt_tokens", "tool_history", "name", "context", "truncate", "max_tokens"),
        *("tokenize", "echo", "prior_tokens", "add_special_tokens", "template_variables"),
        *("continue_final_message", "skip_special_tokens", "spaces_between_special_tokens"),
    }
)
# And to one that also has `grammar`.
_CONSTRAINING = frozenset(
    {"output_format", "output_format.regex", "output_format.choice", "output_format.grammar"}
)

KNOWN = SAMPLING | _PROMPTING | {
    *("tokens", "grammar", "suffix", "images", "thinking", "reasoning_history"),
    *("logprobs", "prompt_logprobs", "echo", "continue_final_message", "template_variables"),
    *("prior_tokens", "add_special_tokens", "adapter", "embed", "rerank", "tokenize"),
    *("tools", "tool_choice", "parallel_tool_calls", "thinking.budget"),
    *("output_format", "output_format.regex", "output_format.choice", "output_format.grammar"),
}  # fmt: skip


class PromptStyle(Struct, frozen=True, kw_only=True):
    """What the config says about a model's prompts, in place of what its file says."""

    chat_template: str | None = None
    dialect: str | None = None


def with_prompting(
    declared: frozenset[str], chat_template: str | None, style: PromptStyle
) -> frozenset[str]:
    if "tokens" not in declared:
        return declared
    added = _PROMPTING | _CONSTRAINING if "grammar" in declared else _PROMPTING
    return (declared | added) - {"stop"}
