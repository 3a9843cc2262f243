"""Describes a model and its companions to the planner, from their headers."""

from functools import partial

from shunter import EngineFailure, ModelSpec
from shunter_engines.llamacpp.placement.planner import Needs
from shunter_engines.llamacpp.placement.shape import read_shape
from shunter_engines.llamacpp.placement.sizes import generation_sizes
from shunter_engines.llamacpp.weights import companions, mtp
from shunter_engines.llamacpp.weights.header import Header, read_header

_PROJECTOR_FACTOR = 4 / 3  # its compute buffer is taken as a third of its weights


def generation_needs(
    spec: ModelSpec, header: Header, projector_size: int, draft: Header | None
) -> Needs:
    shape = read_shape(header)
    adapters = sum(path.stat().st_size for path in companions.adapters(spec).values())
    if draft and mtp.is_assistant(draft) and not mtp.assists(draft, header):
        raise EngineFailure(
            f"`draft_model`: {spec.options.draft_model} is the assistant of another model. "
            "Use the one that was made for this size of Gemma 4."
        )
    uses_head = spec.options.speculate and not draft and mtp.has_own_head(header)
    return Needs(
        shape=shape,
        options=spec.options,
        sizes=partial(generation_sizes, shape, spec.options, spec.context),
        companion_bytes=adapters + int(projector_size * _PROJECTOR_FACTOR),
        draft=read_shape(draft) if draft else None,
        with_head=read_shape(header, with_head=True) if uses_head else None,
    )


def prepared_needs(spec: ModelSpec, header: Header) -> Needs:
    """Describe a model whose files, and whose companions' files, are all on this machine."""
    size, draft = companions.projector_size(spec), companions.draft_files(spec)
    return generation_needs(spec, header, size, read_header(draft) if draft else None)
