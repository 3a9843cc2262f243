"""A model as listings show it."""

from msgspec import Struct

from shunter import ModelInfo, Sampling


class ModelCard(Struct, frozen=True, kw_only=True):
    name: str
    info: ModelInfo
    defaults: Sampling
    """The config's, over the model's own."""
    size: int
    modified: float
    """Unix time."""
