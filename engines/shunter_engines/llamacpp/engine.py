"""Serves a loaded GGUF as a `TokenEngine`, by passing requests to the step loop's thread."""

import asyncio
import itertools
from collections.abc import AsyncGenerator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from shunter import (
    Cached,
    Echo,
    EngineFailure,
    Finish,
    Image,
    ModelInfo,
    ModelSpec,
    PrefillProgress,
    ShunterError,
    Start,
    TokenEngine,
    TokenRequest,
    Tokens,
)
from shunter_engines.llamacpp.jobs.builder import JobBuilder, is_quick_to_build
from shunter_engines.llamacpp.jobs.job import Job
from shunter_engines.llamacpp.kv_cache.cells import is_image
from shunter_engines.llamacpp.loader import load_model
from shunter_engines.llamacpp.step_loop import Inbox, Output, StepLoop
from shunter_engines.llamacpp.vision.layout import ImageProcessor


class LlamaCppEngine(TokenEngine):
    """Generates tokens for many requests at once. Its methods run on the event loop."""

    def __init__(self, spec: ModelSpec, info: ModelInfo, loop: asyncio.AbstractEventLoop) -> None:
        """Load the model. This blocks, so call it off `loop`."""
        loader, self.placement = load_model(spec, info)
        inbox = Inbox()
        self._components = loader.build_components(inbox)
        self.tokenizer, self.context = loader.tokenizer, loader.context
        self.uses_checkpoints = not self._components.cache.trimmable
        images = None
        if loader.projector:
            images = ImageProcessor(loader.projector, self.tokenizer.size, self.context)
        self._job_builder = JobBuilder(loader.model, loader.tokenizer, images, self.context)
        # One thread limits the memory for decoding images, and leaves the default executor free.
        self._image_thread = ThreadPoolExecutor(1, "llama.cpp images")
        self._closed = False
        self._queues: dict[Job, asyncio.Queue[Output]] = {}
        self._loop = loop
        dispatch = partial(_dispatch, self._queues)
        self._step_loop = StepLoop(
            self._components, inbox, lambda outputs: loop.call_soon_threadsafe(dispatch, outputs)
        )

    async def generate(
        self, request: TokenRequest
    ) -> AsyncGenerator[Start | PrefillProgress | Echo | Tokens | Finish, None]:
        """Submit a job to `StepLoop`, and yield the outputs that `_dispatch` queues for it."""
        job = await self._build_job(request)
        self._queues[job] = queue = asyncio.Queue[Output]()
        self._step_loop.submit(job)
        try:
            while True:
                output = await queue.get()
                if isinstance(output, ShunterError):
                    raise output
                yield output
                if isinstance(output, Finish):
                    return
        finally:
            del self._queues[job]
            self._step_loop.cancel(job)

    async def cached(self, request: TokenRequest) -> Cached:
        job, disk_cache = await self._build_job(request), self._components.disk_cache
        count, nearest = await asyncio.wrap_future(self._step_loop.look_up(job))
        if disk_cache and not job.prompt_logprobs:
            count = await asyncio.to_thread(disk_cache.cached_length, job.scope, job.tokens, count)
        text = itertools.takewhile(lambda cell: not is_image(cell), nearest)
        return Cached(tokens=count, nearest=tuple(text))

    async def image_size(self, image: Image) -> int:
        token_count = self._job_builder.image_processor.token_count
        return await self._loop.run_in_executor(self._image_thread, token_count, image)

    async def close(self) -> None:
        if not self._closed:
            self._closed = True
            await asyncio.to_thread(self._step_loop.close)
            self._components.context.close()
            if self._components.drafter:
                self._components.drafter.close()

    async def _build_job(self, request: TokenRequest) -> Job:
        if is_quick_to_build(request):
            job = self._job_builder.build(request)
        else:
            thread = self._image_thread if request.images else None
            job = await self._loop.run_in_executor(thread, self._job_builder.build, request)
        if self._closed:
            raise EngineFailure("The model was unloaded.")
        return job


def _dispatch(queues: dict[Job, asyncio.Queue[Output]], outputs: list[tuple[Job, Output]]) -> None:
    """Queue a step's outputs. As a method, it would tie the engine and its loop in a cycle."""
    for job, output in outputs:
        if queue := queues.get(job):
            queue.put_nowait(output)
