"""Compares Shunter with one other server. They take turns, so a drift in speed favours neither."""

import asyncio
import contextlib
import sys
import tempfile
from collections.abc import AsyncIterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from statistics import median
from typing import NamedTuple

import psutil

from benchmarks.depth.entrants import Entrant
from benchmarks.depth.rows import Prompts, Request, busy_process, read_rate, reply_rate
from benchmarks.speed import servers
from benchmarks.speed.workloads import Client, warm_client


class Result(NamedTuple):
    """Holds the medians of one row's turns. The rates are tokens a second."""

    ours: float
    theirs: float
    ratio: float


@dataclass
class _Running:
    entrant: Entrant
    client: Client

    async def read_prompt(self, prompts: Prompts, *, may_restore: bool = False) -> float:
        """Return the tokens a second, which mean nothing if the prompt was restored."""
        saved = self.entrant.saved
        if may_restore and saved and saved.exists():
            await self._slot_action("restore", saved)
        rate = await read_rate(self.client, prompts)
        if saved and not saved.exists():
            await self._slot_action("save", saved)
        await asyncio.sleep(10)  # Shunter saves the prompt in a pause
        return rate

    async def rate(self, request: Request) -> float:
        return await reply_rate(self.client, request, has_choices=self.entrant.has_choices)

    async def _slot_action(self, action: str, file: Path) -> None:
        url, body = f"/slots/0?action={action}", {"filename": file.name}
        (await self.client.http.post(url, json=body)).raise_for_status()


class Comparer:
    """Starts Shunter anew for each other server, so that it remembers no earlier reply.

    Reading takes minutes, so that row has no turns: Shunter is timed once, and then restores the
    prompt from its disk cache in `home`.
    """

    def __init__(self, shunter: Entrant, home: Path, prompts: Prompts) -> None:
        self._shunter, self._home, self._prompts = shunter, home, prompts
        self._read_rate = 0.0
        self.memory: dict[str, int] = {}
        """The most private memory that was seen for each server."""

    async def compare(self, other: Entrant) -> dict[str, Result]:
        results = {}
        with tempfile.TemporaryDirectory() as home:
            async with (
                self._running(self._shunter, self._home) as ours,
                self._running(other, Path(home)) as theirs,
            ):
                async for row, result in self._rows(ours, theirs):
                    print(other.server.name, row, result, file=sys.stderr, flush=True)
                    results[row] = result
        return results

    async def _rows(self, ours: _Running, theirs: _Running) -> AsyncIterator[tuple[str, Result]]:
        rows = theirs.entrant.rows
        if "busy" in rows:
            with busy_process():
                yield "busy", await self._take_turns("busy", ours, theirs)
        if set(rows) - {"busy"}:
            rate = await ours.read_prompt(self._prompts)
            self._read_rate = self._read_rate or rate
            rate = await theirs.read_prompt(self._prompts, may_restore="read" not in rows)
            if "read" in rows:
                yield "read", Result(self._read_rate, rate, self._read_rate / rate)
        for row in filter(rows.__contains__, ("one", "four", "code", "cached")):
            if row == "cached":
                for server, messages in product((ours, theirs), self._prompts.others()):
                    await server.client.chat(messages, 1)
            yield row, await self._take_turns(row, ours, theirs)

    async def _take_turns(self, row: str, ours: _Running, theirs: _Running) -> Result:
        turns = []
        for request in self._prompts.requests(row):
            our_rate, their_rate = await ours.rate(request), await theirs.rate(request)
            turns.append((our_rate, their_rate, our_rate / their_rate))
        return Result(*map(median, zip(*turns, strict=True)))

    @contextlib.asynccontextmanager
    async def _running(self, entrant: Entrant, home: Path) -> AsyncIterator[_Running]:
        with entrant.server.running(home) as (url, process):
            watcher = asyncio.create_task(self._watch_memory(entrant.server.name, process))
            try:
                async with warm_client(url, entrant.server.schema_field, 3600) as client:
                    yield _Running(entrant, client)
            finally:
                watcher.cancel()

    async def _watch_memory(self, name: str, process: psutil.Process) -> None:
        while True:
            self.memory[name] = max(self.memory.get(name, 0), servers.private_memory(process))
            await asyncio.sleep(1)
