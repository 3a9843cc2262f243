"""Reads a GGUF's metadata and its list of tensors.

This is written by hand because the gateway reads the header of every model that it lists. The
`gguf` package is optional, imports numpy, and takes seconds to decode a vocabulary, which this
reader skips. It also bounds every length, so a damaged file gets a clear error.
"""

import math
import struct
from collections.abc import Mapping, Sequence
from enum import IntEnum
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO

from msgspec import Struct

from shunter import EngineFailure
from shunter_engines.common.files import file_version, refuse_lfs_pointer
from shunter_engines.llamacpp.weights.header_parser import (
    HeaderParser,
    Split,
    Tensor,
    TensorSummary,
)
from shunter_engines.llamacpp.weights.quantizations import FILE_TYPES

_QUANTIZATIONS = {number: name for name, number in FILE_TYPES.items()}

MAX_SEQ_LENGTH_KEY = "max_seq_length"
"""Our own key, under the architecture: the tokens that sentence-transformers reads of a text."""


class Pooling(IntEnum):
    """The values of `pooling_type` that make one result of an input's tokens."""

    MEAN = 1
    CLS = 2
    LAST = 3
    RANK = 4


class Header(Struct, frozen=True, kw_only=True):
    """What a GGUF says about itself, over all its splits."""

    metadata: dict[str, Any]
    """Scalars, strings and short lists of numbers, under their GGUF keys."""
    parameters: int
    quantization: str | None
    tensors: tuple[TensorSummary, ...]
    outer_tensors: dict[str, Tensor]
    """The tensors before and after the layers, such as embeddings and heads."""


def read_header(files: Sequence[Path]) -> Header:
    """Describe the model in these splits. Raises `EngineFailure` unless each is a whole GGUF."""
    try:
        splits = [_read_split(path, *file_version(path)) for path in files]
    except OSError as error:
        raise EngineFailure(f"Cannot read {error.filename}: {error.strerror}.") from error
    return join_splits(splits)


def join_splits(splits: Sequence[Split]) -> Header:
    metadata = dict(splits[0].metadata)
    file_type = metadata.get("general.file_type")
    tensors = tuple(tensor for split in splits for tensor in split.tensors)
    return Header(
        metadata=metadata,
        parameters=sum(math.prod(shape) for _, _, shape in tensors),
        tensors=tensors,
        outer_tensors=dict(item for split in splits for item in split.outer_tensors.items()),
        quantization=_QUANTIZATIONS.get(file_type) if isinstance(file_type, int) else None,
    )


def hyperparameters(metadata: Mapping[str, Any]) -> dict[str, Any]:
    """Return the metadata, with the architecture's name taken off the keys that begin with it."""
    prefix = f"{metadata.get('general.architecture')}."
    return {key.removeprefix(prefix): value for key, value in metadata.items()}


def read_number(
    values: Mapping[str, Any], key: str, layer: int | None = None, default: int = 0
) -> int:
    """Read one of the `hyperparameters`. One that is missing or makes no sense counts as 0.

    Of a list with a value for each layer, return that of `layer`, or else the largest.
    """
    value = values.get(key, default)
    if isinstance(value, list):
        value = max(value if layer is None else value[layer : layer + 1], default=0)
    return max(0, value) if isinstance(value, int) else 0


def read_lists(path: Path) -> dict[str, list[Any]]:
    """Return every list in the metadata, the vocabulary included."""
    metadata = _parse(path, path.stat().st_size, long_lists=True).metadata
    return {key: value for key, value in metadata.items() if isinstance(value, list)}


@lru_cache(maxsize=1024)
def _read_split(path: Path, size: int, _modified: int) -> Split:
    return _parse(path, size, long_lists=False)


def _parse(path: Path, size: int, *, long_lists: bool) -> Split:
    with path.open("rb") as file:
        return parse_split(path, file, size, long_lists=long_lists)


def parse_split(path: Path, file: BinaryIO, size: int, *, long_lists: bool = False) -> Split:
    """Read the header at the start of a file of `size` bytes, which errors call `path`."""
    _check_magic(path, file)
    try:
        return HeaderParser(path, file, size, long_lists=long_lists).parse()
    except (EOFError, struct.error):
        problem = "is truncated"
    except ValueError as error:
        problem = f"is damaged ({error})"
    raise EngineFailure(f"{path} {problem}. Download or copy it again.")


def _check_magic(path: Path, file: BinaryIO) -> None:
    start = file.read(64)
    refuse_lfs_pointer(path, start)
    if not start.startswith(b"GGUF"):
        raise EngineFailure(
            f"{path} is not a GGUF file. Give a .gguf file, a folder of safetensors or a hub id."
        )
    file.seek(4)
