"""Turns a config's `model:` into GGUF files: found where they lie, downloaded or converted.

The gateway imports this package, so whatever is native or slow is imported inside `prepare`.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from shunter import EngineFailure, ModelSpec, Progress
from shunter_engines.common.weights import store
from shunter_engines.llamacpp.weights.conversion.checkpoint import Checkpoint
from shunter_engines.llamacpp.weights.conversion.families import read_architecture
from shunter_engines.llamacpp.weights.header import read_header, read_lists
from shunter_engines.llamacpp.weights.projectors import select_projector
from shunter_engines.llamacpp.weights.selection import is_projector
from shunter_engines.llamacpp.weights.source import LocalCheckpoint, LocalGguf, parse_source

__all__ = ["locate", "prepare", "projector", "read_header", "read_lists", "store"]


def locate(spec: ModelSpec, *, draft: bool = False) -> tuple[Path, ...] | None:
    """Return the model's GGUF files, or `None` if `prepare` must run first. Uses no network."""
    with _reading(spec):
        source = parse_source(spec.model, spec.config_dir, draft=draft)
        if isinstance(source, LocalGguf):
            return source.files
        files = store.ready_files(spec.folder, source.identity)
        if files is None and isinstance(source, LocalCheckpoint):
            checkpoint = Checkpoint.in_folder(source.folder)
            read_architecture(checkpoint).tensors(checkpoint)  # refuses what cannot be converted
        return files and tuple(file for file in files if not is_projector(file.name))


def projector(spec: ModelSpec) -> Path | None:
    """Find the vision projector beside a local GGUF, or downloaded with it. Uses no network."""
    with _reading(spec):
        source = parse_source(spec.model, spec.config_dir)
        if not isinstance(source, LocalGguf):
            files = store.ready_files(spec.folder, source.identity) or ()
            return next((file for file in files if is_projector(file.name)), None)
        model = source.files[0]
        names = [path.name for path in model.parent.glob("*") if path.is_file()]
        name = select_projector(model.name, names, one_source=False)
        return model.with_name(name) if name else None


def prepare(
    spec: ModelSpec, report: Callable[[Progress], None], threads: int, *, draft: bool = False
) -> None:
    """Download or convert into `spec.folder`. Safe to kill, to repeat and to run twice at once."""
    if locate(spec, draft=draft) is None:
        from shunter_engines.llamacpp.weights.preparation import prepare_files

        prepare_files(spec, report, threads, draft=draft)


@contextmanager
def _reading(spec: ModelSpec) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise EngineFailure(f"Cannot read the model {spec.model}: {error}.") from error
