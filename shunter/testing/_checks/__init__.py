"""Every check, with the capability that calls for it."""

from collections.abc import Callable, Coroutine
from typing import Any, NamedTuple

from shunter.testing._checks import declaration, features, replies, robustness, tokens
from shunter.testing._subject import Subject, honoured


class Check(NamedTuple):
    run: Callable[[Subject], Coroutine[Any, Any, None]]
    capability: str | None = None
    if_hung: str = "Every reply must come to an end. Raise `timeout` if the model is just slow."


def applies(name: str, declared: frozenset[str]) -> bool:
    return CHECKS[name].capability in {None, *honoured(declared)}


async def capabilities(subject: Subject) -> None:
    relevant = {check.capability for check in CHECKS.values() if check.capability}
    declaration.verify(subject, relevant)


_FREE_ON_CLOSE = "Release locks and slots, and end a reply's tasks, in a `finally` of `generate`."

# Those that may leave a faulty engine stuck come last.
CHECKS = {
    check.run.__name__: check
    for check in (
        Check(capabilities),
        Check(replies.event_order),
        Check(replies.natural_end),
        Check(replies.token_limit, "max_tokens"),
        Check(replies.stop_strings, "stop"),
        Check(replies.usage),
        Check(replies.unicode),
        Check(features.seed, "seed"),
        Check(features.raw_prompt, "prompt"),
        Check(features.raw_tokens, "prompt_tokens"),
        Check(features.logprobs, "logprobs"),
        Check(features.json_schema, "output_format"),
        Check(features.forced_call, "tool_choice"),
        Check(features.embeddings, "embed"),
        Check(tokens.tokenizer, "tokens"),
        Check(tokens.full_context, "tokens"),
        Check(tokens.grammar, "grammar"),
        Check(robustness.odd_requests),
        Check(robustness.long_input),
        Check(robustness.concurrency, None, "Replies that run at once must not wait in a circle."),
        Check(robustness.closing, None, _FREE_ON_CLOSE),
        Check(robustness.cancelling, None, f"Let CancelledError through. {_FREE_ON_CLOSE}"),
    )
}
