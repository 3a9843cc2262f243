"""Chooses which waiting request starts next."""

import itertools
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Generic

from shunter_engines.llamacpp.kv_cache.cells import common_prefix_length
from shunter_engines.llamacpp.kv_cache.prefix_cache import (
    PrefixCache,
    PrefixMatch,
    Slot,
)
from shunter_engines.llamacpp.scheduling.sequence import S

_MAX_CANDIDATES = 16  # of the oldest requests
_MIN_SHARED_TOKENS = 8  # for which a request waits rather than prefill them itself
_RANK_STEP = 32  # cached tokens that raise a request's rank by one
MAX_OVERTAKES = 8
"""How many later requests may start before one."""


class WaitingQueue(Generic[S]):
    """Orders requests by priority, by how much of their prompt is cached, and then by arrival.

    A request also waits while a running one, its leader, prefills a prefix that the two share.
    """

    def __init__(self, cache: PrefixCache) -> None:
        self._cache = cache
        self._order: deque[S] = deque()
        self._overtaken: dict[S, int] = {}
        self._leaders: dict[S, tuple[S, int]] = {}  # with the length to wait for

    def __iter__(self) -> Iterator[S]:
        return iter(self._order)

    def __len__(self) -> int:
        return len(self._order)

    @property
    def highest_priority(self) -> int:
        return max((sequence.priority for sequence in self._order), default=0)

    def add(self, sequence: S) -> None:
        self._order.append(sequence)
        self._overtaken[sequence] = 0

    def put_back(self, sequence: S) -> None:
        """Return a preempted sequence to the front, where nothing may overtake it."""
        self._order.appendleft(sequence)
        self._overtaken[sequence] = MAX_OVERTAKES

    def remove(self, sequence: S) -> None:
        self._order.remove(sequence)
        del self._overtaken[sequence]
        self._leaders.pop(sequence, None)

    def start(self, sequence: S) -> None:
        for older in itertools.takewhile(lambda other: other is not sequence, self._order):
            self._overtaken[older] += older.priority == sequence.priority
        self.remove(sequence)

    def choose(self, running: Mapping[S, Slot]) -> tuple[S, PrefixMatch] | None:
        ready, priority = [], self.highest_priority
        running = {s: slot for s, slot in running.items() if s.priority >= priority}
        first = (sequence for sequence in self._order if sequence.priority == priority)
        unblocked = (s for s in first if not self._awaits_leader(s, running))
        for sequence in itertools.islice(unblocked, _MAX_CANDIDATES):
            tokens = [] if sequence.prompt_logprobs else sequence.tokens
            match = self._cache.match(tokens, sequence.scope)
            if not sequence.prompt_logprobs and self._find_leader(sequence, match, running):
                continue
            if self._overtaken[sequence] >= MAX_OVERTAKES:
                return sequence, match
            ready.append((sequence, match))
        return max(ready, key=lambda each: each[1].reusable // _RANK_STEP, default=None)

    def _awaits_leader(self, sequence: S, running: Mapping[S, Slot]) -> bool:
        leader, length = self._leaders.get(sequence, (None, 0))
        return leader is not None and leader in running and len(running[leader].tokens) < length

    def _find_leader(self, sequence: S, match: PrefixMatch, running: Mapping[S, Slot]) -> bool:
        """Look for a running sequence that is worth waiting for, and remember it."""
        enough = match.reusable + _MIN_SHARED_TOKENS
        for leader, slot in running.items():
            if leader.scope == sequence.scope and len(slot.tokens) < slot.prompt_length - 1:
                common = common_prefix_length(leader.tokens, sequence.tokens)
                common = min(common, slot.prompt_length - 1, len(sequence.tokens) - 1)
                if common >= max(enough, len(slot.tokens) + 1):
                    length = self._cache.plan_checkpoint(slot, common)
                    if length >= max(enough, len(slot.tokens) + 1):
                        self._leaders[sequence] = leader, length
                        return True
        return False
