"""Reads what a GGUF says about itself, without numpy and without decoding its vocabulary."""

import math
import struct
from collections.abc import Sequence
from enum import IntEnum
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from msgspec import Struct

from shunter import EngineFailure
from shunter_engines.llamacpp.weights.quantizations import BLOCK_SIZES, FILE_TYPES

_NUMBER_FORMATS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
_STRING, _ARRAY = 8, 9
_SHORT_ARRAY = 1024  # has room for one value per layer
_LONGEST = 2**26  # of any string or list, so that a damaged length cannot exhaust the memory
_QUANTIZATIONS = {number: name for name, number in FILE_TYPES.items()}

USUAL_LENGTH = "max_seq_length"
"""Our own key, under the architecture: the tokens that sentence-transformers reads of a text."""


class Pooling(IntEnum):
    """The values of `pooling_type` that make one result of an input's tokens."""

    MEAN = 1
    CLS = 2
    LAST = 3
    RANK = 4


class Tensor(NamedTuple):
    path: Path
    offset: int
    size: int
    """In bytes."""
    kind: int
    rows: int


class Header(Struct, frozen=True, kw_only=True):
    metadata: dict[str, Any]
    """Scalars, strings and short lists of numbers, under their GGUF keys."""
    parameters: int
    quantization: str | None
    outer_tensors: dict[str, Tensor] = {}
    """Those before and after the layers, such as embeddings and heads."""


class _Split(NamedTuple):
    metadata: dict[str, Any]
    parameters: int
    outer_tensors: dict[str, Tensor]


def read_header(files: Sequence[Path]) -> Header:
    """Describe the model in these splits. Raises `EngineFailure` unless each is a whole GGUF."""
    try:
        splits = [_read_split(path, path.stat().st_size, path.stat().st_mtime_ns) for path in files]
    except OSError as error:
        raise EngineFailure(f"Cannot read {error.filename}: {error.strerror}.") from error
    metadata = dict(splits[0].metadata)
    file_type = metadata.get("general.file_type")
    return Header(
        metadata=metadata,
        parameters=sum(split.parameters for split in splits),
        outer_tensors=dict(item for split in splits for item in split.outer_tensors.items()),
        quantization=_QUANTIZATIONS.get(file_type) if isinstance(file_type, int) else None,
    )


@lru_cache(maxsize=1024)
def _read_split(path: Path, size: int, _modified: int) -> _Split:
    with path.open("rb") as file:
        _check_magic(path, file)
        try:
            return _Parser(path, file, size).parse()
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


def refuse_lfs_pointer(path: Path, start: bytes) -> None:
    if start.startswith(b"version https://git-lfs"):
        raise EngineFailure(
            f"{path} is a Git LFS pointer, not the file itself. Run `git lfs pull` in its folder."
        )


class _Parser:
    def __init__(self, path: Path, file: BinaryIO, size: int) -> None:
        self._path = path
        self._file = file
        self._size = size
        self._longest = min(size, _LONGEST)

    def parse(self) -> _Split:
        if (version := self._number("I")) not in (2, 3):
            raise ValueError(f"format version {version}, where llama.cpp reads 2 and 3")
        tensors, keys = self._length(), self._length()
        metadata = {}
        for _ in range(keys):
            if not (key := self._string()):
                raise ValueError("a key has no name")
            if (value := self._value()) is not None:
                metadata[key] = value
        parameters = data_size = 0
        outer = {}
        for _ in range(tensors):
            name, values, tensor = self._tensor()
            if not name.startswith("blk."):
                outer[name] = tensor
            parameters += values
            data_size = max(data_size, tensor.offset + tensor.size)
        alignment = metadata.get("general.alignment", 32)
        if not isinstance(alignment, int) or alignment < 1:
            raise ValueError(f"alignment {alignment!r}")
        start = self._file.tell() + -self._file.tell() % alignment
        if tensors and start + data_size > self._size:
            raise EOFError
        placed = {name: each._replace(offset=start + each.offset) for name, each in outer.items()}
        return _Split(metadata, parameters, placed)

    def _tensor(self) -> tuple[str, int, Tensor]:
        """The next tensor's name, how many values it has, and its place within the data."""
        name, dimensions = self._string(), self._number("I")
        if not name or dimensions > 4:
            raise ValueError("the list of tensors makes no sense")
        shape = self._numbers("Q", dimensions)
        values = math.prod(shape)
        kind, offset = self._number("I"), self._number("Q")
        block_values, block_bytes = BLOCK_SIZES.get(kind, (1, 0))  # llama.cpp judges new types
        size = values // block_values * block_bytes
        return name, values, Tensor(self._path, offset, size, kind, math.prod(shape[1:]))

    def _value(self) -> Any:
        kind = self._number("I")
        if kind == _STRING:
            return self._string()
        if kind != _ARRAY:
            return self._number(self._format(kind))
        kind, count = self._number("I"), self._length()
        if kind == _STRING:
            self._skip_strings(count)
        elif count > _SHORT_ARRAY:
            self._skip(count * struct.calcsize(self._format(kind)))
        else:
            return self._numbers(self._format(kind), count)
        return None

    @staticmethod
    def _format(kind: int) -> str:
        if kind not in _NUMBER_FORMATS:
            raise ValueError(f"unknown value type {kind}")
        return _NUMBER_FORMATS[kind]

    def _numbers(self, code: str, count: int) -> list[Any]:
        layout = f"<{count}{code}"
        numbers = struct.unpack(layout, self._file.read(struct.calcsize(layout)))
        # Rounded to a float32's precision, so that a stored 0.6 is not 0.6000000238.
        return [float(f"{number:.7g}") for number in numbers] if code == "f" else list(numbers)

    def _number(self, code: str) -> Any:
        return self._numbers(code, 1)[0]

    def _length(self) -> int:
        length: int = self._number("Q")
        if length > self._longest:
            raise _too_long(length)
        return length

    def _string(self) -> str:
        length = self._length()
        if len(data := self._file.read(length)) < length:
            raise EOFError
        return data.decode(errors="replace")

    def _skip(self, count: int) -> None:
        if self._file.tell() + count > self._size:
            raise EOFError
        self._file.seek(count, 1)

    def _skip_strings(self, count: int) -> None:
        # Inlined, since a vocabulary and its merges are half a million strings.
        read, unpack = self._file.read, struct.Struct("<Q").unpack
        for _ in range(count):
            (length,) = unpack(read(8))
            if length > self._longest:
                raise _too_long(length)
            if len(read(length)) < length:
                raise EOFError


def _too_long(length: int) -> Exception:
    return ValueError(f"a length of {length}") if length > _LONGEST else EOFError()
