"""Which tokens go into the next batch: admission, chunked prefill and preemption.

It knows lists of integers, and nothing of models, threads or time.
"""

from collections import deque
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from shunter_engines.llamacpp.cache import PrefixCache, Slot

# Cells kept free for each running request at admission, so that it is not preempted at once.
_HEADROOM = 16


@dataclass(eq=False)
class Sequence:
    tokens: list[int]
    """The prompt, then the reply so far."""


S = TypeVar("S", bound=Sequence)


class Run(NamedTuple):
    """Consecutive tokens of one sequence in a batch."""

    slot: int
    start: int
    tokens: list[int]
    samples: bool
    """Whether it reaches the sequence's end, so that the next token is to be sampled."""


class Scheduler(Generic[S]):
    def __init__(self, cache: PrefixCache, *, batch: int, chunk: int) -> None:
        """A step holds up to `batch` tokens, or `chunk` while any reply is being written."""
        self._cache = cache
        self._batch = batch
        self._chunk = min(chunk, batch)
        self._waiting: deque[S] = deque()
        self._running: dict[S, Slot] = {}  # oldest first
        self._full = False

    @property
    def sequences(self) -> list[S]:
        return [*self._running, *self._waiting]

    def add(self, sequence: S) -> None:
        self._waiting.append(sequence)

    def remove(self, sequence: S) -> None:
        """End or cancel a sequence. What it computed stays cached."""
        if sequence in self._running:
            self._cache.release(self._running.pop(sequence))
        else:
            self._waiting.remove(sequence)
        self._full = False

    def admit(self) -> list[tuple[S, int]]:
        """Start what fits, in order of arrival. Returns each with its count of cached tokens."""
        admitted = []
        while self._waiting and not self._full and len(self._running) < len(self._cache.slots):
            tokens = self._waiting[0].tokens
            match = self._cache.match(tokens)
            needed = self._cache.cells_pinned_with(match) + len(tokens) - match.reusable
            needed += sum(self._pending(sequence) + _HEADROOM for sequence in self._running)
            if self._running and needed > self._cache.cells:
                self._full = True
            else:
                sequence = self._waiting.popleft()
                self._running[sequence] = slot = self._cache.claim(match, len(tokens))
                admitted.append((sequence, len(slot.tokens)))
        return admitted

    def plan(self) -> dict[S, Run]:
        """Choose the next batch, and make room for it."""
        while True:
            counts = self._share_out()
            if self._cache.used + sum(counts.values()) <= self._cache.cells:
                # In slot order: recurrent models run only neighbouring slots together.
                order = sorted(counts, key=lambda sequence: self._running[sequence].id)
                return {sequence: self._run(sequence, counts[sequence]) for sequence in order}
            self.make_room()

    def commit(self, plan: dict[S, Run]) -> None:
        """Record that the batch was decoded."""
        for sequence, run in plan.items():
            self._cache.extend(self._running[sequence], run.tokens)

    def make_room(self) -> None:
        """Evict cached tokens or, failing that, send the youngest sequence back to wait."""
        if self._cache.evict():
            return
        if len(self._running) < 2:
            raise MemoryError("the KV pool cannot hold this request")
        sequence, slot = self._running.popitem()
        self._cache.release(slot)
        self._waiting.appendleft(sequence)
        self._full = True

    def _share_out(self) -> dict[S, int]:
        counts = {sequence: 1 for sequence in self._running if self._pending(sequence) == 1}
        wanted = {s: self._prefill_stretch(s) for s in self._running if s not in counts}
        budget = max(self._chunk - len(counts), 1) if counts else self._batch
        # Short prompts go first, so that they need not wait for a long one. The oldest is sure
        # of half the budget, so that it cannot starve.
        oldest = next(iter(wanted), None)
        reserved = min(wanted[oldest], (budget + 1) // 2) if oldest else 0
        budget -= reserved
        for sequence in sorted(wanted, key=wanted.__getitem__):
            own = reserved if sequence is oldest else 0
            if count := min(wanted[sequence], budget + own):
                counts[sequence] = count
                budget -= count - own
        return counts

    def _pending(self, sequence: S) -> int:
        return len(sequence.tokens) - len(self._running[sequence].tokens)

    def _prefill_stretch(self, sequence: S) -> int:
        """A prompt's last token gets a step of its own, as it does when the rest is cached.

        Large batches round differently, so otherwise a repeated request could get another reply.
        """
        slot = self._running[sequence]
        return slot.pauses[0] - len(slot.tokens) if slot.pauses else self._pending(sequence) - 1

    def _run(self, sequence: S, count: int) -> Run:
        slot = self._running[sequence]
        start, end = len(slot.tokens), len(slot.tokens) + count
        return Run(slot.id, start, sequence.tokens[start:end], end == len(sequence.tokens))
