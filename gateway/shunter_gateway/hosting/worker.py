"""The worker process: it holds one engine, and answers the gateway's calls."""

import asyncio
import contextlib
import os
import signal
import socket
import sys
import threading
from collections.abc import AsyncGenerator
from functools import partial

import msgspec
import uvloop

from shunter import ChatRequest, EmbedRequest, Engine, ModelSpec, Progress, Provider, RerankRequest
from shunter_gateway import logs, plugins, version
from shunter_gateway.hosting.channel import Channel
from shunter_gateway.hosting.frames import (
    WINDOW,
    Assignment,
    Begin,
    Cancel,
    Credit,
    End,
    Failure,
    Frame,
    Item,
    pack,
)
from shunter_gateway.hosting.loading import as_shunter_error, load_engine, require_available


class _Service:
    _engine: Engine

    def __init__(self) -> None:
        self.channel = Channel(self._receive)
        self._streams: dict[int, tuple[asyncio.Task[None], asyncio.Semaphore]] = {}

    def _receive(self, frame: Frame) -> None:
        if isinstance(frame, Begin):
            credit = asyncio.Semaphore(WINDOW)
            task = asyncio.create_task(self._answer(frame, credit))
            task.add_done_callback(lambda _: self._streams.pop(frame.stream))
            self._streams[frame.stream] = task, credit
        elif frame.stream in self._streams:
            task, credit = self._streams[frame.stream]
            if isinstance(frame, Cancel):
                task.cancel()
            elif isinstance(frame, Credit):
                for _ in range(frame.items):
                    credit.release()

    async def _answer(self, call: Begin, credit: asyncio.Semaphore) -> None:
        try:
            async with contextlib.aclosing(self._run(call)) as values:
                async for value in values:
                    await credit.acquire()
                    self.channel.send(Item(call.stream, pack(value)))
                    await asyncio.sleep(0)  # or an engine that never awaits could not be cancelled
        except Exception as error:
            self.channel.send(End(call.stream, Failure.of(as_shunter_error(error))))
        else:
            self.channel.send(End(call.stream))

    async def _run(self, call: Begin) -> AsyncGenerator[object, None]:
        read = partial(msgspec.msgpack.decode, call.argument)
        match call.method:
            case "generate":
                events = self._engine.generate(read(type=ChatRequest))
                async with contextlib.aclosing(events):
                    async for event in events:
                        yield event
            case "embed":
                yield await self._engine.embed(read(type=EmbedRequest))
            case "rerank":
                yield await self._engine.rerank(read(type=RerankRequest))
            case "tokenize":
                yield await self._engine.tokenize(read(type=ChatRequest))
            case "detokenize":
                yield await self._engine.detokenize(read(type=list[int]))
            case "load":
                assignment = read(type=Assignment)
                self._engine = await load_engine(*_take_up(assignment), assignment.style)
            case "check":
                provider, spec = _take_up(read(type=Assignment))
                provider.check(spec)
            case "prepare":
                provider, spec = _take_up(read(type=Assignment))
                await asyncio.to_thread(provider.prepare, spec, self._reporter(call.stream))
            case "close":
                await self._engine.close()

    def _reporter(self, stream: int) -> "partial[None]":
        def report(loop: asyncio.AbstractEventLoop, progress: Progress) -> None:
            loop.call_soon_threadsafe(self.channel.send, Item(stream, pack(progress)))

        return partial(report, asyncio.get_running_loop())


def _take_up(assignment: Assignment) -> tuple[Provider, ModelSpec]:
    if assignment.engine == assignment.origin:
        plugins.allow_imports_from(assignment.config_dir)
    provider = plugins.find_providers(assignment.origin, assignment.engine)[assignment.engine]
    require_available(provider)
    return provider, assignment.read_spec(provider.Options)


def _end_group_with_gateway(lifeline: int) -> None:
    os.read(lifeline, 1)
    os.killpg(0, signal.SIGKILL)


async def _serve(connection: socket.socket) -> None:
    service = _Service()
    connection.sendall(f"{version()}\n".encode())
    await asyncio.get_running_loop().create_connection(lambda: service.channel, sock=connection)
    await asyncio.Future()  # until the gateway ends the process


def main() -> None:
    connection, lifeline, log_level = map(int, sys.argv[1:])
    for descriptor in (connection, lifeline):
        os.set_inheritable(descriptor, False)
    threading.Thread(target=_end_group_with_gateway, args=(lifeline,), daemon=True).start()
    logs.configure(log_level)
    try:
        uvloop.run(_serve(socket.socket(fileno=connection)))
    except SystemExit as exit:
        os._exit(exit.code if isinstance(exit.code, int) else 1)  # an engine's threads may linger


if __name__ == "__main__":
    main()
