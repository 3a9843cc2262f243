"""Every model on offer, and which of them a name means."""

import asyncio
import functools
import logging
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from shunter import NotFound, ShunterError, Unsupported
from shunter_gateway.config import ConfigError, ModelConfig, Setting
from shunter_gateway.models import names
from shunter_gateway.models.entries import EVERY_MODEL, Entry, Resolver
from shunter_gateway.models.folder import ModelsFolder
from shunter_gateway.models.model import Model, Report
from shunter_gateway.models.store import OllamaStore, Shelf, Store, Stored
from shunter_gateway.models.wildcard import Wildcard
from shunter_gateway.spelling import suggest

_log = logging.getLogger("shunter.models")
_LISTING_AGE = 10  # seconds for which an engine's list of models is trusted
_LONGEST_NAME = 1024


class Catalog:
    """A name is tried as: configured, an alias, stored, in the folder, offered, a glob."""

    def __init__(self, resolver: Resolver, report: Report, default: str | None = None) -> None:
        self.default = default
        self.store = Store(resolver)
        self.shelf = Shelf(resolver, report, self.store.blobs, self.store.folder)
        self.ollama: OllamaStore | None = None
        self.configured: list[Model] = []
        self.wildcards: list[Wildcard] = []
        self.folder: ModelsFolder | None = None
        self.resolver = resolver
        self.closing = asyncio.Event()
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

    def add_ollama_store(self, path: Path) -> None:
        self.ollama = OllamaStore(path, self.resolver, self._report)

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
        """A configured model."""
        key = names.canonical(name)
        return self._by_name.get(key) or self._by_alias.get(key)

    async def declared(self, name: str) -> Model | None:
        """The model that a name means, if that is a configured one or one in the folder."""
        return self.named(name) or (None if self.store.has(name) else await self._in_folder(name))

    async def local(self, name: str) -> Model | None:
        """A configured or stored model, or one in the models folder."""
        if model := self.named(name):
            return model
        if stored := self.store.get(name):
            return self.shelf.put(stored, await self.base_of(stored))
        return await self._in_folder(name)

    async def offered(self, name: str, max_age: float = _LISTING_AGE) -> Model | None:
        found = (source.get(name) for source in await self._refreshed(max_age))
        return next(filter(None, found), None)

    async def outside_store(self, name: str) -> Model | None:
        return self.named(name) or await self._in_folder(name) or await self.offered(name)

    async def base_of(self, stored: Stored) -> Model | None:
        if not stored.base:
            return None
        if base := await self.outside_store(stored.base):
            return base
        raise Unsupported(f"{stored.name!r} was made from {stored.base!r}, which is not on offer.")

    def matched(self, name: str) -> Model | None:
        return next((model for glob, model in self._patterns if names.matches(glob, name)), None)

    async def find(self, name: str | None) -> Model:
        if not (name := name or self.default):
            if models := self.configured or await self.models():
                return models[0]
            raise NotFound("There are no models. Add one with `shunter pull`.", field="model")
        name = name[:_LONGEST_NAME]
        for age in (_LISTING_AGE, 0):  # the second time, for a model that has just appeared
            model = await self.local(name) or await self.offered(name, age) or self.matched(name)
            if model:
                return model
        if self.ollama:
            self.ollama.explain(name)
        for wildcard in self.wildcards:
            if wildcard.failure:  # it may well have this model
                raise type(wildcard.failure)(wildcard.failure.message)
        known = [model.entry.name for model in await self.models(max_age=_LISTING_AGE)]
        raise NotFound(f"The model {name!r} was not found." + suggest(name, known), field="model")

    async def models(self, max_age: float = 0) -> list[Model]:
        offered = [model for each in await self._refreshed(max_age) for model in each.models()]
        listed: dict[str, Model] = {}
        in_folder = await self.folder_models()
        for model in (*await self.stored(), *in_folder, *offered):
            listed.setdefault(names.canonical(model.entry.name), model)
        taken = self._by_name.keys() | self._by_alias.keys()
        return self.configured + [model for key, model in listed.items() if key not in taken]

    async def folder_models(self) -> Sequence[Model]:
        if not self.folder:
            return ()
        await self.folder.refresh()
        return self.folder.models()

    async def stored(self) -> list[Model]:
        """This also retires the models whose manifests are gone."""
        models = []
        for stored in self.store.all():
            try:
                models.append(self.shelf.put(stored, await self.base_of(stored)))
            except ShunterError as error:
                _warn_once(error.message)
        self.shelf.keep_only(stored.name for stored in self.store.all())
        return models

    async def loaded(self) -> list[Model]:
        """One for each loaded engine."""
        models = [model for model in await self.models(_LISTING_AGE) if model.loaded]
        models.sort(key=lambda model: model.entry.name == model.instance.user)
        return list({model.instance: model for model in models}.values())

    async def close(self) -> None:
        self.closing.set()
        owned = (*self.configured, *self._made.values(), self.folder, self.shelf, self.ollama)
        await asyncio.gather(*(each.close() for each in owned if each))

    async def _in_folder(self, name: str) -> Model | None:
        if not self.folder:
            return None
        await self.folder.refresh()
        return self.folder.get(name)

    async def _refreshed(self, max_age: float) -> Sequence[Wildcard | OllamaStore]:
        sources: list[Wildcard | OllamaStore]
        sources = [*self._discovered, *filter(None, [self.ollama]), *self.wildcards]
        await asyncio.gather(*(source.refresh(max_age) for source in sources))
        return sources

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


@functools.lru_cache
def _warn_once(message: str) -> None:
    _log.warning("A stored model is left out. %s", message)
