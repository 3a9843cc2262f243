"""How a command ends: a user's mistake in one line, and each ending with its own code."""

import contextlib
import os
import signal
import sys
from collections.abc import Iterator


@contextlib.contextmanager
def reported() -> Iterator[None]:
    try:
        try:
            yield
        except SystemExit as ending:
            if isinstance(ending.__context__, BrokenPipeError):  # typer makes that a plain failure
                raise BrokenPipeError from None
            raise
        finally:
            _flush()
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except BrokenPipeError:
        sys.exit(128 + signal.SIGPIPE)
    except Exception as error:
        from shunter import ShunterError
        from shunter_gateway.cli.display import print_error
        from shunter_gateway.config import ConfigError

        if not isinstance(error, ConfigError | ShunterError | OSError):
            raise
        print_error(error)
        sys.exit(1)


def _flush() -> None:
    """At exit it would be too late to catch a failure."""
    try:
        print(end="", flush=True)
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or else Python tries again, and complains
        raise
