"""The step loop: plan a batch, decode it once for all live requests, sample, emit."""

import logging
import threading
from collections.abc import Callable
from dataclasses import dataclass
from queue import SimpleQueue

from shunter import EngineFailure, Finish, Sampling, Start, Tokens
from shunter_engines.llamacpp.binding import Context, Model, Sampler
from shunter_engines.llamacpp.cache import PrefixCache
from shunter_engines.llamacpp.scheduler import Scheduler, Sequence

_log = logging.getLogger("shunter.llamacpp")

Output = Start | Tokens | Finish | EngineFailure


@dataclass(eq=False)
class Job(Sequence):
    sampling: Sampling
    tokens_left: int
    sampler: Sampler | None = None
    """Made at first admission, and kept through preemption."""


class StepLoop:
    """Owns the llama.cpp context, on a thread of its own. Any thread may call its methods."""

    def __init__(
        self,
        model: Model,
        context: Context,
        cache: PrefixCache,
        scheduler: Scheduler[Job],
        deliver: Callable[[list[tuple[Job, Output]]], object],
    ) -> None:
        self._model = model
        self._context = context
        self._cache = cache
        self._scheduler = scheduler
        self._deliver = deliver
        self._outbox: list[tuple[Job, Output]] = []
        self._inbox: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._run, name="llama.cpp steps", daemon=True)
        self._thread.start()

    def submit(self, job: Job) -> None:
        self._inbox.put(lambda: self._scheduler.add(job))

    def cancel(self, job: Job) -> None:
        """Takes effect before the next step. A job that has ended is left alone."""
        self._inbox.put(lambda: self._end(job) if job in self._scheduler.sequences else None)

    def close(self) -> None:
        self._inbox.put(None)
        self._thread.join()

    def _run(self) -> None:
        while True:
            while not (self._inbox.empty() and self._scheduler.sequences):
                if (command := self._inbox.get()) is None:
                    self._fail_all("The model was unloaded.")
                    return
                command()
            try:
                self._step()
            except Exception as error:
                _log.exception("A step failed")
                self._fail_all(f"Generation failed: {error}")

    def _step(self) -> None:
        for job, cached in self._scheduler.admit():
            if job.sampler is None:
                job.sampler = Sampler(self._model, job.sampling, job.tokens)
                self._outbox.append((job, Start(cached_tokens=cached)))
        self._flush()
        plan = self._scheduler.plan()
        if not self._context.decode(list(plan.values())):
            # A sliding window has a small pool of its own, which the cache does not count.
            self._scheduler.make_room()
            return
        self._scheduler.commit(plan)
        row = -1
        for job, run in plan.items():
            row += len(run.tokens)
            if run.samples:
                self._sample(job, row)
        self._flush()

    def _sample(self, job: Job, row: int) -> None:
        assert job.sampler
        token = job.sampler.sample(self._context, row)
        job.tokens.append(token)
        job.tokens_left -= 1
        self._outbox.append((job, Tokens(ids=(token,))))
        complete = self._model.ends_reply(token)
        if complete or not job.tokens_left:
            self._outbox.append((job, Finish(reason="stop" if complete else "length")))
            self._end(job)

    def _end(self, job: Job) -> None:
        self._scheduler.remove(job)
        if job.sampler:
            job.sampler.close()

    def _fail_all(self, message: str) -> None:
        for job in self._scheduler.sequences:
            self._outbox.append((job, EngineFailure(message)))
            self._end(job)
        self._cache.clear()  # a failed decode may have stored part of its batch
        self._flush()

    def _flush(self) -> None:
        if self._outbox:
            outputs, self._outbox = self._outbox, []
            self._deliver(outputs)
