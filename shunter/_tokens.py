"""A model that works on token ids. The gateway's prompting stage makes an `Engine` of it."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Collection
from typing import Any, ClassVar

from msgspec import Struct

from shunter._events import Echo, Finish, Logprob, Start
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
    end_ids: Collection[int] = ()
    """The tokens that end a reply."""
    infill_ids: tuple[int, int, int] | None = None
    """The tokens that go before the prefix, the suffix and the middle, if there are any."""
    image_marker: str | None = None
    """The control token that stands for an image, where a template is given plain strings."""
    template_marks_images: bool = False
    """Whether a template that takes lists of parts should write its own marker instead."""
    size: int
    """How many token ids there are."""

    @abstractmethod
    def encode(self, text: str, *, control: bool) -> list[int]:
        """Tokenize, adding no BOS or EOS. Without `control`, no control token may result."""

    @abstractmethod
    def piece(self, token: int) -> bytes:
        """The bytes that a token adds to a reply: maybe part of a character, or none."""

    def spelling(self, token: int) -> bytes:
        """Like `piece`, but control tokens and those that end a reply are spelt out."""
        return self.piece(token)


class TokenRequest(Struct, frozen=True, kw_only=True):
    tokens: tuple[int, ...]
    sampling: Sampling
    """Defaults are filled in, and `max_tokens` is at least 1 and fits the context."""
    images: tuple[Image, ...] = ()
    """One for each marker in `tokens`, in order."""
    grammar: str | None = None
    """A grammar in llguidance's Lark dialect. A faulty one is refused before `Start`."""
    logprobs: int | None = None
    prompt_logprobs: bool = False
    """Send an `Echo` with a log probability for each token of the prompt."""
    adapter: str | None = None
    cache_salt: str | None = None
    prediction: tuple[int, ...] = ()
    extra: dict[str, Any] = {}


class Tokens(Struct, frozen=True, kw_only=True):
    """Newly generated tokens, the one that ends the reply included."""

    ids: tuple[int, ...]
    logprobs: tuple[Logprob, ...] = ()


class Cached(Struct, frozen=True, kw_only=True):
    tokens: int
    """How many of a prompt's leading tokens would not be read again."""
    nearest: tuple[int, ...] = ()
    """The cached tokens that share the longest beginning with it, under the same salt."""


class TokenEngine(ABC):
    capabilities: ClassVar[frozenset[str]] = frozenset()
    """The sampling fields that this engine honours, if it is registered without a `Provider`."""
    tokenizer: Tokenizer
    context: int
    """The tokens that one request may use, prompt and reply together."""

    @abstractmethod
    def generate(
        self, request: TokenRequest
    ) -> AsyncGenerator[Start | Echo | Tokens | Finish, None]:
        """Stream the reply's tokens. Closing the generator cancels the work."""

    async def cached(self, request: TokenRequest) -> Cached | None:
        """What `generate` would find in its cache now, for explanations. It changes nothing."""
        return None

    async def image_size(self, image: Image) -> int:
        """The tokens of context that an image takes in place of its marker."""
        return 1

    async def close(self) -> None:  # noqa: B027 (optional on purpose)
        """Release what ending the process would not."""
