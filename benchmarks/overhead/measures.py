"""What is measured of each route."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

import psutil

from benchmarks.overhead.client import Client, clients

_REPLY = 32  # tokens
_SHORT_REPLY = 16
_SECONDS = 0.7  # after which no new request is sent


class Route(NamedTuple):
    url: str
    process: psutil.Process


class Measure(NamedTuple):
    title: str
    run: Callable[[Route], Awaitable[float]]
    is_cost: bool
    is_added: bool = False
    """Whether a gateway's figure is what it adds to the direct one."""


def cpu_seconds(process: psutil.Process) -> float:
    """Of all its threads, and to the nanosecond, where psutil has 10 ms."""
    files = Path(f"/proc/{process.pid}/task").glob("*/schedstat")
    return sum(int(file.read_text().split()[0]) for file in files) / 1e9


async def _latency(route: Route, *, stream: bool) -> float:
    waits = []
    async with clients(route.url, 1) as [client]:
        deadline = time.perf_counter() + _SECONDS
        while time.perf_counter() < deadline:
            waits.append(await client.chat(_SHORT_REPLY, stream=stream))
    return 1000 * median(each.first_token if stream else each.end for each in waits)


async def _throughput(route: Route, streams: int) -> float:
    async def keep_asking(client: Client) -> int:
        tokens = 0
        while not tokens or time.perf_counter() < began + _SECONDS:
            await client.chat(_REPLY, stream=True)
            tokens += _REPLY
        return tokens

    async with clients(route.url, streams) as everyone:
        began = time.perf_counter()
        tokens = sum(await asyncio.gather(*map(keep_asking, everyone)))
        return tokens / (time.perf_counter() - began)


async def _request_cost(route: Route, requests: int = 30) -> float:
    async with clients(route.url, 1) as [client]:
        before = cpu_seconds(route.process)
        for _ in range(requests):
            await client.chat(_SHORT_REPLY, stream=False)
        return 1000 * (cpu_seconds(route.process) - before) / requests


async def _paced_cost(route: Route, streams: int = 16, tokens: int = 50) -> float:
    """A real model's tokens come one by one, so each pays for a read and a write of its own."""
    async with clients(route.url, streams) as everyone:
        before = cpu_seconds(route.process)
        await asyncio.gather(*(each.chat(tokens, stream=True, prompt="paced") for each in everyone))
        return 1e6 * (cpu_seconds(route.process) - before) / (streams * tokens)


MEASURES = (
    Measure("Unstreamed reply, ms", partial(_latency, stream=False), is_cost=True, is_added=True),
    Measure("First token, ms", partial(_latency, stream=True), is_cost=True, is_added=True),
    Measure("Tokens a second, 1 stream", partial(_throughput, streams=1), is_cost=False),
    Measure("Tokens a second, 16 streams", partial(_throughput, streams=16), is_cost=False),
    Measure("Tokens a second, 256 streams", partial(_throughput, streams=256), is_cost=False),
    Measure("CPU for an unstreamed reply, ms", _request_cost, is_cost=True),
    Measure("CPU for a paced token, µs", _paced_cost, is_cost=True),
)
