"""Moves prefixes between the KV cache and the disk, so that they outlive eviction and unloading."""

import contextlib
import itertools
import logging
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Protocol

from shunter_engines.llamacpp.kv_cache.cells import is_image
from shunter_engines.llamacpp.kv_cache.disk_store import (
    BLOCK_TOKENS,
    DiskEntry,
    DiskStore,
    HashChain,
)
from shunter_engines.llamacpp.kv_cache.prefix_cache import CacheScope, PrefixCache, Slot

_MIN_TOKENS = 256  # a shorter prefix is not worth storing
# Each continuation repeats the recurrent state or the window. Once they are this many times the
# size of the whole state that they follow, a new whole one is saved. Writes still grow linearly.
_MAX_CONTINUATION_RATIO = 2
_log = logging.getLogger("shunter.llamacpp")

_CopyOut = Callable[[int, int], DiskEntry | None]


class KVCopier(Protocol):
    """Copies a slot's cells to and from bytes. `binding.Context` is one."""

    def copy_out(self, slot: int, start: int, end: int, state: object) -> bytearray | None: ...
    def copy_in(self, slot: int, data: bytearray) -> bool: ...


class DiskKVCache:
    """Saves idle slots to a `DiskStore`, and restores a new request's prefix from it.

    Its methods run on the step loop's thread, but files are read and written on threads of its own,
    which get back to the loop through `post`. `fingerprints` has one for each adapter.
    """

    def __init__(
        self,
        store: DiskStore,
        fingerprints: Mapping[str | None, str],
        cache: PrefixCache,
        copier: KVCopier,
        post: Callable[[Callable[[], None]], None],
    ) -> None:
        self._store = store
        self._fingerprints = fingerprints
        self._cache = cache
        self._copier = copier
        self._post = post
        self._reader = ThreadPoolExecutor(1, "llama.cpp prefix reader")
        self._writer = ThreadPoolExecutor(1, "llama.cpp prefix writer")
        self._stored: dict[Slot, int] = {}  # each slot's `last_used` when it was stored
        self._storing: Future[None] | None = None
        self._closed = False

    def fetch(self, slot: Slot, prompt: list[int], done: Callable[[], None]) -> bool:
        """Start to fill a newly claimed slot, and call `done` at the end.

        Returns false, and calls nothing, if too little of the prompt is missing to be worth it.
        """
        cached, claimed_at = len(slot.tokens), slot.last_used
        if not _worth_fetching(prompt, cached):
            return False
        entries = self._entries(slot.scope, prompt[:-1], cached)

        def arrive(entry: DiskEntry | None) -> bool:
            if slot.last_used != claimed_at:  # its request has ended, or was preempted
                return False
            if entry and self._load(slot, prompt, entry):
                return True
            done()
            return False

        self._read_next(entries, arrive)
        return True

    def cached_length(self, scope: CacheScope, prompt: list[int], cached: int) -> int:
        """Return how far `fetch` would get. This reads files, so call it off the step loop."""
        if not _worth_fetching(prompt, cached):
            return cached
        entries = self._entries(scope, prompt[:-1], cached)
        return max((entry.end for entry in entries), default=cached)

    @property
    def unstored(self) -> list[Slot]:
        return [
            slot
            for slot in self._cache.slots
            if len(slot.tokens) >= _MIN_TOKENS and self._stored.get(slot) != slot.last_used
        ]

    def store(self) -> None:
        """Start to save the changed slots, the latest first. A new request interrupts this."""
        if not self._storing or self._storing.done():
            slots = sorted(self.unstored, key=lambda slot: -slot.last_used)
            jobs = [(s, s.last_used, s.scope, s.tokens.copy(), self._entry_ends(s)) for s in slots]

            def store_all() -> None:
                with contextlib.suppress(InterruptedError):
                    for job in jobs:
                        self._store_slot(*job)

            self._storing = self._writer.submit(store_all)
            self._storing.add_done_callback(_log_failure)

    def close(self) -> None:
        self._closed = True
        self._post = lambda command: None  # a command that nobody runs would hold the weights
        for threads in (self._reader, self._writer):
            threads.shutdown(wait=False, cancel_futures=True)

    def _entries(self, scope: CacheScope, tokens: list[int], after: int) -> Iterator[DiskEntry]:
        find = self._store.blocks if self._cache.trimmable else self._store.states
        yield from find(self._chain(scope, tokens), after)

    def _read_next(
        self, entries: Iterator[DiskEntry], arrive: Callable[[DiskEntry | None], bool]
    ) -> None:
        """Pass the next entry to `arrive` on the step loop, and go on while that returns true."""

        def pass_on(read: Future[DiskEntry | None]) -> None:
            if arrive(read.result()):
                self._read_next(entries, arrive)

        self._reader.submit(next, entries, None).add_done_callback(
            lambda read: self._post(partial(pass_on, read))
        )

    def _load(self, slot: Slot, prompt: list[int], entry: DiskEntry) -> bool:
        held = len(slot.tokens)
        follows = entry.start <= held if self._cache.trimmable else entry.start in (0, held)
        if not (follows and self._cache.make_room_for(entry.end - entry.start)):
            return False
        self._cache.truncate(slot, entry.start)
        if not self._copier.copy_in(slot.id, entry.data):
            return False
        self._cache.extend(slot, prompt[entry.start : entry.end])
        return True

    def _entry_ends(self, slot: Slot) -> list[int]:
        """Return where entries end: after each block, or where the memory can continue from."""
        if self._cache.trimmable:
            return list(range(BLOCK_TOKENS, len(slot.tokens) + 1, BLOCK_TOKENS))
        return sorted({*slot.checkpoints, len(slot.tokens)})

    def _store_slot(
        self, slot: Slot, last_used: int, scope: CacheScope, tokens: list[int], ends: list[int]
    ) -> None:
        chain = self._chain(scope, tokens)
        store = self._store_blocks if self._cache.trimmable else self._store_states
        ends = [end for end in ends if end <= len(chain.tokens)]
        store(chain, ends, partial(self._copy_out, slot, last_used))
        self._post(lambda: self._stored.update({slot: last_used}))

    def _store_blocks(self, chain: HashChain, ends: list[int], copy_out: _CopyOut) -> None:
        now, room = time.time_ns(), self._store.capacity
        for end in ends:
            if (size := self._store.touch(chain, end, now)) is None:
                entry = copy_out(end - BLOCK_TOKENS, end)
                if not entry or len(entry.data) > room or not self._store.write(chain, entry):
                    return
                size = self._store.touch(chain, end, now) or 0
            room -= size

    def _store_states(self, chain: HashChain, ends: list[int], copy_out: _CopyOut) -> None:
        """Save what each state adds to the longest one on disk, if that is enough."""
        now = time.time_ns()
        for end in ends:
            path = self._store.path_to_longest(chain, end)
            sizes = [self._store.touch(chain, stored.end, now) or 0 for stored in path]
            start = path[-1].end if path else 0
            if end - start < _MIN_TOKENS:
                continue
            entry = None
            if path and sum(sizes[1:]) < _MAX_CONTINUATION_RATIO * sizes[0]:
                entry = copy_out(start, end)
            if not entry or sum(sizes) + len(entry.data) > self._store.capacity:
                entry = copy_out(0, end)
            if not entry or len(entry.data) > self._store.capacity:
                return
            if not self._store.write(chain, entry, continues=entry.start > 0):
                return
            self._store.touch(chain, end, now)

    def _copy_out(self, slot: Slot, last_used: int, start: int, end: int) -> DiskEntry | None:
        """Have the step loop copy one entry, provided that it has nothing else to do."""
        copied = Future[DiskEntry | None]()

        def copy() -> None:
            busy = any(each.busy for each in self._cache.slots)
            if busy or slot.last_used != last_used or len(slot.tokens) < end:
                copied.set_exception(InterruptedError())
            else:
                data = self._copier.copy_out(slot.id, start, end, slot.checkpoints.get(end))
                copied.set_result(DiskEntry(start, end, data) if data else None)

        self._post(copy)
        while not self._closed:  # then the step loop runs nothing more
            with contextlib.suppress(TimeoutError):
                return copied.result(timeout=0.1)
        raise InterruptedError

    def _chain(self, scope: CacheScope, tokens: list[int]) -> HashChain:
        """Hash the tokens before the first image, whose cells are not one for each position."""
        text = list(itertools.takewhile(lambda cell: not is_image(cell), tokens))
        return HashChain(ascii((self._fingerprints[scope.adapter], scope.salt)), text)


def _worth_fetching(prompt: list[int], cached: int) -> bool:
    return len(prompt) >= max(_MIN_TOKENS, cached + 2 * BLOCK_TOKENS)


def _log_failure(work: Future[None]) -> None:
    if not work.cancelled() and (error := work.exception()):
        _log.error("Storing prefixes failed", exc_info=error)
