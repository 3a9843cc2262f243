"""The step loop: plan a batch, decode it once for all live requests, sample, emit."""

import logging
import threading
from collections.abc import Callable
from queue import SimpleQueue

from shunter import Echo, EngineFailure, Finish, Logprob, ShunterError, Start, Tokenizer, Tokens
from shunter_engines.llamacpp.binding import Context, Model, Projector, Sampler
from shunter_engines.llamacpp.cache import PrefixCache
from shunter_engines.llamacpp.cells import is_image
from shunter_engines.llamacpp.jobs import Job
from shunter_engines.llamacpp.logprobs import read_logprob
from shunter_engines.llamacpp.scheduler import Run, Scheduler

_log = logging.getLogger("shunter.llamacpp")

Output = Start | Echo | Tokens | Finish | ShunterError


class StepLoop:
    """Owns the llama.cpp context, on a thread of its own. Any thread may call its methods."""

    def __init__(
        self,
        model: Model,
        tokenizer: Tokenizer,
        projector: Projector | None,
        context: Context,
        cache: PrefixCache,
        scheduler: Scheduler[Job],
        deliver: Callable[[list[tuple[Job, Output]]], object],
    ) -> None:
        self._model = model
        self._tokenizer = tokenizer
        self._projector = projector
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
        scheduler = self._scheduler
        self._inbox.put(lambda: scheduler.remove(job) if job in scheduler.sequences else None)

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
                del command  # it holds its job, and so maybe images, while the loop is idle
            try:
                self._step()
            except Exception as error:
                _log.exception("A step failed")
                self._fail_all(f"Generation failed: {error}")

    def _step(self) -> None:
        for job, cached in self._scheduler.admit():
            if not job.started:
                self._start(job, cached)
        self._flush()
        plan = self._scheduler.plan()
        job, run = next(iter(plan.items()))
        self._context.use_adapter(job.adapter)
        if is_image(run.tokens[0]):
            self._read_image(job, run)
        elif self._context.decode(list(plan.values())):
            self._scheduler.commit(plan)
            self._use_logits(plan)
        else:
            # A sliding window has a small pool of its own, which the cache does not count.
            self._scheduler.make_room()
        self._flush()

    def _start(self, job: Job, cached: int) -> None:
        job.started = True
        job.sampler = job.sampler or Sampler(self._model, job.sampling, job.tokens)
        self._outbox.append((job, Start(cached_tokens=cached)))
        if job.scoring:
            first = job.tokens[0]
            self._echo(
                job, [Logprob(token=self._tokenizer.spelling(first), logprob=None, id=first)]
            )

    def _read_image(self, job: Job, run: Run) -> None:
        assert self._projector and job.images
        piece = job.images.pieces[run.tokens[0]]
        try:
            stored = self._projector.decode(self._context, piece, run.slot, run.start)
        except EngineFailure as error:
            self._scheduler.forget(job)
            self._end(job, error)
            return
        if stored:
            self._scheduler.commit({job: run})
        else:
            self._scheduler.forget(job)
            self._scheduler.make_room()

    def _use_logits(self, plan: dict[Job, Run]) -> None:
        row = 0
        for job, run in plan.items():
            try:
                if job.scoring:
                    self._score(job, run, row)
                elif run.outputs:
                    self._sample(job, row + len(run.tokens) - 1)
            except ShunterError as error:
                self._end(job, error)
            row += len(run.tokens)

    def _score(self, job: Job, run: Run, first_row: int) -> None:
        del job.echo[run.start + 1 :]  # after preemption it starts over
        following = job.tokens[run.start + 1 : run.start + 1 + run.outputs]
        self._echo(job, [self._logprob(job, *each) for each in enumerate(following, first_row)])

    def _echo(self, job: Job, logprobs: list[Logprob]) -> None:
        job.echo += logprobs
        if len(job.echo) == len(job.tokens):
            self._outbox.append((job, Echo(logprobs=tuple(job.echo))))
            job.scoring, job.echo = False, []

    def _sample(self, job: Job, row: int) -> None:
        assert job.sampler
        if job.constraints:
            token = job.sampler.sample_among(*job.constraints.narrow(self._context.logits(row)))
        else:
            token = job.sampler.sample(self._context, row)
        job.tokens.append(token)
        job.tokens_left -= 1
        logprobs = () if job.alternatives is None else (self._logprob(job, row, token),)
        self._outbox.append((job, Tokens(ids=(token,), logprobs=logprobs)))
        if token in job.end_ids:
            self._end(job, Finish(reason="stop"))
        elif not job.tokens_left:
            self._end(job, Finish(reason="length"))
        elif job.constraints:
            job.constraints.accept(token)

    def _logprob(self, job: Job, row: int, token: int) -> Logprob:
        logits = self._context.logits(row)
        return read_logprob(self._tokenizer, logits, token, job.alternatives or 0)

    def _end(self, job: Job, outcome: Finish | ShunterError) -> None:
        self._outbox.append((job, outcome))
        self._scheduler.remove(job)

    def _fail_all(self, message: str) -> None:
        for job in self._scheduler.sequences:
            self._end(job, EngineFailure(message))
        self._cache.clear()  # a failed decode may have stored part of its batch
        self._flush()

    def _flush(self) -> None:
        if self._outbox:
            outputs, self._outbox = self._outbox, []
            self._deliver(outputs)
