"""One model of a running OpenAI-compatible server."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing

from msgspec import Struct
from msgspec.structs import replace

from shunter import (
    ChatRequest,
    ContextOverflow,
    Embeddings,
    Engine,
    Event,
    ModelInfo,
    ModelSpec,
    RawPrompt,
    Start,
)
from shunter_engines.openai.flavours import VLLM, Flavour
from shunter_engines.openai.replies import Chunk, Reply
from shunter_engines.openai.requests import write_request
from shunter_engines.remote.errors import read_complaint
from shunter_engines.remote.framing import ServerSentEvents
from shunter_engines.remote.upstream import Upstream


class _Vector(Struct):
    embedding: tuple[float, ...]
    index: int = 0


class _EmbeddingUsage(Struct):
    prompt_tokens: int = 0


class _Embedded(Struct):
    data: list[_Vector]
    usage: _EmbeddingUsage | None = None


class _Sizes(Struct):
    count: int
    max_model_len: int


class OpenAIEngine(Engine):
    def __init__(
        self, server: Upstream, spec: ModelSpec, info: ModelInfo, flavour: Flavour
    ) -> None:
        self.info = info
        self._server = server
        self._spec = spec
        self._flavour = flavour

    async def generate(self, request: ChatRequest) -> AsyncGenerator[Event, None]:
        has_budget = request.thinking and request.thinking.budget is not None
        ignored: tuple[str, ...] = ("thinking.budget",) if has_budget else ()
        # vLLM refuses a limit above the room left. A chat without one is given that room.
        limit = request.sampling.max_tokens
        if self._flavour is VLLM and request.prompt:
            room = await self._room_after(request.prompt)
            request = _limited(request, min(limit or room, room))
            ignored += ("max_tokens",) if limit and limit > room else ()
        may_retry = self._flavour is VLLM and not request.prompt and limit is not None
        try:
            async with aclosing(self._stream(request, Start(ignored=ignored))) as events:
                async for event in events:
                    may_retry = False
                    yield event
        except ContextOverflow:
            if not may_retry:
                raise
            start = Start(ignored=(*ignored, "max_tokens"))
            async with aclosing(self._stream(_limited(request, None), start)) as events:
                async for event in events:
                    yield event

    async def embed(self, inputs: Sequence[str | Sequence[int]]) -> Embeddings:
        listed = [item if isinstance(item, str) else list(item) for item in inputs]
        body = {"model": self._spec.model, "input": listed, "encoding_format": "float"}
        answer = await self._server.ask("/embeddings", _Embedded, body)
        if len(answer.data) != len(inputs):
            raise self._server.failure("did not send one vector for each input.")
        return Embeddings(
            vectors=tuple(entry.embedding for entry in sorted(answer.data, key=lambda e: e.index)),
            prompt_tokens=answer.usage.prompt_tokens if answer.usage else 0,
        )

    async def close(self) -> None:
        await self._server.close()

    async def _room_after(self, prompt: RawPrompt) -> int:
        """At least 1, so that vLLM itself words the refusal of a prompt that is too long."""
        text = prompt.content if isinstance(prompt.content, str) else ""
        url = f"{self._server.url.removesuffix('/v1')}/tokenize"
        sizes = await self._server.ask(url, _Sizes, {"model": self._spec.model, "prompt": text})
        return max(sizes.max_model_len - (sizes.count if text else len(prompt.content)), 1)

    async def _stream(self, request: ChatRequest, start: Start) -> AsyncGenerator[Event, None]:
        path, body = write_request(request, self._spec, self._flavour, self.info.context)
        reply = Reply(request)
        started = done = False
        async with self._server.stream(path, body, ServerSentEvents()) as records:
            async for record in records:
                if done := record == "[DONE]":
                    break
                chunk = self._server.decode(record, Chunk)
                if chunk.error or chunk.object == "error":
                    raise self._server.error(read_complaint(record))
                if chunk.choices and not started:  # a 200 alone may yet be followed by a refusal
                    started = True
                    yield start
                for event in reply.read(chunk):
                    yield event
        if not started:
            raise self._server.failure(f"sent no stream of completions. {self._server.path_hint}")
        if not (done or reply.has_ended):
            raise self._server.failure("ended its stream before the reply was complete.")
        with self._server.translating():
            last_events = list(reply.finish())
        for event in last_events:
            yield event


def _limited(request: ChatRequest, max_tokens: int | None) -> ChatRequest:
    return replace(request, sampling=replace(request.sampling, max_tokens=max_tokens))
