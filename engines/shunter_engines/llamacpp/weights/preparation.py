"""Downloads or converts a model, and publishes it in its folder. This runs in a worker."""

from functools import partial
from pathlib import Path, PurePosixPath

from shunter import EngineFailure, ModelSpec
from shunter_engines.common.progress import ProgressCallback
from shunter_engines.common.weights import store
from shunter_engines.common.weights.hub import CachedRepository, Repository
from shunter_engines.common.weights.preparation import NamedFiles, from_hub, preparing
from shunter_engines.llamacpp.weights.conversion.checkpoint import Checkpoint
from shunter_engines.llamacpp.weights.conversion.converter import convert
from shunter_engines.llamacpp.weights.conversion.families import default_tag
from shunter_engines.llamacpp.weights.header import read_header
from shunter_engines.llamacpp.weights.projectors import select_projector
from shunter_engines.llamacpp.weights.quantizations import conversion_target
from shunter_engines.llamacpp.weights.selection import PREFERRED_TAGS, loadable_name, select_gguf
from shunter_engines.llamacpp.weights.source import (
    HubModel,
    LocalCheckpoint,
    LocalGguf,
    parse_source,
    refuse_draft_head,
)


def prepare_files(spec: ModelSpec, report: ProgressCallback, threads: int, *, draft: bool) -> None:
    with preparing(spec, report):
        source = parse_source(spec.model, spec.config_dir, draft=draft)
        if isinstance(source, LocalGguf) or store.ready_files(spec.folder, source.identity):
            return
        work = store.work_folder(spec.folder)
        if isinstance(source, LocalCheckpoint):
            checkpoint = Checkpoint.in_folder(source.folder)
            files = _converted(checkpoint, source.quantization, work, report, threads)
        else:
            make = partial(
                _from_repository,
                model=source,
                work=work,
                report=report,
                threads=threads,
                draft=draft,
            )
            files = from_hub(source.repo, source.revision, work, report, make)
        store.publish(spec.folder, source.identity, files)


def _from_repository(
    repository: Repository | CachedRepository,
    model: HubModel,
    work: Path,
    report: ProgressCallback,
    threads: int,
    draft: bool,
) -> NamedFiles:
    splits = select_gguf(repository.files, model.tag, model.repo, PREFERRED_TAGS, draft=draft)
    if splits is None:
        checkpoint = Checkpoint(model.repo, repository.files, repository.fetch)
        quantization = conversion_target(model.tag or default_tag(checkpoint))
        return _converted(checkpoint, quantization, work, report, threads)
    projector = None if draft else select_projector(splits[0], repository.files, one_source=True)
    names = [*splits, projector] if projector else splits
    files = list(zip(names, repository.fetch(names), strict=True))
    for name, path in files:
        try:
            header = read_header([path])
        except EngineFailure as error:
            raise EngineFailure(
                f"{name} in {model.repo} arrived intact, but is not a valid GGUF. "
                "Use another tag or repository."
            ) from error
        if draft and name == splits[0]:
            refuse_draft_head(Path(name), header, draft=True)
    return [(loadable_name(PurePosixPath(name).name), path) for name, path in files]


def _converted(
    checkpoint: Checkpoint, quantization: str, work: Path, report: ProgressCallback, threads: int
) -> NamedFiles:
    path = convert(checkpoint, quantization, work, report, threads)
    return [(f"model-{quantization}.gguf", path)]
