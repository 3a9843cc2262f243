"""A loaded GGUF as a `TokenEngine`: the bridge between the event loop and the step loop."""

import asyncio
import logging
from collections.abc import AsyncGenerator
from concurrent.futures import ThreadPoolExecutor

from shunter import (
    Echo,
    EngineFailure,
    Finish,
    Image,
    ModelInfo,
    ModelSpec,
    ShunterError,
    Start,
    TokenEngine,
    TokenRequest,
    Tokens,
)
from shunter_engines.llamacpp import binding, companions, machine
from shunter_engines.llamacpp.cache import PrefixCache
from shunter_engines.llamacpp.jobs import Job, JobBuilder, is_plain
from shunter_engines.llamacpp.options import Options
from shunter_engines.llamacpp.scheduler import SCORED_PER_STEP, Scheduler
from shunter_engines.llamacpp.sizing import SMALLEST_FITTED_CONTEXT, choose_sizes
from shunter_engines.llamacpp.steps import Output, StepLoop
from shunter_engines.llamacpp.tokenizer import GgufTokenizer
from shunter_engines.llamacpp.vision import Vision

_log = logging.getLogger("shunter.llamacpp")

# Tokens in a step: with only prompts to read, and while replies wait for their next token.
# A CPU is at full speed with few, and a longer step would only delay streams and cancellation.
_CPU_STEP = (256, 32)
_GPU_STEP = (2048, 512)


class LlamaCppEngine(TokenEngine):
    def __init__(self, spec: ModelSpec, info: ModelInfo, loop: asyncio.AbstractEventLoop) -> None:
        """Load the model. This blocks, so call it off `loop`."""
        options: Options = spec.options
        on_gpu = binding.has_gpu() and options.gpu_layers != 0
        batch, chunk = _GPU_STEP if on_gpu else _CPU_STEP
        batch = max(options.batch or batch, options.slots + 1)
        threads = options.threads or machine.usable_cores()

        self._model = binding.Model(
            info.files[0], gpu_layers=options.gpu_layers, cpu_experts=options.cpu_experts
        )
        for name, path in companions.adapters(spec).items():
            self._model.load_adapter(name, path)
        projector = None
        if mmproj := companions.projector(spec):
            projector = binding.Projector(mmproj, self._model, threads=threads, on_gpu=on_gpu)
        tokenizer = GgufTokenizer(self._model, info.chat_template, images=bool(projector))
        self.tokenizer = tokenizer
        one_pass = projector.one_pass if projector else 0
        self._context, cells = self._allocate(spec, info, batch, threads, one_pass)
        if not self._context.can_generate:
            self._context.close()
            raise EngineFailure(
                f"{info.files[0].name} ({info.family}) does not write text token by token. "
                "Use a chat or completion model."
            )
        cache = PrefixCache(
            self._context,
            slots=options.slots,
            cells=cells,
            trimmable=self._model.memory_can_be_trimmed,
        )
        scheduler = Scheduler[Job](
            cache, batch=self._context.batch_size, chunk=options.prefill_chunk or chunk
        )
        vision = Vision(projector, tokenizer.size, self.context) if projector else None
        self._jobs = JobBuilder(self._model, tokenizer, vision, self.context)
        # One thread bounds the memory for decoding images, and leaves the loop's own to others.
        self._image_thread = ThreadPoolExecutor(1, "llama.cpp images")
        self._closed = False
        self._queues: dict[Job, asyncio.Queue[Output]] = {}
        self._loop = loop
        self._steps = StepLoop(
            self._model, tokenizer, projector, self._context, cache, scheduler, self._deliver
        )
        _log.info(
            "%s: context %d, KV pool %d, %d slots, %d threads, on the %s",
            *(info.files[0].name, self.context, cells, options.slots, threads),
            "GPU" if on_gpu else "CPU",
        )

    async def generate(
        self, request: TokenRequest
    ) -> AsyncGenerator[Start | Echo | Tokens | Finish, None]:
        if is_plain(request):
            job = self._jobs.build(request)
        else:
            thread = self._image_thread if request.images else None
            job = await self._loop.run_in_executor(thread, self._jobs.build, request)
        if self._closed:
            raise EngineFailure("The model was unloaded.")
        self._queues[job] = queue = asyncio.Queue[Output]()
        self._steps.submit(job)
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
            self._steps.cancel(job)

    async def image_size(self, image: Image) -> int:
        return await self._loop.run_in_executor(self._image_thread, self._jobs.vision.size, image)

    async def close(self) -> None:
        if not self._closed:
            self._closed = True
            await asyncio.to_thread(self._steps.close)
            self._context.close()

    def _allocate(
        self, spec: ModelSpec, info: ModelInfo, batch: int, threads: int, one_pass: int
    ) -> tuple[binding.Context, int]:
        """Create the KV pool. A GPU's memory is known only by trying, so default sizes shrink."""
        options: Options = spec.options
        files = (*info.files, *companions.files(spec))
        self.context, cells, _ = choose_sizes(info.metadata, files, options, spec.context)
        while True:
            try:
                return binding.Context(
                    self._model,
                    cells=cells,
                    slots=options.slots,
                    batch=batch,
                    threads=threads,
                    flash_attention=options.flash_attention,
                    kv_type=options.kv_type,
                    extra_outputs=SCORED_PER_STEP,
                    one_pass=one_pass,
                ), cells
            except EngineFailure as error:
                if options.kv_tokens or cells // 2 < (spec.context or SMALLEST_FITTED_CONTEXT):
                    raise
                cells //= 2
                self.context = min(self.context, cells)
                _log.warning("%s Trying %d.", error, cells)

    def _deliver(self, outputs: list[tuple[Job, Output]]) -> None:
        self._loop.call_soon_threadsafe(self._dispatch, outputs)

    def _dispatch(self, outputs: list[tuple[Job, Output]]) -> None:
        for job, output in outputs:
            if queue := self._queues.get(job):
                queue.put_nowait(output)
