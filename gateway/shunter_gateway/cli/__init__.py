"""The `shunter` command. Each subcommand imports its work late, so that `--help` is quick."""

import enum
import io
import logging
import sys
from pathlib import Path
from typing import Annotated

import typer

from shunter_gateway import logs, version

app = typer.Typer(
    help="One gateway for your own language models: any client, any engine.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


class LogLevel(enum.StrEnum):
    debug = enum.auto()
    info = enum.auto()
    warning = enum.auto()
    error = enum.auto()


class LogFormat(enum.StrEnum):
    text = enum.auto()
    json = enum.auto()


_CONFIG_HELP = "The config file. Default: shunter.yaml, here or in the data folder."
_MODEL_HELP = "A hub id (org/repo or org/repo:Q4_K_M), a GGUF file, a folder or a configured name."
_PULL_HELP = f"{_MODEL_HELP} Also a name in Ollama's library, such as llama3.2."
_Config = Annotated[Path | None, typer.Option("--config", "-c", metavar="FILE", help=_CONFIG_HELP)]
_ModelsDir = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="A folder of GGUF and YAML files, in place of `models_dir`."),
]


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"shunter {version()}")
        raise typer.Exit


@app.callback()
def _common(
    _version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    logs.configure(logging.WARNING)


@app.command()
def serve(
    models: Annotated[
        list[str] | None, typer.Argument(metavar="[MODEL]...", help=_MODEL_HELP)
    ] = None,
    config: _Config = None,
    models_dir: _ModelsDir = None,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 11435,
    threads: Annotated[
        int | None, typer.Option(min=1, max=512, help="CPU threads, for every model.")
    ] = None,
    context: Annotated[
        int | None,
        typer.Option(min=16, max=2**31 - 1, help="Tokens per request, for every model."),
    ] = None,
    log_level: Annotated[LogLevel, typer.Option(case_sensitive=False)] = LogLevel.info,
    log_format: Annotated[LogFormat, typer.Option(case_sensitive=False)] = LogFormat.text,
    allow_keyless: Annotated[
        bool, typer.Option("--allow-keyless", help="Listen beyond loopback with no keys.")
    ] = False,
) -> None:
    """Serve models over the OpenAI, Ollama and Anthropic APIs."""
    from shunter_gateway.cli import serving, setup

    logs.configure(logging.getLevelNamesMapping()[log_level.upper()], log_format)
    chosen = setup.Setup(config, threads=threads, context=context, models_dir=models_dir)
    serving.run(chosen, models or [], host, port, allow_keyless=allow_keyless)


@app.command()
def check(
    file: Annotated[Path | None, typer.Argument(help=_CONFIG_HELP)] = None,
    models_dir: _ModelsDir = None,
) -> None:
    """Check a config file and its models, loading and downloading nothing."""
    from shunter_gateway.cli import checking, setup

    checking.run(setup.Setup(file, models_dir=models_dir))


@app.command()
def pull(model: Annotated[str, typer.Argument(help=_PULL_HELP)], config: _Config = None) -> None:
    """Download and convert a model, so that `serve` offers it."""
    from shunter_gateway.cli import pulling

    pulling.run(config, model)


@app.command()
def engines() -> None:
    """List the installed engines, with their options and capabilities."""
    from shunter_gateway.cli import listing

    listing.print_engines()


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a model's name may not fit the locale
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="shunter")
    except Exception as error:
        from shunter import ShunterError
        from shunter_gateway.config import ConfigError

        if not isinstance(error, ConfigError | ShunterError | OSError):
            raise
        sys.exit(f"error: {error}")
