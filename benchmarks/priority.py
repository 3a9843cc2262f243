"""Times a request beside a load of lower priority: `python -m benchmarks.priority MODEL.gguf`."""

import argparse
import asyncio
import json
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

import httpx

from benchmarks.speed import servers, texts
from shunter_engines.common.cpu import usable_cores
from shunter_engines.llamacpp.options import DEFAULT_SLOTS

_REPLY_TOKENS = 16
_Body = dict[str, Any]


class Timing(NamedTuple):
    """Holds the seconds from sending a request."""

    first_token: float
    last_token: float


def _short_prompt(rng: Random, reply: int) -> _Body:
    # A number comes first, so that nothing of a prompt is cached.
    return {"prompt": f"{rng.randrange(10**6)}. {texts.writing_task(rng)}", "max_tokens": reply}


def _long_prompt(rng: Random) -> _Body:
    prompt = f"{rng.randrange(10**6)}. {texts.handbook(rng, 38)}"
    return {"prompt": prompt, "max_tokens": 1, "return_progress": True}


_LOADS: dict[str, Callable[[Random], _Body] | None] = {
    "Idle": None,
    "Every slot decodes": lambda rng: _short_prompt(rng, 800),
    "Every slot reads a long prompt": _long_prompt,
}


def main() -> None:
    parser = argparse.ArgumentParser(description="Time a request on a full and an idle engine.")
    parser.add_argument("model", type=servers.existing_file, help="a GGUF file")
    parser.add_argument("--repeats", type=int, default=7, choices=range(1, 100), metavar="N")
    parser.add_argument("--gpu", action="store_true", help="fail unless the model is on a GPU")
    args = parser.parse_args()
    server = servers.shunter(args.model, usable_cores(), {"slots": DEFAULT_SLOTS}, on_gpu=args.gpu)
    with tempfile.TemporaryDirectory() as home, server.running(Path(home)) as (url, _):
        rows = asyncio.run(_measure_all(url, args.repeats))
    idle = Timing(*map(statistics.median, zip(*rows["Idle"], strict=True)))
    print(f"| Engine | First token | Slowest first token | {_REPLY_TOKENS} tokens |")
    print("|---|---|---|---|")
    for name, timings in rows.items():
        first, last = zip(*timings, strict=True)
        cells = (
            _beside(statistics.median(first), idle.first_token),
            _beside(max(first), idle.first_token),
            _beside(statistics.median(last), idle.last_token),
        )
        print(f"| {name} | {' | '.join(cells)} |")


def _beside(seconds: float, idle: float) -> str:
    return f"{seconds:.2f} s ({seconds / idle:.2f}×)"


async def _measure_all(url: str, repeats: int) -> dict[str, list[Timing]]:
    rng = Random(0)
    async with httpx.AsyncClient(base_url=url, trust_env=False, timeout=600) as http:
        await _complete(http, _short_prompt(rng, _REPLY_TOKENS), asyncio.Event())  # to warm up
        return {name: await _measure(http, load, repeats, rng) for name, load in _LOADS.items()}


async def _measure(
    http: httpx.AsyncClient, load: Callable[[Random], _Body] | None, repeats: int, rng: Random
) -> list[Timing]:
    async def keep_busy(make: Callable[[Random], _Body], begun: asyncio.Event) -> None:
        while True:
            await _complete(http, make(rng) | {"service_tier": "flex"}, begun)

    timings, begun = [], [asyncio.Event() for _ in range(DEFAULT_SLOTS if load else 0)]
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(keep_busy(load, each)) for each in begun] if load else []
        for each in begun:
            await each.wait()
        for _ in range(repeats):
            await asyncio.sleep(rng.uniform(0.3, 1.5))  # so as to come at any point of a step
            body = _short_prompt(Random(len(timings)), _REPLY_TOKENS)  # the same in every row
            salt = {"cache_salt": str(rng.random())}
            times = await _complete(http, body | salt, asyncio.Event())
            timings.append(Timing(times[0], times[-1]))
        for task in tasks:
            task.cancel()
    return timings


async def _complete(http: httpx.AsyncClient, body: _Body, begun: asyncio.Event) -> list[float]:
    """Return the seconds until each piece of text. The first chunk of any kind sets `begun`."""
    body = body | {"model": "model", "stream": True, "ignore_eos": True, "stop_loops": False}
    sent, times = time.perf_counter(), []
    async with http.stream("POST", "/v1/completions", json=body | {"seed": 0}) as response:
        response.raise_for_status()
        async for line in response.aiter_lines():
            if line.startswith("data: {"):
                if error := (chunk := json.loads(line.removeprefix("data: "))).get("error"):
                    raise RuntimeError(error)
                if chunk["choices"][0]["text"]:
                    times.append(time.perf_counter() - sent)
                begun.set()
    return times


if __name__ == "__main__":
    main()
