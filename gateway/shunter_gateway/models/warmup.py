"""Loading models at start, before any request asks for them."""

import asyncio
import logging
from collections.abc import Iterable

from shunter_gateway.hosting.loading import as_shunter_error
from shunter_gateway.models.model import Model

_log = logging.getLogger("shunter.models")
_RETRY_SECONDS = 30
_WATCH_SECONDS = 1


class Warmup:
    """A model with `preload` is kept loaded. Any other is loaded once, and may then expire."""

    def __init__(self, models: Iterable[Model]) -> None:
        self._models = list(dict.fromkeys(models))
        self._failures: dict[Model, str] = {}
        self._came_up: set[Model] = set()

    def waiting(self) -> dict[str, str]:
        """The models that should be up and are not, each with the reason."""
        return {
            m.entry.name: self._failures.get(m, "loading") for m in self._models if self._due(m)
        }

    async def run(self) -> None:
        for model in self._models:  # one by one, so that the first is up soonest
            await self._load(model)
        await asyncio.gather(*map(self._keep_up, self._models))

    def _due(self, model: Model) -> bool:
        return not model.loaded and (model.entry.config.preload or model not in self._came_up)

    async def _keep_up(self, model: Model) -> None:
        while model.entry.config.preload or model not in self._came_up:
            await asyncio.sleep(_RETRY_SECONDS if model in self._failures else _WATCH_SECONDS)
            await self._load(model)

    async def _load(self, model: Model) -> None:
        try:
            await model.load()
        except Exception as error:
            message = as_shunter_error(error).message
            if self._failures.get(model) != message:
                _log.error("%s did not load: %s", model.entry.name, message)
            self._failures[model] = message
        else:
            self._came_up.add(model)
            self._failures.pop(model, None)
