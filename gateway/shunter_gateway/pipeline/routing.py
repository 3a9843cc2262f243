"""Routes a request to an engine: the queue, a replica, and failover to the next one."""

import contextlib
import logging
import secrets
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from typing import TypeVar

from msgspec.structs import replace

from shunter import ChatRequest, ContextOverflow, InvalidRequest, ModelInfo, Sampling, ShunterError
from shunter_gateway.config import Config
from shunter_gateway.models.catalog import Catalog
from shunter_gateway.models.model import Model
from shunter_gateway.pipeline.cache_diagnostics import CacheCheck
from shunter_gateway.pipeline.negotiation.plan import Plan
from shunter_gateway.pipeline.report import Report
from shunter_gateway.pipeline.signatures import Scope, SignatureCache
from shunter_gateway.pool.deployment import DeploymentReplaced
from shunter_gateway.pool.queue import Admission
from shunter_gateway.pool.replica import Replica
from shunter_gateway.telemetry.trace import Trace
from shunter_gateway.workers.errors import as_shunter_error
from shunter_gateway.workers.handle import EngineHandle
from shunter_protocols.errors import Forbidden, is_client_error
from shunter_protocols.requests import ModelRequest

T = TypeVar("T")
_log = logging.getLogger("shunter.models")
_MAX_PRIORITY = 2**62  # so that it fits a worker's frames


