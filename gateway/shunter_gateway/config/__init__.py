"""`shunter.yaml`: where it is, what it may hold, and errors that point at the line."""

from shunter_gateway.config.files import data_folder, find_config, read_config, read_text
from shunter_gateway.config.schema import (
    Config,
    ImageLinksConfig,
    ModelConfig,
    ResponsesConfig,
    Roles,
    ShapingConfig,
    Templates,
)
from shunter_gateway.config.setting import ConfigError, Setting

__all__ = [
    "Config",
    "ConfigError",
    "ImageLinksConfig",
    "ModelConfig",
    "ResponsesConfig",
    "Roles",
    "Setting",
    "ShapingConfig",
    "Templates",
    "data_folder",
    "find_config",
    "read_config",
    "read_text",
]
