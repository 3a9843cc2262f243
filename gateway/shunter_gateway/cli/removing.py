"""`shunter rm` and `shunter stop`."""

from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote

import typer

from shunter import ShunterError
from shunter_gateway.cli.client import Server
from shunter_gateway.cli.display import one_line, print_error


def delete(url: str, file: Path | None, names: Sequence[str]) -> None:
    """One that cannot be deleted does not spare the rest."""
    server = Server(url)
    is_absent, failed = server.is_absent(), False
    for name in names:
        try:
            if is_absent:
                from shunter_gateway.cli import serverless

                serverless.delete(file, name)
            else:
                server.send("DELETE", "/api/delete", {"model": name})
        except ShunterError as error:
            print_error(error)
            failed = True
        else:
            print(f"Deleted {one_line(name)}.")
    if failed:
        raise typer.Exit(1)


def unload(url: str, name: str) -> None:
    """The server accepts the request whatever comes of it, so the outcome is looked up."""
    server = Server(url)
    was_loaded = _loaded(server)
    headers = server.send("POST", "/api/generate", {"model": name, "keep_alive": 0}).headers
    name = unquote(headers.get("x-shunter-model", name))
    if "keep_alive" in headers.get("x-shunter-ignored", ""):
        raise ShunterError(f"{name} stays loaded, because it has `preload: true` in the config.")
    if name in _loaded(server):
        print(f"{one_line(name)} is busy. It will be unloaded once its requests have ended.")
    elif name in was_loaded:
        print(f"Unloaded {one_line(name)}.")
    else:
        print(f"{one_line(name)} is not loaded.")


def _loaded(server: Server) -> set[str]:
    models = server.get("/shunter/status")["models"]
    return {model["name"] for model in models if model["state"] not in ("unloaded", "failing")}
