"""Holds the table of the features that a request can use.

Each row says how to detect a feature, how to strip it, and what follows if the engine lacks it.
A feature has the name of the capability that makes it native.
"""

from collections.abc import Callable, Iterator, Set
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from shunter import ChatRequest, Image, Reasoning, Sampling, ToolCall, ToolResult
from shunter_gateway.prompting.capabilities import EXTRA_PREFIX
from shunter_gateway.prompting.conversation import images_as_notes, tool_history_as_text
from shunter_protocols.readers.end_user import END_USER_FIELDS
from shunter_protocols.requests import ClientRequest

_Detect = Callable[[ChatRequest, ClientRequest], object]
_Strip = Callable[[ChatRequest], ChatRequest]
_NOTHING: frozenset[str] = frozenset()
_DEFAULT_SAMPLING = Sampling()


@dataclass(frozen=True)
class Feature:
    """Holds one row of the table. If the engine lacks a feature, the default is to refuse it."""

    name: str
    is_used: _Detect
    strip: _Strip = lambda prompt: prompt
    emulated_with: Set[str] | None = None
    """The gateway emulates it on an engine that has these capabilities."""
    is_hint: bool = False
    """It may be ignored, since that changes the reply's wording but breaks no caller's code."""
    required_with: str | None = None
    """On an engine with this capability the hint matters, so it is refused and not ignored."""
    native_with: str | None = None
    """Another capability that makes it native."""
    is_neutral: Callable[[ChatRequest], object] | None = None
    """Whether its value asks for what any engine does anyway. Some clients always send those."""
    refusal_detail: str = ""


def _field(name: str, neutral: Any = None, **rules: Any) -> Feature:
    """A field of `ChatRequest` that is `None` unless it is used."""
    if neutral is not None:
        rules["is_neutral"] = lambda p: getattr(p, name) == neutral
    return Feature(
        name,
        lambda p, _: getattr(p, name) is not None,
        lambda p: replace(p, **{name: None}),
        **rules,
    )


def _sampling(name: str, neutral: Any = None, **rules: Any) -> Feature:
    """A field of `Sampling`."""
    if neutral is not None:
        rules["is_neutral"] = lambda p: getattr(p.sampling, name) == neutral
    unset = {name: getattr(_DEFAULT_SAMPLING, name)}
    return Feature(
        name,
        lambda p, _: getattr(p.sampling, name) not in (None, ()),
        lambda p: replace(p, sampling=replace(p.sampling, **unset)),
        **rules,
    )


def _extra(key: str, *, is_emulated: bool = False) -> Feature:
    """A field that no API defines, and that an engine may claim as its own."""
    return Feature(
        EXTRA_PREFIX + key,
        lambda p, _: key in p.extra,
        lambda p: replace(p, extra={k: v for k, v in p.extra.items() if k != key}),
        emulated_with=_NOTHING if is_emulated else None,
        is_hint=True,
    )


def _has_format(kind: str) -> _Detect:
    return lambda p, _: p.output_format and p.output_format.kind == kind


def _has_parts(*kinds: type) -> _Detect:
    return lambda p, _: any(isinstance(part, kinds) for m in p.messages for part in m.parts)


def _without_parts(kind: type) -> _Strip:
    def strip(prompt: ChatRequest) -> ChatRequest:
        messages = (
            replace(m, parts=tuple(part for part in m.parts if not isinstance(part, kind)))
            for m in prompt.messages
        )
        return replace(prompt, messages=tuple(messages))

    return strip


def _has_breakpoints(prompt: ChatRequest) -> bool:
    in_tools = any(tool.cache_control for tool in prompt.tools)
    return bool(
        prompt.cache_control or in_tools or any(m.cache_breakpoints for m in prompt.messages)
    )


def _without_breakpoints(prompt: ChatRequest) -> ChatRequest:
    return replace(
        prompt,
        cache_control=None,
        tools=tuple(replace(tool, cache_control=None) for tool in prompt.tools),
        messages=tuple(replace(m, cache_breakpoints=()) for m in prompt.messages),
    )


