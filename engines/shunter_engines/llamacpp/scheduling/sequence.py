"""Defines a request as the scheduler sees it."""

from dataclasses import KW_ONLY, dataclass
from typing import TypeVar

from shunter_engines.llamacpp.kv_cache.prefix_cache import CacheScope


@dataclass(eq=False)
class Sequence:
    """The tokens of one request, and what decides how they may be batched and cached."""

    tokens: list[int]
    """The prompt, then the reply so far. `kv_cache.cells` says how images are represented."""
    _: KW_ONLY
    adapter: str | None = None
    salt: str | None = None
    priority: int = 0
    prompt_logprobs: bool = False
    """Whether the prompt's tokens still need logits, so that none may come from the cache."""
    deterministic: bool = True
    """Whether it is greedy or seeded, so that a repetition should get the same reply."""
    stable_length: int | None = None
    """How many of the tokens the user's next turn will repeat. A checkpoint is kept there."""

    @property
    def scope(self) -> CacheScope:
        return CacheScope(self.adapter, self.salt)


S = TypeVar("S", bound=Sequence)
