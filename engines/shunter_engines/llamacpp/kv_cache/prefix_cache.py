"""Tracks what each slot of the KV cache holds, and finds a new prompt's longest cached prefix."""

import bisect
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from shunter_engines.llamacpp.kv_cache.cells import boundary_before, positions_in
from shunter_engines.llamacpp.kv_cache.radix_tree import RadixTree

_EVICTION_STEP = 256
_MIN_CHECKPOINT_GAP = 16
# Templates render the start of a reply differently once it is history (`<think>`, say),
# so the next turn tends to diverge from this prompt a few tokens before its end.
_CHECKPOINT_MARGIN = 8


class KVMemory(Protocol):
    """The model's memory: its KV cache, and any recurrent state. `binding.Context` is one."""

    def trim(self, slot: int, position: int) -> bool: ...
    def share(self, source: int, target: int) -> None: ...
    def save(self, slot: int) -> object: ...
    def restore(self, slot: int, state: object) -> bool: ...
    def copy_out(self, slot: int, start: int, end: int, state: object) -> bytearray | None: ...
    def copy_in(self, slot: int, data: bytearray) -> bool: ...


class CacheScope(NamedTuple):
    """The adapter and cache salt of a request. Prefixes are shared only within one scope."""

    adapter: str | None = None
    salt: str | None = None


@dataclass(eq=False)
class Slot:
    """One of llama.cpp's sequence ids, with the tokens that the KV cache holds for it."""

    id: int
    tokens: list[int] = field(default_factory=list)
    position: int = 0
    """The next token's position. It lags behind the count of cells after an M-RoPE image."""
    scope: CacheScope = field(default_factory=CacheScope)
    busy: bool = False
    last_used: int = 0
    prompt_length: int = 0
    checkpoints: dict[int, object] = field(default_factory=dict)
    """Saved states, by the length at which each was saved."""
    planned_checkpoints: list[int] = field(default_factory=list)
    """The lengths at which checkpoints are still to be saved, in order."""
    stable_length: int | None = None
    """How much of the prompt the user's next turn will repeat, if that is known."""


class PrefixMatch(NamedTuple):
    """The best slot for a prompt to start from."""

    slot: Slot
    reusable: int
    """How many of the slot's tokens need no prefill."""
    common: int
    """The longest prefix in any slot, whether or not the memory can be truncated to it."""


