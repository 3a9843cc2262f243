"""`shunter.yaml`: where it is, what it may hold, and errors that point at the line."""

from shunter_gateway.config.files import (
    config_places,
    data_folder,
    find_config,
    read_config,
    read_text,
)
from shunter_gateway.config.schema import (
    Caller,
    Config,
    ImageLinksConfig,
    KeyConfig,
    ModelConfig,
    Resources,
    ResponsesConfig,
    Roles,
    ShapingConfig,
    Templates,
    TlsConfig,
)
from shunter_gateway.config.setting import ConfigError, Setting

__all__ = [
    "Caller",
    "Config",
    "ConfigError",
    "ImageLinksConfig",
    "KeyConfig",
    "ModelConfig",
    "Resources",
    "ResponsesConfig",
    "Roles",
    "Setting",
    "ShapingConfig",
    "Templates",
    "TlsConfig",
    "config_places",
    "data_folder",
    "find_config",
    "read_config",
    "read_text",
]
