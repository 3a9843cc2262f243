"""Defines `TokenEngine`, the interface of a loaded model that works on token ids."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Collection
from typing import Any, ClassVar

from msgspec import Struct

from shunter._events import Echo, Finish, Logprob, PrefillProgress, Start
from shunter._messages import Image
from shunter._placement import Placement
from shunter._request import Sampling


class Tokenizer(ABC):
    """Gives the gateway a model's vocabulary and chat template. It must be thread-safe."""

    chat_template: str | None = None
    """Jinja source. It is untrusted, and rendered in a sandbox."""
    control_tokens: Collection[str] = ()
    """The text of each special token that structures a prompt. Message text never becomes one."""
    bos_token: str = ""
    eos_token: str = ""
    bos_id: int | None = None
    """The token that every prompt must start with, if the model wants one."""
    end_ids: Collection[int] = ()
    """The EOS tokens, any of which ends a reply."""
    infill_ids: tuple[int, int, int] | None = None
    """For fill-in-the-middle: the tokens that go before the prefix, the suffix and the middle."""
    image_marker: str | None = None
    """The control token that stands for an image, where a template is given plain strings."""
    template_marks_images: bool = False
    """Whether a template that takes lists of parts should write its own marker instead."""
    size: int
    """The size of the vocabulary."""

    @abstractmethod
    def encode(self, text: str, *, control: bool) -> list[int]:
        """Tokenize, adding no BOS or EOS. Without `control`, no control token may result."""

    @abstractmethod
    def piece(self, token: int) -> bytes:
        """Return the bytes that a token adds to a reply: maybe part of a character, or none."""

    def spelling(self, token: int) -> bytes:
        """Return the same as `piece`, but with control and EOS tokens spelled out."""
        return self.piece(token)


class TokenRequest(Struct, frozen=True, kw_only=True):
    """Asks a `TokenEngine` to continue a prompt of token ids."""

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
    return_progress: bool = False
    """Send a `PrefillProgress` whenever more of the prompt is done."""
    adapter: str | None = None
    cache_salt: str | None = None
    prediction: tuple[int, ...] = ()
    stable_length: int | None = None
    """How many leading tokens the prompt of the user's next turn will repeat.

    It is set during a tool loop, for an engine that has `uses_checkpoints`.
    """
    priority: int = 0
    extra: dict[str, Any] = {}


class Tokens(Struct, frozen=True, kw_only=True):
    """Carries newly decoded tokens, the EOS token included."""

    ids: tuple[int, ...]
    logprobs: tuple[Logprob, ...] = ()


class Cached(Struct, frozen=True, kw_only=True):
    """Says how much of a prompt is already in the KV cache."""

    tokens: int
    """How many of a prompt's leading tokens would need no prefill."""
    nearest: tuple[int, ...] = ()
    """The cached tokens that share the longest prefix with it, under the same salt."""


class TokenEngine(ABC):
    """Serves one loaded model, taking token ids and returning token ids.

    The gateway does all that concerns text: it renders the chat template, tokenizes, detokenizes,
    matches stop strings, and parses reasoning and tool calls.
    """

    capabilities: ClassVar[frozenset[str]] = frozenset()
    """The sampling fields that this engine supports, if it is registered without a `Provider`."""
    tokenizer: Tokenizer
    context: int
    """The tokens that one request may use, prompt and reply together."""
    placement: Placement | None = None
    """Where the model was loaded. It replaces the estimates in the provider's description."""
    uses_checkpoints: bool = False
    """Whether its cache can resume only where it saved a state, and so needs `stable_length`."""

    @abstractmethod
    def generate(
        self, request: TokenRequest
    ) -> AsyncGenerator[Start | PrefillProgress | Echo | Tokens | Finish, None]:
        """Stream the reply's tokens. Closing the generator cancels the work."""

    async def cached(self, request: TokenRequest) -> Cached | None:
        """Look the prompt up in the prefix cache, changing nothing. Explanations show it."""
        return None

    async def image_size(self, image: Image) -> int:
        """Count the tokens of context that an image takes in place of its marker."""
        return 1

    async def close(self) -> None:  # noqa: B027 (optional on purpose)
        """Release whatever would outlive the process, such as a child process."""
