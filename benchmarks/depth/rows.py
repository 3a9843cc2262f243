"""Defines the rows, and times their requests on one running server."""

import asyncio
import contextlib
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from random import Random
from typing import NamedTuple

from benchmarks.speed import texts
from benchmarks.speed.workloads import Client, Message, ask

ROWS = {
    "read": "Reading the prompt",
    "one": "One reply",
    "cached": "One reply, with three other conversations cached",
    "four": "Four replies at once",
    "code": "Reprinting code from the prompt",
    "busy": "One reply on a short prompt, beside a busy process",
}
_TOKENS_PER_RULE = 20.5  # for SmolLM3
_CODE_TOKENS = 700
_EDIT = (
    "Take the program that begins `{start}`. {change}. Reply with the whole code and nothing else."
)


class Request(NamedTuple):
    """Describes one timed request."""

    messages: list[Message]
    limit: int = 32
    replies: int = 1
    temperature: float = 0.8


class Prompts:
    """Draws the texts, which are the same for every server."""

    def __init__(self, depth: int, repeats: int, seed: int) -> None:
        self.depth, self._repeats, self._seed = depth, repeats, seed
        programs = (f"```\n{program}\n```" for _, program in texts.PROGRAMS)
        rules = _handbook(Random(seed), depth - _CODE_TOKENS)
        self.system = "\n\n".join([rules, "These are our programs.", *programs, "/no_think"])

    def others(self) -> Iterator[list[Message]]:
        """Yield the conversations that are cached beside the long one."""
        for number in range(3):
            rules = _handbook(Random(f"other {number}"), self.depth // 4)
            yield ask(f"Desk {number}. {rules} /no_think", "Hello.")

    def requests(self, row: str) -> list[Request]:
        """Each request is new, so that no server can draft from an earlier reply to it."""
        if row == "busy":
            return [Request(ask("/no_think", task)) for task in self._draw(row, texts.writing_task)]
        if row == "code":
            return [Request(ask(self.system, edit), 64, temperature=0) for edit in self._edits()]
        questions = [ask(self.system, question) for question in self._draw(row, texts.question)]
        return [Request(q, 16, replies=4) if row == "four" else Request(q) for q in questions]

    def _draw(self, row: str, text: Callable[[Random], str]) -> list[str]:
        rng = Random(f"{row} {self._seed}")
        return [text(rng) for _ in range(self._repeats)]

    def _edits(self) -> Iterator[str]:
        count = min(self._repeats, len(texts.PROGRAMS))
        for change, program in Random(self._seed).sample(texts.PROGRAMS, count):
            yield _EDIT.format(start=program.partition("\n")[0], change=change)


async def read_rate(client: Client, prompts: Prompts) -> float:
    """Return the tokens a second at which the server reads the long prompt."""
    began = time.perf_counter()
    await client.chat(ask(prompts.system, "Hello."), 1)
    if client.prompt_tokens < 0.8 * prompts.depth:
        raise SystemExit(f"A server cut the long prompt to {client.prompt_tokens:,} tokens.")
    return client.prompt_tokens / (time.perf_counter() - began)


async def reply_rate(client: Client, request: Request, *, has_choices: bool) -> float:
    """Return the replies' tokens a second. The prompt's end is read before the clock starts."""
    # With `n`, llama-server's slots share the prompt. Otherwise each would read it again.
    calls, n = (1, request.replies) if has_choices else (request.replies, 1)
    fields = {"n": n, "temperature": request.temperature}
    await asyncio.gather(*(client.chat(request.messages, 1) for _ in range(calls)))
    before, began = client.tokens, time.perf_counter()
    await asyncio.gather(
        *(client.chat(request.messages, request.limit, **fields) for _ in range(calls))
    )
    return (client.tokens - before) / (time.perf_counter() - began)


@contextlib.contextmanager
def busy_process() -> Iterator[None]:
    command = [sys.executable, "-c", "while True: pass"]
    with subprocess.Popen(command, start_new_session=True) as process:  # as another program is
        try:
            yield
        finally:
            process.kill()


def _handbook(rng: Random, tokens: int) -> str:
    return texts.handbook(rng, max(1, round(tokens / _TOKENS_PER_RULE)))
