"""What each slot of the KV pool holds, and how a new request gets the longest cached prefix."""

import itertools
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from shunter_engines.llamacpp.cells import boundary_before, positions_in

_EVICTION_STEP = 256
_WORTH_A_CHECKPOINT = 16
# Templates render the start of a reply differently once it is history (`<think>`, say),
# so the next turn tends to part from this prompt a few tokens before its end.
_CHECKPOINT_MARGIN = 8


class Memory(Protocol):
    """The model's memory: the KV cache, and any state beside it."""

    def trim(self, slot: int, position: int) -> bool: ...
    def share(self, source: int, target: int) -> None: ...
    def save(self, slot: int) -> object: ...
    def restore(self, slot: int, state: object) -> bool: ...


@dataclass(eq=False)
class Slot:
    id: int
    tokens: list[int] = field(default_factory=list)
    position: int = 0
    """Of the next token. It lags behind the count of cells after an M-RoPE image."""
    adapter: str | None = None
    busy: bool = False
    last_used: int = 0
    prompt_length: int = 0
    checkpoints: dict[int, object] = field(default_factory=dict)
    """Saved states, by the length at which each was saved."""
    pauses: list[int] = field(default_factory=list)
    """The lengths at which checkpoints are still to be saved, in order."""


class Match(NamedTuple):
    slot: Slot
    reusable: int
    common: int
    """The longest prefix in any slot, whether or not the memory can go back to it."""


class PrefixCache:
    """Slots share the cells of a common prefix, and keep their tokens when their request ends.

    A `trimmable` memory can be cut anywhere. Any other goes on only from its end or from a
    checkpoint.
    """

    def __init__(self, memory: Memory, *, slots: int, cells: int, trimmable: bool) -> None:
        self.slots = [Slot(index) for index in range(slots)]
        self.cells = cells
        self.used = 0
        self._memory = memory
        self._trimmable = trimmable
        self._clock = itertools.count(1)
        # For each pair of slots, how many leading cells they hold together.
        self._shared = [[0] * slots for _ in range(slots)]

    def match(self, tokens: Sequence[int], adapter: str | None) -> Match:
        """Find the best slot to start from. The last token is left over, to give logits."""
        wanted = tokens[:-1]
        commons = {
            slot: _common_length(slot.tokens, wanted) if slot.adapter == adapter else 0
            for slot in self.slots
        }
        reusable = {slot: self._reusable(slot, common) for slot, common in commons.items()}
        best = max(self.slots, key=lambda s: (reusable[s], not s.busy, -len(s.tokens)))
        return Match(best, reusable[best], max(commons.values()))

    def cells_pinned_with(self, match: Match) -> int:
        """The cells that could not be evicted once `match` were claimed."""
        busy = [slot for slot in self.slots if slot.busy]
        overlap = max((self._overlap(match.slot, slot) for slot in busy), default=0)
        return self._count_cells(busy) + max(0, match.reusable - overlap)

    def claim(self, match: Match, prompt: Sequence[int], adapter: str | None) -> Slot:
        """Take an idle slot, and fill it with the matched prefix."""
        source, length, prompt_length = match.slot, match.reusable, len(prompt)
        idle = [slot for slot in self.slots if not slot.busy]
        # A repeated prompt takes over its earlier reply's cells, and so tends to round alike.
        repeated = match.common + 1 == prompt_length == source.prompt_length
        if source in idle and (length == len(source.tokens) or (repeated and length)):
            slot = source
        else:
            slot = min(idle, key=lambda s: (bool(s.tokens), s.last_used))
        if slot is not source:
            self._copy(source, slot, length)
        checkpoint = slot.checkpoints.get(length)
        if checkpoint is not None and not self._memory.restore(slot.id, checkpoint):
            length = 0
        self._cut(slot, length)
        slot.busy, slot.prompt_length, slot.adapter = True, prompt_length, adapter
        if not self._trimmable:
            near_end = boundary_before(prompt, max(0, prompt_length - _CHECKPOINT_MARGIN))
            marks = {match.common, near_end}
            slot.pauses = sorted(n for n in marks if n >= len(slot.tokens) + _WORTH_A_CHECKPOINT)
        return slot

    def extend(self, slot: Slot, tokens: list[int]) -> None:
        """Record tokens that have been decoded into `slot`."""
        slot.tokens += tokens
        slot.position += positions_in(tokens)
        self.used += len(tokens)
        if slot.pauses and slot.pauses[0] == len(slot.tokens):
            # States are large, so only two stay: the first, which is the most shared, and this.
            slot.checkpoints = dict(sorted(slot.checkpoints.items())[:1])
            slot.checkpoints[slot.pauses.pop(0)] = self._memory.save(slot.id)

    def release(self, slot: Slot) -> None:
        slot.busy, slot.last_used = False, next(self._clock)

    def evict(self) -> bool:
        """Shorten the idle slot that was used longest ago. False if all idle slots are empty."""
        idle = [slot for slot in self.slots if slot.tokens and not slot.busy]
        if idle:
            slot = min(idle, key=lambda s: s.last_used)
            length = max(0, len(slot.tokens) - _EVICTION_STEP) if self._trimmable else 0
            self._cut(slot, boundary_before(slot.tokens, length))
        return bool(idle)

    def clear(self, *slots: Slot) -> None:
        """Empty these slots, or all."""
        for slot in slots or self.slots:
            self._cut(slot, 0)

    def _reusable(self, slot: Slot, common: int) -> int:
        if self._trimmable or (common == len(slot.tokens) and not slot.busy):
            return common
        return max((length for length in slot.checkpoints if length <= common), default=0)

    def _copy(self, source: Slot, target: Slot, length: int) -> None:
        """The memory gets all of `source`, so `target` must be cut to `length` afterwards."""
        self._cut(target, 0)
        if length:
            self._memory.share(source.id, target.id)  # some memories abort on a partial copy
            target.tokens = source.tokens[:length]
            target.checkpoints = dict(source.checkpoints)
            for other in self.slots:
                self._set_shared(target, other, min(length, self._overlap(source, other)))

    def _cut(self, slot: Slot, length: int) -> None:
        slot.position = positions_in(slot.tokens[:length])
        if not self._memory.trim(slot.id, slot.position):
            length = slot.position = 0
            self._memory.trim(slot.id, 0)  # removing everything cannot fail
        del slot.tokens[length:]
        slot.checkpoints = {at: state for at, state in slot.checkpoints.items() if at <= length}
        for other in self.slots:
            self._set_shared(slot, other, min(length, self._shared[slot.id][other.id]))
        self.used = self._count_cells(slot for slot in self.slots if slot.tokens)

    def _overlap(self, one: Slot, other: Slot) -> int:
        return len(one.tokens) if one is other else self._shared[one.id][other.id]

    def _set_shared(self, one: Slot, other: Slot, length: int) -> None:
        self._shared[one.id][other.id] = self._shared[other.id][one.id] = length

    def _count_cells(self, slots: Iterable[Slot]) -> int:
        cells, counted = 0, list[int]()
        for slot in slots:
            cells += len(slot.tokens) - max((self._shared[slot.id][i] for i in counted), default=0)
            counted.append(slot.id)
        return cells


def _common_length(one: Sequence[int], other: Sequence[int]) -> int:
    differences = itertools.compress(itertools.count(), map(operator.ne, one, other))
    return next(differences, min(len(one), len(other)))
