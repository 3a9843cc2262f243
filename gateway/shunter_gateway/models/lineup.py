"""The models that the config and the command line name, with their aliases and adapters."""

from shunter_gateway.config import Setting
from shunter_gateway.models import names
from shunter_gateway.models.entries import Entry
from shunter_gateway.models.model import Model


class Lineup:
    def __init__(self) -> None:
        self.models: list[Model] = []
        self._by_name: dict[str, Model] = {}
        self._by_alias: dict[str, Model] = {}
        self._patterns: list[tuple[str, Model]] = []

    def add(self, entry: Entry, model: Model) -> None:
        """`model` is an earlier entry's, for as long as the engine of this one is not up."""
        _register(self._by_name, entry.name, model, entry.setting)
        for alias in entry.config.aliases:
            if names.is_pattern(alias):
                self._patterns.append((alias, model))
            else:
                _register(self._by_alias, alias, model, entry.setting["aliases"])
        self.models.append(model)
        for name in entry.config.adapters:
            if name in model.entry.config.adapters:
                adapted = model.with_adapter(name)
                _register(self._by_name, name, adapted, entry.setting["adapters"][name])
                self.models.append(adapted)

    def named(self, name: str) -> Model | None:
        key = names.canonical(name)
        return self._by_name.get(key) or self._by_alias.get(key)

    def matched(self, name: str) -> Model | None:
        return next((model for glob, model in self._patterns if names.matches(glob, name)), None)


def _register(table: dict[str, Model], name: str, model: Model, setting: Setting) -> None:
    if not (key := names.canonical(name)):
        raise setting.error("A model's name must not be empty.")
    if (other := table.setdefault(key, model)) is not model:
        raise setting.error(f"{name!r} already means the model {other.entry.name!r}.")
