"""Measures the rows on one running server. They share one reading of the long prompt."""

import asyncio
import contextlib
import subprocess
import sys
import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from random import Random
from statistics import median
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
_REPLY, _CODE_REPLY = 32, 64  # tokens
_EDIT = (
    "Take the program that begins `{start}`. {change}. Reply with the whole code and nothing else."
)


@dataclass(frozen=True)
class Settings:
    """Holds what is the same for every server."""

    depth: int
    repeats: int
    seed: int


class SavedReading(NamedTuple):
    """Lets one program, started with other flags, restore the prompt that it has read before."""

    file: Path

    async def run(self, client: Client, action: str) -> None:
        url, body = f"/slots/0?action={action}", {"filename": self.file.name}
        (await client.http.post(url, json=body)).raise_for_status()


class Rows:
    """Sends each row's requests. `has_choices` says that the server takes `n`."""

    def __init__(self, client: Client, settings: Settings, *, has_choices: bool) -> None:
        self._client, self._settings, self._has_choices = client, settings, has_choices
        self._system = _long_prompt(Random(settings.seed), settings.depth)

    async def measure(self, rows: Collection[str], saved: SavedReading | None) -> dict[str, float]:
        """Return each row's tokens a second."""
        results = {}
        if "busy" in rows:
            tasks = [ask("/no_think", task) for task in self._draw("busy", texts.writing_task)]
            with _busy_process():
                results["busy"] = await self._rate(tasks)
        if saved and saved.file.exists() and "read" not in rows:
            await saved.run(self._client, "restore")
        elif set(rows) - {"busy"}:
            results["read"] = await self._read()
            if saved:
                await saved.run(self._client, "save")
        if "one" in rows:
            results["one"] = await self._rate(self._questions("one"))
        if "four" in rows:
            results["four"] = await self._rate(self._questions("four"), _REPLY // 2, replies=4)
        if "code" in rows:
            results["code"] = await self._rate(self._edits(), _CODE_REPLY, temperature=0)
        if "cached" in rows:
            for number in range(3):
                rules = texts.handbook(Random(f"other {number}"), _rules(self._settings.depth // 4))
                await self._client.chat(ask(f"Desk {number}. {rules} /no_think", "Hello."), 1)
            results["cached"] = await self._rate(self._questions("cached"))
        return results

    async def _read(self) -> float:
        began = time.perf_counter()
        await self._client.chat(ask(self._system, "Hello."), 1)
        print(f"The prompt has {self._client.prompt_tokens:,} tokens.", file=sys.stderr)
        return self._client.prompt_tokens / (time.perf_counter() - began)

    async def _rate(
        self,
        prompts: list[list[Message]],
        limit: int = _REPLY,
        *,
        replies: int = 1,
        temperature: float = 0.8,
    ) -> float:
        """Time only the replies: each prompt's end is read beforehand."""
        client, rates = self._client, []
        # With `n`, llama-server's slots share the prompt. Otherwise each would read it again.
        requests, n = (1, replies) if self._has_choices else (replies, 1)
        for prompt in prompts:
            await asyncio.gather(*(client.chat(prompt, 1) for _ in range(requests)))
            before, began = client.tokens, time.perf_counter()
            await asyncio.gather(
                *(client.chat(prompt, limit, n=n, temperature=temperature) for _ in range(requests))
            )
            rates.append((client.tokens - before) / (time.perf_counter() - began))
        return median(rates)

    def _draw(self, row: str, text: Callable[[Random], str]) -> list[str]:
        """Each request is new, so that no server can draft from an earlier reply to it."""
        rng = Random(f"{row} {self._settings.seed}")
        return [text(rng) for _ in range(self._settings.repeats)]

    def _questions(self, row: str) -> list[list[Message]]:
        return [ask(self._system, question) for question in self._draw(row, texts.question)]

    def _edits(self) -> list[list[Message]]:
        count = min(self._settings.repeats, len(texts.PROGRAMS))
        return [
            ask(self._system, _EDIT.format(start=program.partition("\n")[0], change=change))
            for change, program in Random(self._settings.seed).sample(texts.PROGRAMS, count)
        ]


def _long_prompt(rng: Random, depth: int) -> str:
    programs = (f"```\n{program}\n```" for _, program in texts.PROGRAMS)
    rules = texts.handbook(rng, _rules(depth - _CODE_TOKENS))
    return "\n\n".join([rules, "These are our programs.", *programs, "/no_think"])


def _rules(tokens: int) -> int:
    return max(1, round(tokens / _TOKENS_PER_RULE))


@contextlib.contextmanager
def _busy_process() -> Iterator[None]:
    command = [sys.executable, "-c", "while True: pass"]
    with subprocess.Popen(command, start_new_session=True) as process:  # as another program is
        try:
            yield
        finally:
            process.kill()
