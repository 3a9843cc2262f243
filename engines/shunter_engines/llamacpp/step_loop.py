"""Runs continuous batching: each step decodes one batch for all running requests, and samples."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from queue import Empty, SimpleQueue

from shunter import (
    Echo,
    EngineFailure,
    FatalEngineFailure,
    Finish,
    PrefillProgress,
    ShunterError,
    Start,
    Tokens,
)
from shunter_engines.llamacpp.binding import Aborted, Context, Model, Projector
from shunter_engines.llamacpp.jobs.interrupter import Interrupter
from shunter_engines.llamacpp.jobs.job import Job
from shunter_engines.llamacpp.jobs.output_processor import OutputProcessor
from shunter_engines.llamacpp.kv_cache.cells import is_image
from shunter_engines.llamacpp.kv_cache.disk_cache import DiskKVCache
from shunter_engines.llamacpp.kv_cache.prefix_cache import PrefixCache
from shunter_engines.llamacpp.sampling.sampler import Sampler
from shunter_engines.llamacpp.scheduling.scheduler import BatchEntry, Scheduler
from shunter_engines.llamacpp.speculative.drafter import Drafter
from shunter_engines.llamacpp.tuning.threads import ThreadCount

_log = logging.getLogger("shunter.llamacpp")
_IDLE_SECONDS = 1  # before the KV cache is saved to disk
_DISK_WAIT_SECONDS = 0.05  # a slower disk is not waited for
_FINAL_STORE_SECONDS = 5  # at most, when the model is unloaded

Output = Start | PrefillProgress | Echo | Tokens | Finish | ShunterError
Inbox = SimpleQueue[Callable[[], object]]


@dataclass(kw_only=True)
class Components:
    """Holds what the `Loader` builds and the step loop runs on."""

    model: Model
    context: Context
    cache: PrefixCache
    scheduler: Scheduler[Job]
    processor: OutputProcessor
    projector: Projector | None
    drafter: Drafter | None
    disk_cache: DiskKVCache | None
    threads: ThreadCount | None


class StepLoop:
    """Runs steps on a thread of its own, which alone touches the components.

    Any thread may call the public methods. They put a command into `inbox`, which the loop runs
    between two steps. Each step's outputs go to `deliver`.
    """

    def __init__(
        self,
        components: Components,
        inbox: Inbox,
        deliver: Callable[[list[tuple[Job, Output]]], object],
    ) -> None:
        self._components = components
        self._scheduler = components.scheduler
        self._inbox = inbox
        self._deliver = deliver
        self._outbox: list[tuple[Job, Output]] = []
        self._interrupter = Interrupter(components.context.abort.set)
        self._open = True
        self._thread = threading.Thread(target=self._run, name="llama.cpp steps", daemon=True)
        self._thread.start()

    def submit(self, job: Job) -> None:
        self._inbox.put(partial(self._scheduler.add, job))
        self._interrupter.announce(job.priority)

    def cancel(self, job: Job) -> None:
        """Remove a job before the next step, unless it has ended."""
        self._inbox.put(lambda: self._remove(job) if job in self._scheduler.sequences else None)

    def look_up(self, job: Job) -> Future[tuple[int, list[int]]]:
        """Count the job's cached tokens, and find the cached sequence that is nearest to them."""
        found, cache = Future[tuple[int, list[int]]](), self._components.cache

        def find() -> None:
            if found.set_running_or_notify_cancel():
                match = cache.match([] if job.prompt_logprobs else job.tokens, job.scope)
                found.set_result((match.reusable, cache.nearest(job.tokens, job.scope)))

        self._inbox.put(find)
        return found

    def close(self) -> None:
        self._inbox.put(self._stop)
        self._thread.join()

    def _run(self) -> None:
        worked = False
        while self._open:
            try:
                if not worked:
                    self._await_command()
                self._interrupter.forget_arrivals()
                while not self._inbox.empty():
                    self._inbox.get()()
                began = time.monotonic()
                worked = self._step()
                if worked:
                    self._load_disk_blocks(time.monotonic() - began)
            except Aborted:
                worked = True  # nothing of the step was committed
            except Exception as error:
                _log.exception("A step failed")
                self._fail_step(error)
                worked = True  # the waiting jobs go on
            self._flush()

    def _fail_step(self, error: Exception) -> None:
        """Fail the running jobs. The waiting ones took no part in the step, so they stay."""
        scheduler, message = self._scheduler, f"Generation failed: {error}"
        if isinstance(error, FatalEngineFailure):
            self._fail(scheduler.sequences, FatalEngineFailure, message)
        else:  # with none running, admission has failed, and would fail again
            self._fail(list(scheduler.running) or scheduler.sequences, EngineFailure, message)
        self._components.cache.clear()  # a failed decode may have stored part of its batch

    def _await_command(self) -> None:
        """Block until a command comes. A long enough pause is used to save the KV cache to disk."""
        if threads := self._components.threads:
            threads.note_idle()
        disk_cache = self._components.disk_cache
        if not disk_cache or self._scheduler.running or not disk_cache.unstored:
            self._inbox.get()()
        elif not self._run_command(within=_IDLE_SECONDS):
            disk_cache.store()

    def _load_disk_blocks(self, seconds: float) -> None:
        """Load prefixes from disk, block by block, for as long as the last step took."""
        deadline = time.monotonic() + seconds
        while self._scheduler.awaiting_disk and (left := deadline - time.monotonic()) > 0:
            self._flush()
            if not self._run_command(within=min(left, _DISK_WAIT_SECONDS)):
                return

    def _run_command(self, within: float) -> bool:
        with contextlib.suppress(Empty):
            self._inbox.get(timeout=within)()
            return True
        return False

    def _stop(self) -> None:
        self._open = False
        self._fail(self._scheduler.sequences, EngineFailure, "The model was unloaded.")
        self._flush()
        if disk_cache := self._components.disk_cache:
            deadline = time.monotonic() + _FINAL_STORE_SECONDS
            while disk_cache.unstored and time.monotonic() < deadline:
                disk_cache.store()
                self._run_command(within=0.05)
            disk_cache.close()

    def _step(self) -> bool:
        """Admit jobs and run one batch. Returns false if there is no work until a command comes."""
        admitted = self._scheduler.admit()
        for job in admitted:
            self._restore_from_disk(job)
        self._flush()
        if not (batch := self._scheduler.schedule()):
            return bool(admitted)  # a grammar may have forced a whole reply, and freed its slot
        job, entry = next(iter(batch.items()))
        self._components.context.use_adapter(job.adapter)
        if threads := self._components.threads:
            self._components.context.use_threads(threads.current(time.monotonic()))
        if is_image(entry.tokens[0]):
            self._prefill_image(job, entry)
        else:
            self._decode(batch)
        return True

    def _restore_from_disk(self, job: Job) -> None:
        disk_cache, slot = self._components.disk_cache, self._scheduler.running[job]
        ready = partial(self._start, job)
        if disk_cache and not job.prompt_logprobs and disk_cache.fetch(slot, job.tokens, ready):
            self._scheduler.awaiting_disk.add(job)
        else:
            ready()

    def _start(self, job: Job) -> None:
        self._scheduler.awaiting_disk.discard(job)
        if job.started:  # it resumes after preemption
            return
        job.started = True
        job.sampler = job.sampler or Sampler(self._components.model, job.sampling, job.tokens)
        self._outbox.append((job, Start(cached_tokens=len(self._scheduler.running[job].tokens))))
        self._report_progress(job)
        try:
            self._components.processor.begin(job)
        except ShunterError as error:
            job.outcome = error
        if job.outcome:  # otherwise forced tokens wait: a reply's first token marks prefill's end
            self._send(job)

    def _prefill_image(self, job: Job, entry: BatchEntry) -> None:
        projector, context = self._components.projector, self._components.context
        assert projector and job.images
        chunk = job.images.chunks[entry.tokens[0]]
        try:
            stored = projector.decode(context, chunk, entry.slot, entry.start)
        except EngineFailure as error:
            self._scheduler.discard_cache(job)
            job.outcome = error
            self._send(job)
            return
        if stored:
            self._scheduler.commit({job: entry})
            self._report_progress(job)
        else:
            self._scheduler.discard_cache(job)
            self._scheduler.evict_or_preempt()

    def _decode(self, batch: dict[Job, BatchEntry]) -> None:
        """Add speculative drafts to the batch, run the model on it, and send the sampled tokens."""
        room = self._scheduler.room_for_drafts(batch) if self._components.drafter else 0
        drafter = self._components.drafter if room else None
        drafts = drafter.propose(batch, room) if drafter else {}
        began = time.perf_counter()
        self._scheduler.add_drafts(batch, drafts)
        with self._interrupter.running(max(job.priority for job in batch)):
            has_room = self._components.context.decode(list(batch.values()))
        if not has_room:
            # A sliding window has a small KV cache of its own, which the scheduler does not count.
            self._scheduler.evict_or_preempt()
            return
        sampled = self._sample(batch)
        self._scheduler.commit(batch)
        if drafter:  # a GPU has finished only once its logits are read
            drafter.learn(batch, time.perf_counter() - began, sampled)
        for job, entry in batch.items():
            self._report_progress(job)
            if entry.outputs:
                self._send(job)

    def _sample(self, batch: dict[Job, BatchEntry]) -> int:
        """Use each job's rows of logits. Returns how many tokens were sampled in all."""
        row = sampled = 0
        for job, entry in batch.items():
            try:
                if job.prompt_logprobs:
                    self._components.processor.add_prompt_logprobs(job, entry, row)
                elif entry.outputs:
                    sampled += self._components.processor.sample(job, entry, row)
            except ShunterError as error:
                job.outcome = error
            row += len(entry.tokens)
        return sampled

    def _report_progress(self, job: Job) -> None:
        done = len(self._scheduler.running[job].tokens)
        if job.progress and (progress := job.progress.advance(done)):
            self._outbox.append((job, progress))

    def _send(self, job: Job) -> None:
        """Move a job's new outputs to the outbox, and remove the job if it has ended."""
        self._outbox += [(job, output) for output in job.unsent]
        job.unsent.clear()
        if job.outcome:
            self._outbox.append((job, job.outcome))
            self._remove(job)

    def _remove(self, job: Job) -> None:
        self._scheduler.remove(job)
        if self._components.drafter:
            self._components.drafter.forget(job)

    def _fail(self, jobs: Iterable[Job], kind: type[EngineFailure], message: str) -> None:
        for job in jobs:
            job.outcome = kind(message)
            self._send(job)

    def _flush(self) -> None:
        if self._outbox:
            outputs, self._outbox = self._outbox, []
            self._deliver(outputs)
