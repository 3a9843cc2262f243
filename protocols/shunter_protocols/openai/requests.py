"""The bodies of chat and text completions, as `Call`s."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from shunter import ChatRequest, OutputFormat, RawPrompt, Thinking, ToolChoice
from shunter_protocols.decoding import read_function, read_logprobs, read_sampling, read_tools
from shunter_protocols.exchange import Call
from shunter_protocols.openai.messages import read_messages
from shunter_protocols.wire import Fields

_MOST_CHOICES = 128
_SYNONYMS = {"max_completion_tokens": "max_tokens", "repetition_penalty": "repeat_penalty"}
_FIELD_NAMES = {
    "output_format": "response_format",
    "thinking": "reasoning_effort",
    "images": "image_url",
    "prompt_tokens": "prompt",
    "reasoning_history": "messages.reasoning_content",
    "tool_history": "messages.tool_calls",
    "name": "messages.name",
}
# Fields with no place in `ChatRequest` whose loss would break the caller's code. An engine may
# still claim them.
_ESSENTIAL = frozenset(
    f"extra.{name}"
    for name in (
        *("echo", "best_of", "logit_bias", "audio", "modalities", "web_search_options"),
        *("guided_json", "guided_regex", "guided_choice", "guided_grammar", "structured_outputs"),
        *("grammar", "json_schema", "use_beam_search", "prompt_logprobs"),
        *("min_tokens", "ignore_eos", "stop_token_ids", "continue_final_message"),
    )
)
# Clients send these on every call, and they ask for what happens anyway.
_NO_EFFECT: dict[str, Any] = {
    "best_of": 1,
    "logit_bias": {},
    "min_tokens": 0,
    "modalities": ["text"],
    "stop_token_ids": [],
    **dict.fromkeys(
        ("echo", "store", "ignore_eos", "use_beam_search", "continue_final_message"), False
    ),
}


def read_chat(body: Fields) -> Call:
    tools = (*read_tools(body), *map(read_function, body.children("functions")))
    tool_choice = _read_tool_choice(body, [tool.name for tool in tools])
    parallel = body.take("parallel_tool_calls", bool)
    effort = body.take("reasoning_effort", str)
    request = ChatRequest(
        messages=read_messages(body),
        tools=tools,
        tool_choice=tool_choice if tools else None,
        parallel_tool_calls=parallel if tools else None,
        output_format=_read_format(body),
        thinking=Thinking(enabled=effort != "none", effort=effort) if effort else None,
        logprobs=read_logprobs(body),
    )
    return _complete_call(body, [request])


def read_completion(body: Fields) -> Call:
    suffix = body.take("suffix", str) or None
    request = ChatRequest(
        output_format=_read_format(body),
        logprobs=body.take("logprobs", Annotated[int, Meta(ge=0, le=20)]),
    )
    prompts = [RawPrompt(content=content, suffix=suffix) for content in _read_prompts(body)]
    return _complete_call(body, [replace(request, prompt=prompt) for prompt in prompts])


def _complete_call(body: Fields, requests: Sequence[ChatRequest]) -> Call:
    """Read what the two routes have in common. It comes last, because it takes the rest."""
    model = body.take("model", str) or None
    stream = body.take("stream", bool, False)
    choices = body.take("n", Annotated[int, Meta(ge=1)], 1)
    if choices * len(requests) > _MOST_CHOICES:
        raise body.invalid("n", f"times the number of prompts may be at most {_MOST_CHOICES}")
    sampling, synonyms = read_sampling(body, _SYNONYMS)
    extra = {key: value for key, value in body.take_rest().items() if value != _NO_EFFECT.get(key)}
    return Call(
        model=model,
        requests=tuple(replace(request, sampling=sampling, extra=extra) for request in requests),
        choices=choices,
        stream=stream,
        ignored=body.untaken(),
        essential=_ESSENTIAL,
        field_names=_FIELD_NAMES | synonyms,
    )


def _read_prompts(body: Fields) -> Sequence[str | tuple[int, ...]]:
    value = body.require("prompt", str | list[Any])
    if value == []:
        raise body.invalid("prompt", "must not be an empty list")
    if isinstance(value, str) or isinstance(value[0], int):
        value = [value]
    try:
        return msgspec.convert(value, list[str | tuple[int, ...]])
    except msgspec.ValidationError:
        raise body.invalid("prompt", "must be text, token ids, or a list of either") from None


def _read_tool_choice(body: Fields, declared: Sequence[str]) -> ToolChoice | None:
    key = "tool_choice" if body.peek("function_call") is None else "function_call"
    if isinstance(body.peek(key), dict):
        choice = body.child(key)
        if key == "tool_choice":
            choice.take("type", Literal["function"])
            choice = choice.child("function")
        if (name := choice.require("name", str)) not in declared:
            raise body.invalid(key, f"names {name!r}, which is not in `tools`")
        return ToolChoice(mode="required", name=name)
    mode = body.take(key, Literal["none", "auto", "required"])
    if mode == "required" and not declared:
        raise body.invalid(key, "requires a call, but there are no `tools`")
    return ToolChoice(mode=mode) if mode else None


def _read_format(body: Fields) -> OutputFormat | None:
    fields = body.child("response_format")
    kind = fields.take("type", Literal["text", "json_object", "json_schema"], "text")
    if kind == "text":
        return None
    if kind == "json_schema":
        fields = fields.child("json_schema")
        fields.take("name", str)
        fields.take("strict", bool)  # a schema is always held to
    return OutputFormat(kind="json", spec=fields.take("schema", dict[str, Any]))
