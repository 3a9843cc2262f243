"""Reads the message content that the APIs spell alike: roles, parts, images, calls and results."""

import base64
import binascii
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from shunter import Image, Message, Part, Reasoning, Text, ToolCall, ToolResult
from shunter_protocols.readers.fields import Fields
from shunter_protocols.readers.values import replace_invalid_unicode
from shunter_protocols.requests import LinkedImage

ROLES = {
    **{role: role for role in ("system", "developer", "user", "assistant", "tool")},
    "human": "user",
    "ai": "assistant",
    "bot": "assistant",
    "model": "assistant",
    "function": "tool",
    "ipython": "tool",
}
_DATA_URL = re.compile(r"data:([^;,]*)[^,]*;base64,", re.IGNORECASE)
_TEXT_KEYS = {"text": "text", "input_text": "text", "output_text": "text", "refusal": "refusal"}
_IMAGES = ("image_url", "input_image")
# A tool's result that holds none of these is its own data, such as a list of files.
_RESULT_PARTS = (
    *(*_TEXT_KEYS, *_IMAGES, "image", "input_file", "input_audio"),
    *("document", "search_result", "tool_reference"),
)
_Arguments = str | dict[str, Any]
_FILE_PART = "file"  # a part holds an object under this key, whereas a listed file has a name


def read_role(message: Fields) -> str:
    """Read a role. An unknown one is the user's, and a user's missing content is empty."""
    if not (word := message.take("role", str, "").strip().lower()):
        raise message.invalid("role", "is required")
    if word not in ROLES:
        message.ignore("role")
    message.put("role", role := ROLES.get(word, "user"))  # a stored response keeps this spelling
    if role == "user" and message.peek("content") is None:
        message.put("content", "")
        message.ignore("content")
    message.take("role", str)
    return role


def content_parts(fields: Fields, key: str, role: str) -> Iterator[tuple[str, Fields]]:
    """Yield each part of a content with its type. Text counts as one part, and so does data."""
    value = fields.peek(key)
    items = value if isinstance(value, list) else [value]
    is_data = role == "tool" and value not in (None, []) and not any(map(_is_result_part, items))
    if isinstance(value, int | float) or (is_data and not isinstance(value, str)):
        fields.put(key, value := msgspec.json.encode(value).decode())
    if isinstance(value, str):
        yield "text", Fields({"text": fields.take(key, str)})
        return
    if any(isinstance(item, str) for item in items):
        fields.put(key, [{"text": item} if isinstance(item, str) else item for item in items])
    for part in fields.children(key):
        implied = "missing" if part.peek("text") is None else "text"
        yield part.take("type", str, "").lower() or implied, part


def _is_result_part(item: Any) -> bool:
    if not isinstance(item, dict):
        return False
    return item.get("type") in _RESULT_PARTS or isinstance(item.get(_FILE_PART), dict)


def read_content(fields: Fields, key: str, role: str) -> tuple[Part, ...]:
    """Read a content in the shape of either of OpenAI's APIs."""
    parts = (_read_part(kind, part, role) for kind, part in content_parts(fields, key, role))
    return tuple(filter(None, parts))


def _read_part(kind: str, part: Fields, role: str) -> Part | None:
    if kind in _TEXT_KEYS:
        for remark in ("annotations", "logprobs", "parsed"):  # in a reply that is sent back
            part.take(remark, Any)
        return Text(text=part.take(_TEXT_KEYS[kind], str, ""))
    if kind in _IMAGES:
        image = part.child("image_url") if isinstance(part.peek("image_url"), dict) else part
        if image.peek("detail") == "auto":
            image.take("detail", str)
        url = image.require("image_url" if image is part else "url", str)
        return read_image(part, "image_url", url)
    if role not in ("assistant", "tool"):  # its sender chose to attach this, and can leave it out
        raise part.invalid("type", f"is {kind[:100]!r}. Send this part as text or as an image")
    if kind in ("thinking", "reasoning") and isinstance(part.peek(kind), str):
        return Reasoning(text=part.take(kind, str))
    part.ignore_all(kind)
    return left_out(kind) if role == "tool" else None


def left_out(kind: str) -> Text:
    """Tell the model that it was not shown a part, so that it does not make one up."""
    return Text(text=f"[A part of type {kind[:100]} was left out: it cannot be shown.]")


def tool_message(result: ToolResult, content: Sequence[Part]) -> Message:
    """Build a tool message: the result holds the content's text, and its images follow."""
    result = replace(result, text=Message(role="tool", parts=tuple(content)).text)
    return Message(role="tool", parts=(result, *(p for p in content if isinstance(p, Image))))


def read_calls(message: Fields, index: int) -> Iterator[ToolCall]:
    """Read the `tool_calls` of the message at `index`, on OpenAI's chat API or on Ollama's."""
    for number, call in enumerate(message.children("tool_calls")):
        call.take("type", str)
        call_id = call.take_id("id") or f"call_{index}_{number}"
        is_custom = bool(call.peek("custom"))
        function = call.child_or_self("custom" if is_custom else "function")
        for each in (call, function):
            each.take("index", int)  # left in by clients that send a streamed call back
        if name := function.take("name", str):
            text = (
                custom_arguments(function.take("input", str, ""))
                if is_custom
                else read_arguments(function)
            )
            yield ToolCall(id=call_id, name=name, arguments=text)
        else:
            function.ignore_all("name")


def read_arguments(function: Fields, key: str = "arguments") -> str:
    """A past call's arguments as JSON text. Clients mix up which API wants an object."""
    arguments = function.take(key, _Arguments, {})
    if not isinstance(arguments, str):
        return msgspec.json.encode(arguments).decode()
    return replace_invalid_unicode(arguments.encode()).decode() if "\\u" in arguments else arguments


def custom_arguments(text: str) -> str:
    """Write the text of a call to a custom tool as the arguments that a model knows."""
    return json.dumps({"input": text}, ensure_ascii=False)


def can_continue(message: Message) -> bool:
    return message.role == "assistant" and ToolCall not in map(type, message.parts)


def read_image(fields: Fields, key: str, url: str) -> Image:
    url = url.strip()
    if url[:8].lower().startswith(("http://", "https://")):
        return LinkedImage(url=url)
    if not (prefix := _DATA_URL.match(url)):
        raise fields.invalid(key, "must be a base64 data URL or an http(s) link")
    return Image(data=decode_base64(fields, key, url), media_type=prefix[1] or None)


def decode_base64(fields: Fields, key: str, text: str) -> bytes:
    """Decode base64 in either alphabet, with or without padding and a data URL's prefix."""
    prefix = _DATA_URL.match(text)
    digits = "".join(text[prefix.end() if prefix else 0 :].split())
    try:
        return base64.b64decode(digits + "=" * (-len(digits) % 4), "-_", validate=True)
    except (binascii.Error, ValueError):
        raise fields.invalid(key, "is not valid base64") from None
