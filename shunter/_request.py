"""Defines `ChatRequest`, the one request type that every API is translated into.

`None` means "not given" everywhere; zero and false are values.
"""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from shunter._messages import Message

_Probability = Annotated[float, Meta(ge=0, le=1)]
_Penalty = Annotated[float, Meta(ge=-2, le=2)]
_Count = Annotated[int, Meta(ge=0, le=2**31 - 1)]


class Sampling(Struct, frozen=True, kw_only=True):
    """Sets how tokens are sampled, and when to stop. Each field's name is also a capability."""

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
    """No EOS or stop token is sampled before the reply has this many tokens."""
    ignore_eos: bool | None = None
    stop_loops: bool | None = None
    """False lets a reply go on that has fallen into an exact loop."""
    stop: tuple[str, ...] = ()
    stop_token_ids: tuple[_Count, ...] | None = None
    """Further tokens that end the reply. They count as usage, but add no text."""
    skip_special_tokens: bool | None = None
    """False spells out control tokens in the reply."""
    spaces_between_special_tokens: bool | None = None


class RawPrompt(Struct, frozen=True, kw_only=True):
    """Holds a prompt that skips the chat template. Control tokens in its text are parsed."""

    content: str | tuple[int, ...]
    """Text, or token ids."""
    suffix: str | None = None
    """The text after the gap, for fill-in-the-middle."""
    plain_spans: tuple[tuple[int, int], ...] = ()
    """The ranges of `content` that are message text, and so never control tokens."""
    add_special_tokens: bool = True
    """Whether to prepend the BOS token, if the model uses one."""


class Tool(Struct, frozen=True, kw_only=True):
    """Declares a function that the model may call."""

    name: str
    description: str | None = None
    parameters: dict[str, Any] | None = None
    """The JSON Schema of the arguments, as the client sent it. A malformed one is repaired."""
    cache_control: str | None = None
    """How long to cache the tools up to this one, such as "5m"."""
    grammar: str | None = None
    """A Lark grammar for the text of the one argument, `input`. It needs `tool_grammar`."""


class ToolChoice(Struct, frozen=True, kw_only=True):
    """Says whether the model may, must or must not call a tool."""

    mode: Literal["none", "auto", "required"]
    name: str | None = None
    """With "required": the one tool that must be called."""
    allowed: tuple[str, ...] | None = None
    """The only tools that may be called, though all are shown. It needs `allowed_tools`."""


class OutputFormat(Struct, frozen=True, kw_only=True):
    """Constrains the reply to JSON, a regex, one of several choices, or a grammar."""

    kind: Literal["json", "regex", "choice", "grammar"]
    spec: dict[str, Any] | str | tuple[str, ...] | None = None
    """By kind: a JSON Schema (`None` for any object), a pattern, the choices, or a grammar."""


class Thinking(Struct, frozen=True, kw_only=True):
    """Switches the model's reasoning on or off, and sets its effort or token budget."""

    enabled: bool
    effort: str | None = None
    budget: int | None = None
    """The most tokens that reasoning may take."""


class ChatRequest(Struct, frozen=True, kw_only=True):
    """Asks an engine for one reply. It holds only fields that the model's capabilities allow."""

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
    return_progress: bool | None = None
    """Send a `PrefillProgress` whenever more of the prompt is done."""
    continue_final_message: bool | None = None
    """The last message is the assistant's, and the reply continues it."""
    template_variables: dict[str, Any] | None = None
    prior_tokens: tuple[int, ...] | None = None
    """An earlier `Finish.tokens` to put before the prompt. If empty, it only asks for those."""
    adapter: str | None = None
    """The name of one of the model's LoRA adapters."""
    cache_salt: str | None = None
    """Requests share KV cache entries and speculative drafts only if their salts are equal."""
    cache_control: str | None = None
    """How long to cache the whole prompt, such as "5m"."""
    prediction: str | None = None
    """The expected reply, as a draft for speculative decoding. It changes only the speed."""
    context: int | None = None
    """A context window for this request, smaller than the model's."""
    truncate: bool | None = None
    """Whether the oldest turns may be dropped when the conversation does not fit."""
    priority: int | None = None
    """That of the API key, or one less for `service_tier: flex`. Higher ones pause lower ones."""
    extra: dict[str, Any] = {}
    """Request fields that the engine claims as its own, by naming them in its capabilities."""
