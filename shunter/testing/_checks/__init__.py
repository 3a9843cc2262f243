"""Every check, with the capability that calls for it."""

from collections.abc import Callable, Coroutine
from typing import Any, NamedTuple

from shunter.testing._checks import (
    declaration,
    features,
    likelihoods,
    reading,
    replies,
    robustness,
    steering,
    tokens,
)
from shunter.testing._subject import Subject, honoured


class Check(NamedTuple):
    run: Callable[[Subject], Coroutine[Any, Any, None]]
    capability: str | None = None
    if_hung: str = "Every reply must come to an end. Raise `timeout` if the model is just slow."
    needs_replies: bool = True


def applies(name: str, declared: frozenset[str], *, generates: bool) -> bool:
    check = CHECKS[name]
    return check.capability in {None, *honoured(declared)} and (
        generates or not check.needs_replies
    )


async def capabilities(subject: Subject) -> None:
    possible = (check for check in CHECKS.values() if subject.generates or not check.needs_replies)
    relevant = {check.capability for check in possible if check.capability}
    declaration.verify(subject, relevant)


_FREE_ON_CLOSE = "Release locks and slots, and end a reply's tasks, in a `finally` of `generate`."

# Those that may leave a faulty engine stuck come last.
CHECKS = {
    check.run.__name__: check
    for check in (
        Check(capabilities, needs_replies=False),
        Check(replies.event_order),
        Check(replies.natural_end),
        Check(replies.token_limit, "max_tokens"),
        Check(replies.stop_strings, "stop"),
        Check(replies.usage),
        Check(replies.unicode),
        Check(features.seed, "seed"),
        Check(features.raw_prompt, "prompt"),
        Check(features.raw_tokens, "prompt_tokens"),
        Check(likelihoods.logprobs, "logprobs"),
        Check(likelihoods.echo, "echo"),
        Check(likelihoods.prompt_logprobs, "prompt_logprobs"),
        Check(steering.logit_bias, "logit_bias"),
        Check(steering.min_tokens, "min_tokens"),
        Check(steering.ignore_eos, "ignore_eos"),
        Check(steering.stop_token_ids, "stop_token_ids"),
        Check(features.json_schema, "output_format"),
        Check(features.forced_call, "tool_choice"),
        Check(reading.embeddings, "embed", needs_replies=False),
        Check(reading.reranking, "rerank", needs_replies=False),
        Check(reading.tokenizing, "tokenize", needs_replies=False),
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
