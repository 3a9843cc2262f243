"""Learns a template's traits by rendering small conversations and looking for their text."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Literal

from msgspec.structs import replace as replace_field

from shunter import Image, Message, Part, ShunterError, Text, ToolCall, ToolResult
from shunter_gateway.prompting.roles import Traits

Render = Callable[[Sequence[Message], Traits], str]


def _say(role: Literal["system", "user", "assistant", "tool"], text: str, *more: Part) -> Message:
    return Message(role=role, parts=(Text(text=text), *more))


def _call(word: str) -> ToolCall:
    return ToolCall(id=f"call_of_{word}_tool", name="lookup", arguments=f'{{"word": "{word}"}}')


def _result(call: ToolCall, text: str) -> Message:
    return Message(role="tool", parts=(ToolResult(text=text, call_id=call.id),))


_ASK, _ANSWER, _AGAIN = _say("user", "Quince"), _say("assistant", "Medlar"), _say("user", "Sloe")
_SYSTEM = _say("system", "Damson")
_ONE, _TWO = _call("Loquat"), _call("Pomelo")
_ROUND_TRIP = [_ASK, _say("assistant", "", _ONE), _result(_ONE, "Rowan")]
_CALL_FORMS: tuple[dict[str, bool], ...] = (
    {},
    {"arguments_as_text": True},
    {"short_call_ids": True},
    {"short_call_ids": True, "arguments_as_text": True},
)
# Each trait, with a conversation that needs it and the words that must then be in the prompt.
_PROBES: dict[str, tuple[list[Message], tuple[str, ...]]] = {
    "system": ([_SYSTEM, _ASK, _ANSWER, _AGAIN], ("Damson", "Quince")),
    "any_order": ([_ANSWER, _ASK, _AGAIN], ("Medlar", "Quince", "Sloe")),
    "later_system": (
        [_SYSTEM, _say("system", "Yuzu"), _ASK, _ANSWER, _say("system", "Feijoa"), _AGAIN],
        ("Damson", "Yuzu", "Medlar", "Feijoa", "Sloe"),
    ),
    "names": (
        [replace_field(_ASK, name="Bael"), replace_field(_ANSWER, name="Nance"), _AGAIN],
        ("Bael", "Nance"),
    ),
    "parallel_calls": (
        [_ASK, _say("assistant", "", _ONE, _TWO), _result(_ONE, "Rowan"), _result(_TWO, "Haw")],
        ("Loquat", "Pomelo", "Rowan", "Haw"),
    ),
    "text_beside_calls": (
        [
            _ASK,
            _say("assistant", "Medlar", _ONE),
            _result(_ONE, "Rowan"),
            _say("assistant", ""),
            _AGAIN,
        ],
        ("Medlar", "Loquat"),
    ),
}


def probe(render: Render) -> Traits:
    def rendered(messages: Sequence[Message], traits: Traits) -> str:
        try:
            return render(messages, traits)
        except ShunterError:
            return ""

    forms = (Traits(), Traits(content_in_parts=True), Traits(always_reasoning=True))
    traits = next((t for t in forms if "Sloe" in rendered([_ASK, _ANSWER, _AGAIN], t)), Traits())
    trial = replace(traits, knows_images=True, image_parts=True)
    text = rendered([_say("user", "Quince", Image(data=b""))], trial)
    if "Quince" in text and "'type'" not in text and text != rendered([_ASK], traits):
        traits = replace(traits, knows_images=True)
    for form in _CALL_FORMS:
        trial = replace(traits, tool_history=True, **form)
        text = rendered(_ROUND_TRIP, trial)
        garbled = "'word'" in text or '\\"word' in text  # as Python prints it, or quoted twice
        if _in_order(text, ("Loquat", "Rowan")) and not garbled:
            traits = trial
            break
    for name, (messages, words) in _PROBES.items():
        trial = replace(traits, **{name: True})
        text = rendered(messages, trial)
        # Only a later system message must keep its place. Templates may move the others.
        if _in_order(text, words) if name == "later_system" else all(w in text for w in words):
            traits = trial
    return traits


def _in_order(text: str, words: Sequence[str]) -> bool:
    places = [text.find(word) for word in words]
    return -1 not in places and places == sorted(places)
