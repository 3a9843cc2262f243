"""Tells from file names which vision projector (mmproj) belongs to a model."""

import re
from collections.abc import Collection
from pathlib import PurePosixPath

from shunter_engines.llamacpp.weights.selection import TAG, is_model, is_projector

_PREFERRED_TAGS = ("F16", "BF16", "Q8_0", "F32")
_FILLERS = {"", "MMPROJ", "MODEL", "TEXT", "GGML", "GGUF", "UD", "I1", "IMAT"}


def select_projector(model: str, names: Collection[str], *, one_source: bool) -> str | None:
    """One that is named after `model`, or else one that no other model here could own.

    With `one_source`, as in a repository, the names need not agree for that.
    """
    subject = _subject(model)
    projectors = [name for name in names if is_projector(name)]
    matches = [name for name in projectors if subject and _subject(name) == subject]
    if not matches and all(_subject(name) == subject for name in names if is_model(name)):
        matches = [name for name in projectors if one_source or not _subject(name)]
    return min(matches, key=_rank, default=None)


def _subject(name: str) -> list[str]:
    """The model that a file is named after, whatever its format, part and punctuation."""
    stem = TAG.sub("", re.sub(r"-\d{5}-OF-\d{5}", "", PurePosixPath(name).name.upper()))
    return [word for word in re.split(r"[-_. ]", stem) if word not in _FILLERS]


def _rank(name: str) -> tuple[int, str]:
    tags = TAG.findall(name.upper())
    ranks = [rank for rank, tag in enumerate(_PREFERRED_TAGS) if tag in tags]
    return min(ranks, default=len(_PREFERRED_TAGS)), name
