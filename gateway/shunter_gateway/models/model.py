"""What a name means: an instance of an engine, with an adapter and a template put before it."""

import contextlib
import dataclasses
import hashlib
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence

from msgspec.structs import replace

from shunter import (
    ChatRequest,
    Embeddings,
    EmbedRequest,
    Engine,
    Event,
    ModelInfo,
    Progress,
    RerankRequest,
    Scores,
    Tokenized,
    Unsupported,
)
from shunter_gateway.models.entries import Entry
from shunter_gateway.models.instance import Instance, Report

__all__ = ["Model", "Report"]


class Model:
    def __init__(self, entry: Entry, report: Report, instance: Instance | None = None) -> None:
        self.entry = entry
        self._report = report
        self.instance = instance or Instance(entry, report)

    def with_adapter(self, name: str) -> "Model":
        entry = dataclasses.replace(self.entry, name=name, adapter=name)
        return Model(entry, self._report, self.instance)

    @property
    def loaded(self) -> bool:
        return self.instance.loaded

    @property
    def fingerprint(self) -> str | None:
        """Changes with whatever could change the replies to a seeded request."""
        shared = self.instance.fingerprint
        if not shared or self.entry.recipe == self.instance.entry.recipe:
            return shared
        return "fp_" + hashlib.sha256(ascii((shared, self.entry.recipe)).encode()).hexdigest()[:10]

    async def describe(self) -> ModelInfo:
        """Quick: it loads nothing. While the model is loaded, this is what was loaded."""
        return self._own(await self.instance.describe())

    async def prepare(self) -> ModelInfo:
        """Download or convert, if that is still to do, and describe the result."""
        return self._own(await self.instance.prepare())

    async def fetch(self, report: Callable[[Progress], None]) -> ModelInfo:
        """`prepare` for one caller, who is told how far it is, and who ends it by leaving."""
        if not (await self.describe()).prepared:
            await self.entry.host.prepare(report)
        return await self.prepare()

    async def load(self) -> None:
        await self.instance.load()

    @contextlib.asynccontextmanager
    async def lease(self, keep_alive: float | None = None) -> AsyncIterator[Engine]:
        """The loaded engine, which is not unloaded while any lease is held."""
        self.instance.user = self.entry.name
        async with self.instance.lease(keep_alive) as engine:
            yield _Dressed(engine, self.entry)

    async def expire(self) -> None:
        """Unload now or, if the model is busy, once it is idle."""
        await self.instance.expire()

    def retire(self) -> None:
        """No name means this model any more. The requests that have found it are still served."""
        self.instance.retire()

    async def close(self) -> None:
        await self.instance.close()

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
            info = replace(info, capabilities=info.capabilities - {"embed", "rerank"})
        if entry.recipe.template:  # the instance is shared, and so knows nothing of it
            info = replace(info, capabilities=entry.shaping.narrow(info.capabilities))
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
