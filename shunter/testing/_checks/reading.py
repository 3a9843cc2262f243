"""The methods that read text and write none."""

import math
from collections.abc import Awaitable, Callable
from typing import TypeVar

from shunter import (
    ChatRequest,
    ContextOverflow,
    Embeddings,
    EmbedRequest,
    RawPrompt,
    RerankRequest,
    Scores,
    ShunterError,
)
from shunter.testing._reply import Fault, require
from shunter.testing._subject import Subject

_T = TypeVar("_T")
_TEXTS = ("The night train to Vienna leaves at nine.", "Bake the bread for an hour.")


async def embeddings(subject: Subject) -> None:
    def embed(*inputs: str, truncate: bool = False) -> Awaitable[Embeddings]:
        return subject.engine.embed(EmbedRequest(inputs=inputs, truncate=truncate))

    together = (await _served(embed(*_TEXTS), "embed")).vectors
    alone = (await _served(embed(_TEXTS[1]), "embed")).vectors
    require(
        (len(together), len(alone)) == (2, 1)
        and len({len(vector) for vector in (*together, *alone)}) == 1,
        "`embed` must give one vector for each input, all of one size.",
    )
    require(
        math.dist(alone[0], together[1]) < math.dist(alone[0], together[0]),
        "A text's vector changed with its place in the batch. Keep the order of the inputs.",
    )
    await _require_honest_cuts(subject, embed, "embed")


async def reranking(subject: Subject) -> None:
    def rerank(*documents: str, truncate: bool = False) -> Awaitable[Scores]:
        query = "When does the night train leave?"
        request = RerankRequest(query=query, documents=documents, truncate=truncate)
        return subject.engine.rerank(request)

    for step in (1, -1):
        scores = (await _served(rerank(*_TEXTS[::step]), "rerank")).scores[::step]
        require(
            len(scores) == 2 and all(0 <= score <= 1 for score in scores),
            f"Two documents got the scores {scores}. Give one for each, from 0 to 1.",
        )
        require(
            scores[0] > scores[1],
            f"The document that answers the query scored {scores[0]}, and the other {scores[1]}. "
            "Keep the order of the documents: the gateway sorts them.",
        )
    await _require_honest_cuts(subject, rerank, "rerank")


async def tokenizing(subject: Subject) -> None:
    text = "mind the gap"
    asked = ChatRequest(prompt=RawPrompt(content=text))
    tokens = (await _served(subject.engine.tokenize(asked), "tokenize")).tokens
    spelt = await _served(subject.engine.detokenize(tokens), "detokenize")
    require(text in spelt, f"The tokens of {text!r} are detokenized as {spelt!r}.")
    if subject.generates:
        tokens = (await subject.engine.tokenize(subject.request(subject.long_question))).tokens
        read = (await subject.ask(subject.long_question, 1)).prompt_tokens
        require(
            read in (None, len(tokens)),
            f"`tokenize` gives {len(tokens)} tokens, but `generate` reads {read}. Apply the chat "
            "template in both.",
        )


async def _require_honest_cuts(
    subject: Subject, ask: Callable[..., Awaitable[Embeddings | Scores]], method: str
) -> None:
    if not subject.info.context:
        return
    texts = "and so on " * (subject.info.context // 2), _TEXTS[0]
    cut = (await _served(ask(*texts, truncate=True), method)).truncated
    require(cut == 1, f"One input was too long, but `truncated` is {cut}. Cut it, and count it.")
    try:
        await ask(*texts)
    except ContextOverflow:
        return
    raise Fault("An input that does not fit was taken without `truncate`. Raise ContextOverflow.")


async def _served(work: Awaitable[_T], method: str) -> _T:
    try:
        return await work
    except ShunterError as error:
        raise Fault(f"`Engine.{method}` raised {error!r}. Serve it, or declare less.") from None
