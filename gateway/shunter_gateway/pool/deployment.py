"""Defines `Deployment`: one model's replicas, and the queue in front of them."""

import asyncio
import contextlib
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from functools import partial

from msgspec.structs import replace

from shunter import ChatRequest, ModelInfo
from shunter_gateway.config import Caller, ModelConfig
from shunter_gateway.pool.affinity import PrefixAffinity, prefix_hashes
from shunter_gateway.pool.pool import Pool
from shunter_gateway.pool.queue import Admission, RequestQueue
from shunter_gateway.pool.replica import Replica
from shunter_gateway.workers.launcher import EngineLauncher

_DEFAULT_CONCURRENCY = 256
_MAX_IMBALANCE = 4  # replies that affinity may add, above twice those of the least busy replica


class DeploymentReplaced(Exception):
    """A reload has given the model another deployment, so its name must be looked up again."""


class Deployment:
    """Queues one model's requests, and balances them over its replicas."""

    def __init__(
        self,
        launchers: Sequence[EngineLauncher],
        config: ModelConfig,
        pool: Pool,
        error_hint: str | None = None,
        *,
        reuse: Sequence[Replica] = (),
    ) -> None:
        """Make one replica for each launcher, unless `reuse` has one with an equal launcher."""
        self.name = launchers[0].name
        self.config = config
        self.replicas: list[Replica] = []
        self.queue = RequestQueue(
            self.name, self._capacity, self._is_draining, lambda: self.concurrency
        )
        self.last_requested_name = self.name
        """Several model names may share a deployment, as adapters do."""
        self._pool = pool
        self._affinity = PrefixAffinity[Replica]()
        self._engine_concurrency: int | None = None
        self._replaced = False
        self._requests = 0  # running or waiting
        self._keep_alive: float | None = None
        self._unload_requested = False
        for number, launcher in enumerate(launchers, 1):
            existing = next((each for each in reuse if each.launcher == launcher), None)
            replica = existing or Replica(launcher, config, pool, error_hint)
            replica.label = f"{self.name}#{number}" if len(launchers) > 1 else self.name
            self.replicas.append(replica)

    @property
    def loaded_replicas(self) -> list[Replica]:
        return [replica for replica in self.replicas if replica.loaded]

    @property
    def last_loaded_info(self) -> ModelInfo | None:
        """The model's description from when it was last loaded, if it ever was."""
        return next((replica.info for replica in self.replicas if replica.info), None)

    @property
    def expires_at(self) -> float:
        """The Unix time by which it is unloaded, if no further request comes."""
        staying = [] if self._unload_requested else self.loaded_replicas
        return max((replica.expires_at for replica in staying), default=time.time())

    @property
    def unhealthy(self) -> bool:
        return all(replica.unhealthy_reason for replica in self.replicas)

    @property
    def concurrency(self) -> int:
        """How many replies each replica generates at once."""
        return self.config.concurrency or self._engine_concurrency or _DEFAULT_CONCURRENCY

    def is_blocked_by(self, admission: Admission) -> bool:
        """Whether another request, an eviction or a reload is waiting for this request to end."""
        others_wait = len(self.queue.waiting) > admission.is_waiting
        return self.queue.paused or others_wait or self._is_draining()

    async def describe(self) -> ModelInfo:
        return await self._info_from_any(Replica.describe)

    async def prepare(self) -> ModelInfo:
        if (self.queue.paused or self._replaced) and (info := self.last_loaded_info):
            return info  # its files may be gone, and the request is negotiated again after the swap
        info = await self._info_from_any(Replica.prepare)
        self._engine_concurrency = info.concurrency
        return info

    @contextlib.asynccontextmanager
    async def queue_slot(self, caller: Caller, *, quick: bool = False) -> AsyncIterator[Admission]:
        """Wait in the queue, and hold a slot until the block ends."""
        self._requests += 1
        try:
            async with self.queue.slot(caller, self.config.queue, quick=quick) as admission:
                if self._replaced:
                    raise DeploymentReplaced
                yield admission
        finally:
            self._requests -= 1
            self._unload_if_requested()

    def choose(
        self,
        request: ChatRequest | None,
        priority: int,
        tried: Collection[Replica] = (),
        *,
        record: bool = True,
    ) -> tuple[Replica, str | None]:
        """Pick a replica, and say why if there was a choice.

        It is the one that has served the request's prefix, unless that one is overloaded, and
        otherwise the least busy. Without `record`, the choice does not affect later ones.
        """
        if len(self.replicas) == 1:
            return self.replicas[0], None
        self._load_missing_replicas()
        untried = [replica for replica in self.replicas if replica not in tried] or self.replicas
        healthy = [replica for replica in untried if not replica.unhealthy_reason]
        choices = [replica for replica in untried if replica.ready] or healthy or untried
        replies = partial(self.queue.running_on, priority=priority)
        chosen = min(choices, key=lambda r: (replies(r), r.active_requests, r.last_chosen))
        max_replies = min(self.concurrency, 2 * replies(chosen) + _MAX_IMBALANCE)
        prefixes = prefix_hashes(request) if request else []
        cached_on, why = self._affinity.lookup(prefixes), "is the least busy"
        if cached_on and cached_on in choices and replies(cached_on) < max_replies:
            chosen, why = cached_on, "has seen this conversation"
        elif record:
            chosen.last_chosen = time.monotonic()
        if record:
            self._affinity.record(prefixes, chosen)
        return chosen, f"{chosen.label} {why}"

    def keep_preloaded(self) -> None:
        if self.config.preload and not self.queue.paused:
            for replica in self.replicas:
                replica.load_in_background()

    def check_health(self) -> None:
        """Start the health checks that are due, if requests could go anywhere else."""
        for replica in self.replicas:
            check = replica.health_check
            check.affects_routing = len(self.replicas) > 1 or bool(self.config.fallbacks)
            if check.affects_routing:
                check.start_if_due()
        self.queue.fill_slots()

    def reconfigure(self, config: ModelConfig) -> None:
        self.config = config
        for replica in self.replicas:
            replica.reconfigure(config)
        self.queue.fill_slots()

    def keep_alive_for(self, seconds: float | None) -> None:
        """Apply a request's `keep_alive`. It holds until another, or until the model unloads."""
        if seconds is not None or not any(each.loaded or each.busy for each in self.replicas):
            self._set_keep_alive(seconds)

    async def unload_when_idle(self) -> None:
        """Unload now or, whatever later requests ask, once none runs or waits.

        A preloaded model stays.
        """
        if not self.config.preload:
            self._unload_requested = True
            if self._unload_if_requested():
                await asyncio.gather(*(replica.unload_if_idle() for replica in self.replicas))

    def retire(self, successor: "Deployment | None" = None) -> None:
        """Take it out of service. Running requests finish, and waiting ones move to `successor`."""
        self._replaced = successor is not None
        if successor:
            successor._set_keep_alive(0 if self._unload_requested else self._keep_alive)
        for replica in self.replicas:
            if not successor or replica not in successor.replicas:
                replica.retire()
        self.queue.fill_slots()

    def _is_draining(self) -> bool:
        return any(replica.draining for replica in self.replicas)

    def _capacity(self) -> int:
        if self._replaced:  # every waiting request is let through, to get `DeploymentReplaced`
            return sys.maxsize
        return self.concurrency * max(1, sum(replica.ready for replica in self.replicas))

    def _set_keep_alive(self, seconds: float | None) -> None:
        self._keep_alive = seconds
        for replica in self.replicas:
            replica.keep_alive_for(seconds)

    def _unload_if_requested(self) -> bool:
        if is_due := self._unload_requested and not self._requests:
            self._unload_requested = False
            self._set_keep_alive(0)
        return is_due

    def _load_missing_replicas(self) -> None:
        """Load them in the background, so that no request waits while another replica is up."""
        needed = next((self._pool.reserved.get(each) for each in self.loaded_replicas), None)
        missing = [each for each in self.replicas if not (each.loaded or each.loading)]
        if missing and needed is not None and self._pool.has_room(needed):
            for replica in missing:
                replica.load_in_background()

    async def _info_from_any(self, ask: Callable[[Replica], Awaitable[ModelInfo]]) -> ModelInfo:
        """Use what the loaded replicas have in common, or else the first answer to `ask`."""
        for replica in self.replicas:
            replica.check_weights()
        if infos := [replica.info for replica in self.loaded_replicas if replica.info]:
            first = infos[0]  # servers of different versions may differ in what they can do
            shared = first.capabilities.intersection(*(info.capabilities for info in infos[1:]))
            return first if shared == first.capabilities else replace(first, capabilities=shared)
        *others, last = sorted(self.replicas, key=lambda replica: bool(replica.unhealthy_reason))
        for replica in others:
            with contextlib.suppress(Exception):
                return await ask(replica)
        return await ask(last)
