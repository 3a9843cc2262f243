"""The OpenAI API: chat completions, text completions and the model list."""

from shunter_protocols.openai.errors import encode_error
from shunter_protocols.openai.exchanges import ChatCompletion, TextCompletion
from shunter_protocols.openai.models import encode_model, encode_models

__all__ = ["ChatCompletion", "TextCompletion", "encode_error", "encode_model", "encode_models"]
