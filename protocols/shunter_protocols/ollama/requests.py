"""The bodies of `/api/chat` and `/api/generate`, as `Call`s."""

import re
from typing import Annotated, Any, Literal

from msgspec import Meta
from msgspec.structs import replace

from shunter import (
    ChatRequest,
    Image,
    Message,
    OutputFormat,
    Part,
    RawPrompt,
    Reasoning,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
)
from shunter_protocols.decoding import (
    decode_base64,
    read_arguments,
    read_logprobs,
    read_sampling,
    read_tools,
)
from shunter_protocols.exchange import Call
from shunter_protocols.ollama.times import parse_duration
from shunter_protocols.wire import Fields

_ROLES = ("system", "developer", "user", "assistant", "tool")
_BARE_PROMPT = re.compile(r"\{\{-?\s*\.Prompt\s*-?\}\}")
_FIELD_NAMES = {
    "output_format": "format",
    "thinking": "think",
    "context": "num_ctx",
    "prompt": "raw",
    "reasoning_history": "messages.thinking",
    "tool_history": "messages.tool_calls",
}


def read_chat(body: Fields) -> Call:
    messages = body.children("messages")
    request = ChatRequest(
        messages=tuple(_read_message(message, index) for index, message in enumerate(messages)),
        tools=read_tools(body),
    )
    return _complete_call(body, request)


def read_generate(body: Fields) -> Call:
    prompt, system, suffix = (body.take(key, str) for key in ("prompt", "system", "suffix"))
    images = _read_images(body)
    raw = body.take("raw", bool)
    if _BARE_PROMPT.fullmatch(str(body.peek("template"))):  # Tabby's way to say `raw`
        raw = body.take("template", str)
    if (raw or suffix) and (system or images):
        key = "system" if system else "images"
        raise body.invalid(key, "needs the chat template, which `raw` and `suffix` skip")
    if suffix or (raw and prompt):
        request = ChatRequest(prompt=RawPrompt(content=prompt or "", suffix=suffix or None))
    elif prompt or images:
        question = Message(role="user", parts=(*images, Text(text=prompt or "")))
        setting = [Message(role="system", parts=(Text(text=system),))] if system else []
        request = ChatRequest(messages=(*setting, question))
    else:
        request = ChatRequest()
    return _complete_call(body, request)


def _complete_call(body: Fields, request: ChatRequest) -> Call:
    """Read what the two routes have in common. It comes last, because it takes the rest."""
    model = body.take("model", str) or None
    stream = body.take("stream", bool, True)
    keep_alive = _read_keep_alive(body)
    options = body.child("options")
    sampling, synonyms = read_sampling(options, {"num_predict": "max_tokens"})
    if body.peek("shift") is False:  # there is never a context shift
        body.take("shift", bool)
    request = replace(
        request,
        sampling=sampling,
        output_format=_read_format(body),
        thinking=_read_think(body),
        logprobs=read_logprobs(body),
        context=options.take("num_ctx", Annotated[int, Meta(ge=0, le=2**31 - 1)]) or None,
        truncate=body.take("truncate", bool, True),
    )
    rest = body.take_rest() | options.take_rest()
    extra = {key: value for key, value in rest.items() if value not in ("", [])}
    essential = {"extra.context", "extra.template"}
    if request.thinking and request.thinking.enabled:
        essential.add("thinking")
    has_input = bool(request.messages or request.prompt)
    return Call(
        model=model,
        requests=(replace(request, extra=extra),) if has_input else (),
        stream=stream and has_input,
        keep_alive=keep_alive,
        ignored=body.untaken(),
        essential=frozenset(essential),
        field_names=_FIELD_NAMES | synonyms,
    )


def _read_message(message: Fields, index: int) -> Message:
    role = message.require("role", str).lower()
    if role not in _ROLES:
        raise message.invalid("role", f"must be one of {', '.join(_ROLES)}")
    text = message.take("content", str, "")
    parts: list[Part] = [*_read_images(message)]
    if role == "tool":
        call_id, name = message.take("tool_call_id", str), message.take("tool_name", str)
        result = ToolResult(text=text, call_id=call_id or None, name=name or None)
        return Message(role=role, parts=(result, *parts))
    if thinking := message.take("thinking", str):
        parts.append(Reasoning(text=thinking))
    parts.append(Text(text=text))
    for number, call in enumerate(message.children("tool_calls")):
        call.take("type", Literal["function"])
        function = call.child("function")
        function.take("index", int)
        call_id = call.take("id", str) or f"call_{index}_{number}"
        name = function.require("name", str)
        parts.append(ToolCall(id=call_id, name=name, arguments=read_arguments(function)))
    return Message(role="system" if role == "developer" else role, parts=tuple(parts))


def _read_images(fields: Fields) -> list[Image]:
    encoded = fields.take("images", list[str], [])
    return [Image(data=decode_base64(fields, "images", text)) for text in encoded]


def _read_format(body: Fields) -> OutputFormat | None:
    value = body.take("format", Literal["", "json"] | dict[str, Any], "")
    if value == "":
        return None
    return OutputFormat(kind="json", spec=None if value == "json" else value)


def _read_think(body: Fields) -> Thinking | None:
    value = body.take("think", bool | Literal["low", "medium", "high", "max"])
    if isinstance(value, str):
        return Thinking(enabled=True, effort=value)
    return None if value is None else Thinking(enabled=value)


def _read_keep_alive(body: Fields) -> float | None:
    value = body.take("keep_alive", float | str, "")
    seconds = parse_duration(value)
    if seconds is None and value != "":
        raise body.invalid("keep_alive", 'must be a number of seconds or a duration like "5m"')
    return seconds
