"""A server for the length of one chat. Run as a program, this module is that server."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from shunter import EngineFailure
from shunter_gateway.cli.client import Server

_ANNOUNCEMENT = re.compile(r"is serving on (\S+) ")
_CLOSING_SECONDS = 10


@contextlib.contextmanager
def started(model: str, file: Path | None) -> Iterator[Server]:
    """It ends when its stdin closes, and so also if this process is killed."""
    with tempfile.TemporaryFile("a+b") as log:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, model, *([file] if file else [])],
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            start_new_session=True,  # out of the reach of Ctrl-C
        )
        try:
            yield Server(_await_url(process, log))
        finally:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.communicate(timeout=_CLOSING_SECONDS)
            process.kill()
            process.wait()


def _await_url(process: subprocess.Popen[bytes], log: IO[bytes]) -> str:
    while True:
        has_ended = process.poll() is not None
        said = os.pread(log.fileno(), 2**20, 0).decode(errors="replace").strip()
        if has_ended:
            raise EngineFailure(f"The server for this chat did not start.\n{said}")
        if found := _ANNOUNCEMENT.search(said):
            return found[1]
        time.sleep(0.02)


def _end_with_stdin() -> None:
    while os.read(0, 1):
        pass
    os.kill(os.getpid(), signal.SIGTERM)


def _serve(model: str, file: str | None = None) -> None:
    threading.Thread(target=_end_with_stdin, daemon=True).start()
    from shunter_gateway.cli import exits, serving, setup

    with exits.reported():
        chosen = setup.Setup(Path(file) if file else None)
        serving.run(chosen, [model], "127.0.0.1", 0, allow_keyless=False)


if __name__ == "__main__":
    _serve(*sys.argv[1:])
