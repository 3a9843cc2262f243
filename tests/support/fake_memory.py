"""A model's memory as lists of cells, and a step loop that checks the scheduler against it."""

from dataclasses import dataclass

from shunter_engines.llamacpp.cache import PrefixCache
from shunter_engines.llamacpp.scheduler import Scheduler, Sequence


@dataclass(eq=False)
class Cell:
    token: int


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

    def decode(self, run):
        assert run.tokens
        assert run.start == len(self.cells[run.slot])
        self.cells[run.slot] += map(Cell, run.tokens)
        self.states[run.slot] += tuple(run.tokens)

    def trim(self, slot, length):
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


@dataclass(eq=False)
class Request(Sequence):
    left: int
    cached: int | None = None
    admissions: int = 0


def next_token(tokens):
    return hash(tuple(tokens)) % 1000


class Simulation:
    def __init__(self, *, slots=4, cells=1000, batch=64, chunk=16, trimmable=True):
        self.memory = FakeMemory(slots, trimmable)
        self.cache = PrefixCache(self.memory, slots=slots, cells=cells, trimmable=trimmable)
        self.scheduler = Scheduler(self.cache, batch=batch, chunk=chunk)
        self._batch = batch

    def add(self, prompt, reply=1):
        request = Request(list(prompt), reply)
        self.scheduler.add(request)
        return request

    def ask(self, prompt, reply=1):
        request = self.add(prompt, reply)
        self.finish()
        return request

    def step(self):
        for request, cached in self.scheduler.admit():
            request.cached = request.cached if request.admissions else cached
            request.admissions += 1
        plan = self.scheduler.plan()
        assert 0 < sum(len(run.tokens) for run in plan.values()) <= self._batch
        for run in plan.values():
            self.memory.decode(run)
        self.scheduler.commit(plan)
        self.check()
        for request, run in plan.items():
            seen = self.memory.tokens(run.slot)
            assert seen == request.tokens[: len(seen)]
            assert run.samples == (seen == request.tokens)
            if run.samples:
                request.tokens.append(next_token(seen))
                request.left -= 1
                if not request.left:
                    self.scheduler.remove(request)
        return plan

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
            assert len(slot.checkpoints) <= 2
