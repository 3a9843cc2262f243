"""One loaded model."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Sequence
from typing import ClassVar

from msgspec import Struct

from shunter._errors import Unsupported
from shunter._events import Event
from shunter._request import ChatRequest


class Embeddings(Struct, frozen=True, kw_only=True):
    vectors: tuple[tuple[float, ...], ...]
    """One for each input, not normalised."""
    prompt_tokens: int


class Engine(ABC):
    """Answers requests, any number of them at once. Only `generate` must be written."""

    capabilities: ClassVar[frozenset[str]] = frozenset()
    """What this engine honours, if it is registered without a `Provider`."""

    @abstractmethod
    def generate(self, request: ChatRequest) -> AsyncGenerator[Event, None]:
        """Stream the reply. Closing the generator cancels the work."""

    async def embed(self, inputs: Sequence[str | Sequence[int]]) -> Embeddings:
        """Embed texts or token lists, if the model has the capability `embed`."""
        raise Unsupported("This model does not make embeddings.")

    async def close(self) -> None:  # noqa: B027 (optional on purpose)
        """Release what ending the process would not."""
