"""An entry with `model: "*"`, which stands for every model that its engine offers."""

import asyncio
import math
import time
from collections.abc import Callable

from shunter import EngineFailure, ShunterError
from shunter_gateway.hosting.loading import as_shunter_error
from shunter_gateway.models.entries import Entry
from shunter_gateway.models.model import Model
from shunter_gateway.models.names import canonical
from shunter_gateway.models.shared_task import SharedTask

_PATIENCE = 5  # seconds


class Wildcard:
    def __init__(self, entry: Entry, make: Callable[[Entry, str], Model]) -> None:
        self.entry = entry
        self.failure: ShunterError | None = None
        """Why the last attempt to list the models failed."""
        self._make = make
        self._names: dict[str, str] = {}
        self._listed = -math.inf
        self._listing = SharedTask(self._list)

    async def refresh(self, max_age: float) -> None:
        if time.monotonic() - self._listed >= max_age:
            await self._listing.result()

    def get(self, name: str) -> Model | None:
        offered = self._names.get(canonical(name))
        return self._make(self.entry, offered) if offered else None

    def models(self) -> list[Model]:
        return [self._make(self.entry, name) for name in self._names.values()]

    async def _list(self) -> None:
        host = self.entry.host
        self.failure = None
        try:
            host.require_available()
            names = await asyncio.wait_for(host.plugin.provider.offers(host.spec), _PATIENCE)
            self._names = {canonical(name): name for name in names}
        except TimeoutError:
            self.failure = EngineFailure(f"{self.entry.name} did not list its models in time.")
        except Exception as error:
            self._names, self.failure = {}, as_shunter_error(error)
        self._listed = time.monotonic()
