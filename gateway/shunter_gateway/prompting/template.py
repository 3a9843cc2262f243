"""A model's chat template: from a conversation to the text and the tokens of its prompt."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

from jinja2.exceptions import SecurityError

from shunter import EngineFailure, InvalidRequest, Message, ShunterError, Tokenizer
from shunter_gateway.prompting.probing import probe
from shunter_gateway.prompting.roles import Traits, to_turns
from shunter_gateway.prompting.sandbox import Refusal, SandboxedTemplate
from shunter_gateway.prompting.shield import ControlTokens, Shield

_log = logging.getLogger("shunter.prompting")

_CHATML = (
    "{% for turn in messages %}<|im_start|>{{ turn.role }}\n{{ turn.content }}<|im_end|>\n"
    "{% endfor %}<|im_start|>assistant{{ '\n' }}"
)


class Rendered(NamedTuple):
    text: str
    """With stand-ins for the control tokens that messages spell."""
    shield: Shield


class ChatTemplate:
    """A faulty template fails each conversation, and leaves raw prompts working."""

    def __init__(self, tokenizer: Tokenizer, model: str) -> None:
        self._tokenizer = tokenizer
        self._controls = ControlTokens(tokenizer)
        self._fault: str | None = None
        if not tokenizer.chat_template:
            _log.warning("%s has no chat template, so conversations are written as ChatML.", model)
        try:
            self._template = SandboxedTemplate(tokenizer.chat_template or _CHATML)
        except Exception as error:
            self._fault = f"The model's chat template does not compile: {error}."
        self.traits = probe(self._probe)

    def render(self, messages: Sequence[Message]) -> Rendered:
        try:
            return self._render(messages, self.traits)
        except InvalidRequest:
            # Templates refuse more than probes can foresee. Plain turns suit nearly all.
            return self._render(messages, self.traits.plain())

    def _probe(self, messages: Sequence[Message], traits: Traits) -> str:
        try:
            return self._render(messages, traits).text
        except EngineFailure as error:
            self._fault = error.message  # or each further probe might run to the time limit
            raise

    def _render(self, messages: Sequence[Message], traits: Traits) -> Rendered:
        if self._fault:
            raise EngineFailure(self._fault)
        try:
            shield = Shield(self._controls, {"messages": to_turns(messages, traits)})
        except RecursionError:
            raise InvalidRequest("The messages are nested too deeply.", field="messages") from None
        variables = {
            "add_generation_prompt": True,
            "bos_token": self._tokenizer.bos_token,
            "eos_token": self._tokenizer.eos_token,
        }
        try:
            return Rendered(self._template.render(shield.values | variables), shield)
        except Exception as error:
            raise _explain(error, shield) from None


def _explain(error: Exception, shield: Shield) -> ShunterError:
    if isinstance(error, SecurityError | RecursionError | OverflowError | MemoryError):
        return EngineFailure(f"The model's chat template was stopped: {error}.")
    verb = "refuses" if isinstance(error, Refusal) else "fails on"
    detail = shield.reveal(str(error))[:500]
    return InvalidRequest(
        f"The model's chat template {verb} this conversation: {detail}", field="messages"
    )
