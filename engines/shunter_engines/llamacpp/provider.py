"""The half of the llama.cpp plugin that runs in the gateway, and so imports nothing native."""

import asyncio
import contextlib
from collections.abc import Callable, Mapping
from importlib.metadata import version
from importlib.util import find_spec
from typing import Any

import msgspec

from shunter import EngineFailure, ModelInfo, ModelSpec, Progress, Provider, Sampling, TokenEngine
from shunter_engines.llamacpp import machine, weights
from shunter_engines.llamacpp.options import Options
from shunter_engines.llamacpp.sizing import choose_sizes

_CAPABILITIES = frozenset(
    {
        *("prompt", "prompt_tokens", "tool_history", "name", "context", "truncate"),
        *("temperature", "top_p", "top_k", "min_p", "seed", "max_tokens"),
        *("presence_penalty", "frequency_penalty", "repeat_penalty", "repeat_last_n"),
    }
)
_SAMPLING_KEYS = {
    "general.sampling.temp": "temperature",
    "general.sampling.top_p": "top_p",
    "general.sampling.top_k": "top_k",
    "general.sampling.min_p": "min_p",
    "general.sampling.penalty_repeat": "repeat_penalty",
    "general.sampling.penalty_last_n": "repeat_last_n",
}


class LlamaCppProvider(Provider):
    name = "llamacpp"
    Options = Options

    def unavailable(self) -> str | None:
        if find_spec("llama_cpp") and find_spec("gguf"):
            return None
        return "llama.cpp is not installed. Install it with: pip install 'shunter[llamacpp]'"

    async def describe(self, spec: ModelSpec) -> ModelInfo:
        return await asyncio.to_thread(_describe, spec)

    def prepare(self, spec: ModelSpec, report: Callable[[Progress], None]) -> None:
        weights.prepare(spec, report, spec.options.threads or machine.usable_cores())

    async def load(self, spec: ModelSpec) -> TokenEngine:
        from shunter_engines.llamacpp.engine import LlamaCppEngine

        info = await self.describe(spec)
        return await asyncio.to_thread(LlamaCppEngine, spec, info, asyncio.get_running_loop())


def _describe(spec: ModelSpec) -> ModelInfo:
    files = weights.locate(spec)
    if files is None:
        return ModelInfo(capabilities=_CAPABILITIES, prepared=False, context=spec.context)
    header = weights.read_header(files)
    metadata = dict(header.metadata)
    if metadata.get("general.architecture") == "clip":
        raise EngineFailure(f"{files[0].name} is an image projector. Name the model's own GGUF.")
    sizes = choose_sizes(metadata, files, spec.options, spec.context)
    return ModelInfo(
        capabilities=_CAPABILITIES,
        context=sizes.context,
        memory=sizes.memory,
        defaults=_own_sampling(metadata),
        files=files,
        format="gguf",
        family=metadata.get("general.architecture"),
        parameters=header.parameters,
        quantization=header.quantization,
        chat_template=metadata.pop("tokenizer.chat_template", None),
        metadata=metadata,
        runtime=f"llama-cpp-python {version('llama-cpp-python')}",
    )


def _own_sampling(metadata: Mapping[str, Any]) -> Sampling:
    values = {}
    for key, field in _SAMPLING_KEYS.items():
        if key in metadata:
            # Rounding undoes float32: the file's 0.6 reads as 0.60000002.
            value = round(metadata[key], 6) if isinstance(metadata[key], float) else metadata[key]
            with contextlib.suppress(msgspec.ValidationError):
                msgspec.convert({field: value}, Sampling)
                values[field] = value
    return Sampling(**values)
