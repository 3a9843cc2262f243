"""Plans a model's placement from outside its worker, for descriptions and for `shunter fit`."""

from msgspec.structs import replace

from shunter import ModelSpec, Placement
from shunter_engines.llamacpp import weights
from shunter_engines.llamacpp.embedding.profile import embedding_needs, read_embedding_profile
from shunter_engines.llamacpp.gpu import Gpu
from shunter_engines.llamacpp.hardware import build
from shunter_engines.llamacpp.placement.memory import available_memory, gpus_from_child
from shunter_engines.llamacpp.placement.needs import generation_needs, prepared_needs
from shunter_engines.llamacpp.placement.planner import make_plan
from shunter_engines.llamacpp.weights import companions
from shunter_engines.llamacpp.weights.header import Header


def plan_prepared(spec: ModelSpec, header: Header) -> Placement:
    """Plan for the whole budget, since the gateway evicts other models to make that free."""
    profile = read_embedding_profile(header, spec)
    needs = embedding_needs(spec, header, profile) if profile else prepared_needs(spec, header)
    gpus = [replace(gpu, free=gpu.total) for gpu in gpus_from_child(spec.options)]
    return make_plan(needs, available_memory(spec, gpus)).placement


def plan_before_download(spec: ModelSpec, gpu: int | None) -> Placement:
    """Plan for what this machine's GPUs have free, or for one GPU of the size `gpu`."""
    header, projector_size = _header_and_projector(spec)
    if gpu is None and spec.gpu_memory and not build.installed_folder():
        gpu = 2 * spec.gpu_memory  # `shunter setup` will use the card, so only its budget binds
    if gpu is None:
        gpus = gpus_from_child(spec.options)
    else:
        gpus = [Gpu(name="the GPU", free=gpu, total=gpu)] if gpu else []
        spec = replace(spec, options=replace(spec.options, devices=(), tensor_split=()))
    if profile := read_embedding_profile(header, spec):
        needs = embedding_needs(spec, header, profile)
    else:
        draft_spec = companions.draft_spec(spec)
        draft = _draft_header(draft_spec) if draft_spec else None
        needs = generation_needs(spec, header, projector_size, draft)
    return make_plan(needs, available_memory(spec, gpus)).placement


def _header_and_projector(spec: ModelSpec) -> tuple[Header, int]:
    if files := weights.locate(spec):
        return weights.read_header(files), companions.projector_size(spec)
    from shunter_engines.llamacpp.weights.remote_header import read_remote_model  # slow to import

    header, size = read_remote_model(spec)
    return header, size if spec.options.mmproj in (None, True) else companions.projector_size(spec)


def _draft_header(spec: ModelSpec) -> Header:
    if files := weights.locate(spec, draft=True):
        return weights.read_header(files)
    from shunter_engines.llamacpp.weights.remote_header import read_remote_model  # slow to import

    return read_remote_model(spec, draft=True).header
