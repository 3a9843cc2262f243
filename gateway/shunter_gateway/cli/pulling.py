"""`shunter pull`."""

from pathlib import Path

import uvloop

from shunter_gateway.cli.progress import progress_bars
from shunter_gateway.cli.setup import Setup
from shunter_gateway.models.model import Model
from shunter_gateway.models.store import Stored


def run(file: Path | None, argument: str) -> None:
    with progress_bars() as report:
        setup = Setup(file, report=report)
        model = setup.model(argument)
        uvloop.run(_pull_and_close(setup, model))
    print(f"{model.entry.name} is ready. `shunter serve` offers it under that name.")


async def pull(setup: Setup, model: Model) -> None:
    await model.prepare()
    entry = model.entry
    if entry.name not in setup.config.models:
        stored = Stored(name=entry.name, engine=entry.engine, model=entry.host.spec.model)
        setup.catalog.store.add(stored)


async def _pull_and_close(setup: Setup, model: Model) -> None:
    try:
        await pull(setup, model)
    finally:
        await setup.catalog.close()
