"""A loaded GGUF as a `TokenEngine`: the bridge between the event loop and the step loop."""

import asyncio
import logging
from collections.abc import AsyncGenerator

from msgspec.structs import replace

from shunter import (
    ContextOverflow,
    EngineFailure,
    Finish,
    InvalidRequest,
    ModelInfo,
    ModelSpec,
    Start,
    TokenEngine,
    TokenRequest,
    Tokens,
)
from shunter_engines.llamacpp import binding, machine
from shunter_engines.llamacpp.cache import PrefixCache
from shunter_engines.llamacpp.options import Options
from shunter_engines.llamacpp.scheduler import Scheduler
from shunter_engines.llamacpp.sizing import SMALLEST_FITTED_CONTEXT, choose_sizes
from shunter_engines.llamacpp.steps import Job, Output, StepLoop
from shunter_engines.llamacpp.tokenizer import GgufTokenizer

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
        self.tokenizer = GgufTokenizer(self._model, info.chat_template)
        self._context, cells = self._allocate(spec, info, batch, threads)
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
        self._closed = False
        self._queues: dict[Job, asyncio.Queue[Output]] = {}
        self._loop = loop
        self._steps = StepLoop(self._model, self._context, cache, scheduler, self._deliver)
        _log.info(
            "%s: context %d, KV pool %d, %d slots, %d threads, on the %s",
            *(info.files[0].name, self.context, cells, options.slots, threads),
            "GPU" if on_gpu else "CPU",
        )

    async def generate(
        self, request: TokenRequest
    ) -> AsyncGenerator[Start | Tokens | Finish, None]:
        job = self._job(request)
        self._queues[job] = queue = asyncio.Queue[Output]()
        self._steps.submit(job)
        try:
            while True:
                output = await queue.get()
                if isinstance(output, EngineFailure):
                    raise output
                yield output
                if isinstance(output, Finish):
                    return
        finally:
            del self._queues[job]
            self._steps.cancel(job)

    async def close(self) -> None:
        if not self._closed:
            self._closed = True
            await asyncio.to_thread(self._steps.close)
            self._context.close()

    def _job(self, request: TokenRequest) -> Job:
        """Refuse here what would fail a whole batch, or abort llama.cpp."""
        tokens, size = list(request.tokens), self.tokenizer.size
        if self._closed:
            raise EngineFailure("The model was unloaded.")
        if not tokens:
            raise InvalidRequest("The prompt is empty.", field="prompt")
        if min(tokens) < 0 or max(tokens) >= size:
            raise InvalidRequest(f"Token ids must lie between 0 and {size - 1}.", field="prompt")
        if (room := self.context - len(tokens)) < 1:
            raise ContextOverflow(
                f"A prompt of {len(tokens)} tokens leaves no room in a context of {self.context}."
            )
        limit = min(request.sampling.max_tokens or room, room)
        return Job(tokens, replace(request.sampling, max_tokens=limit), limit)

    def _allocate(
        self, spec: ModelSpec, info: ModelInfo, batch: int, threads: int
    ) -> tuple[binding.Context, int]:
        """Create the KV pool. A GPU's memory is known only by trying, so default sizes shrink."""
        options: Options = spec.options
        self.context, cells, _ = choose_sizes(info.metadata, info.files, options, spec.context)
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
