"""The `Engine` that wraps a `TokenEngine`."""

import asyncio
import contextlib
import sys
from collections.abc import AsyncGenerator, Mapping, Sequence

from msgspec.structs import asdict, replace

from shunter import (
    ChatRequest,
    Echo,
    Engine,
    Event,
    Image,
    Sampling,
    Start,
    TextDelta,
    TokenEngine,
    Tokenized,
    TokenRequest,
    Tokens,
)
from shunter_gateway.capabilities import PromptStyle
from shunter_gateway.conversation import images_in
from shunter_gateway.prompting.decoding import Decoder, known_ids, spell
from shunter_gateway.prompting.formats import format_rule
from shunter_gateway.prompting.prompt import Prompt, PromptBuilder
from shunter_gateway.prompting.template import ChatTemplate

# One set for all token engines, so that changing `engine:` does not change how a model writes.
_DEFAULTS = Sampling(temperature=0.8, top_k=40, top_p=0.95, min_p=0.0, repeat_last_n=64)


class PromptedEngine(Engine):
    def __init__(self, engine: TokenEngine, model: str, style: PromptStyle) -> None:
        self._engine = engine
        self._tokenizer = engine.tokenizer
        self._template = ChatTemplate(engine.tokenizer, model, style.chat_template)
        self._prompts = PromptBuilder(engine.tokenizer, self._template)

    async def generate(self, request: ChatRequest) -> AsyncGenerator[Event, None]:
        context = min(request.context or self._engine.context, self._engine.context)
        sizes = {i: await self._engine.image_size(i) for i in images_in(request.messages)}
        prompt, asked = await asyncio.to_thread(self._prepare, request, context, sizes)
        decoder = Decoder(self._tokenizer, asked.sampling)
        reply: list[int] = []
        async with contextlib.aclosing(self._engine.generate(asked)) as outputs:
            async for output in outputs:
                if isinstance(output, Tokens):
                    reply += output.ids
                    text = "".join(map(decoder.text, output.ids))
                    yield TextDelta(text=text, token_ids=output.ids, logprobs=output.logprobs)
                elif isinstance(output, Start):
                    yield self._start(output, request, asked, prompt)
                    if request.echo and not asked.prompt_logprobs:
                        yield Echo(text=self._echo(request, prompt))
                elif isinstance(output, Echo):
                    yield replace(output, text=self._echo(request, prompt))
                elif request.prior_tokens is None:
                    yield output
                else:
                    yield replace(output, tokens=(*self._without_images(prompt), *reply))

    async def tokenize(self, request: ChatRequest) -> Tokenized:
        prompt = await asyncio.to_thread(self._prompts.build, request, sys.maxsize)
        return Tokenized(tokens=tuple(prompt.tokens), end_ids=tuple(self._tokenizer.end_ids))

    async def detokenize(self, tokens: Sequence[int]) -> str:
        known = known_ids(self._tokenizer, tokens, "tokens")
        return await asyncio.to_thread(spell, self._tokenizer, known)

    async def close(self) -> None:
        await self._engine.close()

    def _prepare(
        self, request: ChatRequest, context: int, image_sizes: Mapping[Image, int]
    ) -> tuple[Prompt, TokenRequest]:
        prompt = self._prompts.build(request, context, image_sizes)
        return prompt, TokenRequest(
            tokens=tuple(prompt.tokens),
            sampling=_complete(request.sampling, room=context - prompt.size),
            images=prompt.images,
            grammar=request.output_format and f"start: {format_rule(request.output_format)}",
            logprobs=request.logprobs,
            prompt_logprobs=bool(request.echo) and request.logprobs is not None,
            adapter=request.adapter,
            extra=request.extra,
        )

    def _echo(self, request: ChatRequest, prompt: Prompt) -> str:
        content = request.prompt.content if request.prompt else self._without_images(prompt)
        return content if isinstance(content, str) else spell(self._tokenizer, content)

    def _without_images(self, prompt: Prompt) -> list[int]:
        """A marker that came back in a later request would have no image."""
        marker = self._tokenizer.image_marker if prompt.images else None
        ids = self._tokenizer.encode(marker, control=True) if marker else []
        return [token for token in prompt.tokens if [token] != ids]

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
            prompt_tokens=prompt.size,
            dropped_turns=prompt.dropped_turns,
            ignored=tuple(ignored),
        )


def _complete(sampling: Sampling, room: int) -> Sampling:
    given = {name: value for name, value in asdict(sampling).items() if value is not None}
    return replace(_DEFAULTS, **given | {"max_tokens": min(sampling.max_tokens or room, room)})
