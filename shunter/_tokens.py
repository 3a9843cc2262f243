"""A model that works on token ids. The gateway's prompting stage makes an `Engine` of it."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Collection
from typing import Any, ClassVar

from msgspec import Struct

from shunter._events import Finish, Logprob, Start
from shunter._messages import Image
from shunter._request import Sampling


class Tokenizer(ABC):
    """A model's vocabulary and chat template. Its methods are called from several threads."""

    chat_template: str | None = None
    """Jinja source. It is untrusted, and rendered in a sandbox."""
    control_tokens: Collection[str] = ()
    """The spellings of the tokens that structure a prompt. Message text never becomes one."""
    bos_token: str = ""
    eos_token: str = ""
    bos_id: int | None = None
    """The token that every prompt must start with, if the model wants one."""
    size: int
    """How many token ids there are."""

    @abstractmethod
    def encode(self, text: str, *, control: bool) -> list[int]:
        """Tokenize, adding no BOS or EOS. Without `control`, no control token may result."""

    @abstractmethod
    def piece(self, token: int) -> bytes:
        """The bytes that a token adds to a reply: maybe part of a character, or none."""


class TokenRequest(Struct, frozen=True, kw_only=True):
    tokens: tuple[int, ...]
    sampling: Sampling
    """Defaults are filled in, and `max_tokens` is at least 1 and fits the context."""
    images: tuple[Image, ...] = ()
    grammar: str | None = None
    """An llguidance grammar that the reply must follow."""
    logprobs: int | None = None
    extra: dict[str, Any] = {}


class Tokens(Struct, frozen=True, kw_only=True):
    """Newly generated tokens, the one that ends the reply included."""

    ids: tuple[int, ...]
    logprobs: tuple[Logprob, ...] = ()


class TokenEngine(ABC):
    capabilities: ClassVar[frozenset[str]] = frozenset()
    """The sampling fields that this engine honours, if it is registered without a `Provider`."""
    tokenizer: Tokenizer
    context: int
    """The tokens that one request may use, prompt and reply together."""

    @abstractmethod
    def generate(self, request: TokenRequest) -> AsyncGenerator[Start | Tokens | Finish, None]:
        """Stream the reply's tokens. Closing the generator cancels the work."""

    async def close(self) -> None:  # noqa: B027 (optional on purpose)
        """Release what ending the process would not."""
