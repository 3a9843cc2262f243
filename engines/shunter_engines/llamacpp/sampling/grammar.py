"""Computes with llguidance which tokens a grammar allows next."""

import copy
import functools
import threading
from typing import Self

import numpy as np
import numpy.typing as npt
from llguidance import LLMatcher, LLParserLimits, LLTokenizer, TokenizerWrapper

from shunter import InvalidRequest, Unsupported
from shunter_engines.llamacpp.tokenizer import GgufTokenizer

Mask = npt.NDArray[np.bool_]

_LIMITS = LLParserLimits(verbose_errors=False)
_MAX_ERROR_LENGTH = 500


class Matcher:
    """Tracks one reply's position in its grammar."""

    def __init__(self, vocabulary: LLTokenizer, grammar: str) -> None:
        self._size = vocabulary.vocab_size
        try:
            self._matcher = LLMatcher(vocabulary, grammar, log_level=0, limits=_LIMITS)
        except ValueError as error:  # as for half a surrogate pair
            raise InvalidRequest(f"The grammar cannot be compiled: {error}") from error
        self._check("compiled")

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin._matcher = self._matcher.deep_copy()
        return twin

    @property
    def complete(self) -> bool:
        """Whether the reply may end here."""
        return self._matcher.is_accepting()

    def allowed(self) -> Mask:
        bits = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
        self._check("followed")
        return np.unpackbits(bits, count=self._size, bitorder="little").view(np.bool_)

    def count_valid(self, tokens: list[int]) -> int:
        return self._matcher.validate_tokens(tokens)

    def accept(self, token: int) -> None:
        self._matcher.consume_token(token)
        self._check("followed")

    def _check(self, action: str) -> None:
        if self._matcher.is_error():
            cause = self._matcher.get_error()[:_MAX_ERROR_LENGTH].strip()
            raise InvalidRequest(f"The grammar cannot be {action}: {cause}")


class GrammarCompiler:
    """Compiles grammars against one model's vocabulary."""

    def __init__(self, tokenizer: GgufTokenizer) -> None:
        self._tokenizer = tokenizer
        self._vocabulary: LLTokenizer | None = None
        self._lock = threading.Lock()
        # The choices of a request have one grammar, and so do the turns of an agent.
        self._compiled = functools.lru_cache(4)(Matcher)

    def compile(self, grammar: str) -> Matcher:
        """Return a new matcher. This blocks, at first for a second or two, on any thread."""
        if not self._tokenizer.end_ids:
            raise Unsupported("This model has no token to end a reply, which a grammar needs.")
        with self._lock:
            if self._vocabulary is None:
                wrapper = TokenizerWrapper(_Vocabulary(self._tokenizer))
                self._vocabulary = LLTokenizer(wrapper, eos_token=sorted(self._tokenizer.end_ids))
        return self._compiled(self._vocabulary, grammar).copy()


class _Vocabulary:
    """Presents our tokenizer in the shape that llguidance takes.

    `llguidance.llamacpp` would call llama.cpp's directly, which turns a grammar's literal
    "<tool_call>" into the token of that name, and overflows the stack on a long literal.
    """

    bos_token_id = None

    def __init__(self, tokenizer: GgufTokenizer) -> None:
        self._encode = tokenizer.encode_continuation
        self.tokens = [tokenizer.spelling(token) for token in range(tokenizer.size)]
        self.eos_token_id = min(tokenizer.end_ids)
        self.special_token_ids = sorted({*tokenizer.control_ids, *tokenizer.end_ids})
        self._bytes = {text[0]: token for token, text in enumerate(self.tokens) if len(text) == 1}

    def __call__(self, text: bytes) -> list[int]:
        tokens = self._encode(text.decode())
        if b"".join(self.tokens[token] for token in tokens) == text:
            return tokens
        return [self._bytes[byte] for byte in text]  # SentencePiece reads "▁" as a space
