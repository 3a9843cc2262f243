"""Describes, prepares and loads GGUF models.

The gateway imports this module, so it imports nothing native or slow. The engines are imported in
`load`, which runs in a worker.
"""

import asyncio
import contextlib
import re
from collections.abc import Callable, Iterable
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

from shunter import Engine, Fit, ModelInfo, ModelSpec, Placement, Progress, Provider, TokenEngine
from shunter_engines.common import cpu
from shunter_engines.common.chat_templates import combine_templates
from shunter_engines.common.extra_samplers import ExtraSamplers
from shunter_engines.common.files import local_path
from shunter_engines.common.hub import HUB_HOST, HUB_REPO
from shunter_engines.common.sampling import valid_sampling
from shunter_engines.llamacpp import weights
from shunter_engines.llamacpp.embedding.profile import read_embedding_profile
from shunter_engines.llamacpp.hardware import build
from shunter_engines.llamacpp.options import Options
from shunter_engines.llamacpp.planning import plan_before_download, plan_prepared
from shunter_engines.llamacpp.weights import companions
from shunter_engines.llamacpp.weights.infill import can_infill

_CAPABILITIES = frozenset(
    {
        *("tokens", "grammar", "logprobs", "prompt_logprobs", "cache_salt", "prediction"),
        *("temperature", "top_p", "top_k", "min_p", "typical_p", "seed", "logit_bias"),
        *("presence_penalty", "frequency_penalty", "repeat_penalty", "repeat_last_n"),
        *("max_tokens", "min_tokens", "ignore_eos", "stop_token_ids", "return_progress"),
        "priority",
        *(f"extra.{name}" for name in ExtraSamplers.__struct_fields__),
    }
)
_GGUF = Fit(score=90, reason="it is a GGUF, llama.cpp's own format")
_CONVERTIBLE = Fit(score=50, reason="llama.cpp runs it on any hardware, once converted to GGUF")
_HUB_ID = re.compile(rf"{HUB_HOST}\S+|{HUB_REPO}(:[^:]+)?", re.ASCII)
_SAMPLING_KEYS = {
    "general.sampling.temp": "temperature",
    "general.sampling.top_p": "top_p",
    "general.sampling.top_k": "top_k",
    "general.sampling.min_p": "min_p",
    "general.sampling.penalty_repeat": "repeat_penalty",
    "general.sampling.penalty_last_n": "repeat_last_n",
}


class LlamaCppProvider(Provider):
    """Offers llama.cpp as the engine for GGUF files, and for safetensors that it can convert."""

    name = "llamacpp"
    Options = Options
    capabilities = _CAPABILITIES

    def unavailable(self) -> str | None:
        if build.installed_folder() and find_spec("gguf"):
            return None
        return "llama.cpp is not installed. Install it with: shunter setup"

    def _diagnose(self) -> list[tuple[str, str, str, str | None]]:
        """Gives `shunter doctor` its findings on the build. This is not in the public contract."""
        from shunter_engines.llamacpp.hardware.diagnostics import diagnose

        return list(diagnose())

    def suits(self, model: str, config_dir: Path) -> Fit | None:
        for name in filter(None, (model, model.rpartition(":")[0])):
            path = local_path(name, config_dir)
            with contextlib.suppress(OSError, ValueError):
                if path.exists():
                    return _local_fit(path)
        # A GGUF that is missing is still ours, so that the error comes from here.
        if model.lower().endswith(".gguf"):
            return _GGUF
        if _HUB_ID.fullmatch(model):
            return _GGUF if "gguf" in model.lower() else _CONVERTIBLE
        return None

    async def describe(self, spec: ModelSpec) -> ModelInfo:
        return await asyncio.to_thread(_describe_with_plan, spec)

    async def plan(self, spec: ModelSpec, *, gpu: int | None = None) -> Placement:
        return await asyncio.to_thread(plan_before_download, spec, gpu)

    async def long_metadata(self, spec: ModelSpec) -> dict[str, Any]:
        files = await asyncio.to_thread(weights.locate, spec)
        return await asyncio.to_thread(weights.read_lists, files[0]) if files else {}

    def stored_files(self, folder: Path) -> Iterable[tuple[Literal["weights", "cache"], Path]]:
        return weights.store.own_files(folder)

    def prepare(self, spec: ModelSpec, report: Callable[[Progress], None]) -> None:
        threads = spec.options.threads or cpu.usable_cores()
        weights.prepare(spec, report, threads)
        if draft := companions.draft_spec(spec):
            weights.prepare(draft, report, threads, draft=True)

    async def load(self, spec: ModelSpec) -> Engine | TokenEngine:
        info = await asyncio.to_thread(_describe, spec)  # the engine makes its own plan
        if not info.generates:
            from shunter_engines.llamacpp.embedding.engine import EmbeddingEngine

            return await asyncio.to_thread(EmbeddingEngine, spec, info)
        from shunter_engines.llamacpp.engine import LlamaCppEngine

        return await asyncio.to_thread(LlamaCppEngine, spec, info, asyncio.get_running_loop())


def _local_fit(path: Path) -> Fit | None:
    if path.is_dir():
        suffixes = {file.suffix.lower() for file in path.iterdir()}
    else:
        with path.open("rb") as file:  # blobs in a cache have no suffix
            suffixes = {".gguf" if file.read(4) == b"GGUF" else path.suffix.lower()}
    if ".gguf" in suffixes:
        return _GGUF
    return _CONVERTIBLE if ".safetensors" in suffixes else None


def _describe_with_plan(spec: ModelSpec) -> ModelInfo:
    if not (info := _describe(spec)).prepared:
        return info
    return info.with_placement(plan_prepared(spec, weights.read_header(info.files)))


def _describe(spec: ModelSpec) -> ModelInfo:
    files = weights.locate(spec)
    if files is None or companions.draft_files(spec) is None:
        return ModelInfo(capabilities=_CAPABILITIES, prepared=False, context=spec.context)
    header = weights.read_header(files)
    metadata = dict(header.metadata)
    embedding = read_embedding_profile(header, spec)
    templates = {
        "default": metadata.pop("tokenizer.chat_template", None),
        "tool_use": metadata.pop("tokenizer.chat_template.tool_use", None),
    }
    optional = {
        "images": companions.projector(spec),
        "adapter": spec.adapters,
        "suffix": can_infill(files[0], metadata),
    }
    generation = _CAPABILITIES | {name for name, present in optional.items() if present}
    return ModelInfo(
        capabilities=embedding.capabilities if embedding else generation,
        generates=not embedding,
        defaults=valid_sampling({ours: metadata.get(k) for k, ours in _SAMPLING_KEYS.items()}),
        files=files,
        format="gguf",
        family=metadata.get("general.architecture"),
        parameters=header.parameters,
        quantization=header.quantization,
        chat_template=combine_templates(templates),
        metadata=metadata,
        tensors=header.tensors,
        runtime=f"llama-cpp-python {version('llama-cpp-python')}",
    )
