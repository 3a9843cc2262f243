"""Picks one model's GGUF files from the names in a repository or folder."""

import re
from collections.abc import Collection, Sequence
from pathlib import PurePosixPath

from shunter import EngineFailure
from shunter_engines.common.weights.checkpoint import has_safetensors

PREFERRED_TAGS = (
    "Q4_K_M", "Q4_K_S", "Q4_0", "IQ4_XS", "MXFP4", "Q5_K_M", "Q6_K", "Q8_0", "F16", "BF16", "F32",
)  # fmt: skip

SPLIT_NUMBER = r"-\d{5}-of-(\d{5})"
_SPLIT = re.compile(r"-\d{5}(-of-(\d{5})(?<!-00000)\.gguf)$", re.IGNORECASE)
# As in llama.cpp's common/download.cpp. Some repositories keep them in a folder of that name.
_DRAFT_HEAD = re.compile(r"(^|/)(mtp|eagle3|dflash|dspark)[-/]", re.IGNORECASE)
TAG = re.compile(r"(?<![A-Z0-9])(?:[IT]?Q\d|B?FP?(?:16|32)|(?:MX|NV)FP4)[A-Z0-9_]*")


def split_names(name: str) -> list[str]:
    """Return the names of all the splits that this file is one of, in order."""
    if not (split := _SPLIT.search(name)):
        return [name]
    stem, ending, count = name[: split.start()], split[1], int(split[2])
    return [f"{stem}-{part:05}{ending}" for part in range(1, count + 1)]


def loadable_name(name: str) -> str:
    """Return the name under which llama.cpp finds a split: with its ending in lower case."""
    return _SPLIT.sub(lambda split: split[0].lower(), name)


def select_gguf(
    names: Collection[str],
    tag: str | None,
    location: str,
    preferred: Sequence[str] = (),
    *,
    draft: bool = False,
) -> list[str] | None:
    """Return the splits that `tag` asks for, or `None` if safetensors must be converted.

    A `draft` model may be a draft head, if `tag` is that file's whole name.
    """
    if draft and tag and tag in names and is_draft_head(tag):
        return [tag]
    models = sorted({split_names(name)[0] for name in names if is_model(name)})
    if tag:
        matches = _matching(models, tag)
    else:
        matches = next(filter(None, (_matching(models, tag) for tag in preferred)), models)
    if matches:
        splits = split_names(_plainest(matches, location))
        if missing := [name for name in splits if name not in names]:
            raise EngineFailure(f"{location} lacks a part of the model: {missing[0]}.")
        return splits
    if has_safetensors(names):
        return None
    if models:
        raise EngineFailure(
            f"{location} has no '{tag}'. Its tags are {_list_tags(models)}.", field="model"
        )
    raise EngineFailure(
        f"{location} holds neither a GGUF model nor model.safetensors. "
        "Use a GGUF repository, as in org/repo-GGUF:Q4_K_M, "
        "or convert other formats with llama.cpp's convert_hf_to_gguf.py.",
        field="model",
    )


def is_model(name: str) -> bool:
    """Tell a model from its projector and its draft heads, which cannot run alone."""
    return _has_weights(name) and not (is_projector(name) or is_draft_head(name))


def is_draft_head(name: str) -> bool:
    return bool(_DRAFT_HEAD.search(name))


def is_projector(name: str) -> bool:
    return _has_weights(name) and "mmproj" in PurePosixPath(name).name.lower()


def _has_weights(name: str) -> bool:
    """Tell weights from importance matrices and macOS's `._` files, which end in .gguf too."""
    base = PurePosixPath(name).name.lower()
    return base.endswith(".gguf") and not base.startswith(("imatrix", "."))


def _matching(models: list[str], tag: str) -> list[str]:
    whole_tag = re.compile(rf"(?<![a-z0-9]){re.escape(tag)}(?![a-z0-9_])", re.IGNORECASE)
    return (
        [name for name in models if name == split_names(tag)[0]]
        or [name for name in models if whole_tag.search(PurePosixPath(name).name)]
        or [name for name in models if whole_tag.search(name)]
    )


def _plainest(matches: list[str], location: str) -> str:
    """Prefer `x-Q8_0` to its variants, such as `x-UD-Q8_0` and `x-Q8_0-00001-of-00002`."""
    words = {name: set(re.split(r"[-./]", name)) for name in matches}
    for name in sorted(matches, key=len):
        if all(words[name] <= others for others in words.values()):
            return name
    raise EngineFailure(
        f"{location} holds several models: {', '.join(matches)}. "
        f"Name one by its tag or its file, as in {location}:{matches[0]}"
    )


def _list_tags(models: list[str]) -> str:
    return ", ".join(sorted({[name, *TAG.findall(name.upper())][-1] for name in models}))
