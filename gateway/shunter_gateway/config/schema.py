"""The keys of the config file."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from shunter import Sampling

_Name = Annotated[str, Meta(min_length=1)]


class ModelConfig(Struct, frozen=True, kw_only=True):
    engine: _Name = "auto"
    model: _Name | None = None
    """The entry's own name, if it is left out."""
    context: Annotated[int, Meta(ge=16, le=2**31 - 1)] | None = None
    aliases: tuple[_Name, ...] = ()
    preload: bool = False
    defaults: Sampling = Sampling()
    options: dict[str, Any] = {}
    """Checked against the engine's own schema, once the engine is known."""
    capabilities: tuple[str, ...] | dict[str, bool] | None = None
    """A list replaces the engine's; a mapping switches some on or off."""
    overflow: Literal["error", "truncate"] = "error"
    placement: Literal["process", "inline"] | None = None
    python: _Name | None = None

    def __post_init__(self) -> None:
        if self.python and self.placement == "inline":
            raise ValueError("`python` needs a worker, which `placement: inline` rules out")


class Config(Struct, frozen=True, kw_only=True):
    models: dict[str, ModelConfig] = {}
    default_model: _Name | None = None
    strict: bool = False
    allowed_hosts: tuple[_Name, ...] = ()
    allowed_origins: tuple[_Name, ...] = ()
