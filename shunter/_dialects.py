"""How a family of models writes tool calls and reasoning.

The strings are patterns. Whitespace in one stands for any whitespace or none, `$(` and `$)`
enclose what may be left out, and `$id` is a short word of the model's choice.
"""

from msgspec import Struct


class CallForm(Struct, frozen=True, kw_only=True):
    """One way to write a run of calls: `opening first call between call … closing`."""

    opening: str
    """The marker from which a grammar holds the model to its tools. It has no `$` in it."""
    first: str = ""
    call: str
    """`$name` is the tool's name. `$arguments`, after it, is a JSON object unless said below."""
    between: str | None = None
    """`None` allows only one call."""
    closing: str = ""
    leading: bool = False
    """Whether `opening` counts only where no text comes before it."""
    argument: str | None = None
    """Makes `$arguments` a series of these, with `$key` and `$value`. Strings go unquoted and
    other values are JSON; `$raw` says which, as `true` or `false`."""
    quote: str | None = None
    """Makes `$arguments` an object with bare keys, whose strings stand between two of these."""
    key: str | None = None
    """For a call with this one argument, which `call` holds as `$value` or, quoted, as `$json`."""
    tool: str | None = None
    """For a `call` without `$name`: the tool that it means."""


class Dialect(Struct, frozen=True, kw_only=True):
    name: str
    hints: tuple[str, ...] = ()
    """A chat template that holds all of these gets this dialect."""
    calls: tuple[CallForm, ...]
    """Past calls and the example in `instructions` are written in the first form."""
    reasoning: tuple[str, str] | None = ("<think>", "</think>")
    """What opens and closes reasoning."""
    answers: tuple[tuple[str, str], ...] = ()
    """What opens and closes visible text, if that never stands bare. The first is the usual."""
    ends: tuple[str, ...] = ()
    """Control tokens that end a reply, whether or not the tokenizer says so."""
    builtin_tools: tuple[str, ...] = ()
    """Names that the template wants in its variable `builtin_tools` when they are declared."""
    instructions: str | None = None
    """System text for a template that does not list tools, with `$tools` and `$example`."""
    result: str | None = None
    """User text for a template that does not show tools' results, with `$name` and `$result`."""
