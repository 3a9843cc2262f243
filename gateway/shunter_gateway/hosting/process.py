"""A worker process, as the gateway sees it."""

import asyncio
import contextlib
import itertools
import logging
import os
import signal
import socket
import sys
from collections.abc import AsyncGenerator
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from shunter import EngineFailure, InvalidRequest
from shunter_gateway import version
from shunter_gateway.hosting.channel import Channel
from shunter_gateway.hosting.frames import (
    WINDOW,
    Begin,
    Cancel,
    Credit,
    End,
    Failure,
    Frame,
    Item,
    Method,
    pack,
)

T = TypeVar("T")
_log = logging.getLogger("shunter.hosting")
_NOTHING = msgspec.msgpack.Decoder(None)
_GREETING_SECONDS = 120


class Worker:
    """It leads a process group, which is ended whole: an engine's own children go with it."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._channel = Channel(self._receive)
        self._streams: dict[int, asyncio.Queue[Item | End]] = {}
        self._ids = itertools.count()
        self._fate: Failure | None = None

    @property
    def alive(self) -> bool:
        return self._fate is None

    async def start(self, python: str | None) -> None:
        ours, theirs = socket.socketpair()
        # The worker ends its group when this pipe closes, as it does if the gateway is killed.
        lifeline, self._lifeline = os.pipe()
        try:
            self._process = await _spawn(python, theirs.fileno(), lifeline)
        except BaseException:
            ours.close()
            os.close(self._lifeline)
            raise
        finally:
            theirs.close()
            os.close(lifeline)
        self._watcher = asyncio.create_task(self._watch())
        try:
            await _shake_hands(ours, python or sys.executable)
            await asyncio.get_running_loop().create_connection(lambda: self._channel, sock=ours)
        except BaseException:
            ours.close()
            await self.stop()
            raise

    async def stop(self) -> None:
        self._fate = self._fate or Failure.of(EngineFailure(f"{self._name} was unloaded."))
        if not self._watcher.done():
            self._kill_group()
            await asyncio.shield(self._watcher)

    async def call(self, method: Method, argument: object = None) -> None:
        async for _ in self.stream(method, argument, _NOTHING):
            pass

    async def ask(self, method: Method, argument: object, kind: type[T]) -> T:
        decoder = msgspec.msgpack.Decoder(kind)
        [answer] = [item async for item in self.stream(method, argument, decoder)]
        return answer

    async def stream(
        self, method: Method, argument: object, decoder: "msgspec.msgpack.Decoder[T]"
    ) -> AsyncGenerator[T, None]:
        if self._fate:
            raise self._fate.error()
        stream = next(self._ids)
        try:
            self._channel.send(Begin(stream, method, pack(argument)))
        except OverflowError:
            raise InvalidRequest("The request holds an integer beyond 64 bits.") from None
        self._streams[stream] = inbox = asyncio.Queue[Item | End]()
        try:
            for count in itertools.count(1):
                frame = await inbox.get()
                if isinstance(frame, End):
                    if frame.failure:
                        raise frame.failure.error()
                    return
                if count % (WINDOW // 2) == 0:
                    self._channel.send(Credit(stream, WINDOW // 2))
                yield _decode(decoder, frame.value)
        finally:
            if self._streams.pop(stream, None):
                self._channel.send(Cancel(stream))

    def _receive(self, frame: Frame) -> None:
        if isinstance(frame, Item | End) and (inbox := self._streams.get(frame.stream)):
            inbox.put_nowait(frame)
            if isinstance(frame, End):
                del self._streams[frame.stream]

    async def _watch(self) -> None:
        status = await self._process.wait()
        self._kill_group()
        os.close(self._lifeline)
        if self._fate is None:
            message = f"The worker of {self._name} {_ending(status)}. The next request restarts it."
            self._fate = Failure.of(EngineFailure(message))
            _log.error("%s", message)
        for stream in list(self._streams):
            self._receive(End(stream, self._fate))
        self._channel.close()

    def _kill_group(self) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):  # macOS, for zombies
            os.killpg(self._process.pid, signal.SIGKILL)


async def _spawn(python: str | None, *descriptors: int) -> asyncio.subprocess.Process:
    environment = dict(os.environ)
    if python:  # as activating its environment would
        environment["PATH"] = os.pathsep.join([str(Path(python).parent), *os.get_exec_path()])
    log_level = logging.getLogger("shunter").getEffectiveLevel()
    try:
        return await asyncio.create_subprocess_exec(
            python or sys.executable,
            *("-P", "-m", "shunter_gateway.hosting.worker"),
            *map(str, (*descriptors, log_level)),
            stdin=asyncio.subprocess.DEVNULL,
            stdout=2,
            pass_fds=descriptors,
            start_new_session=True,
            env=environment,
        )
    except OSError as error:
        raise EngineFailure(f"Cannot run {python or sys.executable}: {error.strerror}.") from None


async def _shake_hands(connection: socket.socket, python: str) -> None:
    """The worker speaks first, and only its version, which any release can read."""
    connection.setblocking(False)
    try:
        async with asyncio.timeout(_GREETING_SECONDS):
            greeting = await asyncio.get_running_loop().sock_recv(connection, 256)
    except TimeoutError:
        raise EngineFailure(f"{python} did not start a worker in {_GREETING_SECONDS} s.") from None
    theirs = greeting.decode(errors="replace").strip()
    if theirs != version():
        found = f"has Shunter {theirs}" if theirs else "could not start a worker (see the log)"
        raise EngineFailure(f"{python} {found}. It needs Shunter {version()} installed.")


def _decode(decoder: "msgspec.msgpack.Decoder[T]", value: Any) -> T:
    try:
        return decoder.decode(value)
    except msgspec.DecodeError as error:
        raise EngineFailure(f"The engine sent something invalid: {error}.") from None


def _ending(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    hint = ", perhaps for lack of memory" if -status == signal.SIGKILL else ""
    return f"died of signal {-status} ({signal.strsignal(-status)}){hint}"
