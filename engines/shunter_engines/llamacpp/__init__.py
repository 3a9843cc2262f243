"""The llama.cpp engine: GGUF models with continuous batching, on a CPU, Metal or a GPU."""

from shunter import Provider, hookimpl
from shunter_engines.llamacpp.provider import LlamaCppProvider


@hookimpl
def shunter_engines() -> list[Provider]:
    return [LlamaCppProvider()]