def _only_allowed_tools(prompt: ChatRequest) -> ChatRequest:
    if not (choice := prompt.tool_choice) or choice.allowed is None:
        return prompt
    if tools := tuple(tool for tool in prompt.tools if tool.name in choice.allowed):
        return replace(prompt, tools=tools, tool_choice=replace(choice, allowed=None))
    return replace(prompt, tools=(), tool_choice=None, parallel_tool_calls=None)


def _is_token_ids(prompt: ChatRequest) -> bool:
    return bool(prompt.prompt and not isinstance(prompt.prompt.content, str))


def _echoes_logprobs(prompt: ChatRequest) -> bool:
    return bool(prompt.echo and prompt.prompt and prompt.logprobs is not None)


def _needs_engine_echo(prompt: ChatRequest) -> bool:
    """The gateway can echo text that the client sent, but not logprobs or the text of ids."""
    return _echoes_logprobs(prompt) or bool(prompt.echo and _is_token_ids(prompt))


# `p` is the prompt, and `r` the client's request that holds it. The first refusal is reported.
_TABLE = (
    # What only the gateway does
    Feature("n", lambda _, r: r.choices > 1, emulated_with=_NOTHING),
    Feature(
        "best_of",
        lambda _, r: r.best_of,
        emulated_with={"logprobs"},
        refusal_detail=", as it gives no logprobs to rank replies by",
    ),
    Feature(
        "beam_search",
        lambda _, r: r.beam_search,
        emulated_with={"tokens", "logprobs"},
        refusal_detail=", which needs an engine that works on tokens",
    ),
    Feature("template", lambda _, r: r.template, emulated_with={"prompt"}),
    # Tools and structured output
    Feature("strict_tools", lambda _, r: r.strict_tools, is_hint=True, native_with="grammar"),
    Feature(
        "tool_grammar",
        lambda p, _: any(tool.grammar for tool in p.tools),
        lambda p: replace(p, tools=tuple(replace(tool, grammar=None) for tool in p.tools)),
        is_hint=True,
    ),
    Feature(
        "allowed_tools",
        lambda p, _: p.tool_choice and p.tool_choice.allowed is not None,
        _only_allowed_tools,
        emulated_with=_NOTHING,
    ),
    Feature(
        "tools",
        lambda p, _: p.tools,
        lambda p: replace(p, tools=(), tool_choice=None, parallel_tool_calls=None),
        is_neutral=lambda p: p.tool_choice and p.tool_choice.mode == "none",
    ),
    Feature("tool_choice", lambda p, _: p.tool_choice and p.tool_choice.mode == "required"),
    Feature("output_format", _has_format("json")),
    Feature("output_format.regex", _has_format("regex")),
    Feature("output_format.choice", _has_format("choice")),
    Feature("output_format.grammar", _has_format("grammar")),
    # Raw prompts
    Feature("prompt", lambda p, _: p.prompt and not _is_token_ids(p)),
    Feature("prompt_tokens", lambda p, _: _is_token_ids(p), refusal_detail=" as token ids"),
    Feature("suffix", lambda p, _: p.prompt and p.prompt.suffix is not None),
    Feature(
        "add_special_tokens",
        lambda p, _: p.prompt and not p.prompt.add_special_tokens,
        lambda p: replace(p, prompt=p.prompt and replace(p.prompt, add_special_tokens=True)),
        is_hint=True,
    ),
    Feature("prompt_logprobs", lambda p, _: _echoes_logprobs(p), refusal_detail=" with `logprobs`"),
    Feature("echo", lambda p, _: _needs_engine_echo(p), refusal_detail=" of token ids"),
    Feature(
        "text_echo",
        lambda p, _: p.echo and not _needs_engine_echo(p),
        lambda p: replace(p, echo=None),
        emulated_with=_NOTHING,
    ),
    # Messages
    Feature(
        "images", _has_parts(Image), lambda p: replace(p, messages=images_as_notes(p.messages))
    ),
    Feature("reasoning_history", _has_parts(Reasoning), _without_parts(Reasoning), is_hint=True),
    Feature(
        "tool_history",
        _has_parts(ToolCall, ToolResult),
        lambda p: replace(p, messages=tool_history_as_text(p.messages)),
        emulated_with=_NOTHING,
    ),
    Feature(
        "name",
        lambda p, _: any(m.name for m in p.messages),
        lambda p: replace(p, messages=tuple(replace(m, name=None) for m in p.messages)),
        is_hint=True,
    ),
    # The other fields of `ChatRequest`
    _field("parallel_tool_calls", neutral=True),
    _field("thinking", is_hint=True),
    _field("logprobs"),
    _field("return_progress", is_hint=True),
    _field("continue_final_message"),
    _field("template_variables", is_hint=True),
    _field("prior_tokens", neutral=()),
    _field("adapter"),
    _field("context", is_hint=True),
    _field("truncate", emulated_with=_NOTHING),
    _field("cache_salt"),
    # An engine without it caches every prefix, or none.
    Feature(
        "cache_control",
        lambda p, _: _has_breakpoints(p),
        _without_breakpoints,
        is_neutral=_has_breakpoints,
    ),
    _field("prediction", is_hint=True),
    _field("priority", emulated_with=_NOTHING),
    Feature(
        "thinking.budget",
        lambda p, _: p.thinking and p.thinking.budget is not None,
        lambda p: replace(p, thinking=p.thinking and replace(p.thinking, budget=None)),
        is_hint=True,
        required_with="thinking",
    ),
    # Sampling
    _sampling("temperature", is_hint=True),
    _sampling("top_p", is_hint=True),
    _sampling("top_k", is_hint=True),
    _sampling("min_p", is_hint=True),
    _sampling("typical_p", is_hint=True),
    _sampling("presence_penalty", is_hint=True),
    _sampling("frequency_penalty", is_hint=True),
    _sampling("repeat_penalty", is_hint=True),
    _sampling("repeat_last_n", is_hint=True),
    _sampling("logit_bias", neutral={}),
    _sampling("seed", is_hint=True),
    _sampling("max_tokens", emulated_with=_NOTHING),
    _sampling("min_tokens", neutral=0),
    _sampling("ignore_eos", neutral=False),
    _sampling("stop_loops", emulated_with=_NOTHING),
    _sampling("stop", emulated_with=_NOTHING),
    _sampling("stop_token_ids", neutral=()),
    _sampling("skip_special_tokens", neutral=True, is_hint=True),
    _sampling(
        "spaces_between_special_tokens",
        is_hint=True,
        is_neutral=lambda p: p.sampling.skip_special_tokens is not False,
    ),
)
FEATURES = {feature.name: feature for feature in _TABLE}


