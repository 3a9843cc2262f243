"""Reads the sampling parameters, and the other settings that the APIs spell alike."""

import contextlib
import math
from collections.abc import Mapping
from typing import Annotated, Any, get_args

import msgspec
from msgspec import Meta

from shunter import Sampling
from shunter_protocols.readers.fields import Fields
from shunter_protocols.readers.limits import MAX_STOP_LENGTH, MAX_STOPS, MAX_TOP_LOGPROBS
from shunter_protocols.readers.values import convert

_SAMPLING_TYPES = {field.name: field.type for field in msgspec.structs.fields(Sampling)}
_OWN_NAMES = {name: name for name in _SAMPLING_TYPES}
_RANGES: dict[str, Any] = {
    name: (meta.ge, meta.le)
    for name, kind in _SAMPLING_TYPES.items()
    for choice in get_args(kind)
    for meta in get_args(choice)
    if isinstance(meta, Meta)
}
_StopString = Annotated[str, Meta(max_length=MAX_STOP_LENGTH)]
_Stops = _StopString | Annotated[tuple[_StopString, ...], Meta(max_length=MAX_STOPS)]
_Salt = Annotated[str, Meta(min_length=1, max_length=1024)]
Count = Annotated[int, Meta(ge=0, le=2**31 - 1)]
"""Of tokens, or a token's id."""
TopLogprobs = Annotated[int, Meta(ge=0, le=MAX_TOP_LOGPROBS)]


def read_sampling(
    fields: Fields, aliases: Mapping[str, str], *, clamp: bool = False
) -> tuple[Sampling, dict[str, str]]:
    """Read the sampling fields by their own names or by `aliases`, which win.

    With `clamp`, a number out of range is moved into it and reported, since Ollama takes any.
    Also returns the synonym that the client used for each field.
    """
    values: dict[str, Any] = {"stop": ()}
    used = {}
    for key, name in (_OWN_NAMES | dict(aliases)).items():
        if (value := fields.peek(key)) is None:
            continue
        used[name] = key
        if name == "stop":
            stop = fields.take(key, _Stops, ())
            values[name] += tuple(filter(None, [stop] if isinstance(stop, str) else stop))
            continue
        if name in _RANGES:
            with contextlib.suppress(msgspec.ValidationError):  # `take` words the error
                value = convert(value, int | float)
                fields.put(key, value := _usual_number(name, value))
                if clamp and value is not None and value != (near := _nearest(name, value)):
                    fields.put(key, near)
                    fields.ignore(key)
        values[name] = fields.take(key, _SAMPLING_TYPES[name])
    return Sampling(**values), used


def _usual_number(name: str, value: float | None) -> float | None:
    """Translate the numbers by which llama.cpp, vLLM and Ollama clients say "off" or "not set"."""
    if (name, value) in (("seed", -1), ("repeat_penalty", 0)):
        return None
    if value and value < 0 and name in ("max_tokens", "top_k"):
        return 0 if name == "top_k" else None
    if name == "seed" and value and 2**63 <= value < 2**64:  # an unsigned one
        return value - 2**64
    return value


def _nearest(name: str, value: float) -> float:
    low, high = _RANGES[name]
    nearest: float = min(max(value, low), high)
    is_whole = any(get_args(choice)[:1] == (int,) for choice in get_args(_SAMPLING_TYPES[name]))
    return math.trunc(nearest) if is_whole else nearest


def read_logprobs(body: Fields) -> int | None:
    alternatives: int = body.take("top_logprobs", TopLogprobs, 0)
    return alternatives if body.take("logprobs", bool) or alternatives else None


def read_return_progress(body: Fields, *, stream: bool) -> bool | None:
    wanted = body.take("return_progress", bool)
    if wanted and not stream:
        body.ignore("return_progress")
    return (wanted and stream) or None


def read_cache_salt(body: Fields) -> str | None:
    if body.peek("cache_salt") == "":  # its sender counts on a cache of its own
        raise body.invalid("cache_salt", "must not be empty")
    salt: str | None = body.take("cache_salt", _Salt)
    return salt
