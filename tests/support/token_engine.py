"""Loads the llama.cpp engine in this process, and talks to it in token ids."""

from contextlib import asynccontextmanager
from dataclasses import dataclass

from shunter import Finish, ModelSpec, Sampling, Start, TokenRequest, Tokens
from shunter_engines.llamacpp.options import Options
from shunter_engines.llamacpp.provider import LlamaCppProvider


@dataclass
class Reply:
    tokens: list[int]
    cached: int
    reason: str


def spec_of(path, context=None, **options):
    return ModelSpec(
        model=str(path),
        options=Options(**{"threads": 1, **options}),
        context=context,
        config_dir=path.parent,
        folder=path.parent / "unused",
    )


@asynccontextmanager
async def loaded(path, context=1024, **options):
    engine = await LlamaCppProvider().load(spec_of(path, context, **options))
    try:
        yield engine
    finally:
        await engine.close()


def stream(engine, prompt, max_tokens, **sampling):
    sampling = Sampling(**{"temperature": 0, "max_tokens": max_tokens, **sampling})
    return engine.generate(TokenRequest(tokens=tuple(prompt), sampling=sampling))


async def ask(engine, prompt, max_tokens=12, **sampling):
    start, *middle, finish = [e async for e in stream(engine, prompt, max_tokens, **sampling)]
    assert isinstance(start, Start)
    assert all(isinstance(event, Tokens) for event in middle)
    assert isinstance(finish, Finish)
    tokens = [token for event in middle for token in event.ids]
    return Reply(tokens, start.cached_tokens, finish.reason)