def features_used(
    prompt: ChatRequest, request: ClientRequest, capabilities: Set[str]
) -> Iterator[Feature]:
    yield from (feature for feature in _TABLE if feature.is_used(prompt, request))
    for key in prompt.extra:  # the ledger records the end user, whatever the engine
        is_recorded = bool(request.user) and key in END_USER_FIELDS
        is_priority = key == "service_tier" and is_flex(prompt, capabilities)
        yield _extra(key, is_emulated=is_recorded or is_priority)


def is_flex(prompt: ChatRequest, capabilities: Set[str]) -> bool:
    """Whether the client asks to go after the other requests of its key.

    On an engine that cannot pause, such as a hosted one, the word may mean a price instead.
    """
    return "priority" in capabilities and prompt.extra.get("service_tier") == "flex"


def strip(prompt: ChatRequest, name: str) -> ChatRequest:
    """Return the prompt as an engine that lacks the named feature gets it."""
    return (FEATURES.get(name) or _extra(name.removeprefix(EXTRA_PREFIX))).strip(prompt)


def strip_neutral(prompt: ChatRequest, capabilities: Set[str]) -> ChatRequest:
    """Leave out the values that the engine has no capability for, but that change nothing."""
    for feature in _TABLE:
        if feature.is_neutral and feature.name not in capabilities and feature.is_neutral(prompt):
            prompt = feature.strip(prompt)
    return prompt
