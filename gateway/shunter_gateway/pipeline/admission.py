"""From the request that a client sent to the one that the engine gets."""

from typing import NamedTuple

from msgspec.structs import replace

from shunter import ChatRequest, InvalidRequest, ModelInfo, Unsupported
from shunter_gateway.capabilities import EXTRA
from shunter_gateway.models.entries import Entry, layered
from shunter_gateway.pipeline.fates import Fate, decide, needs, without
from shunter_protocols.exchange import Call

_MOST_EXTRA_FIELDS = 256


class Admitted(NamedTuple):
    request: ChatRequest
    """For the engine: only what it has declared."""
    whole: ChatRequest
    """With every default applied, and nothing taken out."""
    fates: dict[str, Fate]

    def emulates(self, need: str) -> bool:
        return self.fates.get(need) is Fate.EMULATED


def admit(request: ChatRequest, call: Call, entry: Entry, info: ModelInfo) -> Admitted:
    if len(request.extra) > _MOST_EXTRA_FIELDS:
        raise InvalidRequest(f"The request has more than {_MOST_EXTRA_FIELDS} unknown fields.")
    request = whole = _resolve(request, entry, info)
    fates = {need: decide(need, info.capabilities, call.essential) for need in needs(whole)}
    if info.context and (whole.context or 0) > info.context:
        fates["context"] = Fate.IGNORED
    for need, fate in fates.items():
        if fate is Fate.REFUSED:
            raise _refusal(client_name(need, call), entry)
        if fate is not Fate.NATIVE:
            request = without(request, need)
    return Admitted(request, whole, fates)


def client_name(need: str, call: Call) -> str:
    return call.field_names.get(need) or need.removeprefix(EXTRA)


def _resolve(request: ChatRequest, entry: Entry, info: ModelInfo) -> ChatRequest:
    truncate = entry.config.overflow == "truncate" if request.truncate is None else request.truncate
    wants_no_call = request.tool_choice and request.tool_choice.mode == "none"
    if wants_no_call and "tools" not in info.capabilities:
        request = replace(request, tools=(), tool_choice=None, parallel_tool_calls=None)
    return replace(
        request,
        sampling=layered(request.sampling, entry.config.defaults, info.defaults),
        truncate=truncate or None,
    )


def _refusal(field: str, entry: Entry) -> Unsupported:
    return Unsupported(
        f"The model {entry.name!r} (engine {entry.engine}) does not support `{field}`. "
        "Leave it out, or use a model that does.",
        field=field,
    )
