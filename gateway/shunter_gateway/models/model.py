"""What a name means: an instance of an engine, with an adapter and a template put before it."""

import contextlib
import dataclasses
from collections.abc import AsyncGenerator, AsyncIterator, Sequence

from msgspec.structs import replace

from shunter import (
    ChatRequest,
    Embeddings,
    EmbedRequest,
    Engine,
    Event,
    ModelInfo,
    RerankRequest,
    Scores,
    Tokenized,
    Unsupported,
)
from shunter_gateway.models.entries import Entry
from shunter_gateway.models.instance import Instance, Report

__all__ = ["Model", "Report"]


class Model:
    def __init__(self, entry: Entry, report: Report, base: "Model | None" = None) -> None:
        self.entry = entry
        self._report = report
        self._instance: Instance = base._instance if base else Instance(entry, report)

    def with_adapter(self, name: str) -> "Model":
        entry = dataclasses.replace(self.entry, name=name, adapter=name)
        return Model(entry, self._report, base=self)

    @property
    def loaded(self) -> bool:
        return self._instance.loaded

    @property
    def fingerprint(self) -> str | None:
        """Changes with whatever could change the replies to a seeded request."""
        return self._instance.fingerprint

    async def describe(self) -> ModelInfo:
        """Quick: it loads nothing. While the model is loaded, this is what was loaded."""
        return self._own(await self._instance.describe())

    async def prepare(self) -> ModelInfo:
        """Download or convert, if that is still to do, and describe the result."""
        return self._own(await self._instance.prepare())

    async def load(self) -> None:
        await self._instance.load()

    @contextlib.asynccontextmanager
    async def lease(self, keep_alive: float | None = None) -> AsyncIterator[Engine]:
        """The loaded engine, which is not unloaded while any lease is held."""
        async with self._instance.lease(keep_alive) as engine:
            yield _Dressed(engine, self.entry)

    async def expire(self) -> None:
        """Unload now or, if the model is busy, once it is idle."""
        await self._instance.expire()

    def retire(self) -> None:
        """No name means this model any more. The requests that have found it are still served."""
        self._instance.retire()

    async def close(self) -> None:
        await self._instance.close()

    def _own(self, info: ModelInfo) -> ModelInfo:
        entry = self.entry
        for key, need, is_set in (
            ("adapters", "adapter", entry.adapter),
            ("template.chat", "prompt", entry.shaping.chat_template and info.generates),
        ):
            if is_set and info.prepared and need not in info.capabilities:
                raise Unsupported(
                    f"The model {entry.name!r} comes with `{key}`, but its engine ({entry.engine}) "
                    f"lacks the capability `{need}`. Remove the key, or use another engine."
                )
        if entry.adapter:  # these requests cannot name one, and would get the base model's answer
            return replace(info, capabilities=info.capabilities - {"embed", "rerank"})
        return info


class _Dressed(Engine):
    """Gives each request the model's adapter and its Go template, whichever route it came by."""

    def __init__(self, engine: Engine, entry: Entry) -> None:
        self._engine = engine
        self._entry = entry

    def generate(self, request: ChatRequest) -> AsyncGenerator[Event, None]:
        if self._entry.adapter:
            request = replace(request, adapter=self._entry.adapter)
        return self._engine.generate(self._entry.shaping.chat(request))

    async def tokenize(self, request: ChatRequest) -> Tokenized:
        return await self._engine.tokenize(self._entry.shaping.chat(request))

    async def detokenize(self, tokens: Sequence[int]) -> str:
        return await self._engine.detokenize(tokens)

    async def embed(self, request: EmbedRequest) -> Embeddings:
        return await self._engine.embed(request)

    async def rerank(self, request: RerankRequest) -> Scores:
        return await self._engine.rerank(request)
