"""The body of `/v1/responses`, as a `Call`."""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from msgspec.structs import replace

from shunter import ChatRequest, InvalidRequest, Message, OutputFormat, Text
from shunter_protocols.decoding import Alternatives, read_cache_salt, read_sampling
from shunter_protocols.exchange import Call, Json
from shunter_protocols.formats import read_format, read_named_schema
from shunter_protocols.limits import LARGEST_RECALL, MOST_MESSAGES, check_request, size_of
from shunter_protocols.openai.responses.items import read_items, spelt_out
from shunter_protocols.openai.responses.stored import Earlier, is_reference, not_stored
from shunter_protocols.openai.responses.tools import Toolbox
from shunter_protocols.thinking import read_thinking
from shunter_protocols.wire import Fields

_SYNONYMS = {"max_output_tokens": "max_tokens", "repetition_penalty": "repeat_penalty"}
_FIELD_NAMES = {
    "messages": "input",
    "images": "input_image",
    "reasoning_history": "input.reasoning",
    "tool_history": "input.function_call",
    "strict_tools": "tools.strict",
    "logprobs": "top_logprobs",
    "truncate": "truncation",
}
_NOT_OFFERED = {
    "background": "Stream the response instead",
    "conversation": "Use `previous_response_id` instead",
    "prompt": "Send its text as `instructions` instead",
}
# What a response repeats of its request, and what it says where the request is silent.
_REPEATED: Json = {
    **dict.fromkeys(("instructions", "previous_response_id", "max_output_tokens", "reasoning")),
    **dict.fromkeys(("temperature", "top_p", "top_logprobs", "user")),
    "metadata": {},
    "parallel_tool_calls": True,
    "text": {"format": {"type": "text"}},
    "tool_choice": "auto",
    "truncation": "disabled",
}
_LOGPROBS = "message.output_text.logprobs"
_INCLUDED = (_LOGPROBS, "reasoning.encrypted_content", "message.input_image.image_url")


class Asked(NamedTuple):
    call: Call
    toolbox: Toolbox
    repeated: Json
    inputs: list[Json]
    """What is to be stored of the input."""


def read_request(body: Fields, earlier: Earlier, *, can_store: bool) -> Asked:
    repeated = {
        k: usual if body.peek(k) is None else body.peek(k) for k, usual in _REPEATED.items()
    }
    for key, way_out in _NOT_OFFERED.items():
        if body.take(key, Any):
            raise body.invalid(key, f"is not supported. {way_out}")
    if (store := body.take("store", bool)) and not can_store:
        body.pass_over("store")
    body.take("metadata", dict[str, str])
    toolbox, items = Toolbox(body), list(_items(body, earlier))
    if len(items) > MOST_MESSAGES:
        raise body.invalid("input", f"and what came before may be at most {MOST_MESSAGES:,} items")
    messages = read_items((fields for _, fields in items), toolbox)
    if instructions := body.take("instructions", str):
        messages.insert(0, Message(role="system", parts=(Text(text=instructions),)))
    if not messages:
        raise body.invalid("input", "must hold at least one message")
    request = toolbox.put_into(ChatRequest(messages=tuple(messages)))
    call = _complete_call(body, request, strict_tools=toolbox.strict)
    repeated |= {"tools": toolbox.offered, "store": can_store and store is not False}
    inputs = [spelt_out(item) for item, _ in items] if repeated["store"] else []
    return Asked(call, toolbox, _completed(repeated), inputs)


def _completed(repeated: Json) -> Json:
    """A request may leave out what a response must say."""
    form = {key: v for key, v in (repeated["text"].get("format") or {}).items() if v is not None}
    form = ({"name": "output"} if form.get("type") == "json_schema" else {"type": "text"}) | form
    repeated = repeated | {"text": repeated["text"] | {"format": form}}
    if isinstance(choice := repeated["tool_choice"], dict) and "tools" in choice:
        repeated["tool_choice"] = choice | {"mode": choice.get("mode") or "auto"}
    return repeated if isinstance(repeated["reasoning"], dict) else repeated | {"reasoning": None}


def _items(body: Fields, earlier: Earlier) -> Iterator[tuple[Json, Fields]]:
    """The conversation, each item as it was written and as fields to read."""
    recalled = 0

    def recall(item: Json) -> tuple[Json, Fields]:
        """A short body may refer to one large item thousands of times."""
        nonlocal recalled
        if (recalled := recalled + size_of(item)) > LARGEST_RECALL:
            raise body.invalid("input", f"refers to more than {LARGEST_RECALL >> 20} MiB in all")
        return item, Fields(item)

    if previous_id := body.take("previous_response_id", str):
        if not (previous := earlier.previous):
            field = "previous_response_id"
            raise InvalidRequest(not_stored("response", previous_id, field).message, field=field)
        yield from map(recall, (*previous.inputs, *previous.outputs))
    if isinstance(body.peek("input"), str):
        item = {"role": "user", "content": body.take("input", str)}
        yield item, Fields(item)
    given = body.peek("input") or ()
    children = body.children("input")
    for item, fields in zip(given, children, strict=True):
        if not is_reference(item):
            yield item, fields
            continue
        if fields.take("type", str) is None and fields.peek("id") is None:
            raise fields.invalid("role", "is required")
        if (item_id := fields.require("id", str)) not in earlier.items:
            raise not_stored("item", item_id, "input")
        yield recall(earlier.items[item_id])


def _complete_call(body: Fields, request: ChatRequest, *, strict_tools: bool) -> Call:
    """It comes last, because it takes the rest."""
    model, stream = body.take("model", str) or None, body.take("stream", bool, False)
    request, thinking_names = read_thinking(body, request)
    sampling, synonyms = read_sampling(body, _SYNONYMS)
    own_format = {"text.format": _read_format(body.child("text").child("format"))}
    output_format, format_names = read_format(body, own_format)
    truncation = body.take("truncation", Literal["auto", "disabled"])
    body.child("stream_options")
    request = replace(
        request,
        sampling=sampling,
        output_format=output_format,
        logprobs=_read_logprobs(body),
        truncate=truncation and truncation == "auto",
        cache_salt=read_cache_salt(body),
    )
    check_request(request, format_names.get("output_format"))
    return Call(
        model=model,
        requests=(replace(request, extra=body.take_rest()),),
        stream=stream,
        strict_tools=strict_tools,
        ignored=body.untaken(),
        essential=frozenset({"extra.response_format"}),
        field_names=_FIELD_NAMES | synonyms | format_names | thinking_names,
    )


def _read_logprobs(body: Fields) -> int | None:
    included = body.take("include", list[str], [])
    for name in included:
        if name not in _INCLUDED:
            body.pass_over(f"include.{name}")
    alternatives: int = body.take("top_logprobs", Alternatives, 0)
    return alternatives if alternatives or _LOGPROBS in included else None


def _read_format(wanted: Fields) -> OutputFormat | None:
    kind = wanted.take("type", Literal["text", "json_object", "json_schema"], "text")
    if kind == "json_schema":
        return read_named_schema(wanted)
    if wanted.peek("schema"):
        raise wanted.invalid("type", 'must be "json_schema" if there is a `schema`')
    return OutputFormat(kind="json") if kind == "json_object" else None
