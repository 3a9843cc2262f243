"""Defines `Model`, which is what a request's model name resolves to."""

import asyncio
import dataclasses
import hashlib
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import Any

from msgspec.structs import replace

from shunter import (
    ChatRequest,
    ModelInfo,
    Progress,
    Sampling,
    Unsupported,
)
from shunter_gateway import version
from shunter_gateway.models.entry import ModelEntry
from shunter_gateway.pool.deployment import Deployment
from shunter_gateway.pool.pool import Pool
from shunter_gateway.pool.replica import Replica
from shunter_gateway.pool.shared_task import SharedTask
from shunter_gateway.prompting.cancellation import run_in_thread
from shunter_gateway.workers.handle import EngineHandle, Result
from shunter_protocols.tasks import TOKENIZE, Task
from shunter_protocols.tasks.speech import is_speech_only

STALE_AFTER = 1.0
"""Seconds for which a listing waits for a server, before it shows what the server last said."""
_DESCRIBE_TIMEOUT = 5  # seconds


class Model:
    """Joins a model's settings to the deployment that runs it.

    Models that differ only in their adapter or their prompts share one deployment.
    """

    def __init__(self, entry: ModelEntry, pool: Pool, deployment: Deployment | None = None) -> None:
        self.entry = entry
        self.deployment = deployment or Deployment(
            entry.launchers, entry.config, pool, entry.load_error_hint
        )
        self.fingerprint: str | None = None
        """The `system_fingerprint`. It changes with anything that could change a seeded reply."""
        self._pool = pool
        self._described: tuple[ModelInfo, ModelInfo] | None = None
        self._fingerprinted: ModelInfo | None = None
        self._describing = SharedTask(self._describe_in_time)
        self._was_listed = False

    def with_adapter(self, name: str) -> "Model":
        entry = dataclasses.replace(self.entry, name=name, adapter=name)
        return Model(entry, self._pool, self.deployment)

    @property
    def loaded(self) -> bool:
        return bool(self.deployment.loaded_replicas)

    async def describe(self) -> ModelInfo:
        """Describe the model without loading it. If it is loaded, describe what was loaded."""
        return self._configured_info(await self.deployment.describe())

    async def describe_for_listing(self) -> ModelInfo:
        """Like `describe`, but a slow server is waited for only the first time."""
        if self.entry.launcher.placement != "inline":
            return await self._describe_in_time()
        task = self._describing.start()
        await asyncio.wait([task], timeout=STALE_AFTER if self._was_listed else None)
        self._was_listed = True
        if task.done():
            return task.result()
        if not self._described:
            raise TimeoutError
        return self._described[1]

    async def prepare(self) -> ModelInfo:
        """Download or convert, if that is still to do, and describe the result."""
        info = self._configured_info(await self.deployment.prepare())
        self.deployment.queue.engine_can_pause = "priority" in info.capabilities
        return info

    async def fetch(self, report: Callable[[Progress], None]) -> ModelInfo:
        """Like `prepare`, but it reports progress, and cancelling it stops the download."""
        if not (await self.describe()).prepared:
            await self.entry.launcher.prepare(report)
        return await self.prepare()

    def apply_overrides(self, engine: EngineHandle, replica: Replica) -> EngineHandle:
        """Wrap a replica's engine in this model's adapter and template, and record the use."""
        self.deployment.last_requested_name = self.entry.name
        if replica.info and replica.info is not self._fingerprinted:
            self._fingerprinted = replica.info
            self.fingerprint = _fingerprint(self.entry, replica.info, replica.weights.stats)
        return _WithOverrides(engine, self.entry)

    async def _describe_in_time(self) -> ModelInfo:
        return await asyncio.wait_for(self.describe(), _DESCRIBE_TIMEOUT)

    def _configured_info(self, info: ModelInfo) -> ModelInfo:
        """`_apply_config`, cached for as long as the engine gives the same description."""
        if not (self._described and self._described[0] is info):
            self._described = info, _apply_config(self.entry, info)
        return self._described[1]


def _apply_config(entry: ModelEntry, info: ModelInfo) -> ModelInfo:
    """Adjust the engine's description to the config, and refuse keys that it cannot honour."""
    own_template = entry.launcher.style.chat_template
    if own_template and info.prepared and "tokens" not in info.capabilities:
        raise Unsupported(
            f"The engine {entry.engine} writes the prompts of {entry.name!r} itself. "
            "Remove `chat_template`, and set the template there."
        )
    template = own_template or info.chat_template
    capabilities = entry.capabilities(info.capabilities, template)
    for key, need, is_set in (
        ("adapters", "adapter", entry.adapter),
        ("template.chat", "prompt", entry.transforms.chat_template and info.generates),
    ):
        if is_set and info.prepared and need not in capabilities:
            raise Unsupported(
                f"The model {entry.name!r} comes with `{key}`, but its engine ({entry.engine}) "
                f"lacks the capability `{need}`. Remove the key, or use another engine."
            )
    if entry.adapter:  # these requests cannot name one, and would get the base model's answer
        capabilities -= {"embed", "rerank"}
    generates = info.generates and not is_speech_only(capabilities)
    return replace(info, capabilities=capabilities, chat_template=template, generates=generates)


def _fingerprint(entry: ModelEntry, info: ModelInfo, files: object) -> str:
    spec = entry.launcher.spec
    facts = (version(), entry.engine, spec.model, spec.options, entry.config.defaults)
    prompts = (entry.launcher.style, entry.transforms, spec.adapters, entry.recipe)
    text = ascii((facts, prompts, info.context, info.runtime, info.digest, files))
    return "fp_" + hashlib.sha256(text.encode()).hexdigest()[:10]


class _WithOverrides(EngineHandle):
    """Gives each chat request the model's LoRA adapter and Go template."""

    def __init__(self, engine: EngineHandle, entry: ModelEntry) -> None:
        self._engine = engine
        self._entry = entry
        self._rendered: tuple[ChatRequest, ChatRequest] | None = None

    def stream(self, task: Task[Any, Result], request: Any) -> AsyncGenerator[Result, None]:
        if isinstance(request, ChatRequest):
            if self._entry.adapter and task is not TOKENIZE:  # an adapter has no tokenizer
                request = replace(request, adapter=self._entry.adapter)
            if self._entry.transforms.chat_template:
                return self._stream_rendered(task, request)
        return self._engine.stream(task, request)

    async def _stream_rendered(
        self, task: Task[Any, Result], request: ChatRequest
    ) -> AsyncGenerator[Result, None]:
        """Render off the event loop, and once for all choices, which differ only in sampling."""
        key, rendered = replace(request, sampling=Sampling()), self._rendered
        if not (rendered and rendered[0] == key):
            render = self._entry.transforms.apply_chat_template
            self._rendered = rendered = key, await run_in_thread(render, key)
        request = replace(rendered[1], sampling=request.sampling)
        async with aclosing(self._engine.stream(task, request)) as results:
            async for result in results:
                yield result
