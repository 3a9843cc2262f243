"""Simulates a KV cache as lists of cells, and a step loop that checks the scheduler against it."""

from dataclasses import dataclass, replace

from shunter_engines.llamacpp.kv_cache.cells import boundary_before, is_image, positions_in
from shunter_engines.llamacpp.kv_cache.prefix_cache import PrefixCache
from shunter_engines.llamacpp.scheduling.scheduler import MAX_EXTRA_OUTPUTS, Scheduler
from shunter_engines.llamacpp.scheduling.sequence import Sequence


@dataclass(eq=False)
class Cell:
    token: int
    position: int
    scope: tuple


class FakeMemory:
    """Like llama.cpp's. Unless it is trimmable, it also has a state that sums up the past."""

    def __init__(self, slots, trimmable):
        self.cells = [[] for _ in range(slots)]
        self.states = [()] * slots
        self.trimmable = trimmable
        self.restores = True

    @property
    def used(self):
        return len(set().union(*self.cells))

    def tokens(self, slot):
        return [cell.token for cell in self.cells[slot]]

    def decode(self, entry, scope):
        assert entry.tokens
        assert entry.start == positions_in(self.tokens(entry.slot))
        assert all(cell.scope == scope for cell in self.cells[entry.slot])
        step = not is_image(entry.tokens[0])  # as under M-RoPE, an image's cells share a position
        for index, token in enumerate(entry.tokens):
            self.cells[entry.slot].append(Cell(token, entry.start + index * step, scope))
        self.states[entry.slot] += tuple(entry.tokens)

    def trim(self, slot, position):
        length = sum(cell.position < position for cell in self.cells[slot])
        if not self.trimmable and 0 < length < len(self.states[slot]):
            return False
        del self.cells[slot][length:]
        self.states[slot] = self.states[slot][:length]
        return True

    def share(self, source, target):
        assert not self.cells[target]
        self.cells[target], self.states[target] = list(self.cells[source]), self.states[source]

    def save(self, slot):
        return self.states[slot]

    def restore(self, slot, state):
        self.states[slot] = state if self.restores else ()
        return self.restores

    def copy_out(self, slot, start, end, state):
        assert (start, end) == (0, len(self.cells[slot]))
        return [replace(cell) for cell in self.cells[slot]]

    def copy_in(self, slot, data):
        assert not self.cells[slot]
        if self.restores:
            self.cells[slot], self.states[slot] = data, tuple(cell.token for cell in data)
        return self.restores


@dataclass(eq=False)
class Request(Sequence):
    left: int
    cached: int | None = None
    admissions: int = 0
    scored: int = 0


def next_token(tokens):
    return hash(tuple(tokens)) % 1000


def token_range(start, length):
    return list(range(start, start + length))


class Simulation:
    def __init__(
        self,
        *,
        slots=4,
        cached_slots=0,
        cells=1000,
        batch=64,
        chunk=16,
        trimmable=True,
        token_cost=0.25,
    ):
        self.memory = FakeMemory(cached_slots or slots, trimmable)
        self.cache = PrefixCache(
            self.memory, slots=cached_slots or slots, cells=cells, trimmable=trimmable
        )
        self.scheduler = Scheduler(
            self.cache,
            slots=slots,
            batch_size=batch,
            prefill_chunk=chunk,
            token_cost=token_cost,
            recurrent=not trimmable,
        )
        self.decoded = 0
        self.draft_for = lambda request, most: []
        self.forced = lambda request: 0
        """How many tokens follow a sampled one with no logits."""
        self._batch = batch

    def add(self, prompt, reply=1, **fields):
        request = Request(list(prompt), reply, **fields)
        request.prompt_logprobs &= len(prompt) > 1
        self.scheduler.add(request)
        return request

    def ask(self, prompt, reply=1, **fields):
        request = self.add(prompt, reply, **fields)
        self.finish()
        return request

    def step(self):
        for request in self.scheduler.admit():
            if not request.admissions:
                request.cached = len(self.scheduler.running[request].tokens)
            request.admissions += 1
            request.scored = 0
        plan = self.scheduler.schedule()
        if room := self.scheduler.room_for_drafts(plan) // len(plan):
            drafts = {
                request: draft for request in plan if (draft := self.draft_for(request, room))
            }
            self.scheduler.add_drafts(plan, drafts)
        self._check_plan(plan)
        for request, entry in plan.items():
            self.memory.decode(entry, request.scope)
            self.decoded += len(entry.tokens)
        assert self.memory.used <= self.cache.cells
        for request, entry in plan.items():
            self._sample(request, entry, self.memory.tokens(entry.slot))
        self.scheduler.commit(plan)
        self.check()
        for request in plan:
            if not request.left:
                self.scheduler.remove(request)
        return plan

    def _sample(self, request, entry, seen):
        known = len(request.tokens)
        assert seen[:known] == request.tokens[: len(seen)]
        assert boundary_before(request.tokens, len(seen)) == len(seen)
        if request.prompt_logprobs:
            request.scored += entry.outputs
            assert request.scored == len(seen)
            request.prompt_logprobs = len(seen) < known - 1
            return
        assert entry.outputs == max(0, len(seen) - known + 1)
        while request.left and request.tokens == seen[: len(request.tokens)]:
            for _ in range(min(1 + self.forced(request), request.left)):
                request.tokens.append(next_token(request.tokens))
                request.left -= 1

    def _check_plan(self, plan):
        tokens = [token for entry in plan.values() for token in entry.tokens]
        assert len({request.adapter for request in plan}) == 1
        assert (
            sum(entry.outputs for entry in plan.values())
            <= len(self.cache.slots) + MAX_EXTRA_OUTPUTS
        )
        if any(map(is_image, tokens)):
            assert len(plan) == 1
            assert all(map(is_image, tokens))
        else:
            assert len(tokens) <= self._batch

    def finish(self, steps=20_000):
        for _ in range(steps):
            if not self.scheduler.sequences:
                return
            self.step()
        raise AssertionError("a request never ended")

    def check(self):
        assert self.cache.used == self.memory.used <= self.cache.cells
        for slot in self.cache.slots:
            assert self.memory.tokens(slot.id) == list(self.memory.states[slot.id]) == slot.tokens
            assert len(slot.checkpoints) <= 3
