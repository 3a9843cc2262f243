"""Decodes `tools` and `tool_choice`, and the legacy `functions` and `function_call`."""

from collections.abc import Sequence
from typing import Literal

from msgspec.structs import replace

from shunter import ChatRequest, Tool, ToolChoice
from shunter_protocols.openai.custom_tools import read_custom
from shunter_protocols.readers.fields import Fields
from shunter_protocols.readers.tools import (
    checked_choice,
    read_function,
    read_tool_choice,
    read_tools,
)

_NAMES = {"tool_grammar": "tools.custom.format", "allowed_tools": "tool_choice.allowed_tools"}
_LEGACY_NAMES = {
    "tools": "functions",
    "tool_choice": "function_call",
    "parallel_tool_calls": "functions",
}


def uses_functions(body: Fields) -> bool:
    """Whether the client uses the legacy `functions`, and so expects one `function_call`."""
    return bool(body.peek("functions")) and not body.peek("tools")


def custom_tool_names(body: Fields) -> frozenset[str]:
    """Return the names of the tools that take free text, from a body that has been read."""
    tools = map(Fields.as_read, body.taken_children("tools"))
    custom = (tool for tool in tools if tool.get("type", "").lower() == "custom")
    return frozenset(
        tool.get("custom", tool)["name"] for tool in custom if not tool.get("function")
    )


def read_tool_use(body: Fields, request: ChatRequest) -> tuple[ChatRequest, dict[str, str]]:
    """Add the tools and how to use them. Also returns the client's names for those fields."""
    legacy = uses_functions(body)
    tools = read_tools(body, {"custom": read_custom})
    tools += tuple(map(read_function, body.children("functions")))
    choice = _read_choice(body, tools)
    parallel = False if legacy else body.take("parallel_tool_calls", bool)
    if tools:
        request = replace(request, tools=tools, tool_choice=choice, parallel_tool_calls=parallel)
    return request, _LEGACY_NAMES if legacy else _NAMES


def _read_choice(body: Fields, tools: Sequence[Tool]) -> ToolChoice | None:
    given = body.peek("tool_choice")
    if not (isinstance(given, dict) and given.get("type") in ("custom", "allowed_tools")):
        return read_tool_choice(body, tools)
    fields, names = body.child("tool_choice"), {tool.name for tool in tools}
    if given["type"] == "custom":
        return ToolChoice(mode="required", name=_chosen(fields, names))
    fields.take("type", str)
    fields = fields.child_or_self("allowed_tools")
    allowed = tuple(dict.fromkeys(_chosen(each, names) for each in fields.children("tools")))
    mode = fields.take("mode", Literal["auto", "required"], "auto")
    return checked_choice(body, "tool_choice", ToolChoice(mode=mode, allowed=allowed), tools)


def _chosen(entry: Fields, names: set[str]) -> str:
    tool = entry.child_or_self(entry.take("type", Literal["function", "custom"], "function"))
    name: str = tool.require("name", str)
    if name not in names:
        raise tool.invalid("name", f"names {name[:100]!r}, which is not in `tools`")
    tool.take_rest()  # an entry may repeat its tool's whole definition
    return name
