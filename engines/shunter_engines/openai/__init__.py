"""The OpenAI-compatible engine: a hosted API, a running server, or one that Shunter starts."""

from shunter import Provider, hookimpl
from shunter_engines.openai.provider import OpenAIProvider


@hookimpl
def shunter_engines() -> list[Provider]:
    return [OpenAIProvider()]
