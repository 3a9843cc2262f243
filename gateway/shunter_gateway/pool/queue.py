"""Limits how many replies a model generates at once, and makes the rest wait in a fair queue."""

import asyncio
import contextlib
import sys
from collections.abc import AsyncIterator, Callable, Collection, Iterator
from dataclasses import dataclass, field

from shunter import Busy
from shunter_gateway.config import Caller
from shunter_gateway.pool.fair_queue import FairQueue

QUICK_SLOTS = 8
QUICK_SLOTS_PER_KEY = 4
MAX_WAITING_QUICK = 512
_RETRY_SECONDS = 5


@dataclass(eq=False)
class _Claim:
    """Asks for one slot, and then holds it."""

    caller: Caller
    quick: bool = False
    continues: "Admission | None" = None
    """The request that has begun, if the slot is for a further reply of it."""
    replica: object = None
    granted: asyncio.Future[bool] = field(default_factory=asyncio.Future)


class RequestQueue:
    """Hands out a model's slots. `quick` work, such as counting tokens, has slots of its own."""

    def __init__(
        self,
        name: str,
        capacity: Callable[[], int],
        is_draining: Callable[[], bool] = bool,
        per_replica: Callable[[], int] = lambda: sys.maxsize,
    ) -> None:
        """`capacity` says how many replies may run now, `is_draining` if an eviction waits."""
        self.waiting = FairQueue[_Claim]()
        self.paused = False
        self.engine_can_pause = False
        """Whether a reply may start beside a full load of lower ones, which the engine pauses."""
        self._waiting_quick = FairQueue[_Claim]()
        self._held: set[_Claim] = set()
        self._held_quick: set[_Claim] = set()
        self._admissions: set[Admission] = set()
        self._name = name
        self._capacity = capacity
        self._is_draining = is_draining
        self._per_replica = per_replica
        self._ended = asyncio.Event()

    @property
    def running(self) -> int:
        return len(self._held)

    def running_on(self, replica: object, priority: int) -> int:
        """Count the replica's replies that would not be paused for one of this priority."""
        return sum(claim.replica is replica for claim in self._rivals(priority))

    @contextlib.asynccontextmanager
    async def slot(
        self, caller: Caller, max_waiting: int, *, quick: bool = False
    ) -> AsyncIterator["Admission"]:
        """Wait for a request's first slot, and count the request as running for the block."""
        claim = _Claim(caller, quick=quick)
        self._admissions.add(admission := Admission(self, claim))
        try:
            await self._acquire(claim, MAX_WAITING_QUICK if quick else max_waiting)
            yield admission
        finally:
            self._admissions.remove(admission)
            self._release(claim)
            self._ended.set()

    @contextlib.asynccontextmanager
    async def drained(self) -> AsyncIterator[None]:
        """Wait for the running requests to end, and hold new ones back until the block ends."""
        self.paused = True
        try:
            while any(admission.has_begun for admission in self._admissions):
                self._ended.clear()
                await self._ended.wait()
            yield
        finally:
            self.paused = False
            self.fill_slots()

    def fill_slots(self) -> None:
        """Give any free slots to waiting requests. Call it when the capacity may have grown."""
        while self.waiting and (
            self._has_room(self.waiting.highest_priority) or self._is_draining()
        ):
            if not self._grant(self.waiting.pop(self._may_start)):
                break
        while self._waiting_quick and self._grant(self._waiting_quick.pop(self._may_start)):
            pass

    def _rivals(self, priority: int) -> Collection[_Claim]:
        if not self.engine_can_pause:
            return self._held
        return [claim for claim in self._held if claim.caller.priority >= priority]

    def _has_room(self, priority: int, replica: object = None) -> bool:
        if replica and self.running_on(replica, priority) >= self._per_replica():
            return False
        return len(self._rivals(priority)) < self._capacity()

    def _may_start(self, claim: _Claim) -> bool:
        if self.paused and not claim.continues:
            return False
        if claim.quick:
            own = sum(each.caller.name == claim.caller.name for each in self._held_quick)
            return len(self._held_quick) < QUICK_SLOTS and own < QUICK_SLOTS_PER_KEY
        if claim.continues and claim.continues.is_full:
            return False
        if self._has_room(claim.caller.priority, claim.replica):
            return True
        # The requests that hold the slots may wait for an eviction, which waits for this request.
        is_stuck = self._is_draining() and not any(each.continues for each in self._held)
        return is_stuck and bool(claim.continues)

    def _grant(self, claim: _Claim | None) -> bool:
        if claim and not claim.granted.done():
            (self._held_quick if claim.quick else self._held).add(claim)
            claim.granted.set_result(True)
        return bool(claim)

    def _try_acquire(self, claim: _Claim) -> bool:
        self.fill_slots()
        return self._may_start(claim) and self._grant(claim)

    async def _acquire(self, claim: _Claim, max_waiting: int | None) -> None:
        """Wait for a slot. However that ends, the caller must release the claim."""
        if self._try_acquire(claim):
            return
        waiting = self._waiting_quick if claim.quick else self.waiting
        dropped = waiting.add(claim, claim.caller, max_waiting)
        if dropped and not dropped.granted.done():
            dropped.granted.set_result(False)
        try:
            if await claim.granted:
                return
        except asyncio.CancelledError:
            waiting.remove(claim)
            raise
        running = len(self._held_quick if claim.quick else self._held)
        raise Busy(
            f"The queue of {self._name!r} is full: {running} request(s) are running and "
            f"{len(waiting)} are waiting. Try again shortly.",
            retry_after=_RETRY_SECONDS,
        )

    def _release(self, claim: _Claim) -> None:
        self._held.discard(claim)
        self._held_quick.discard(claim)
        self.fill_slots()


