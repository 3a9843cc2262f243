"""Chooses the tokens of the next batch: admission, chunked prefill, priorities and preemption."""

import math
from collections.abc import Mapping
from typing import Generic, NamedTuple

from shunter_engines.llamacpp.kv_cache.cells import boundary_after, common_prefix_length, is_image
from shunter_engines.llamacpp.kv_cache.prefix_cache import PrefixCache, PrefixMatch, Slot
from shunter_engines.llamacpp.kv_cache.swap import Swapped, swap_in, swap_out
from shunter_engines.llamacpp.scheduling.priorities import LowerShare
from shunter_engines.llamacpp.scheduling.round_robin import BatchKind, RoundRobin
from shunter_engines.llamacpp.scheduling.sequence import S
from shunter_engines.llamacpp.scheduling.waiting_queue import WaitingQueue

# Cells kept free for each running request at admission, so that it is not preempted at once.
_HEADROOM = 16
MAX_EXTRA_OUTPUTS = 64
"""Rows of logits in a step for drafts and prompt logprobs. Each is as long as the vocabulary."""


class BatchEntry(NamedTuple):
    """Consecutive tokens of one sequence in a batch, or one image chunk, which goes alone."""

    slot: int
    start: int
    """The first token's position."""
    tokens: list[int]
    outputs: int
    """How many of the last tokens need logits: the last and its draft, or all for logprobs."""


