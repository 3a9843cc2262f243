"""Proposes draft tokens with a small model that has the same vocabulary."""

import time
from collections.abc import Mapping

from shunter_engines.llamacpp.binding import Context
from shunter_engines.llamacpp.jobs.job import Job
from shunter_engines.llamacpp.kv_cache.prefix_cache import CacheScope, PrefixCache, Slot
from shunter_engines.llamacpp.scheduling.scheduler import BatchEntry
from shunter_engines.llamacpp.speculative.acceptance import AcceptanceRates, Proposal
from shunter_engines.llamacpp.speculative.draft_source import (
    MIN_PROBABILITY,
    DraftSource,
    top_token,
)

_MAX_DRAFT_TOKENS = 8


class DraftModel(DraftSource):
    """Runs the draft model, on a KV cache of its own. Both models know `vocab_size` token ids."""

    def __init__(self, context: Context, cache: PrefixCache, vocab_size: int) -> None:
        super().__init__()
        self._context = context
        self._cache = cache
        self._vocab_size = vocab_size
        self._slots: dict[Job, Slot] = {}

    def propose(
        self, jobs: Mapping[Job, AcceptanceRates], batch: Mapping[Job, BatchEntry]
    ) -> dict[Job, Proposal]:
        began = time.perf_counter()
        entries = self._catch_up([job for job in jobs if self._ensure_slot(job)])
        prefilled = sum(len(entry.tokens) for entry in entries.values())
        proposals: dict[Job, Proposal] = {}
        probabilities = dict.fromkeys(entries, 1.0)
        for depth in range(_MAX_DRAFT_TOKENS):
            if not (entries and self._decode(entries, keep=not depth)):
                break
            row, decoded, entries = -1, entries, {}
            for job, entry in decoded.items():
                row += len(entry.tokens)
                if entry.outputs:
                    token, evidence = top_token(self._context.logits(row)[: self._vocab_size])
                    proposal = proposals.setdefault(job, Proposal([], []))
                    proposal.tokens.append(token)
                    proposal.evidence.append(evidence)
                    probabilities[job] *= jobs[job].acceptance_rate(evidence)
                    if probabilities[job] >= MIN_PROBABILITY:
                        position = entry.start + len(entry.tokens)
                        entries[job] = BatchEntry(entry.slot, position, [token], 1)
        for job in probabilities:  # accepted tokens are decoded again in the next step
            self._cache.truncate(self._slots[job], len(self._slots[job].tokens))
        # A prompt is prefilled only once, so that time is not held against the draft model.
        if prefilled <= 2 * _MAX_DRAFT_TOKENS * len(jobs):
            self._spent = time.perf_counter() - began
        return proposals

    def forget(self, job: Job) -> None:
        if slot := self._slots.pop(job, None):
            self._cache.release(slot)

    def close(self) -> None:
        self._context.close()

    def _ensure_slot(self, job: Job) -> bool:
        """Give the job a slot. False if none is free, or the job has no tokens for this model."""
        slot = self._slots.get(job)
        pending = job.tokens[len(slot.tokens) :] if slot else job.tokens
        if not pending or min(pending) < 0 or max(pending) >= self._vocab_size:
            return False
        if not slot and len(self._slots) < len(self._cache.slots):
            scope = CacheScope(salt=job.salt)
            match = self._cache.match(job.tokens, scope)
            self._slots[job] = self._cache.claim(match, job.tokens, scope)
        return job in self._slots

    def _catch_up(self, jobs: list[Job]) -> dict[Job, BatchEntry]:
        """Plan the tokens not yet seen: at most a batch, so that a long prompt stalls no stream."""
        entries, budget = {}, self._context.batch_size
        for job in sorted(jobs, key=lambda job: len(job.tokens) - len(self._slots[job].tokens)):
            slot = self._slots[job]
            if tokens := job.tokens[slot.position : slot.position + budget]:
                budget -= len(tokens)
                reaches_end = slot.position + len(tokens) == len(job.tokens)
                entries[job] = BatchEntry(slot.id, slot.position, tokens, int(reaches_end))
        needed = self._context.batch_size - budget + _MAX_DRAFT_TOKENS * len(entries)
        return entries if self._cache.make_room_for(needed) else {}

    def _decode(self, entries: dict[Job, BatchEntry], *, keep: bool) -> bool:
        if (decoded := self._context.decode(list(entries.values()))) and keep:
            for job, entry in entries.items():
                self._cache.extend(self._slots[job], entry.tokens)
        return decoded
