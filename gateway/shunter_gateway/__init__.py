"""The gateway: config, CLI, HTTP routes, the pipeline, and the hosting of engines."""

import functools


@functools.cache
def version() -> str:
    import importlib.metadata  # slow enough to be felt in `shunter --help`

    return importlib.metadata.version("shunter")
