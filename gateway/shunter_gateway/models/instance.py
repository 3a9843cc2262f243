"""An engine's life: described, prepared, loaded on first use, and unloaded when it expires."""

import asyncio
import contextlib
import hashlib
import logging
import math
import time
from collections.abc import AsyncIterator, Callable

from msgspec.structs import replace

from shunter import Busy, Engine, EngineFailure, ModelInfo, Progress, Unsupported
from shunter_gateway import version
from shunter_gateway.hosting.host import is_alive
from shunter_gateway.models.entries import Entry
from shunter_gateway.models.shared_task import SharedTask

Report = Callable[[str, Progress], None]
_log = logging.getLogger("shunter.models")


class Instance:
    def __init__(self, entry: Entry, report: Report) -> None:
        self.entry = entry
        self.fingerprint: str | None = None
        self.user = entry.name
        """Of the names that share it, the one that was last asked for."""
        self._report = report
        self._preparing = SharedTask(self._prepare)
        self._loading = SharedTask(self._load)
        self._unloading = SharedTask(self._unload)
        self._engine: Engine | None = None
        self._info: ModelInfo | None = None
        self._leases = 0
        self._keep_alive = math.inf
        self._expiry: asyncio.TimerHandle | None = None
        self._idle_since = 0.0
        self._retired = False
        self._closed = False

    @property
    def loaded(self) -> bool:
        return self._engine is not None and is_alive(self._engine)

    @property
    def expiry(self) -> float:
        """The Unix time at which it is unloaded, if no further request comes."""
        if self.entry.config.preload:
            return math.inf
        return (time.time() if self._leases else self._idle_since) + self._keep_alive

    async def describe(self) -> ModelInfo:
        if self.loaded and self._info:
            return self._info
        host = self.entry.host
        info = await host.describe()
        if host.style.chat_template and info.prepared and "tokens" not in info.capabilities:
            raise Unsupported(
                f"The engine {self.entry.engine} writes the prompts of {self.entry.name!r} itself. "
                "Remove `chat_template`, and set the template there."
            )
        template = host.style.chat_template or info.chat_template
        capabilities = self.entry.capabilities(info.capabilities, template)
        return replace(info, capabilities=capabilities, chat_template=template)

    async def prepare(self) -> ModelInfo:
        return self._info if self.loaded and self._info else await self._preparing.result()

    async def load(self) -> Engine:
        return self._engine if self._engine and self.loaded else await self._loading.result()

    @contextlib.asynccontextmanager
    async def lease(self, keep_alive: float | None = None) -> AsyncIterator[Engine]:
        self._leases += 1
        self._keep_alive = math.inf if keep_alive is None else keep_alive
        self._cancel_expiry()
        try:
            yield await self.load()
        finally:
            self._leases -= 1
            self._plan_expiry()

    async def expire(self) -> None:
        self._keep_alive = 0
        if self._may_unload:
            await self._unloading.result()

    def retire(self) -> None:
        self._retired = True
        self._plan_expiry()

    async def close(self) -> None:
        self._closed = True
        self._cancel_expiry()
        await self._loading.cancel()
        await self._preparing.cancel()
        await self._unloading.result()
        await self._close_engine()

    @property
    def _may_unload(self) -> bool:
        return not (self._leases or self._loading.running or self.entry.config.preload)

    async def _prepare(self) -> ModelInfo:
        self._require_open()
        info = await self.describe()
        if not info.prepared:
            await self.entry.host.prepare(lambda step: self._report(self.entry.name, step))
            if not (info := await self.describe()).prepared:
                raise EngineFailure(f"{self.entry.name} is still not ready after preparing it.")
        return info

    async def _load(self) -> Engine:
        await self._unloading.result()  # one copy at a time: the old one's memory is needed
        await self._close_engine()
        info, began = await self.prepare(), time.perf_counter()
        self._require_open()
        try:
            self._engine = await self.entry.host.load()
        except EngineFailure as error:
            if self.entry.advice:
                raise EngineFailure(f"{error.message.rstrip('.')}. {self.entry.advice}") from None
            raise
        self._info, self.fingerprint = info, _fingerprint(self.entry, info)
        _log.info("Loaded %s in %.1f s.", self.entry.name, time.perf_counter() - began)
        asyncio.get_running_loop().call_soon(self._plan_expiry)  # its requests may all have left
        return self._engine

    async def _unload(self) -> None:
        if self._may_unload:
            await self._close_engine()

    async def _close_engine(self) -> None:
        engine, self._engine = self._engine, None
        if engine is not None:
            try:
                await engine.close()
            except Exception:
                _log.exception("Closing %s failed", self.entry.name)
            _log.info("Unloaded %s.", self.entry.name)

    def _plan_expiry(self) -> None:
        self._cancel_expiry()
        self._idle_since = time.time()
        delay = 0 if self._retired else self._keep_alive
        if self._may_unload and delay < math.inf and not self._closed:
            self._expiry = asyncio.get_running_loop().call_later(delay, self._unloading.start)

    def _cancel_expiry(self) -> None:
        if self._expiry:
            self._expiry.cancel()

    def _require_open(self) -> None:
        if self._closed:
            raise Busy("Shunter is shutting down.")


def _fingerprint(entry: Entry, info: ModelInfo) -> str:
    spec = entry.host.spec
    files = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in info.files]
    facts = (version(), entry.engine, spec.model, spec.options, entry.config.defaults)
    prompts = (entry.host.style, entry.shaping, spec.adapters)
    text = repr((facts, prompts, info.context, info.runtime, info.digest, files))
    return "fp_" + hashlib.sha256(text.encode()).hexdigest()[:10]
