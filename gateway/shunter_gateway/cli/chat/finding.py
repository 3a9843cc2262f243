"""Getting to a server that has the model: the running one, or one for this chat alone."""

import contextlib
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path

from shunter import NotFound
from shunter_gateway.cli.arguments import is_path
from shunter_gateway.cli.chat import own_server
from shunter_gateway.cli.client import Server
from shunter_gateway.cli.display import inert
from shunter_gateway.cli.pulling import pull_on


@contextlib.contextmanager
def server_with(model: str, server: Server, file: Path | None) -> Iterator[Server]:
    if not server.is_absent() and _supplies(server, model):
        yield server
        return
    with own_server.started(model, file, meanwhile=lambda: _fetch(model, file)) as own:
        yield own


def _supplies(server: Server, model: str) -> bool:
    try:
        server.send("POST", "/api/show", {"model": model})
    except NotFound as missing:
        if is_path(model):  # no server opens a file for a client
            if server.is_local:
                return False
            raise NotFound(f"{missing} {server.url} cannot read this machine's files.") from None
        _ask_to_pull(missing, model, "--url", server.url)
        pull_on(server, model)
    return True


def _fetch(model: str, file: Path | None) -> None:
    from shunter_gateway.cli import serverless  # slow, and of no use while a server is up

    try:
        serverless.prepare(file, model)
    except NotFound as missing:
        if is_path(model):
            raise
        if "/" not in model:  # it may be a slip that happens to name gigabytes in Ollama's library
            _ask_to_pull(missing, model)
        serverless.pull(file, model)


def _ask_to_pull(missing: NotFound, model: str, *flags: str) -> None:
    if sys.stdin and sys.stdin.isatty() and sys.stderr.isatty():
        print(inert(f"{missing}\nPull {model}? [y/N] "), end="", file=sys.stderr, flush=True)
        if sys.stdin.readline().strip().lower() in ("y", "yes"):
            return
    command = shlex.join(["shunter", "pull", model, *flags])
    raise NotFound(f"{missing} To fetch it, run: {command}")
