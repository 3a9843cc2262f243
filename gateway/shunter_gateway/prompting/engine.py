"""The `Engine` that wraps a `TokenEngine`."""

import asyncio
import codecs
import contextlib
from collections.abc import AsyncGenerator

from msgspec.structs import asdict, replace

from shunter import (
    ChatRequest,
    Engine,
    Event,
    Sampling,
    Start,
    TextDelta,
    TokenEngine,
    TokenRequest,
    Tokens,
)
from shunter_gateway.capabilities import PromptStyle
from shunter_gateway.prompting.prompt import Prompt, PromptBuilder
from shunter_gateway.prompting.template import ChatTemplate

# One set for all token engines, so that changing `engine:` does not change how a model writes.
_DEFAULTS = Sampling(temperature=0.8, top_k=40, top_p=0.95, min_p=0.0, repeat_last_n=64)


class PromptedEngine(Engine):
    def __init__(self, engine: TokenEngine, model: str, style: PromptStyle) -> None:
        self._engine = engine
        self._template = ChatTemplate(engine.tokenizer, model)
        self._prompts = PromptBuilder(engine.tokenizer, self._template)

    async def generate(self, request: ChatRequest) -> AsyncGenerator[Event, None]:
        context = min(request.context or self._engine.context, self._engine.context)
        prompt = await asyncio.to_thread(self._prompts.build, request, context)
        sampling = _complete(request.sampling, room=context - len(prompt.tokens))
        token_request = TokenRequest(
            tokens=tuple(prompt.tokens),
            sampling=sampling,
            logprobs=request.logprobs,
            extra=request.extra,
        )
        # A character may span tokens. One that the token limit cuts short is left out.
        decode = codecs.getincrementaldecoder("utf-8")(errors="replace").decode
        piece = self._engine.tokenizer.piece
        async with contextlib.aclosing(self._engine.generate(token_request)) as outputs:
            async for output in outputs:
                if isinstance(output, Tokens):
                    text = decode(b"".join(map(piece, output.ids)))
                    yield TextDelta(text=text, token_ids=output.ids, logprobs=output.logprobs)
                elif isinstance(output, Start):
                    yield self._start(output, request, token_request, prompt)
                else:
                    yield output

    async def close(self) -> None:
        await self._engine.close()

    def _start(
        self, start: Start, asked: ChatRequest, granted: TokenRequest, prompt: Prompt
    ) -> Start:
        ignored = list(start.ignored)
        if asked.sampling.max_tokens not in (None, granted.sampling.max_tokens):
            ignored.append("max_tokens")
        if (asked.context or 0) > self._engine.context:
            ignored.append("context")
        named = any(message.name and message.role != "user" for message in asked.messages)
        if named and not self._template.traits.names:
            ignored.append("name")
        return replace(
            start,
            prompt_tokens=len(prompt.tokens),
            dropped_turns=prompt.dropped_turns,
            ignored=tuple(ignored),
        )


def _complete(sampling: Sampling, room: int) -> Sampling:
    given = {name: value for name, value in asdict(sampling).items() if value is not None}
    return replace(_DEFAULTS, **given | {"max_tokens": min(sampling.max_tokens or room, room)})
