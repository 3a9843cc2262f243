"""`shunter.yaml`: where it is, what it may hold, and errors that point at the line."""

from shunter_gateway.config.files import data_folder, find_config, read_config
from shunter_gateway.config.schema import Config, ModelConfig
from shunter_gateway.config.setting import ConfigError, Setting

__all__ = [
    "Config",
    "ConfigError",
    "ModelConfig",
    "Setting",
    "data_folder",
    "find_config",
    "read_config",
]
