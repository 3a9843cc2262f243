"""Running a provider's slow half in the place where it belongs."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from msgspec.msgpack import Decoder

from shunter import (
    ChatRequest,
    Embeddings,
    EmbedRequest,
    Engine,
    Event,
    ModelInfo,
    ModelSpec,
    Progress,
    RerankRequest,
    Scores,
    ShunterError,
    Tokenized,
)
from shunter_gateway.capabilities import PromptStyle
from shunter_gateway.config import Resources
from shunter_gateway.hosting.frames import Assignment
from shunter_gateway.hosting.loading import load_engine, require_available
from shunter_gateway.hosting.process import Worker
from shunter_gateway.plugins import Plugin

_CLOSING_SECONDS = 6
_EVENTS: Decoder[Event] = Decoder(Event)


class WorkerEngine(Engine):
    """The proxy for an engine in a worker."""

    def __init__(self, worker: Worker) -> None:
        self.worker = worker

    def generate(self, request: ChatRequest) -> AsyncGenerator[Event, None]:
        return self.worker.stream("generate", request, _EVENTS)

    async def embed(self, request: EmbedRequest) -> Embeddings:
        return await self.worker.ask("embed", request, Embeddings)

    async def rerank(self, request: RerankRequest) -> Scores:
        return await self.worker.ask("rerank", request, Scores)

    async def tokenize(self, request: ChatRequest) -> Tokenized:
        return await self.worker.ask("tokenize", request, Tokenized)

    async def detokenize(self, tokens: Sequence[int]) -> str:
        return await self.worker.ask("detokenize", tokens, str)

    async def close(self) -> None:
        try:
            with contextlib.suppress(ShunterError, TimeoutError):
                await asyncio.wait_for(self.worker.call("close"), _CLOSING_SECONDS)
        finally:
            await self.worker.stop()


def is_alive(engine: Engine) -> bool:
    return not isinstance(engine, WorkerEngine) or engine.worker.alive


@dataclass(frozen=True)
class Host:
    name: str
    plugin: Plugin
    spec: ModelSpec
    placement: Literal["process", "inline", "ray"]
    python: str | None
    style: PromptStyle
    replica: int = 0
    hang_seconds: float = 1800
    resources: Resources = field(default_factory=Resources)
    cluster: str = "auto"
    """The last two are for Ray."""

    def require_available(self) -> None:
        """Another interpreter has other packages, so there only the worker can tell."""
        if not self.python:
            require_available(self.plugin.provider)

    async def describe(self) -> ModelInfo:
        self.require_available()
        return await self.plugin.provider.describe(self.spec)

    async def check(self) -> None:
        async with self._throwaway_worker() as worker:
            await worker.call("check", self._assignment)

    async def prepare(self, report: Callable[[Progress], None]) -> None:
        async with self._throwaway_worker() as worker:
            async for progress in worker.stream("prepare", self._assignment, Decoder(Progress)):
                report(progress)

    async def load(self) -> Engine:
        if self.placement == "inline":
            return await load_engine(self.plugin.provider, self.spec, self.style)
        worker = await self._start_worker()
        try:
            await worker.call("load", self._assignment)
        except BaseException:
            await worker.stop()
            raise
        return WorkerEngine(worker)

    @property
    def _assignment(self) -> Assignment:
        return Assignment.of(self.plugin.origin, self.plugin.name, self.spec, self.style)

    async def _start_worker(self) -> Worker:
        worker = Worker(self.name)
        await worker.start(self.python)
        return worker

    @contextlib.asynccontextmanager
    async def _throwaway_worker(self) -> AsyncIterator[Worker]:
        worker = await self._start_worker()
        try:
            yield worker
        finally:
            await worker.stop()
