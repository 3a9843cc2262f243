"""Reads log probabilities in the shape that Ollama and OpenAI's chat API share."""

from typing import Annotated

from msgspec import Meta, Struct

from shunter import Logprob
from shunter_engines.common.sampling import MIN_LOGPROB


class UpstreamLogprob(Struct):
    """Holds one token's log probability, as the upstream sends it."""

    token: str = ""
    logprob: float | None = None
    """Null stands for minus infinity."""
    bytes: list[Annotated[int, Meta(ge=0, le=255)]] | None = None
    top_logprobs: "list[UpstreamLogprob] | None" = None


def convert_logprobs(
    entries: list[UpstreamLogprob] | None, alternatives: int
) -> tuple[Logprob, ...]:
    if not entries:
        return ()
    return tuple(
        Logprob(
            token=bytes(entry.bytes) if entry.bytes else entry.token.encode(),
            logprob=MIN_LOGPROB if entry.logprob is None else entry.logprob,
            alternatives=convert_logprobs(entry.top_logprobs, 0)[:alternatives],
        )
        for entry in entries
    )