class Scheduler(Generic[S]):
    """Shares the slots and the KV cache among sequences.

    In each step, the step loop calls `admit` and `schedule`, runs the batch, and calls `commit`.
    A sequence is paused while one of higher priority runs. It keeps its slot of the cache for as
    long as there are others to spare, so more than `slots` sequences may be `running`.
    """

    def __init__(
        self,
        cache: PrefixCache,
        *,
        slots: int,
        batch_size: int,
        prefill_chunk: int,
        token_cost: float = 1,
        recurrent: bool = False,
    ) -> None:
        """A step holds up to `batch_size` tokens, or `prefill_chunk` while any sequence decodes.

        A `recurrent` memory can roll back a rejected draft only by restoring a saved state.
        """
        self.running: dict[S, Slot] = {}  # oldest first
        self.awaiting_disk: set[S] = set()
        """Running sequences that join no batch while their prefix is loaded from disk."""
        self._cache = cache
        self._slots = slots
        self._batch_size = batch_size
        self._prefill_chunk = min(prefill_chunk, batch_size)
        self._recurrent = recurrent
        self._waiting = WaitingQueue[S](cache)
        self._before_draft: dict[S, object] = {}
        self._swapped: dict[S, Swapped] = {}
        self._full_up_to = -math.inf  # the priority for which no room is left, until one ends
        self._highest_seen = 0
        self._round_robin = RoundRobin()
        self._lower_share = LowerShare(token_cost)

    @property
    def sequences(self) -> list[S]:
        return [*self.running, *self._waiting]

    def add(self, sequence: S) -> None:
        self._waiting.add(sequence)
        self._highest_seen = max(self._highest_seen, sequence.priority)

    def remove(self, sequence: S) -> None:
        """End or cancel a sequence. What it computed stays cached."""
        if sequence in self.running:
            self._release(sequence)
        else:
            self._waiting.remove(sequence)
            self._swapped.pop(sequence, None)
        self._full_up_to = -math.inf

    def discard_cache(self, sequence: S) -> None:
        """Drop all that a running sequence has computed, after a decode that broke off."""
        self._cache.clear(self.running[sequence])

    def admit(self) -> list[S]:
        """Give slots to waiting sequences for as long as they fit, and return those sequences.

        Running ones of a lower priority make way for them.
        """
        admitted = []
        while self._waiting and (priority := self._waiting.highest_priority) > self._full_up_to:
            rivals = [other for other in self.running if other.priority >= priority]
            if len(rivals) >= self._slots or not (choice := self._waiting.choose(self.running)):
                break
            sequence, match = choice
            swapped = self._swapped.get(sequence)
            if swapped and len(swapped.tokens) > match.reusable:
                match = self._cache.match([], sequence.scope)  # an empty slot takes the copy
            else:
                swapped = None
            has_slot = len(self.running) < len(self._cache.slots)
            if has_slot and self._fits(sequence, match, rivals):
                self._start(sequence, match, swapped)
                admitted.append(sequence)
            elif len(rivals) < len(self.running):
                self._preempt(for_slot=not has_slot)
            else:
                self._full_up_to = priority
        return admitted

    def schedule(self) -> dict[S, BatchEntry]:
        """Choose the next batch, all of one adapter, and make room for it. It may be empty."""
        while counts := self._next_token_counts():
            if self._cache.make_room_for(sum(counts.values())):
                # In slot order: recurrent models run only neighbouring slots together.
                order = sorted(counts, key=lambda sequence: self.running[sequence].id)
                return {sequence: self._entry(sequence, counts[sequence]) for sequence in order}
            self.evict_or_preempt()
        return {}

    def room_for_drafts(self, batch: Mapping[S, BatchEntry]) -> int:
        """Count the draft tokens that fit: none during prefill, which keeps the hardware busy."""
        if not all(entry.outputs and self._is_decoding(s) for s, entry in batch.items()):
            return 0
        size = sum(len(entry.tokens) for entry in batch.values())
        unpinned = self._cache.cells - self._cache.pinned
        return min(MAX_EXTRA_OUTPUTS, self._batch_size - size, unpinned - size)

    def add_drafts(self, batch: dict[S, BatchEntry], drafts: Mapping[S, list[int]]) -> None:
        for sequence, draft in drafts.items():
            slot, start, tokens, outputs = batch[sequence]
            batch[sequence] = BatchEntry(slot, start, tokens + draft, outputs + len(draft))
        self._cache.make_room_for(sum(len(entry.tokens) for entry in batch.values()))
        if self._recurrent:
            self._before_draft = {s: self._cache.memory.save(batch[s].slot) for s in drafts}

    def commit(self, batch: Mapping[S, BatchEntry]) -> None:
        """Record a batch that was decoded and sampled, and roll back rejected draft tokens."""
        self._round_robin.count_step()
        lowest = min(sequence.priority for sequence in self.running)
        highest = max(sequence.priority for sequence in self.running)
        is_alone = all(sequence.priority == highest for sequence in batch)
        self._lower_share.count_step(missed=is_alone and lowest < highest)
        for sequence, entry in batch.items():
            slot = self.running[sequence]
            done = len(slot.tokens)
            actual = sequence.tokens[done : done + len(entry.tokens)]
            accepted = common_prefix_length(entry.tokens, actual)
            if accepted == len(entry.tokens) or not self._recurrent:
                self._cache.extend(slot, entry.tokens[:accepted])
            if accepted < len(entry.tokens):
                self._cache.truncate(slot, len(slot.tokens), self._before_draft.get(sequence))
        self._before_draft = {}

    def evict_or_preempt(self) -> None:
        """Evict cached tokens or, failing that, preempt the youngest of the lowest priority."""
        if self._cache.evict():
            return
        if len(self.running) < 2:
            raise MemoryError("the KV cache cannot hold this request, even with no other in it.")
        self._preempt()

    def _fits(self, sequence: S, match: PrefixMatch, rivals: list[S]) -> bool:
        """Whether there is room for the prompt, and for what its `rivals` have yet to prefill."""
        needed = self._cache.cells_pinned_with(match) + len(sequence.tokens) - match.reusable
        needed += sum(self._pending(other) + _HEADROOM for other in rivals)
        return not self.running or needed <= self._cache.cells

    def _start(self, sequence: S, match: PrefixMatch, swapped: Swapped | None) -> None:
        self._waiting.start(sequence)
        self._swapped.pop(sequence, None)
        slot = self._cache.claim(match, sequence.tokens, sequence.scope, sequence.stable_length)
        self.running[sequence] = slot
        if swapped:
            swap_in(self._cache, slot, swapped)

    def _preempt(self, *, for_slot: bool = False) -> None:
        """Send a sequence back to wait. If a higher priority would wipe its cache, that is saved.

        A trimmable slot that only has to give up cells loses no more of its end than is needed.
        """
        victim = min(reversed(self.running), key=lambda sequence: sequence.priority)
        is_outranked = any(other.priority > victim.priority for other in self.sequences)
        is_wiped = for_slot or not self._cache.trimmable
        is_worth_saving = is_outranked and is_wiped and not victim.prompt_logprobs
        if is_worth_saving and (swapped := swap_out(self._cache, self.running[victim])):
            self._swapped[victim] = swapped
        self._release(victim)
        self._waiting.put_back(victim)
        self._full_up_to = max(self._full_up_to, victim.priority)

    def _release(self, sequence: S) -> None:
        self._cache.release(self.running.pop(sequence))
        self.awaiting_disk.discard(sequence)

    def _next_token_counts(self) -> dict[S, int]:
        """Run the highest priority. Once it has its first tokens, the others get their share."""
        highest = max((sequence.priority for sequence in self.running), default=0)
        first = {s: slot for s, slot in self.running.items() if s.priority == highest}
        if len(first) < len(self.running) and all(
            len(slot.tokens) >= slot.prompt_length for slot in first.values()
        ):
            counts = self._counts_among(self.running)
            if self._lower_share.allows(counts, highest):
                return counts
        return self._counts_among(first)

    def _counts_among(self, sequences: Mapping[S, Slot]) -> dict[S, int]:
        kinds: dict[BatchKind, list[S]] = {}
        for sequence, slot in sequences.items():
            if sequence not in self.awaiting_disk:
                kind = BatchKind(sequence.adapter, is_image(sequence.tokens[len(slot.tokens)]))
                kinds.setdefault(kind, []).append(sequence)
        if not kinds:
            return {}
        kind = self._round_robin.choose(kinds)
        if not kind.image:
            return self._split_budget(kinds[kind])
        oldest = kinds[kind][0]
        start = len(self.running[oldest].tokens)
        return {oldest: boundary_after(oldest.tokens, start) - start}

    def _split_budget(self, sequences: list[S]) -> dict[S, int]:
        """Give each decoding sequence one token, and split the rest of the step among prefills."""
        counts = {sequence: 1 for sequence in sequences if self._is_decoding(sequence)}
        # A decoding sequence has more than one pending token if a grammar has forced some.
        wanted = {s: n for s in sequences if (n := self._prefill_length(s))}
        for later in [sequence for sequence in wanted if sequence.prompt_logprobs][1:]:
            del wanted[later]
        # A higher priority may come at any time, and has to wait for this step or abort it.
        is_small = counts or any(s.priority < self._highest_seen for s in sequences)
        budget = max(self._prefill_chunk - len(counts), 1) if is_small else self._batch_size
        # Short prompts go first, so that they need not wait for a long one. The oldest is sure
        # of half the budget, so that it cannot starve.
        oldest = next(iter(wanted), None)
        reserved = min(wanted[oldest], (budget + 1) // 2) if oldest else 0
        budget -= reserved
        for sequence in sorted(wanted, key=wanted.__getitem__):
            own = reserved if sequence is oldest else 0
            if count := min(wanted[sequence], budget + own):
                counts[sequence] = counts.get(sequence, 0) + count
                budget -= count - own
        return counts

    def _pending(self, sequence: S) -> int:
        return len(sequence.tokens) - len(self.running[sequence].tokens)

    def _is_decoding(self, sequence: S) -> bool:
        slot = self.running[sequence]
        return len(slot.tokens) >= slot.prompt_length - 1

    def _prefill_length(self, sequence: S) -> int:
        """Count the tokens that can be prefilled at once, beyond a decoding sequence's one.

        A prompt's last token gets a step of its own, as it does when the rest is cached. Large
        batches round differently, so otherwise a repeated request could get another reply.
        """
        slot = self.running[sequence]
        start = len(slot.tokens)
        if slot.planned_checkpoints:
            length = slot.planned_checkpoints[0] - start
        elif sequence.deterministic or sequence.prompt_logprobs or self._is_decoding(sequence):
            length = self._pending(sequence) - 1
        else:
            length = self._pending(sequence)
        if sequence.prompt_logprobs:
            return min(length, MAX_EXTRA_OUTPUTS)
        ahead = sequence.tokens[start : start + min(length, self._batch_size)]
        return next((index for index, cell in enumerate(ahead) if is_image(cell)), length)

    def _entry(self, sequence: S, count: int) -> BatchEntry:
        slot = self.running[sequence]
        start, end = len(slot.tokens), len(slot.tokens) + count
        outputs = count if sequence.prompt_logprobs else int(end == len(sequence.tokens))
        return BatchEntry(slot.id, slot.position, sequence.tokens[start:end], outputs)
