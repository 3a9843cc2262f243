"""No silent difference: each field of a request is native, emulated, refused or ignored."""

import enum
from collections.abc import Collection, Iterator

from msgspec.structs import replace

from shunter import ChatRequest, Image, Reasoning, Sampling, ToolCall, ToolResult
from shunter_gateway.capabilities import EXTRA, SAMPLING
from shunter_gateway.conversation import tool_history_as_text

_EMULATED = frozenset({"stop", "max_tokens", "truncate", "tool_history"})
# Passing over one of these changes a reply's flavour, but breaks no caller's code.
_HINTS = SAMPLING | {"thinking", "reasoning_history", "name", "context"}
_PARTS = {
    Image: "images",
    Reasoning: "reasoning_history",
    ToolCall: "tool_history",
    ToolResult: "tool_history",
}
_PLAIN_FIELDS = ("parallel_tool_calls", "thinking", "logprobs", "context", "truncate")


class Fate(enum.StrEnum):
    NATIVE = "native"
    EMULATED = "emulated"
    REFUSED = "refused"
    IGNORED = "ignored"


def decide(need: str, capabilities: Collection[str], essential: Collection[str] = ()) -> Fate:
    if need in capabilities:
        return Fate.NATIVE
    if need in _EMULATED:
        return Fate.EMULATED
    is_hint = need in _HINTS or need.startswith(EXTRA)
    return Fate.IGNORED if is_hint and need not in essential else Fate.REFUSED


def needs(request: ChatRequest) -> list[str]:
    """The capabilities that it takes to honour all of a request."""
    return list(dict.fromkeys(_needs(request)))


def without(request: ChatRequest, need: str) -> ChatRequest:
    """The request as an engine that lacks an emulated or ignored capability gets it."""
    if need in SAMPLING:
        unset = {need: getattr(Sampling(), need)}
        return replace(request, sampling=replace(request.sampling, **unset))
    if need.startswith(EXTRA):
        return replace(request, extra={k: v for k, v in request.extra.items() if EXTRA + k != need})
    if need == "tool_history":
        return replace(request, messages=tool_history_as_text(request.messages))
    if need == "name":
        return replace(request, messages=tuple(replace(m, name=None) for m in request.messages))
    if need == "reasoning_history":
        messages = tuple(
            replace(m, parts=tuple(part for part in m.parts if not isinstance(part, Reasoning)))
            for m in request.messages
        )
        return replace(request, messages=messages)
    return replace(request, **{need: None})


def _needs(request: ChatRequest) -> Iterator[str]:
    if request.tools:
        yield "tools"
    if request.tool_choice and request.tool_choice.mode == "required":
        yield "tool_choice"
    if request.output_format:
        kind = request.output_format.kind
        yield "output_format" if kind == "json" else f"output_format.{kind}"
    if request.prompt:
        yield "prompt" if isinstance(request.prompt.content, str) else "prompt_tokens"
        if request.prompt.suffix is not None:
            yield "suffix"
    for message in request.messages:
        yield from (_PARTS[type(part)] for part in message.parts if type(part) in _PARTS)
        if message.name:
            yield "name"
    yield from (name for name in _PLAIN_FIELDS if getattr(request, name) is not None)
    for name in Sampling.__struct_fields__:
        if getattr(request.sampling, name) not in (None, ()):
            yield name
    yield from (EXTRA + name for name in request.extra)