class ModelRoute:
    """Tracks which model and replica serve one request, and which to try if they fail."""

    def __init__(
        self,
        name: str | None,
        model: Model,
        catalog: Catalog,
        config: Config,
        trace: Trace,
        report: Report,
        signatures: SignatureCache,
        *,
        use_fallbacks: bool,
    ) -> None:
        self.requested_name = name
        """As the client wrote it, if it named a model at all."""
        self.requested = model
        self.model = model
        """The model of the current attempt: the requested one, or a fallback."""
        self.replica_reason: str | None = None
        self.sampling = Sampling()
        """That of the current attempt, with the model's defaults."""
        self.is_flex = False
        self.reply_id = secrets.token_hex(12)
        self.cache_check: CacheCheck | None = None
        self.config = config
        self.trace = trace
        self.report = report
        self.signatures = signatures
        self._catalog = catalog
        self._fallbacks = list(model.entry.fallbacks) if use_fallbacks else []
        self._context_fallbacks = list(model.entry.context_fallbacks) if use_fallbacks else []
        self._truncation_postponed = False
        self._last_resorts: list[Model] = []  # unhealthy, so tried after all the others
        self._replica: Replica | None = None
        self._tried: set[Replica] = set()
        self._billed_before = (0, 0, 0)
        self._admission: Admission | None = None
        self._failure: ShunterError | None = None
        self._switch_to(model)

    @property
    def name(self) -> str:
        """The model's name in the response, whichever model serves it."""
        return self.requested_name or self.requested.entry.name

    @property
    def priority(self) -> int:
        """That of the key, or one less for `service_tier: flex`."""
        return max(-_MAX_PRIORITY, min(self.trace.caller.priority, _MAX_PRIORITY)) - self.is_flex

    @property
    def has_alternative(self) -> bool:
        return bool(self._fallbacks or self._last_resorts) or self._has_untried_replica

    @property
    def blocks_others(self) -> bool:
        """Whether it holds a slot that another request, model or reload is waiting for."""
        return self._admission is not None and self.model.deployment.is_blocked_by(self._admission)

    @property
    def admission(self) -> Admission:
        """The slots of the current lease, for a request with several replies."""
        assert self._admission
        return self._admission

    @property
    def signature_scope(self) -> Scope:
        return Scope(self.trace.caller.name, self.model.entry.name, self.trace.user)

    def may_see_cache(self, plan: Plan) -> bool:
        """A cached prompt may be another key's, unless each key has a cache of its own."""
        has_own_cache = self.config.separate_caches and "cache_salt" in plan.capabilities
        return self.trace.caller.see_all or has_own_cache

    async def skip_unhealthy(self) -> None:
        """Start with a fallback, if no replica of the requested model is healthy."""
        if self._fallbacks and self.model.deployment.unhealthy:
            self._last_resorts.append(self.model)
            self.trace.notes.append(f"{self.model.entry.name} is failing")
            await self._next_model()

    def postpone_truncation(self) -> bool:
        """Whether to send a long prompt whole, since a model with a larger context may take it."""
        self._truncation_postponed = bool(self._context_fallbacks)
        return self._truncation_postponed

    async def stream_with_failover(
        self,
        attempt: Callable[[], AsyncGenerator[T, None]],
        is_output: Callable[[T], bool] = lambda _: True,
    ) -> AsyncGenerator[T, None]:
        """Run `attempt`, and again on each alternative while it fails before any output."""
        started = False
        self._tried.clear()  # a request may make several calls, as when it compacts first
        self._billed_before = self.trace.billed_tokens
        while True:
            try:
                async with contextlib.aclosing(attempt()) as items:
                    async for item in items:
                        started = started or is_output(item)
                        yield item
                return
            except Exception as error:
                if started:
                    raise
                await self._fail_over(error)

    async def call_with_failover(self, attempt: Callable[[], Awaitable[T]]) -> T:
        async def as_stream() -> AsyncGenerator[T, None]:
            yield await attempt()

        [result] = [each async for each in self.stream_with_failover(as_stream)]
        return result

    def begin_attempt(self, request: ModelRequest) -> float | None:
        """Start the report anew, and return the `keep_alive` that is granted."""
        self.report.reset()
        # It affects everyone who uses the model, so not every key may set it.
        granted = self.trace.caller.manage and not self.model.entry.config.preload
        denied = () if granted or request.keep_alive is None else ("keep_alive",)
        self.report.ignore((*request.ignored, *denied))
        return request.keep_alive if granted else None

    async def prepare(self) -> ModelInfo:
        """Download or convert the model if need be, and describe it."""
        with self.trace.during("load"):
            return await self.model.prepare()

    @contextlib.asynccontextmanager
    async def lease(
        self,
        keep_alive: float | None = None,
        prompt: ChatRequest | None = None,
        *,
        quick: bool = False,
    ) -> AsyncIterator[EngineHandle]:
        """Wait in the queue, pick a replica, load it, and keep it loaded until the block ends.

        `prompt` draws the request to a replica that has its prefix cached. `quick` work, such as
        counting tokens, generates nothing, so it does not wait behind running replies.
        """
        trace, deployment, priority = self.trace, self.model.deployment, self.priority
        async with contextlib.AsyncExitStack() as held:
            with trace.during("queue"):
                slot = deployment.queue_slot(replace(trace.caller, priority=priority), quick=quick)
                admission = await held.enter_async_context(slot)
            replica, self.replica_reason = deployment.choose(
                prompt, priority, self._tried, record=not quick
            )
            self._replica = replica
            self._tried.add(replica)
            admission.assign(replica)
            trace.replica = replica.label if len(deployment.replicas) > 1 else None
            deployment.keep_alive_for(keep_alive)
            held.enter_context(replica.circuit_breaker(reset_on_success=not quick))
            with trace.during("load"):
                engine = await held.enter_async_context(replica.lease())
            self._admission = admission
            try:
                yield self.model.apply_overrides(engine, replica)
            finally:
                self._admission = None

    async def _fail_over(self, cause: Exception) -> None:
        """Switch to the next alternative, or raise the error that the client is to get."""
        if isinstance(cause, DeploymentReplaced):
            self._tried.clear()
            caller = replace(self.trace.caller, models=None)  # this may be a fallback
            self._switch_to(await self._catalog.find(self.model.entry.name, caller))
            return
        is_requested = self.model.entry.name == self.requested.entry.name
        if isinstance(cause, InvalidRequest | Forbidden):
            raise cause
        if isinstance(cause, ContextOverflow) and self._context_fallbacks:
            self._plan_for_overflow(keep_others=not is_requested)
        # A fallback may lack tools or context, which is no fault of a client that never named it.
        elif is_requested and (is_client_error(cause) or not self.has_alternative):
            raise cause
        self.trace.write_off_tokens(keep=self._billed_before)
        error, label = as_shunter_error(cause), self.trace.replica or self.model.entry.name
        if is_requested or not self._failure:
            self._failure = error
        if self._has_untried_replica and not is_client_error(error):
            self._replica = None
        elif not await self._next_model():
            self._switch_to(self.requested)
            raise self._failure
        self.trace.failovers += 1
        self.trace.notes.append(f"{label} gave {type(error).__name__}")

    def _plan_for_overflow(self, *, keep_others: bool) -> None:
        """Try the context fallbacks next. If none answers, this model may still truncate."""
        if not keep_others:
            self._fallbacks, self._last_resorts = [], []
        self._fallbacks[:0], self._context_fallbacks = self._context_fallbacks, []
        if self._truncation_postponed:
            self._last_resorts.append(self.model)

    @property
    def _has_untried_replica(self) -> bool:
        return not self._tried.issuperset(self.model.deployment.replicas) and bool(self._replica)

    async def _next_model(self) -> bool:
        while self._fallbacks:
            name = self._fallbacks.pop(0)
            try:
                model = await self._catalog.find(name)  # whoever may use a model may use these
            except ShunterError as error:
                _log.warning(
                    "A fallback of %s is passed over. %s", self.requested.entry.name, error
                )
                continue
            if self.trace.caller.local_only and not model.entry.is_local:
                self.trace.notes.append(f"{name} is not local")
                continue
            if not model.deployment.unhealthy:
                self._switch_to(model)
                return True
            self._last_resorts.append(model)
        if not self._last_resorts:
            return False
        self._switch_to(self._last_resorts.pop(0))
        return True

    def _switch_to(self, model: Model) -> None:
        self.model, self._replica = model, None
        trace = self.trace
        trace.model, trace.engine, trace.replica = model.entry.name, model.entry.engine, None
        trace.price = model.entry.config.price
        trace.is_paid = bool(trace.price) and not model.entry.is_local
