"""What a model family tells the converter."""

from collections.abc import Sequence
from typing import Annotated, Any, Protocol

from msgspec import Meta, Struct

from shunter_engines.llamacpp.weights.conversion.checkpoint import Checkpoint
from shunter_engines.llamacpp.weights.conversion.safetensors import StoredTensor

Metadata = dict[str, Any]
"""GGUF keys with their values: strings, booleans, counts, floats, and lists of one of those."""

Float32 = Annotated[float, Meta(ge=-3e38, le=3e38)]


class Copied(Struct, frozen=True):
    """A tensor that comes from the checkpoint."""

    stored: StoredTensor
    row_order: Sequence[int] = (0,)
    """How each group of this many rows is rearranged."""


Tensors = dict[str, Copied | list[float]]
"""By GGUF name. A list is a vector that was computed from the config."""


class Network(Protocol):
    """A model's layers. Creating it reads the config alone, and refuses what it cannot convert."""

    @property
    def architecture(self) -> str: ...

    @property
    def vocabulary_size(self) -> int: ...

    def metadata(self) -> Metadata: ...

    def tensors(self, checkpoint: Checkpoint) -> Tensors: ...
