"""The stage that makes an `Engine` of a `TokenEngine`: messages to tokens, and tokens to text."""

from shunter_gateway.prompting.engine import PromptedEngine

__all__ = ["PromptedEngine"]
