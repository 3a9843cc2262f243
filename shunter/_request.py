"""The one request type that every API is translated into.

`None` means "not given" everywhere; zero and false are values.
"""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from shunter._messages import Message

_Probability = Annotated[float, Meta(ge=0, le=1)]
_Penalty = Annotated[float, Meta(ge=-2, le=2)]
_Count = Annotated[int, Meta(ge=0, le=2**31 - 1)]


class Sampling(Struct, frozen=True, kw_only=True):
    """How tokens are chosen, and when to stop. Each field's name is also a capability."""

    temperature: Annotated[float, Meta(ge=0, le=100)] | None = None
    top_p: _Probability | None = None
    top_k: _Count | None = None
    """0 keeps every token."""
    min_p: _Probability | None = None
    typical_p: _Probability | None = None
    presence_penalty: _Penalty | None = None
    """Like `frequency_penalty`, it counts the reply's tokens and not the prompt's."""
    frequency_penalty: _Penalty | None = None
    repeat_penalty: Annotated[float, Meta(ge=0.01, le=100)] | None = None
    repeat_last_n: Annotated[int, Meta(ge=-1, le=2**31 - 1)] | None = None
    """How far back `repeat_penalty` looks, prompt included; -1 is the whole context."""
    logit_bias: dict[_Count, Annotated[float, Meta(ge=-100, le=100)]] | None = None
    """By token id. -100 bans a token."""
    seed: Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)] | None = None
    max_tokens: _Count | None = None
    min_tokens: _Count | None = None
    """No token that ends the reply is chosen before this many others."""
    ignore_eos: bool | None = None
    stop: tuple[str, ...] = ()
    stop_token_ids: tuple[_Count, ...] | None = None
    """Further tokens that end the reply. They count as usage, but add no text."""
    skip_special_tokens: bool | None = None
    """False spells out control tokens in the reply."""
    spaces_between_special_tokens: bool | None = None


class RawPrompt(Struct, frozen=True, kw_only=True):
    """Input that skips the chat template. Control tokens spelt in its text count as such."""

    content: str | tuple[int, ...]
    """Text, or token ids."""
    suffix: str | None = None
    """The text after the gap, for fill-in-the-middle."""
    plain_spans: tuple[tuple[int, int], ...] = ()
    """The stretches of `content` that are message text, and so never control tokens."""
    add_special_tokens: bool = True
    """Whether to put first the token that the model wants there."""


class Tool(Struct, frozen=True, kw_only=True):
    name: str
    description: str | None = None
    parameters: dict[str, Any] | None = None
    """A JSON Schema, whole."""


class ToolChoice(Struct, frozen=True, kw_only=True):
    mode: Literal["none", "auto", "required"]
    name: str | None = None
    """With "required": the one tool that must be called."""


class OutputFormat(Struct, frozen=True, kw_only=True):
    kind: Literal["json", "regex", "choice", "grammar"]
    spec: dict[str, Any] | str | tuple[str, ...] | None = None
    """By kind: a JSON Schema (`None` for any object), a pattern, the choices, or a grammar."""


class Thinking(Struct, frozen=True, kw_only=True):
    enabled: bool
    effort: str | None = None
    budget: int | None = None
    """The most tokens that reasoning may take."""


class ChatRequest(Struct, frozen=True, kw_only=True):
    """What an engine is asked. It holds only what the model's capabilities allow."""

    messages: tuple[Message, ...] = ()
    prompt: RawPrompt | None = None
    """Given in place of `messages`."""
    sampling: Sampling = Sampling()
    tools: tuple[Tool, ...] = ()
    tool_choice: ToolChoice | None = None
    parallel_tool_calls: bool | None = None
    output_format: OutputFormat | None = None
    thinking: Thinking | None = None
    logprobs: int | None = None
    """Report each token's log probability, with this many alternatives."""
    echo: bool | None = None
    """Begin the reply with an `Echo` of the prompt."""
    continue_final_message: bool | None = None
    """The last message is the assistant's, and the reply goes on from where it breaks off."""
    template_variables: dict[str, Any] | None = None
    prior_tokens: tuple[int, ...] | None = None
    """An earlier `Finish.tokens`, to go before the prompt. Empty only asks for a new one."""
    adapter: str | None = None
    """The name of one of the model's LoRA adapters."""
    cache_salt: str | None = None
    """Requests share cached work, and what is learnt from replies, only if theirs are equal."""
    prediction: str | None = None
    """What much of the reply is expected to be. It may change the speed, and nothing else."""
    context: int | None = None
    """A window for this request, smaller than the model's."""
    truncate: bool | None = None
    """Whether the oldest turns may be dropped when the conversation does not fit."""
    extra: dict[str, Any] = {}
    """Request fields that the engine claims as its own, by naming them in its capabilities."""