class PrefixCache:
    """Hands out slots, shares common prefixes among them, and evicts the least recently used.

    A slot keeps its tokens when its request ends. A `trimmable` memory can be truncated anywhere.
    Any other (recurrent, or with a sliding window) continues only from its end or from a
    checkpoint.
    """

    def __init__(self, memory: KVMemory, *, slots: int, cells: int, trimmable: bool) -> None:
        self.slots = [Slot(index) for index in range(slots)]
        self.cells = cells
        self.trimmable = trimmable
        self.memory = memory
        self._tree = RadixTree(slots)
        self._clock = itertools.count(1)

    @property
    def used(self) -> int:
        return self._tree.cells

    @property
    def pinned(self) -> int:
        """The number of cells that running requests hold, and that cannot be evicted."""
        return self._tree.cells_of(self._busy())

    def match(self, tokens: list[int], scope: CacheScope) -> PrefixMatch:
        """Find the best slot to start from. The last token is left over, to give logits."""
        in_scope = {slot.id for slot in self.slots if slot.scope == scope}
        lengths = self._tree.common_lengths(tokens[:-1], in_scope)
        reusable = {slot: self._reusable(slot, lengths.get(slot.id, 0)) for slot in self.slots}
        best = max(self.slots, key=lambda s: (reusable[s], not s.busy, -len(s.tokens)))
        return PrefixMatch(best, reusable[best], max(lengths.values(), default=0))

    def nearest(self, tokens: list[int], scope: CacheScope) -> list[int]:
        """Return the cached tokens with the longest common prefix. The latest wins a tie."""
        in_scope = [slot for slot in self.slots if slot.scope == scope and slot.tokens]
        lengths = self._tree.common_lengths(tokens, {slot.id for slot in in_scope})
        best = max(in_scope, key=lambda s: (lengths[s.id], s.busy, s.last_used), default=None)
        return best.tokens.copy() if best else []

    def cells_pinned_with(self, match: PrefixMatch) -> int:
        """Count the cells that would be pinned once `match` were claimed."""
        overlap = self._tree.shared_length(match.slot.id, self._busy())
        return self.pinned + max(0, match.reusable - overlap)

    def claim(
        self,
        match: PrefixMatch,
        prompt: Sequence[int],
        scope: CacheScope,
        stable_length: int | None = None,
    ) -> Slot:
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
        self.truncate(slot, length, slot.checkpoints.get(length))
        slot.busy, slot.prompt_length, slot.scope = True, prompt_length, scope
        if not self.trimmable:
            near_end = boundary_before(prompt, max(0, prompt_length - _CHECKPOINT_MARGIN))
            lengths = {match.common, near_end}
            slot.stable_length = stable_length
            if stable_length is not None and stable_length < near_end:
                lengths.add(boundary_before(prompt, stable_length))
            slot.planned_checkpoints = sorted(
                n for n in lengths if n >= len(slot.tokens) + _MIN_CHECKPOINT_GAP
            )
        return slot

    def plan_checkpoint(self, slot: Slot, length: int) -> int:
        """Make sure that a prefilling slot can later share about its first `length` tokens.

        Returns the exact length.
        """
        if self.trimmable:
            return length
        planned = max(
            (n for n in slot.planned_checkpoints if n <= length),
            default=len(slot.tokens),
        )
        if length - planned < _MIN_CHECKPOINT_GAP:
            return planned
        bisect.insort(slot.planned_checkpoints, length)
        return length

    def extend(self, slot: Slot, tokens: list[int]) -> None:
        """Record tokens that have been put into `slot`."""
        slot.tokens += tokens
        slot.position += positions_in(tokens)
        self._tree.extend(slot.id, tokens)
        if slot.planned_checkpoints and slot.planned_checkpoints[0] <= len(slot.tokens):
            slot.planned_checkpoints = [n for n in slot.planned_checkpoints if n > len(slot.tokens)]
            # States are large, so three stay: the most shared, the last that the next turn can
            # use, and this.
            saved = sorted(slot.checkpoints.items())
            stable = [each for each in saved if each[0] <= (slot.stable_length or len(slot.tokens))]
            slot.checkpoints = dict(saved[:1] + (stable[1:] or saved)[-1:])
            slot.checkpoints[len(slot.tokens)] = self.memory.save(slot.id)

    def truncate(self, slot: Slot, length: int, state: object = None) -> None:
        """Cut a slot to `length`, with any `state` saved there. If that fails, it is emptied."""
        if state is not None and not self.memory.restore(slot.id, state):
            length = 0
        if length < len(slot.tokens):
            slot.position -= positions_in(slot.tokens[length:])
        if not self.memory.trim(slot.id, slot.position):
            length = slot.position = 0
            self.memory.trim(slot.id, 0)  # removing everything cannot fail
        if length < len(slot.tokens):
            del slot.tokens[length:]
            slot.checkpoints = {at: state for at, state in slot.checkpoints.items() if at <= length}
            self._tree.cut(slot.id, length)

    def release(self, slot: Slot) -> None:
        slot.busy, slot.last_used = False, next(self._clock)

    def make_room_for(self, cells: int) -> bool:
        """Evict until this many cells are free. False if busy slots leave too few."""
        while self.used + cells > self.cells:
            if not self.evict():
                return False
        return True

    def evict(self) -> bool:
        """Shorten the least recently used idle slot. Returns false if all idle slots are empty."""
        idle = [slot for slot in self.slots if slot.tokens and not slot.busy]
        if idle:
            slot = min(idle, key=lambda s: s.last_used)
            length = len(slot.tokens) - _EVICTION_STEP
            others = {other.id for other in self.slots if other is not slot}
            if not self.trimmable or length <= self._tree.shared_length(slot.id, others):
                length = 0
            self.truncate(slot, boundary_before(slot.tokens, length))
        return bool(idle)

    def clear(self, *slots: Slot) -> None:
        """Empty these slots, or all."""
        for slot in slots or self.slots:
            self.truncate(slot, 0)

    def _busy(self) -> set[int]:
        return {slot.id for slot in self.slots if slot.busy}

    def _reusable(self, slot: Slot, common: int) -> int:
        if self.trimmable or (common == len(slot.tokens) and not slot.busy):
            return common
        return max((length for length in slot.checkpoints if length <= common), default=0)

    def _copy(self, source: Slot, target: Slot, length: int) -> None:
        """Share a prefix. The memory copies all of `source`, so truncate `target` afterwards."""
        self.clear(target)
        if length:
            self.memory.share(source.id, target.id)  # some memories abort on a partial copy
            self._tree.share(source.id, target.id, length)
            target.tokens = source.tokens[:length]
            target.position = positions_in(target.tokens)
            target.checkpoints = {at: s for at, s in source.checkpoints.items() if at <= length}
