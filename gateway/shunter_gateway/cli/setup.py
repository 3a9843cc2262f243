"""From the command line and the config file to a catalog of models."""

import os
from pathlib import Path

from shunter_gateway.cli.progress import ProgressLog
from shunter_gateway.config import Config, Setting, data_folder, find_config, read_config
from shunter_gateway.models import names
from shunter_gateway.models.catalog import Catalog
from shunter_gateway.models.entries import Resolver
from shunter_gateway.models.model import Model, Report
from shunter_gateway.models.store import OllamaStore
from shunter_gateway.plugins import Registry
from shunter_gateway.spelling import suggest


class Setup:
    def __init__(
        self,
        file: Path | None,
        *,
        threads: int | None = None,
        context: int | None = None,
        models_dir: Path | None = None,
        report: Report | None = None,
    ) -> None:
        self.file = file or find_config()
        self._root = read_config(self.file) if self.file else Setting("")
        self.config: Config = self._root.read(Config)
        self._resolver = Resolver(Registry(), data_folder(), threads, context, self.config.ray)
        self.catalog = Catalog(self._resolver, report or ProgressLog(), self.config.default_model)
        base = self.file.absolute().parent if self.file else Path.cwd()
        for name, model in self.config.models.items():
            self.catalog.add(self._resolver.resolve(name, model, self._root["models"][name], base))
        if ollama_store := OllamaStore.find(unasked=not self.file):
            self.catalog.add_ollama_store(ollama_store)
        if models_dir:
            self._add_folder(models_dir, Path.cwd(), Setting("--models-dir"))
        elif self.config.models_dir:
            self._add_folder(Path(self.config.models_dir.strip()), base, self._root["models_dir"])
        else:  # a folder's files come and go, so that only `check` insists on a default among them
            self.check_default()

    async def model(self, argument: str) -> Model:
        """The model that a command-line argument means. It is added if it is new."""
        if known := await self.catalog.local(argument):
            return known
        name, config = names.from_argument(argument)
        if config.model == argument and (known := await self.catalog.offered(argument)):
            return known
        entry = self._resolver.resolve(name, config, Setting(""), Path.cwd())
        if (model := self.catalog.add(entry)) is None:
            raise entry.setting.error('"*" needs an engine, so it belongs in a config file.')
        return model

    def check_default(self) -> None:
        default, catalog = self.config.default_model, self.catalog
        in_folder = catalog.folder.survey.meanings if catalog.folder else {}
        if not default or catalog.wildcards or names.canonical(default) in in_folder:
            return
        is_stored = any(store and store.has(default) for store in (catalog.store, catalog.ollama))
        if not (is_stored or catalog.named(default) or catalog.matched(default)):
            hint = suggest(default, [*self.config.models, *in_folder])
            raise self._root["default_model"].error(f"There is no model {default!r}.{hint}")

    def _add_folder(self, given: Path, base: Path, setting: Setting) -> None:
        path = Path(os.path.normpath(base / os.path.expanduser(given)))  # noqa: PTH111 (~typo)
        if not os.path.isdir(path):  # noqa: PTH112 (Path's raises on a name that is too long)
            raise setting.error(f"There is no folder {path}.")
        self.catalog.add_folder(path)
