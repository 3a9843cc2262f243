"""Tokenizes with a GGUF's vocabulary, so that message text never becomes a control token."""

import functools
import itertools
import os
import re
import threading
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor

from shunter import InvalidRequest, Tokenizer
from shunter_engines.llamacpp.binding import Model

_IMAGE_MARKER = "<__media__>"
_LOOKS_LIKE_CONTROL = re.compile(r"<[|｜].*[|｜]>")

# For some vocabularies llama.cpp uses std::regex, which recurses on each character of a run.
_RUN = re.compile(r"\s+|[^ ]+")
_MAX_RUN_ON_DEFAULT_STACK = 1024
_MAX_RUN = 2**20
_STACK_PER_CHARACTER = 1024
_stack_size_lock = threading.Lock()

# llama.cpp's time is quadratic in the number of special tokens that one text holds.
_MAX_SPECIAL_TOKENS = 512
_MAX_UNSPLIT_CHARS = 4096


class GgufTokenizer(Tokenizer):
    """Implements `Tokenizer` on a loaded model. Any thread may call it."""

    def __init__(self, model: Model, chat_template: str | None, *, images: bool = False) -> None:
        self._model = model
        # No cache holds a method: that cycle would keep the weights loaded until a collection.
        self._piece = functools.cache(functools.partial(model.piece, special=False))
        self._special_piece = functools.cache(functools.partial(model.piece, special=True))
        self.size = model.vocab_size
        self.chat_template = chat_template
        # mtmd writes the model's own tokens around an image, so its marker needs no real id.
        self.image_id = model.vocab_size if images else None
        self.image_marker = _IMAGE_MARKER if images else None
        self.bos_token = self._spelling_text(model.bos)
        self.eos_token = self._spelling_text(model.eos)
        self.bos_id = model.bos if model.wants_bos and model.bos >= 0 else None
        control, user_defined = model.special_tokens()
        # llama.cpp matches these even in plain text, so `encode` has to cut them in two.
        self._markers = {token for token in user_defined if self._is_marker(token)}
        self.control_ids = frozenset((*control, *self._markers))
        self._special_ids = {True: (*control, *user_defined), False: tuple(user_defined)}
        self._special_patterns: dict[bool, re.Pattern[str]] = {}
        self.end_ids = frozenset(filter(model.ends_reply, range(self.size)))
        self.suppressed_ids = model.suppressed_tokens()
        self.infill_ids = model.infill_tokens()
        spellings = (*map(self._spelling_text, self.control_ids), self.image_marker)
        self.control_tokens = set(filter(None, spellings))

    def encode(self, text: str, *, control: bool) -> list[int]:
        if control and self.image_id is not None and _IMAGE_MARKER in text:
            parts = (self._tokenize(part, control) for part in text.split(_IMAGE_MARKER))
            return [token for part in parts for token in (self.image_id, *part)][1:]
        tokens = self._tokenize(text, control)
        markers = () if control else self._markers.intersection(tokens)
        if not markers:
            return tokens
        starts = "|".join(
            f"(?<={re.escape(spelling[0])})(?={re.escape(spelling[1:])})"
            for spelling in map(self._spelling_text, markers)
        )
        first, *rest = re.split(starts, text)
        tokens = self.encode(first, control=False)
        for part in rest:
            tokens += self.encode_continuation(part)
        return tokens

    def encode_continuation(self, text: str) -> list[int]:
        """Tokenize the middle of a text: without the space that SentencePiece puts first."""
        lead = self.encode("\n", control=False)
        tokens = self.encode("\n" + text, control=False)
        if tokens[: len(lead)] == lead:
            return tokens[len(lead) :]
        return self.encode(text, control=False)

    def piece(self, token: int) -> bytes:
        return b"" if token in self.end_ids or token == self.image_id else self._piece(token)

    def spelling(self, token: int) -> bytes:
        return _IMAGE_MARKER.encode() if token == self.image_id else self._special_piece(token)

    def _tokenize(self, text: str, control: bool) -> list[int]:
        """Tokenize in parts that overlap by one special token, which no other token can cross."""
        if len(text) <= _MAX_UNSPLIT_CHARS:
            return self._tokenize_part(text, control)
        specials = self._special_pattern(control).finditer(text)
        tokens: list[int] = []
        start = 0
        for cut in itertools.islice(specials, _MAX_SPECIAL_TOKENS, None, _MAX_SPECIAL_TOKENS):
            part = self._tokenize_part(text[start : cut.end()], control)
            # Where the spellings of special tokens overlap, llama.cpp may have read others.
            is_shared = part[-1:] == self._tokenize_part(cut[0], control)
            tokens += part[:-1] if is_shared else part
            start = cut.start() if is_shared else cut.end()
        return tokens + self._tokenize_part(text[start:], control)

    def _special_pattern(self, control: bool) -> re.Pattern[str]:
        if control not in self._special_patterns:
            spellings = {*map(self._spelling_text, self._special_ids[control])} - {""}
            pattern = _longest_of(spellings) if spellings else "(?!)"
            self._special_patterns[control] = re.compile(pattern)
        return self._special_patterns[control]

    def _tokenize_part(self, text: str, control: bool) -> list[int]:
        """Tokenize on a stack that is deep enough for the text's longest run."""
        run = max(map(len, _RUN.findall(text)), default=0)
        if run <= _MAX_RUN_ON_DEFAULT_STACK:
            return self._model.tokenize(text, parse_special=control)
        if run > _MAX_RUN:
            raise InvalidRequest(
                f"The input has an unbroken run of {run} characters. The limit is {_MAX_RUN}."
            )
        with ThreadPoolExecutor(1) as pool:
            with _stack_size_lock:
                previous_size = threading.stack_size(
                    2**20 * (8 + run * _STACK_PER_CHARACTER // 2**20)
                )
                try:
                    tokens = pool.submit(self._model.tokenize, text, parse_special=control)
                finally:
                    threading.stack_size(previous_size)
            return tokens.result()

    def _is_marker(self, token: int) -> bool:
        """Tell `<tool_call>` from user-defined tokens that are mere text, like runs of spaces."""
        spelling = self._spelling_text(token)
        if len(spelling) < 2 or spelling.isspace():
            return False
        return (
            spelling in (self.chat_template or "")
            or self._model.ends_reply(token)
            or bool(_LOOKS_LIKE_CONTROL.fullmatch(spelling))
        )

    def _spelling_text(self, token: int) -> str:
        return self.spelling(token).decode(errors="replace") if token >= 0 else ""


def _longest_of(words: Collection[str]) -> str:
    """Write a regex for the longest of some words. It is a trie, as there may be thousands."""
    prefix = os.path.commonprefix(list(words))  # noqa: RUF071 (these are no paths)
    rests = sorted(word[len(prefix) :] for word in words if word != prefix)
    groups = itertools.groupby(rests, key=lambda rest: rest[0])
    branches = [_longest_of(list(group)) for _, group in groups] + [""] * (prefix in words)
    return f"{re.escape(prefix)}(?:{'|'.join(branches)})"
