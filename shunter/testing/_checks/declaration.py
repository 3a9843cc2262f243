"""Checks that the capabilities which an engine declares are known and consistent."""

import difflib

from shunter import Sampling
from shunter.testing._reply import require
from shunter.testing._subject import Subject, effective_capabilities
from shunter.testing._token_adapter import TokenEngineAdapter

NAMES = frozenset(
    {
        *Sampling.__struct_fields__,
        *("prompt", "prompt_tokens", "suffix", "images", "name", "context", "truncate"),
        *("tools", "tool_choice", "parallel_tool_calls", "tool_history"),
        *("allowed_tools", "tool_grammar"),
        *("thinking", "thinking.budget", "reasoning_history", "tokens", "grammar", "adapter"),
        *("logprobs", "prompt_logprobs", "echo", "continue_final_message", "template_variables"),
        *("prior_tokens", "add_special_tokens", "embed", "rerank", "tokenize"),
        *("cache_salt", "cache_control", "count", "prediction", "return_progress", "priority"),
        *("transcribe", "transcribe.language", "transcribe.prompt", "transcribe.temperature"),
        *("transcribe.translate", "transcribe.segment_times", "transcribe.word_times"),
        *("speak", "speak.speed", "speak.instructions"),
        *("output_format", "output_format.regex", "output_format.choice", "output_format.grammar"),
    }
)


def verify(subject: Subject, relevant: set[str]) -> None:
    """Check the declared capabilities. `relevant` holds those that select a check."""
    declared = subject.info.capabilities
    for name in sorted(declared - NAMES):
        [nearest] = difflib.get_close_matches(name, NAMES, n=1, cutoff=0)
        require(
            name.startswith("extra."),
            f"{name!r} is no capability. The nearest is {nearest!r}. A request field of the "
            f"engine's own is declared as 'extra.{name}'.",
        )
    require(
        ("tokens" in declared) == isinstance(subject.engine, TokenEngineAdapter),
        "List the capability `tokens` if, and only if, `load` returns a TokenEngine.",
    )
    require(
        subject.info.generates or not subject.generates,
        "This model writes no text. In the test class, set: generates = False",
    )
    differing = (subject.capabilities ^ effective_capabilities(subject.expected)) & relevant
    require(
        not differing,
        f"The checks were chosen before the model was described, and {sorted(differing)} turned "
        f"out otherwise. In the test class, set: capabilities = {sorted(declared & relevant)}",
    )
