"""`tools` and `tool_choice`, and the `functions` and `function_call` that came before them."""

from collections.abc import Sequence
from typing import Literal

from msgspec.structs import replace

from shunter import ChatRequest, ToolChoice
from shunter_protocols.decoding import read_function, read_tools
from shunter_protocols.wire import Fields

_LEGACY_NAMES = {
    "tools": "functions",
    "tool_choice": "function_call",
    "parallel_tool_calls": "functions",
}


def uses_functions(body: Fields) -> bool:
    """Such a client looks for one `function_call` in the reply, and not for `tool_calls`."""
    return bool(body.peek("functions")) and not body.peek("tools")


def read_tool_use(body: Fields, request: ChatRequest) -> tuple[ChatRequest, dict[str, str]]:
    """Add the tools and how to use them. Also returns the client's names for those fields."""
    legacy = uses_functions(body)
    tools = (*read_tools(body), *map(read_function, body.children("functions")))
    choice = _read_tool_choice(body, [tool.name for tool in tools])
    parallel = False if legacy else body.take("parallel_tool_calls", bool)
    if tools:
        request = replace(request, tools=tools, tool_choice=choice, parallel_tool_calls=parallel)
    return request, _LEGACY_NAMES if legacy else {}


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
