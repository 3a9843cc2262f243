"""`shunter pull`."""

from functools import partial
from pathlib import Path

import uvloop

from shunter_gateway.cli.progress import progress_bars
from shunter_gateway.cli.setup import Setup
from shunter_gateway.models import management, names
from shunter_gateway.models.catalog import Catalog
from shunter_gateway.models.management.addresses import Address
from shunter_gateway.models.model import Report


def run(file: Path | None, argument: str) -> None:
    with progress_bars() as report:
        name = uvloop.run(_pull(Setup(file, report=report).catalog, argument, report))
    print(f"{name} is ready. `shunter serve` offers it under that name.")


async def _pull(catalog: Catalog, argument: str, report: Report) -> str:
    """Unlike a client, whoever runs this may name a file, a URL or any registry."""
    name, config = names.from_argument(argument)
    reference, tell = config.model or argument, partial(report, name)
    try:
        if await catalog.declared(argument) or Address.of(reference):
            await management.pull(catalog, argument, tell, any_host=True)
            return argument
        await management.pull_reference(catalog, name, reference, Path.cwd(), tell)
        return name
    finally:
        await catalog.close()
