"""A request's input as tokens that fit the context."""

import bisect
from collections.abc import Callable, Sequence
from typing import NamedTuple

from shunter import ChatRequest, ContextOverflow, InvalidRequest, Message, RawPrompt, Tokenizer
from shunter_gateway.conversation import drop_turns, droppable_turns
from shunter_gateway.prompting.template import ChatTemplate

_SAMPLE = 2**20  # characters


class Prompt(NamedTuple):
    tokens: list[int]
    dropped_turns: int = 0


class PromptBuilder:
    def __init__(self, tokenizer: Tokenizer, template: ChatTemplate) -> None:
        self._tokenizer = tokenizer
        self._template = template

    def build(self, request: ChatRequest, context: int) -> Prompt:
        """The prompt leaves room for at least one token of the reply."""
        if request.prompt:
            return Prompt(self._raw(request.prompt, context))
        try:
            return Prompt(self._conversation(request.messages, context))
        except ContextOverflow:
            if not request.truncate:
                raise
        return self._truncated(request, context)

    def _truncated(self, request: ChatRequest, context: int) -> Prompt:
        """Drop the fewest turns that leave the reply fair room, or else all but the newest."""
        room = min(request.sampling.max_tokens or context, context // 4)

        def fits(dropped: int) -> bool:
            try:
                self._conversation(drop_turns(request.messages, dropped), context - room + 1)
            except ContextOverflow:
                return False
            return True

        dropped = bisect.bisect_left(range(droppable_turns(request.messages)), True, key=fits)
        return Prompt(self._conversation(drop_turns(request.messages, dropped), context), dropped)

    def _conversation(self, messages: Sequence[Message], context: int) -> list[int]:
        text, shield = self._template.render(messages)
        return self._tokenize(text, shield.tokenize, context, "messages")

    def _raw(self, prompt: RawPrompt, context: int) -> list[int]:
        if isinstance(prompt.content, str):
            return self._tokenize(prompt.content, self._encode_raw, context, "prompt")
        size = self._tokenizer.size
        if strangers := [token for token in prompt.content if not 0 <= token < size]:
            raise InvalidRequest(
                f"`prompt` holds the token id {strangers[0]}, but this model's ids run from 0 to "
                f"{size - 1}. Send text, or ids from this model's own tokenizer.",
                field="prompt",
            )
        return _fitting(list(prompt.content), context, "prompt")

    def _encode_raw(self, text: str) -> list[int]:
        return self._tokenizer.encode(text, control=True)

    def _tokenize(
        self, text: str, encode: Callable[[str], list[int]], context: int, field: str
    ) -> list[int]:
        # A text that is far too long is refused on a sample, to keep the refusal quick.
        sample = max(_SAMPLE, 8 * context)
        if len(text) > sample and (count := len(encode(text[:sample]))) > 2 * context:
            raise _overflow(f"about {count * len(text) // sample}", context, field)
        tokens = encode(text)
        bos = self._tokenizer.bos_id
        if bos is not None and tokens[:1] != [bos]:
            tokens.insert(0, bos)
        return _fitting(tokens, context, field)


def _fitting(tokens: list[int], context: int, field: str) -> list[int]:
    if not tokens:
        raise InvalidRequest(f"`{field}` is empty: there is nothing to continue.", field=field)
    if len(tokens) >= context:
        raise _overflow(str(len(tokens)), context, field)
    return tokens


def _overflow(size: str, context: int, field: str) -> ContextOverflow:
    return ContextOverflow(
        f"The input is {size} tokens long, but the maximum context length is {context} tokens, "
        "the reply included. Shorten the input, or raise the model's `context`.",
        field=field,
    )
