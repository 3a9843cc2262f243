"""`shunter run`."""

import sys
from pathlib import Path

from shunter import ShunterError
from shunter_gateway.cli.chat import keyboard
from shunter_gateway.cli.chat.conversation import Conversation
from shunter_gateway.cli.chat.finding import server_with
from shunter_gateway.cli.client import Server


def run(
    url: str, file: Path | None, model: str, prompt: str, *, system: str, verbose: bool
) -> None:
    is_typed = sys.stdin is not None and sys.stdin.isatty()
    question = prompt if is_typed else "\n\n".join(filter(str.strip, [_piped(), prompt]))
    if not (is_typed or question):
        raise ShunterError("There is nothing to answer. Give a prompt, or pipe one in.")
    if not question:
        keyboard.enable_editing()  # before stdin is first read, which fixes its encoding
    with server_with(model, Server(url), file) as server:
        conversation = Conversation(server, model, system=system, verbose=verbose)
        if question:
            conversation.say(question)
        else:
            keyboard.chat(conversation)


def _piped() -> str:
    data = sys.stdin.buffer.read() if sys.stdin else b""
    try:
        return data.decode("utf-8-sig").rstrip("\r\n")
    except UnicodeDecodeError:
        raise ShunterError("What was piped in is not UTF-8 text.") from None
