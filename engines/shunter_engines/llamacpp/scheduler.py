"""Which tokens go into the next batch: admission, chunked prefill and preemption.

It knows lists of integers, and nothing of models, threads or time.
"""

from collections import deque
from dataclasses import KW_ONLY, dataclass
from typing import Generic, NamedTuple, TypeVar

from shunter_engines.llamacpp.cache import PrefixCache, Slot
from shunter_engines.llamacpp.cells import boundary_after, is_image
from shunter_engines.llamacpp.turns import Kind, Turns

# Cells kept free for each running request at admission, so that it is not preempted at once.
_HEADROOM = 16
SCORED_PER_STEP = 64
"""Prompt tokens that get logits in one step. Each row is as long as the vocabulary."""


@dataclass(eq=False)
class Sequence:
    tokens: list[int]
    """The prompt, then the reply so far. `cells` says how images lie in it."""
    _: KW_ONLY
    adapter: str | None = None
    scoring: bool = False
    """Whether logits are wanted for each token of the prompt, so that none may come cached."""


S = TypeVar("S", bound=Sequence)


class Run(NamedTuple):
    """Consecutive tokens of one sequence in a batch, or one piece of an image, which goes alone."""

    slot: int
    start: int
    """The first token's position."""
    tokens: list[int]
    outputs: int
    """How many of the last tokens need logits: all to score them, or the sequence's last."""


class Scheduler(Generic[S]):
    def __init__(self, cache: PrefixCache, *, batch: int, chunk: int) -> None:
        """A step holds up to `batch` tokens, or `chunk` while any reply is being written."""
        self._cache = cache
        self._batch = batch
        self._chunk = min(chunk, batch)
        self._waiting: deque[S] = deque()
        self._running: dict[S, Slot] = {}  # oldest first
        self._full = False
        self._turns = Turns()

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

    def forget(self, sequence: S) -> None:
        """Drop all that a running sequence has computed, after a decode that broke off."""
        self._cache.clear(self._running[sequence])

    def admit(self) -> list[tuple[S, int]]:
        """Start what fits, in order of arrival. Returns each with its count of cached tokens."""
        admitted = []
        while self._waiting and not self._full and len(self._running) < len(self._cache.slots):
            first = self._waiting[0]
            tokens = first.tokens
            match = self._cache.match([] if first.scoring else tokens, first.adapter)
            needed = self._cache.cells_pinned_with(match) + len(tokens) - match.reusable
            needed += sum(self._pending(sequence) + _HEADROOM for sequence in self._running)
            if self._running and needed > self._cache.cells:
                self._full = True
            else:
                slot = self._cache.claim(match, tokens, first.adapter)
                self._running[self._waiting.popleft()] = slot
                admitted.append((first, len(slot.tokens)))
        return admitted

    def plan(self) -> dict[S, Run]:
        """Choose the next batch, all of one adapter, and make room for it."""
        while True:
            counts = self._next_counts()
            if self._cache.used + sum(counts.values()) <= self._cache.cells:
                # In slot order: recurrent models run only neighbouring slots together.
                order = sorted(counts, key=lambda sequence: self._running[sequence].id)
                return {sequence: self._run(sequence, counts[sequence]) for sequence in order}
            self.make_room()

    def commit(self, plan: dict[S, Run]) -> None:
        """Record that the batch was decoded."""
        self._turns.count_step()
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

    def _next_counts(self) -> dict[S, int]:
        kinds: dict[Kind, list[S]] = {}
        for sequence, slot in self._running.items():
            kind = Kind(sequence.adapter, is_image(sequence.tokens[len(slot.tokens)]))
            kinds.setdefault(kind, []).append(sequence)
        kind = self._turns.choose(kinds)
        if not kind.image:
            return self._share_out(kinds[kind])
        oldest = kinds[kind][0]
        start = len(self._running[oldest].tokens)
        return {oldest: boundary_after(oldest.tokens, start) - start}

    def _share_out(self, sequences: list[S]) -> dict[S, int]:
        counts = {sequence: 1 for sequence in sequences if self._pending(sequence) == 1}
        wanted = {s: self._prefill_stretch(s) for s in sequences if s not in counts}
        for later in [sequence for sequence in wanted if sequence.scoring][1:]:
            del wanted[later]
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
        start = len(slot.tokens)
        stretch = slot.pauses[0] - start if slot.pauses else self._pending(sequence) - 1
        if sequence.scoring:
            return min(stretch, SCORED_PER_STEP)
        ahead = sequence.tokens[start : start + min(stretch, self._batch)]
        return next((index for index, cell in enumerate(ahead) if is_image(cell)), stretch)

    def _run(self, sequence: S, count: int) -> Run:
        slot = self._running[sequence]
        start, end = len(slot.tokens), len(slot.tokens) + count
        outputs = count if sequence.scoring else int(end == len(sequence.tokens))
        return Run(slot.id, slot.position, sequence.tokens[start:end], outputs)
