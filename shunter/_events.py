"""What an engine streams back: one `Start`, any number of deltas, one `Finish`."""

from typing import Literal

from msgspec import Struct


class Start(Struct, frozen=True, kw_only=True, tag="start"):
    """The request is accepted. Errors raised before this event get a real HTTP status."""

    prompt_tokens: int | None = None
    cached_tokens: int | None = None
    dropped_turns: int = 0
    ignored: tuple[str, ...] = ()
    """Fields that were passed over or adjusted, such as a `max_tokens` above the room left."""


class Logprob(Struct, frozen=True, kw_only=True):
    token: bytes
    logprob: float | None
    """From the model's own distribution, before any sampling. A prompt's first token has none."""
    id: int | None = None
    alternatives: tuple["Logprob", ...] = ()
    """The likeliest tokens in this place, best first."""


class Echo(Struct, frozen=True, kw_only=True, tag="echo"):
    """The prompt, if it was asked for: once, straight after `Start`."""

    text: str = ""
    logprobs: tuple[Logprob, ...] = ()


class TextDelta(Struct, frozen=True, kw_only=True, omit_defaults=True, tag="text"):
    text: str
    token_ids: tuple[int, ...] = ()
    """The tokens behind the text. They keep the usage true when a reply is stopped early."""
    logprobs: tuple[Logprob, ...] = ()


class ReasoningDelta(Struct, frozen=True, kw_only=True, omit_defaults=True, tag="reasoning"):
    text: str
    token_ids: tuple[int, ...] = ()
    signature: str | None = None


class ToolCallStart(Struct, frozen=True, kw_only=True, tag="tool_call"):
    id: str
    name: str


class ToolCallDelta(Struct, frozen=True, kw_only=True, omit_defaults=True, tag="arguments"):
    """The next piece of the JSON arguments of the call that started last."""

    arguments: str
    token_ids: tuple[int, ...] = ()


class Usage(Struct, frozen=True, kw_only=True):
    prompt_tokens: int
    """Cached tokens included."""
    completion_tokens: int
    cached_tokens: int | None = None


class Timings(Struct, frozen=True, kw_only=True):
    """Seconds spent reading the prompt and writing the reply."""

    prefill: float
    decode: float


class Finish(Struct, frozen=True, kw_only=True, tag="finish"):
    """The reply is complete. The gateway counts usage and measures timings that are left out."""

    reason: Literal["stop", "length", "tool_calls", "content_filter"]
    stop: str | None = None
    """The stop string that matched."""
    usage: Usage | None = None
    timings: Timings | None = None
    tokens: tuple[int, ...] | None = None
    """The prompt and the reply, if the request has `prior_tokens`."""
    unparsed_calls: int = 0
    """Tool calls that could not be parsed, and were sent as text."""


Event = Start | Echo | TextDelta | ReasoningDelta | ToolCallStart | ToolCallDelta | Finish
