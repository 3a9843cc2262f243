"""Chooses from the timings how a model's layers on the CPU compute, and says so in the log."""

import logging
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import psutil

from shunter import EngineFailure, Placement
from shunter_engines.llamacpp import binding
from shunter_engines.llamacpp.kernels.compiler import compiled_library
from shunter_engines.llamacpp.options import Options
from shunter_engines.llamacpp.tuning import attention, products
from shunter_engines.llamacpp.tuning.layouts import choose_layouts
from shunter_engines.llamacpp.tuning.saved import remembered
from shunter_engines.llamacpp.tuning.steps import choose_steps, uses_cpu
from shunter_engines.llamacpp.tuning.timing import Times, Way
from shunter_engines.llamacpp.weights.header import read_header
from shunter_engines.llamacpp.weights.quantizations import BLOCK_SIZES, TENSOR_TYPES, TYPE_NUMBERS

_log = logging.getLogger("shunter.llamacpp")

# Q8_K is a type for inputs, which ggml cannot multiply with.
_QUANTIZED = {n for n, (values, _) in BLOCK_SIZES.items() if values > 1} - {TYPE_NUMBERS["Q8_K"]}
_PANEL_ROWS = 64  # every build of `matmul.c` takes matrices whose rows are a multiple of this
_ATTENTION = {
    "kernel": "Shunter's kernel",
    "flash": "llama.cpp's flash attention",
    "plain": "llama.cpp's plain attention",
}


class Choices:
    """Holds the choices for one model. What the options say is kept."""

    def __init__(
        self,
        files: Sequence[Path],
        options: Options,
        placement: Placement,
        *,
        may_be_plain: bool = False,
    ) -> None:
        """`may_be_plain` says that there is memory for attention that is not flash attention."""
        self._files, self._options, self._header = files, options, read_header(files)
        self._only_cpu = not placement.gpu_layers
        self._shapes = defaultdict[int, list[tuple[int, ...]]](list)  # of the quantized tensors
        for _, name, shape in self._header.tensors if uses_cpu(placement) else ():
            if (kind := TYPE_NUMBERS.get(name, -1)) in _QUANTIZED:
                self._shapes[kind].append(shape)
        self._kernels = _load_kernels(options) if uses_cpu(placement) else None
        self.attention = self._choose_attention(may_be_plain) if uses_cpu(placement) else "flash"
        times = {kind: self._product_times(kind) for kind in sorted(self._shapes)}
        self.layouts = choose_layouts(times, self._covered(), may_hold_both=self._may_hold_both())
        self.steps = choose_steps(placement, self._main_times(times))
        if uses_cpu(placement):
            _log.info("%s: on the CPU, %s", files[0].name, "; ".join(self._described()))

    def create_hook(self, threads: int) -> binding.GraphHook | None:
        """Return what carries out the choices in the graphs of one context."""
        if not self._kernels:
            return None
        hook = binding.GraphHook(self._kernels)
        if self.attention == "kernel":
            hook.use_attention_kernel(threads)
        hook.use_matmul_kernel(threads, self.layouts.kernel_from)
        hook.use_file_layout(self.layouts.file_from)
        if self.layouts.in_both:
            size = hook.map_weights(self._files, self.layouts.in_both)
            _log.info("%s: both layouts take %d MiB of page cache", self._files[0].name, size >> 20)
        return hook

    def _choose_attention(self, may_be_plain: bool) -> Way:
        options = self._options
        if options.flash_attention is False:
            return "plain"
        allowed: list[Way] = ["kernel"] if self._kernels and options.attention_kernel else []
        allowed.append("flash")
        if options.kv_type != "f16" or not (heads := attention.read_heads(self._header)):
            return allowed[0]  # the kernel leaves to llama.cpp what it does not cover
        if may_be_plain and self._only_cpu and options.flash_attention is None:
            allowed.append("plain")
        measure = partial(attention.time_attention, heads, self._kernels)
        name = "attention-{}-{}-{}-{}".format(*heads)
        return attention.best_attention(remembered(name, self._kernels, measure), allowed)

    def _covered(self) -> list[int]:
        """List the types of which the kernel can take every product."""
        return [
            kind
            for kind, shapes in self._shapes.items()
            if self._only_cpu and all(len(s) == 2 and s[1] % _PANEL_ROWS == 0 for s in shapes)
        ]

    def _main_times(self, times: dict[int, Times]) -> Times | None:
        """Return those of the commonest type, if the model is quantized and has no experts."""
        sizes = {kind: sum(map(math.prod, shapes)) for kind, shapes in self._shapes.items()}
        has_experts = any(len(shape) > 2 for shapes in self._shapes.values() for shape in shapes)
        if has_experts or 2 * sum(sizes.values()) <= self._header.parameters:
            return None
        return times[max(sizes, key=sizes.__getitem__)]

    def _product_times(self, kind: int) -> Times:
        measure = partial(products.time_products, kind, self._kernels)
        times = remembered(f"products-{TENSOR_TYPES[kind]}", self._kernels, measure)
        # A BLAS backend takes products whose result is in main memory, and cannot run our kernel.
        if not self._options.matmul_kernel or binding.has_accelerator():
            for ways in times.values():
                ways.pop("kernel", None)
        return times

    def _may_hold_both(self) -> bool:
        # With any GPU, llama.cpp sends the products of a large step there. With little memory, each
        # large step might have to read the disk.
        needed = 2 * sum(file.stat().st_size for file in self._files)
        has_room = psutil.virtual_memory().available >= needed
        return bool(self._kernels) and self._options.both_layouts and self._only_cpu and has_room

    def _described(self) -> Iterator[str]:
        yield f"attention uses {_ATTENTION[self.attention]}"
        for kind, tokens in self.layouts.kernel_from.items():
            yield f"{TENSOR_TYPES[kind]} uses Shunter's kernel from a step of {tokens}"
        for kind, tokens in self.layouts.file_from.items():
            yield f"{TENSOR_TYPES[kind]} uses the file's layout from a step of {tokens}"
        if not self.layouts.repack:
            yield "no weights are repacked"
        chunk = self._options.prefill_chunk or self.steps.prefill_chunk
        yield f"a step beside streams has {chunk} tokens"


def _load_kernels(options: Options) -> binding.Kernels | None:
    if not (options.attention_kernel or options.matmul_kernel or options.both_layouts):
        return None
    try:
        return binding.Kernels(compiled_library())
    except EngineFailure as error:
        _log.warning("Shunter's CPU kernels are off: %s.", error.message)
        return None
