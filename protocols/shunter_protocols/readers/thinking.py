"""Reads the many fields by which clients switch reasoning on or off, and limit it."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from msgspec import Meta
from msgspec.structs import replace

from shunter import ChatRequest, Thinking
from shunter_protocols.readers.fields import Fields

_Budget = Annotated[int, Meta(ge=-1, le=2**31 - 1)]
_BUDGETS = (
    "thinking_token_budget",  # vLLM
    *("reasoning_budget_tokens", "thinking_budget_tokens"),  # llama-server
    "thinking_budget",  # Qwen's API
)
_Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
_Level = bool | _Effort
_Kind = Literal["enabled", "adaptive", "auto", "between_tools", "disabled"]
_KWARGS = "chat_template_kwargs"


def read_thinking(
    body: Fields, request: ChatRequest, options: Fields | None = None
) -> tuple[ChatRequest, dict[str, str]]:
    """Add `thinking` and `template_variables`. Also returns the client's names for them.

    Ollama's `options` may hold a budget, since its SDKs can send no other field of their own.
    """
    variables = body.child(_KWARGS)
    settings: dict[str, Any] = {}
    names = {"template_variables": _KWARGS}
    for name, setting in _requested_settings(body, variables, options or Fields({})):
        if any(settings.get(key, value) != value for key, value in setting.items()):
            body.ignore(name)
            continue
        settings |= setting
        names.setdefault("thinking", name)
        if "budget" in setting:
            names["thinking.budget"] = name
    thinking = Thinking(**settings) if settings else None
    rest = variables.take_rest() or None
    return replace(request, thinking=thinking, template_variables=rest), names


def _requested_settings(
    body: Fields, variables: Fields, options: Fields
) -> Iterator[tuple[str, dict[str, Any]]]:
    """What each field asks for. Where two disagree, the earlier wins."""
    reasoning, thinking = _object(body, "reasoning"), _object(body, "thinking")
    kind = thinking.take("type", _Kind)
    # These ask to be shown the reasoning, which is always sent whole.
    reasoning.take("summary", str)
    if thinking.peek("display") == "summarized":
        thinking.take("display", str)
    levels = {
        "think": body.take("think", _Level),
        f"{_KWARGS}.enable_thinking": variables.take("enable_thinking", bool),
        "enable_thinking": body.take("enable_thinking", bool),
        "thinking": kind and kind != "disabled",
        "reasoning.enabled": reasoning.take("enabled", bool),
        "reasoning_effort": body.take("reasoning_effort", str),
        "reasoning.effort": reasoning.take("effort", str),
        f"{_KWARGS}.reasoning_effort": variables.take("reasoning_effort", str),
    }
    for name, level in levels.items():
        level = level.strip().lower() if isinstance(level, str) else level
        if isinstance(level, bool) or level == "none":
            yield name, {"enabled": level is True}
        elif level:
            yield name, {"enabled": True, "effort": level}
    budgets = {name: body.take(name, _Budget) for name in _BUDGETS} | {
        "thinking.budget_tokens": thinking.take("budget_tokens", _Budget),  # Anthropic, LiteLLM
        "reasoning.max_tokens": reasoning.take("max_tokens", _Budget),  # OpenRouter
    }
    budgets |= {f"options.{name}": options.take(name, _Budget) for name in _BUDGETS}
    for name, budget in budgets.items():
        if budget not in (None, -1):
            yield name, {"enabled": True, "budget": budget}


def _object(body: Fields, key: str) -> Fields:
    """Take the field only if it is an object. Any other value stays an unknown field."""
    return body.child(key) if isinstance(body.peek(key), dict) else Fields({})
