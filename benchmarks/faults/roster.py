"""The scripted engines that are alive, by their own account and not by a gateway's."""

import contextlib
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from tests.support.gateway import is_running, wait_until


class Member(NamedTuple):
    edition: int
    pid: int
    running: list[int]
    """The nonces of its replies."""


class Roster:
    def __init__(self, folder: Path) -> None:
        self._folder = folder / "roster"

    def model(self, name: str, edition: int = 0, **options: object) -> dict[str, Any]:
        """A config's entry. Another `edition` takes another engine."""
        options |= {"roster": str(self._folder), "edition": edition}
        return {"engine": "benchmarks.faults.engine:Reciter", "model": name, "options": options}

    def members(self, model: str = "*") -> list[Member]:
        found = []
        for folder in self._folder.glob(f"{model}-*"):
            edition, pid = map(int, folder.name.split("-")[1:])
            if _made(pid, folder):
                found.append(Member(edition, pid, [int(file.name) for file in folder.iterdir()]))
        return found

    def holder(self, model: str, nonce: int) -> psutil.Process:
        """The process that is writing this reply."""
        [pid] = wait_until(lambda: [m.pid for m in self.members(model) if nonce in m.running])
        return psutil.Process(pid)


def _made(pid: int, folder: Path) -> bool:
    """A process id may be used again."""
    with contextlib.suppress(psutil.NoSuchProcess):
        return is_running(pid) and psutil.Process(pid).create_time() < folder.stat().st_mtime + 2
    return False
