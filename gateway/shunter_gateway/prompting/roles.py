"""Messages in the form that a template knows, with no text lost."""

import hashlib
import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from shunter import Image, Message, Part, Reasoning, Text, ToolCall, ToolResult
from shunter_gateway.conversation import parse_arguments, tool_history_as_text

Turn = dict[str, Any]

IMAGE = "\ud800"
"""Stands for an image in a turn's text. No valid text holds half a surrogate pair."""


@dataclass(frozen=True)
class Traits:
    """What a template shows of what it is given. The defaults ask the least of it."""

    content_in_parts: bool = False
    always_reasoning: bool = False
    """It wants reasoning in each of the assistant's turns, even if that is empty."""
    knows_images: bool = False
    """It writes a marker for an image in a list of parts."""
    image_parts: bool = False
    """It is given such parts, rather than text with the marker in it."""
    system: bool = False
    later_system: bool = False
    """A system message that is not the first message."""
    any_order: bool = False
    """Turns that do not alternate, starting with the user's."""
    names: bool = False
    tool_history: bool = False
    parallel_calls: bool = False
    text_beside_calls: bool = False
    arguments_as_text: bool = False
    short_call_ids: bool = False

    def plain(self) -> "Traits":
        """Only turns that alternate, with everything else written into their text."""
        return Traits(
            self.content_in_parts, self.always_reasoning, self.knows_images, system=self.system
        )


def to_turns(messages: Sequence[Message], traits: Traits) -> list[Turn]:
    if not _shows_tool_history(messages, traits):
        messages = tool_history_as_text(messages)
    turns: list[Turn] = []
    unanswered: list[ToolCall] = []
    for message in messages:
        if message.role == "tool":
            turns += [_result_turn(r, unanswered, traits) for r in _results(message, traits)]
            continue
        if message.role == "assistant":
            unanswered = [part for part in message.parts if isinstance(part, ToolCall)]
        _append(turns, _spoken_turn(message, traits), traits)
    return [turn | {"content": _content(turn["content"], traits)} for turn in turns]


def _content(text: str, traits: Traits) -> str | list[dict[str, str]]:
    if traits.image_parts and IMAGE in text:
        pieces = filter(None, re.split(f"({IMAGE})", text))
        return [{"type": "image"} if p == IMAGE else {"type": "text", "text": p} for p in pieces]
    return [{"type": "text", "text": text}] if traits.content_in_parts else text


def _text(parts: Sequence[Part], traits: Traits) -> str:
    """Models whose templates take only strings were trained with an image on a line of its own."""
    shown = [part for part in parts if isinstance(part, Text | ToolResult | Image)]
    text = "\n".join(IMAGE if isinstance(part, Image) else part.text for part in shown)
    if traits.knows_images and IMAGE in text:
        return re.sub(f"\n?{IMAGE}\n?", IMAGE, text)
    return text


def _results(message: Message, traits: Traits) -> list[ToolResult]:
    """An image or a text belongs to the result before it, or else to the first."""
    starts = [index for index, part in enumerate(message.parts) if isinstance(part, ToolResult)]
    results = [part for part in message.parts if isinstance(part, ToolResult)]
    edges = itertools.pairwise([0, *starts[1:], len(message.parts)])
    return [
        replace(result, text=_text(message.parts[start:end], traits))
        for result, (start, end) in zip(results or [ToolResult(text="")], edges, strict=True)
    ]


def _shows_tool_history(messages: Sequence[Message], traits: Traits) -> bool:
    for message in messages:
        calls = sum(isinstance(part, ToolCall) for part in message.parts)
        if calls > 1 and not traits.parallel_calls:
            return False
        if calls and message.text.strip() and not traits.text_beside_calls:
            return False
    return traits.tool_history


def _spoken_turn(message: Message, traits: Traits) -> Turn:
    turn: Turn = {"role": message.role, "content": _text(message.parts, traits)}
    if message.name and traits.names:
        turn["name"] = message.name
    elif message.name and message.role == "user":  # the model would copy a prefix on its own turns
        turn["content"] = f"{message.name}: {turn['content']}"
    thoughts = [part.text for part in message.parts if isinstance(part, Reasoning)]
    if thoughts or (traits.always_reasoning and message.role == "assistant"):
        turn["reasoning_content"] = "\n".join(thoughts)
    if calls := [_call(part, traits) for part in message.parts if isinstance(part, ToolCall)]:
        turn["tool_calls"] = calls
    return turn


def _append(turns: list[Turn], turn: Turn, traits: Traits) -> None:
    previous = turns[-1]["role"] if turns else None
    joins = not traits.any_order or (len(turns) == 1 and not traits.system)
    if turn["role"] == "system" and not (traits.later_system if turns else traits.system):
        # It stays in its place: moving it to the front would spoil the prefix cache.
        turn["role"], joins = "system" if previous == "system" else "user", True
    if joins and previous == turn["role"] and "tool_calls" not in turns[-1]:
        _merge(turns[-1], turn)
        return
    if not traits.any_order and turn["role"] == "assistant" and previous in (None, "system"):
        turns.append({"role": "user", "content": ""})
    turns.append(turn)


def _merge(first: Turn, second: Turn) -> None:
    content = "\n\n".join(filter(None, [first["content"], second["content"]]))
    first.update(second, content=content)


def _call(call: ToolCall, traits: Traits) -> Turn:
    arguments = call.arguments if traits.arguments_as_text else parse_arguments(call)
    function = {"name": call.name, "arguments": arguments}
    return {"id": _call_id(call.id, traits), "type": "function", "function": function}


def _result_turn(result: ToolResult, unanswered: list[ToolCall], traits: Traits) -> Turn:
    """Clients leave out the id, the name or both. So pair by id, then by name, then by order."""
    by_id = [call for call in unanswered if call.id == result.call_id]
    by_name = [call for call in unanswered if call.name == result.name]
    call_id, name = result.call_id or "", result.name or ""
    if candidates := by_id or by_name or unanswered:
        call_id, name = candidates[0].id, candidates[0].name
        unanswered.remove(candidates[0])
    call_id = _call_id(call_id, traits)
    return {"role": "tool", "content": result.text, "name": name, "tool_call_id": call_id}


def _call_id(call_id: str, traits: Traits) -> str:
    """Mistral's templates insist on nine letters or digits."""
    if not traits.short_call_ids or (len(call_id) == 9 and call_id.isalnum()):
        return call_id
    return hashlib.sha256(call_id.encode()).hexdigest()[:9]
