"""One model of an Ollama server."""

from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import asynccontextmanager

from msgspec import Struct

from shunter import (
    ChatRequest,
    ContextOverflow,
    Embeddings,
    Engine,
    Event,
    ModelInfo,
    ModelSpec,
    Start,
    Unsupported,
)
from shunter_engines.ollama.replies import Line, Reply
from shunter_engines.ollama.requests import common_fields, write_request
from shunter_engines.ollama.server import OllamaServer
from shunter_engines.remote.errors import read_complaint
from shunter_engines.remote.framing import Lines


class _Embedded(Struct):
    embeddings: tuple[tuple[float, ...], ...]
    prompt_eval_count: int = 0


class OllamaEngine(Engine):
    def __init__(self, spec: ModelSpec, info: ModelInfo, *, format_needs_thinking: bool) -> None:
        self._spec = spec
        self._context = info.context
        self._format_needs_thinking = format_needs_thinking
        self._server = OllamaServer(spec.options)

    async def generate(self, request: ChatRequest) -> AsyncGenerator[Event, None]:
        path, body = write_request(request, self._spec, self._context)
        if self._format_needs_thinking and _is_formatted_without_thinking(body):
            raise Unsupported(
                "With thinking off, this Ollama skips output formats and forced calls on this "
                "model. Leave thinking on, or upgrade Ollama to 0.31.2 or later.",
                field="output_format" if request.output_format else "tool_choice",
            )
        has_budget = request.thinking and request.thinking.budget is not None
        start: Start | None = Start(ignored=("thinking.budget",) if has_budget else ())
        reply = Reply(request)
        async with self._explaining_overflow(), self._server.stream(path, body, Lines()) as records:
            async for record in records:
                line = self._server.decode(record, Line)
                if line.error:
                    problem = {"error": line.error, "status": line.status}
                    raise self._server.error(read_complaint(problem))
                if start:
                    yield start
                    start = None
                for event in reply.read(line):
                    yield event
                if line.done:
                    break
            else:
                raise self._server.failure(
                    "ended the reply without `done`. It does so when it is stopped, "
                    "and when the model keeps repeating one token."
                )
        for event in reply.finish(line):
            yield event

    async def embed(self, inputs: Sequence[str | Sequence[int]]) -> Embeddings:
        if not all(isinstance(text, str) for text in inputs):
            raise Unsupported("Ollama takes no token ids. Send the input as text.", field="input")
        body = common_fields(self._spec, self._context) | {"input": list(inputs)}
        async with self._explaining_overflow():
            answer = await self._server.ask("/api/embed", _Embedded, body)
        if len(answer.embeddings) != len(inputs):
            raise self._server.failure("did not send one vector for each input.")
        return Embeddings(vectors=answer.embeddings, prompt_tokens=answer.prompt_eval_count)

    async def close(self) -> None:
        await self._server.close()

    @asynccontextmanager
    async def _explaining_overflow(self) -> AsyncIterator[None]:
        try:
            yield
        except ContextOverflow as error:
            size = f"The model's `context` is {self._context} tokens."
            raise ContextOverflow(f"{error.message.rstrip('.')}. {size}") from None


def _is_formatted_without_thinking(body: dict[str, object]) -> bool:
    return "messages" in body and "format" in body and body.get("think") is False
