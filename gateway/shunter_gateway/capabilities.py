"""The names in a model's allow-list."""

from shunter import Sampling

SAMPLING = frozenset(Sampling.__struct_fields__)
EXTRA = "extra."
"""The prefix by which an engine claims a request field of its own."""

# What the prompting stage adds to a model with the capability `tokens`.
_PROMPTING = frozenset({"prompt", "prompt_tokens", "tool_history", "name", "context", "truncate"})

KNOWN = SAMPLING | _PROMPTING | {
    *("tokens", "grammar", "suffix", "images", "thinking", "reasoning_history", "logprobs"),
    *("tools", "tool_choice", "parallel_tool_calls", "embed"),
    *("output_format", "output_format.regex", "output_format.choice", "output_format.grammar"),
}  # fmt: skip


def with_prompting(declared: frozenset[str]) -> frozenset[str]:
    if "tokens" not in declared:
        return declared
    return (declared | _PROMPTING | {"max_tokens"}) - {"stop"}
