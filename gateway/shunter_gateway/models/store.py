"""The models that `shunter pull` has fetched, which every later `serve` offers."""

from pathlib import Path

from shunter_gateway.models import records
from shunter_gateway.models.names import canonical


class Stored(records.Record, frozen=True, kw_only=True):
    name: str
    engine: str
    model: str


class Store:
    def __init__(self, home: Path) -> None:
        self._folder = home / "store"

    def add(self, stored: Stored) -> None:
        records.write(records.path_for(self._folder, canonical(stored.name)), stored)

    def get(self, name: str) -> Stored | None:
        return records.read(records.path_for(self._folder, canonical(name)), Stored)

    def all(self) -> list[Stored]:
        found = (records.read(path, Stored) for path in self._folder.glob("*.json"))
        return sorted(filter(None, found), key=lambda stored: stored.name)
