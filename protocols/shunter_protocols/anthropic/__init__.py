"""Anthropic's API: messages, token counts and the model list."""

from shunter_protocols.anthropic.errors import encode_error
from shunter_protocols.anthropic.exchange import Messages, encode_count
from shunter_protocols.anthropic.models import encode_model, encode_models

__all__ = ["Messages", "encode_count", "encode_error", "encode_model", "encode_models"]
