"""Parses a config's `model:` into a local GGUF, a local checkpoint or a model on the hub."""

import difflib
from pathlib import Path
from urllib.parse import unquote

from msgspec import Struct

from shunter import EngineFailure
from shunter_engines.common.files import local_path
from shunter_engines.common.hub import HUB_MODEL
from shunter_engines.common.weights.checkpoint import fingerprint
from shunter_engines.llamacpp.weights.conversion.checkpoint import Checkpoint
from shunter_engines.llamacpp.weights.conversion.families import default_tag
from shunter_engines.llamacpp.weights.header import Header, read_header
from shunter_engines.llamacpp.weights.mtp import ASSISTANT, is_assistant
from shunter_engines.llamacpp.weights.ollama_formats import refuse_ollama_format
from shunter_engines.llamacpp.weights.quantizations import conversion_target
from shunter_engines.llamacpp.weights.selection import (
    is_draft_head,
    loadable_name,
    select_gguf,
    split_names,
)

_DRAFT_ARCHITECTURES = ("eagle3", "dflash", ASSISTANT)


class LocalGguf(Struct, frozen=True):
    """A GGUF that is served where it lies."""

    files: tuple[Path, ...]


class LocalCheckpoint(Struct, frozen=True):
    """A folder of safetensors that has to be converted."""

    folder: Path
    quantization: str
    fingerprint: str

    @property
    def identity(self) -> str:
        return f"{self.folder}:{self.quantization}@{self.fingerprint}"


class HubModel(Struct, frozen=True):
    """A repository on the Hugging Face hub, with the quantization or file that is wanted of it."""

    repo: str
    revision: str
    tag: str | None

    @property
    def identity(self) -> str:
        return f"{self.repo}:{(self.tag or '').upper()}@{self.revision}"


def parse_source(
    model: str, config_dir: Path, *, draft: bool = False
) -> LocalGguf | LocalCheckpoint | HubModel:
    """Find what `model` refers to. A path that exists wins over a hub id of the same spelling.

    A `draft` model may be Gemma 4's assistant, which cannot run alone.
    """
    model = model.strip()
    path = local_path(model, config_dir)
    if model and path.exists():
        return _local(path, None, draft)
    untagged, _, tag = model.rpartition(":")
    if untagged and (base := local_path(untagged, config_dir)).exists():
        return _local(base, _tag(tag), draft)
    hub = HUB_MODEL.fullmatch(model)
    if hub and (hub["host"] or hub["tag"] or not model.lower().endswith(".gguf")):
        wanted = _tag(hub["tag"]) or unquote(hub["file"] or "") or None
        return HubModel(hub["repo"], unquote(hub["revision"] or "main"), wanted)
    raise EngineFailure(
        f"'{model}' is not a hub id (org/repo or org/repo:TAG), and {path} does not exist."
        + _suggest_name(path)
    )


def refuse_draft_head(path: Path, header: Header, *, draft: bool) -> None:
    if not _is_draft_head(path, header) or (draft and is_assistant(header)):
        return
    if draft:
        raise EngineFailure(
            f"`draft_model`: {path} is a draft head, and of those only Gemma 4's can be used."
        )
    raise EngineFailure(f"{path} is a draft head. Give the GGUF of the model itself.")


def _checked_splits(path: Path, draft: bool) -> tuple[Path, ...]:
    """Return all splits of the model that this file is part of, if each is there and complete."""
    files = tuple(path.with_name(name) for name in split_names(path.name))
    if not path.is_file():
        raise EngineFailure(f"{path} is not a regular file, nor a link to one.")
    if missing := [file for file in files if not file.is_file()]:
        raise EngineFailure(
            f"{missing[0]} is missing. Put all {len(files)} parts of the model in one folder."
        )
    if len(files) > 1 and (wanted := loadable_name(path.name)) != path.name:
        raise EngineFailure(
            f"llama.cpp finds the parts of {path} only if their names end in lower case. "
            f"Rename all {len(files)}, this one to {wanted}."
        )
    header = read_header(files)
    metadata = header.metadata
    if (parts := metadata.get("split.count") or 1) != len(files):
        raise EngineFailure(
            f"{path} belongs to a model of {parts} part(s), but its name says {len(files)}. "
            "Parts must keep names of the form NAME-00001-of-00002.gguf."
        )
    kind = "mmproj" if metadata.get("general.architecture") == "clip" else None
    if (kind := kind or metadata.get("general.type")) in ("mmproj", "adapter", "imatrix"):
        raise EngineFailure(f"{path} is an {kind} file. Give the GGUF of the model itself.")
    refuse_draft_head(path, header, draft=draft)
    refuse_ollama_format(header)
    return files


def _is_draft_head(path: Path, header: Header) -> bool:
    """Some have the architecture of their model, and only the layers after its last."""
    if header.metadata.get("general.architecture") in _DRAFT_ARCHITECTURES:
        return True
    has_first_layer = any(name.startswith("blk.0.") for name, _, _ in header.tensors)
    return is_draft_head(path.name) and not has_first_layer


def _tag(text: str | None) -> str | None:
    tag = (text or "").strip()
    return None if tag.lower() in ("", "latest") else tag


def _local(path: Path, tag: str | None, draft: bool) -> LocalGguf | LocalCheckpoint:
    if not path.is_dir():
        if path.suffix.lower() == ".safetensors":
            raise EngineFailure(f"Give the folder that holds {path.name}: {path.parent}")
        if tag:
            raise EngineFailure(f"{path} is served as it is. Remove ':{tag}' after it.")
        return LocalGguf(_checked_splits(path, draft))
    if splits := select_gguf([file.name for file in path.iterdir()], tag, str(path), draft=draft):
        return LocalGguf(_checked_splits(path / splits[0], draft))
    quantization = conversion_target(tag or default_tag(Checkpoint.in_folder(path)))
    return LocalCheckpoint(path, quantization, fingerprint(path))


def _suggest_name(path: Path) -> str:
    missing = next((part for part in (path, *path.parents) if part.parent.is_dir()), path)
    names = [entry.name for entry in missing.parent.glob("*")]
    nearest = difflib.get_close_matches(missing.name, names, n=1)
    if not nearest or nearest == [missing.name]:
        return ""
    return f" Did you mean {missing.with_name(nearest[0]) / path.relative_to(missing)}?"
