"""Every model on offer, and which of them a name means."""

import asyncio
import logging
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from shunter import NotFound
from shunter_gateway.config import ConfigError, ModelConfig, Setting
from shunter_gateway.models import names
from shunter_gateway.models.entries import EVERY_MODEL, Entry, Resolver
from shunter_gateway.models.folder import ModelsFolder
from shunter_gateway.models.model import Model, Report
from shunter_gateway.models.store import Store, Stored
from shunter_gateway.models.wildcard import Wildcard
from shunter_gateway.spelling import suggest

_log = logging.getLogger("shunter.models")
_LISTING_AGE = 10  # seconds for which an engine's list of models is trusted
_LONGEST_NAME = 1024


class Catalog:
    """A name is tried as: configured, an alias, stored, in the folder, offered, a glob."""

    def __init__(self, resolver: Resolver, report: Report, default: str | None = None) -> None:
        self.default = default
        self.store = Store(resolver.home)
        self.configured: list[Model] = []
        self.wildcards: list[Wildcard] = []
        self.folder: ModelsFolder | None = None
        self.resolver = resolver
        self._report = report
        self._by_name: dict[str, Model] = {}
        self._by_alias: dict[str, Model] = {}
        self._patterns: list[tuple[str, Model]] = []
        self._discovered: list[Wildcard] = []
        self._made: dict[object, Model] = {}

    def add(self, entry: Entry) -> Model | None:
        if entry.host.spec.model == EVERY_MODEL:
            if entry.config.aliases or entry.config.preload or entry.config.adapters:
                raise entry.setting.error(
                    '`adapters`, `aliases` and `preload` need one model, and not "*".'
                )
            self.wildcards.append(Wildcard(entry, self._offered))
            return None
        model = Model(entry, self._report)
        _register(self._by_name, entry.name, model, entry.setting)
        for alias in entry.config.aliases:
            if names.is_pattern(alias):
                self._patterns.append((alias, model))
            else:
                _register(self._by_alias, alias, model, entry.setting["aliases"])
        self.configured.append(model)
        for name in entry.config.adapters:
            adapted = model.with_adapter(name)
            _register(self._by_name, name, adapted, entry.setting["adapters"][name])
            self.configured.append(adapted)
        return model

    def add_folder(self, path: Path) -> None:
        self.folder = ModelsFolder(path, self.resolver, self._report)

    def discover(self) -> None:
        """Offer what each engine finds by itself, such as the models of a running Ollama."""
        for engine in self.resolver.registry.plugins:
            config = ModelConfig(engine=engine, model=EVERY_MODEL)
            try:
                entry = self.resolver.resolve(engine, config, Setting(engine), Path.cwd())
            except ConfigError:
                continue  # it has options that must be given
            self._discovered.append(Wildcard(entry, self._offered))

    def named(self, name: str) -> Model | None:
        """A configured or stored model. This asks no server."""
        key = names.canonical(name)
        if model := self._by_name.get(key) or self._by_alias.get(key):
            return model
        stored = self.store.get(name)
        return self._stored(stored) if stored else None

    async def local(self, name: str) -> Model | None:
        """A configured or stored model, or one in the models folder. This asks no server."""
        if (model := self.named(name)) or not self.folder:
            return model
        await self.folder.refresh()
        return self.folder.get(name)

    def matched(self, name: str) -> Model | None:
        return next((model for glob, model in self._patterns if names.matches(glob, name)), None)

    async def find(self, name: str | None) -> Model:
        if not (name := name or self.default):
            if models := self.configured or await self.models():
                return models[0]
            raise NotFound("There are no models. Add one with `shunter pull`.", field="model")
        name = name[:_LONGEST_NAME]
        for max_age in (_LISTING_AGE, 0):  # the second time, for a model that has just appeared
            if model := await self.local(name) or await self._unnamed(name, max_age):
                return model
        for wildcard in self.wildcards:
            if wildcard.failure:  # it may well have this model
                raise type(wildcard.failure)(wildcard.failure.message)
        known = [model.entry.name for model in await self.models(max_age=_LISTING_AGE)]
        raise NotFound(f"The model {name!r} was not found." + suggest(name, known), field="model")

    async def models(self, max_age: float = 0) -> list[Model]:
        stored = filter(None, map(self._stored, self.store.all()))
        offered = [model for each in await self._refreshed(max_age) for model in each.models()]
        listed: dict[str, Model] = {}
        if self.folder:
            await self.folder.refresh()
        for model in (*stored, *(self.folder.models() if self.folder else ()), *offered):
            listed.setdefault(names.canonical(model.entry.name), model)
        taken = self._by_name.keys() | self._by_alias.keys()
        return self.configured + [model for key, model in listed.items() if key not in taken]

    async def close(self) -> None:
        owned = (*self.configured, *self._made.values(), self.folder)
        await asyncio.gather(*(each.close() for each in owned if each))

    async def _unnamed(self, name: str, max_age: float) -> Model | None:
        offered = (wildcard.get(name) for wildcard in await self._refreshed(max_age))
        return next(filter(None, offered), None) or self.matched(name)

    async def _refreshed(self, max_age: float) -> Sequence[Wildcard]:
        wildcards = [*self._discovered, *self.wildcards]
        await asyncio.gather(*(wildcard.refresh(max_age) for wildcard in wildcards))
        return wildcards

    def _stored(self, stored: Stored) -> Model | None:
        if stored not in self._made:
            config = ModelConfig(engine=stored.engine, model=stored.model)
            try:
                entry = self.resolver.resolve(
                    stored.name, config, Setting(stored.name), self.resolver.home
                )
            except ConfigError as error:
                _log.warning("A pulled model is left out. %s", error)
                return None
            self._made[stored] = Model(entry, self._report)
        return self._made[stored]

    def _offered(self, wildcard: Entry, name: str) -> Model:
        if (key := (wildcard.name, name)) not in self._made:
            config, base = replace(wildcard.config, model=name), wildcard.host.spec.config_dir
            entry = self.resolver.resolve(name, config, wildcard.setting, base)
            self._made[key] = Model(entry, self._report)
        return self._made[key]


def _register(table: dict[str, Model], name: str, model: Model, setting: Setting) -> None:
    if not (key := names.canonical(name)):
        raise setting.error("A model's name must not be empty.")
    if (other := table.setdefault(key, model)) is not model:
        raise setting.error(f"{name!r} already means the model {other.entry.name!r}.")
