"""The keys of the config file."""

import ipaddress
import re
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from shunter import Sampling

_Name = Annotated[str, Meta(min_length=1)]
_Positive = Annotated[int, Meta(ge=1)]


class Templates(Struct, frozen=True, kw_only=True):
    """Each is a Go template, or the name of a .tmpl file that holds one."""

    chat: str = ""
    completion: str = ""


class Roles(Struct, frozen=True, kw_only=True):
    """What goes before each message in a Go template's `.Input`."""

    system: str = ""
    user: str = ""
    assistant: str = ""


class ShapingConfig(Struct, frozen=True, kw_only=True):
    """The keys that shunter.yaml shares with the YAML files of a models folder."""

    template: Templates = Templates()
    roles: Roles = Roles()
    stopwords: tuple[str, ...] = ()
    cutstrings: tuple[str, ...] = ()
    trimspace: tuple[str, ...] = ()
    echo: bool = False


class ModelConfig(ShapingConfig, frozen=True, kw_only=True):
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
    adapters: dict[str, _Name] = {}
    """LoRA adapters: each key is a model name of its own, and each value a file or a folder."""
    chat_template: _Name | None = None
    """A Jinja file."""
    dialect: _Name | None = None

    def __post_init__(self) -> None:
        if self.python and self.placement == "inline":
            raise ValueError("`python` needs a worker, which `placement: inline` rules out")


class ImageLinksConfig(Struct, frozen=True, kw_only=True):
    max_bytes: _Positive = 20 * 2**20
    max_pixels: _Positive = 40_000_000
    seconds: Annotated[float, Meta(gt=0, le=3600)] = 10
    private: tuple[_Name, ...] = ()
    """Host names, addresses and networks that may be fetched from though they are not public."""

    def __post_init__(self) -> None:
        for entry in map(str.strip, self.private):
            try:
                if not re.fullmatch(r"(?![\d.]+$)[\w.-]+", entry):
                    ipaddress.ip_network(entry, strict=False)
            except ValueError:
                raise ValueError(
                    f"{entry!r} in `private` is no host name, address or network (as 10.1.0.0/16)"
                ) from None


class ResponsesConfig(Struct, frozen=True, kw_only=True):
    """The bounds on stored responses. With either at 0, none is stored."""

    days: Annotated[float, Meta(ge=0)] = 30
    max_mib: Annotated[int, Meta(ge=0)] = 1024


class Config(Struct, frozen=True, kw_only=True):
    models: dict[str, ModelConfig] = {}
    models_dir: _Name | None = None
    default_model: _Name | None = None
    strict: bool = False
    allowed_hosts: tuple[_Name, ...] = ()
    allowed_origins: tuple[_Name, ...] = ()
    image_links: bool | ImageLinksConfig = False
    responses: ResponsesConfig = ResponsesConfig()