class Admission:
    """Gets slots for the replies of a request that has left the queue, and so holds one already."""

    def __init__(self, queue: RequestQueue, first: _Claim) -> None:
        self.most_at_once = 1
        """How many of its replies may run at once."""
        self._queue = queue
        self._first = first
        self._is_first_used = False
        self._in_queue = asyncio.Lock()  # a request takes one place, however many replies it has

    @property
    def has_begun(self) -> bool:
        granted = self._first.granted
        return granted.done() and not granted.cancelled() and granted.result()

    @property
    def is_full(self) -> bool:
        own = (each is self._first or each.continues is self for each in self._queue._held)
        return sum(own) >= self.most_at_once

    @property
    def is_waiting(self) -> bool:
        """Whether one of its replies is in the queue."""
        return self._in_queue.locked()

    def assign(self, replica: object) -> None:
        """Count all of the request's replies against this replica's slots."""
        self._first.replica = replica

    @contextlib.asynccontextmanager
    async def reply_slot(self) -> AsyncIterator[None]:
        """Hold a slot for one reply. Each after the first waits its turn, and is never refused."""
        is_further, self._is_first_used = self._is_first_used, True
        claim = self._further_claim() if is_further else self._first
        try:
            if is_further:
                async with self._in_queue:
                    await self._queue._acquire(claim, None)
                    await asyncio.sleep(0)  # so that the replies do not all start in one turn
            yield
        finally:
            self._queue._release(claim)

    @contextlib.contextmanager
    def free_slots(self, most: int) -> Iterator[int]:
        """Hold up to `most` further slots that nobody waits for, and yield their number."""
        claims: list[_Claim] = []
        while len(claims) < most and self._queue._try_acquire(claim := self._further_claim()):
            claims.append(claim)
        try:
            yield len(claims)
        finally:
            for claim in claims:
                self._queue._release(claim)

    def _further_claim(self) -> _Claim:
        return _Claim(self._first.caller, continues=self, replica=self._first.replica)
