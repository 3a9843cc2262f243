"""A model's chat template: from a conversation to the text and the tokens of its prompt."""

import contextlib
import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from jinja2.exceptions import SecurityError
from msgspec.structs import replace as replace_field

from shunter import (
    ChatRequest,
    EngineFailure,
    InvalidRequest,
    Message,
    ShunterError,
    Text,
    Tokenizer,
    ToolCall,
)
from shunter_gateway.conversation import images_in
from shunter_gateway.prompting.probing import probe
from shunter_gateway.prompting.roles import IMAGE, Traits, to_turns
from shunter_gateway.prompting.sandbox import Refusal, SandboxedTemplate
from shunter_gateway.prompting.shield import ControlTokens, Shield

_log = logging.getLogger("shunter.prompting")

_CHATML = (
    "{% for turn in messages %}<|im_start|>{{ turn.role }}\n{{ turn.content }}<|im_end|>\n"
    "{% endfor %}<|im_start|>assistant{{ '\n' }}"
)
_BREAK = "\ud801"  # marks where a message that is to be continued breaks off
_RESERVED = ("messages", "tools", "add_generation_prompt", "bos_token", "eos_token")


class Rendered(NamedTuple):
    text: str
    """With stand-ins for the control tokens that messages spell."""
    shield: Shield


class ChatTemplate:
    """A faulty template fails each conversation, and leaves raw prompts working."""

    def __init__(self, tokenizer: Tokenizer, model: str, source: str | None = None) -> None:
        self._tokenizer = tokenizer
        source = source or tokenizer.chat_template
        self.controls = ControlTokens(tokenizer, source or _CHATML)
        self._fault: str | None = None
        if not source:
            _log.warning("%s has no chat template, so conversations are written as ChatML.", model)
        try:
            self._template = SandboxedTemplate(source or _CHATML)
        except Exception as error:
            self._fault = f"The model's chat template does not compile: {error}."
        self.traits = probe(self._probe)

    def render(self, request: ChatRequest) -> Rendered:
        messages, variables = request.messages, _variables(request)
        if request.continue_final_message:
            messages = _broken_off(messages)
        # Templates refuse more than probes can foresee. Plain turns suit nearly all.
        attempts = [self.traits, self.traits.plain()]
        images = len(images_in(messages))
        if images and self.traits.knows_images and self._tokenizer.template_marks_images:
            attempts.insert(0, replace(self.traits, image_parts=True))
        for traits in attempts[:-1]:
            with contextlib.suppress(InvalidRequest):
                return self._finish(self._render(messages, traits, variables), request, images)
        return self._finish(self._render(messages, attempts[-1], variables), request, images)

    def _finish(self, rendered: Rendered, request: ChatRequest, images: int) -> Rendered:
        text, marker = rendered.text, self._tokenizer.image_marker
        if request.continue_final_message:
            text, found, _ = text.partition(_BREAK)
            if not found:
                raise _left_out("the message that is to be continued")
        if marker:
            text = text.replace(IMAGE, marker)
        if images and (text.count(marker) != images if marker else IMAGE in text):
            raise _left_out("an image")
        return rendered._replace(text=text)

    def _probe(self, messages: Sequence[Message], traits: Traits) -> str:
        try:
            return self._render(messages, traits, {}).text
        except EngineFailure as error:
            self._fault = error.message  # or each further probe might run to the time limit
            raise

    def _render(
        self, messages: Sequence[Message], traits: Traits, variables: dict[str, Any]
    ) -> Rendered:
        if self._fault:
            raise EngineFailure(self._fault)
        try:
            shield = Shield(self.controls, {"messages": to_turns(messages, traits), **variables})
        except RecursionError:
            raise InvalidRequest("The messages are nested too deeply.", field="messages") from None
        own = {
            "add_generation_prompt": True,
            "bos_token": self._tokenizer.bos_token,
            "eos_token": self._tokenizer.eos_token,
        }
        try:
            return Rendered(self._template.render(own | shield.values), shield)
        except Exception as error:
            raise _explain(error, shield) from None


def _variables(request: ChatRequest) -> dict[str, Any]:
    variables = dict(request.template_variables or {})
    if taken := [name for name in _RESERVED if name in variables]:
        raise InvalidRequest(
            f"The template variable `{taken[0]}` is set by the gateway.", field="template_variables"
        )
    if request.continue_final_message:
        variables["add_generation_prompt"] = False
    return variables


def _broken_off(messages: Sequence[Message]) -> tuple[Message, ...]:
    last = messages[-1] if messages else None
    if not last or last.role != "assistant" or any(isinstance(p, ToolCall) for p in last.parts):
        raise InvalidRequest(
            "Only a final message of the assistant's, without tool calls, can be continued.",
            field="continue_final_message",
        )
    others = [part for part in last.parts if not isinstance(part, Text)]
    return (*messages[:-1], replace_field(last, parts=(*others, Text(text=last.text + _BREAK))))


def _left_out(what: str) -> InvalidRequest:
    return InvalidRequest(f"The model's chat template has no place for {what}.", field="messages")


def _explain(error: Exception, shield: Shield) -> ShunterError:
    if isinstance(error, SecurityError | RecursionError | OverflowError | MemoryError):
        return EngineFailure(f"The model's chat template was stopped: {error}.")
    verb = "refuses" if isinstance(error, Refusal) else "fails on"
    detail = shield.reveal(str(error))[:500].encode(errors="ignore").decode()
    return InvalidRequest(
        f"The model's chat template {verb} this conversation: {detail}", field="messages"
    )
