"""Finds the files that go with a model's weights: its projector, adapters and draft model."""

import hashlib
from pathlib import Path

from msgspec.structs import replace

from shunter import EngineFailure, ModelSpec
from shunter_engines.common.files import local_path
from shunter_engines.llamacpp import weights


def projector(spec: ModelSpec) -> Path | None:
    named = spec.options.mmproj
    if named is False:
        return None
    path = weights.projector(spec) if named in (None, True) else _resolve(spec, named)
    if path and weights.read_header([path]).metadata.get("clip.has_vision_encoder"):
        return path
    if path and isinstance(named, str):
        raise EngineFailure(f"`mmproj`: {path} is not a projector for images.")
    if named:
        raise EngineFailure(f"`mmproj`: {spec.model} has no projector for images beside it.")
    return None


def projector_size(spec: ModelSpec) -> int:
    path = projector(spec)
    return path.stat().st_size if path else 0


def adapters(spec: ModelSpec) -> dict[str, Path]:
    return {name: _adapter(name, _resolve(spec, path)) for name, path in spec.adapters.items()}


def draft_spec(spec: ModelSpec) -> ModelSpec | None:
    if not (model := (spec.options.draft_model or "").strip()):
        return None
    digest = hashlib.sha256(ascii(model).encode()).hexdigest()[:12]
    return replace(spec, model=model, folder=spec.folder / f"draft-{digest}")


def draft_files(spec: ModelSpec) -> tuple[Path, ...] | None:
    """Return the draft model's files, if any, or `None` while it is still to be prepared."""
    draft = draft_spec(spec)
    return weights.locate(draft, draft=True) if draft else ()


def _adapter(name: str, path: Path) -> Path:
    found = [path]
    if path.is_dir():
        found = [file for file in path.iterdir() if file.suffix.lower() == ".gguf"]
    if len(found) != 1 or path.suffix.lower() == ".safetensors":
        raise EngineFailure(
            f"The adapter {name!r} must be one GGUF file, and {path} is not. "
            "llama.cpp's convert_lora_to_gguf.py makes one from a PEFT adapter."
        )
    if weights.read_header(found).metadata.get("adapter.type") != "lora":
        raise EngineFailure(f"The adapter {name!r}: {found[0]} is not a LoRA adapter.")
    return found[0]


def _resolve(spec: ModelSpec, name: str) -> Path:
    return local_path(name.strip(), spec.config_dir)
