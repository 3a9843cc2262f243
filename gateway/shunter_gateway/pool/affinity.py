"""Which replica has seen the beginning of a conversation. It keeps hashes, and no text."""

import itertools
from typing import Generic, TypeVar

from shunter import ChatRequest

T = TypeVar("T")
_PIECE = 512  # characters or tokens of a raw prompt
_REMEMBERED = 50_000


class Affinity(Generic[T]):
    def __init__(self) -> None:
        self._holders: dict[int, T] = {}

    def holder(self, prefixes: list[int]) -> T | None:
        """Of the longest one that is known."""
        return next((self._holders[p] for p in reversed(prefixes) if p in self._holders), None)

    def remember(self, prefixes: list[int], holder: T) -> None:
        """The next turn may rewrite the last few messages, or all but the first."""
        for prefix in prefixes[:1] + prefixes[-4:]:
            self._holders.pop(prefix, None)
            self._holders[prefix] = holder
        while len(self._holders) > _REMEMBERED:
            del self._holders[next(iter(self._holders))]


def prefixes_of(request: ChatRequest) -> list[int]:
    """A system prompt alone is none: all conversations would then go to one replica."""
    pieces: list[object] = list(request.messages)
    shared = sum(1 for _ in itertools.takewhile(lambda m: m.role == "system", request.messages))
    if request.prompt:
        content = request.prompt.content
        pieces = [content[at : at + _PIECE] for at in range(0, len(content), _PIECE)]
    seed = hash((request.cache_salt, request.adapter))
    hashes = itertools.accumulate(pieces, lambda before, piece: hash((before, piece)), initial=seed)
    return list(hashes)[1 + shared :]
