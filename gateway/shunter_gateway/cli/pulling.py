"""`shunter pull`."""

from pathlib import Path

import uvloop

from shunter_gateway.cli.progress import progress_bars
from shunter_gateway.cli.setup import Setup
from shunter_gateway.models.model import Model
from shunter_gateway.models.store import Stored


def run(file: Path | None, argument: str) -> None:
    with progress_bars() as report:
        model = uvloop.run(_pull_and_close(Setup(file, report=report), argument))
    print(f"{model.entry.name} is ready. `shunter serve` offers it under that name.")


async def pull(setup: Setup, model: Model) -> None:
    await model.prepare()
    entry = model.entry
    in_folder = setup.catalog.folder and model in setup.catalog.folder.models()
    if not (entry.adapter or in_folder or entry.name in setup.config.models):
        stored = Stored(name=entry.name, engine=entry.engine, model=entry.host.spec.model)
        setup.catalog.store.add(stored)


async def _pull_and_close(setup: Setup, argument: str) -> Model:
    try:
        model = await setup.model(argument)
        await pull(setup, model)
        return model
    finally:
        await setup.catalog.close()
