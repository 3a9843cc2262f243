"""Tokenizers and messages for testing the prompting stage without weights."""

import re
from functools import cache

from shunter import Message, Text, Tokenizer
from tests.support.assets import llama_cpp_source


class ByteTokenizer(Tokenizer):
    """A token for each byte, and one for each control token."""

    def __init__(self, chat_template, controls=("<s>", "</s>", "<|im_start|>", "<|im_end|>")):
        self.chat_template = chat_template
        self.control_tokens = list(controls)
        self.bos_token, self.eos_token = controls[:2]
        self.size = 256 + len(controls)
        longest_first = sorted(controls, key=len, reverse=True)
        self._split = re.compile(f"({'|'.join(map(re.escape, longest_first))})").split

    def encode(self, text, *, control):
        tokens = []
        for index, part in enumerate(self._split(text) if control else [text]):
            tokens += [256 + self.control_tokens.index(part)] if index % 2 else part.encode()
        return tokens

    def piece(self, token):
        return bytes([token]) if token < 256 else b""

    def spell(self, tokens):
        """The text again, with real control tokens in ⟦⟧."""
        marked = (self.piece(t) or f"⟦{self.control_tokens[t - 256]}⟧".encode() for t in tokens)
        return b"".join(marked).decode()


def say(role, text, *more, name=None):
    return Message(role=role, parts=(Text(text=text), *more), name=name)


@cache
def real_templates():
    """The chat templates that llama.cpp's source holds, by name."""
    files = sorted((llama_cpp_source() / "models/templates").glob("*.jinja"))
    return {file.stem: file.read_text() for file in files}
