"""Works out what a response repeats of its request. Open Responses requires each of the fields."""

from shunter import Sampling
from shunter_protocols.serialization import Json

# What a response says where the request is silent.
_USUAL: Json = {
    **dict.fromkeys(("instructions", "previous_response_id", "max_output_tokens", "reasoning")),
    **dict.fromkeys(("user", "safety_identifier", "prompt_cache_key", "max_tool_calls")),
    "background": False,
    "parallel_tool_calls": True,
    "text": {"format": {"type": "text"}},
    "tool_choice": "auto",
    "top_logprobs": 0,
    "truncation": "disabled",
}
# These are passed on to the engine unread, so they may have any type.
_UNCHECKED = {"user": str, "safety_identifier": str, "prompt_cache_key": str, "max_tool_calls": int}
_NEUTRAL = {"temperature": 1, "top_p": 1, "presence_penalty": 0, "frequency_penalty": 0}


def echoed_fields(read: Json) -> Json:
    echoed: Json = {key: read.get(key, usual) for key, usual in _USUAL.items()}
    echoed |= {key: None for key, kind in _UNCHECKED.items() if type(echoed[key]) is not kind}
    reasoning = echoed["reasoning"]
    usual = {"effort": None, "summary": None}
    return echoed | {
        "reasoning": usual | reasoning if isinstance(reasoning, dict) else None,
        "text": echoed["text"] | {"format": _format(dict(echoed["text"].get("format", {})))},
        "tool_choice": _tool_choice(echoed["tool_choice"]),
        "service_tier": "default",
    }


def echoed_sampling(*sources: Sampling) -> Json:
    """Give each field its value in the first source that has one, or else the neutral value."""
    return {
        key: next((v for each in sources if (v := getattr(each, key)) is not None), neutral)
        for key, neutral in _NEUTRAL.items()
    }


def _format(form: Json) -> Json:
    form |= form.pop("json_schema", {})
    if "schema" not in form:
        return {"type": "text"} | form
    return {"name": "output", "description": None, "strict": False} | form | {"type": "json_schema"}


def _tool_choice(choice: str | Json) -> str | Json:
    if isinstance(choice, dict) and "tools" in choice:
        mode = choice.get("mode") or "auto"
        return (
            mode if mode == "none" else choice | {"mode": mode}
        )  # the SDK's type has no such mode
    if isinstance(choice, dict) and "function" in choice:
        return {"type": "function", **choice["function"]}
    return choice
