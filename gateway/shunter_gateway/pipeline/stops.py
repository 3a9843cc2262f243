"""Finding stop strings in text that arrives in pieces."""

import bisect
from collections.abc import Iterable


class StopScanner:
    """The result does not depend on how the text is cut: the stop that ends first wins."""

    def __init__(self, stops: Iterable[str]) -> None:
        self._stops = sorted(filter(None, stops))
        self._longest = max(map(len, self._stops), default=0)
        self._held = ""
        self.matched: str | None = None

    def feed(self, piece: str) -> str:
        """Return the text that is now sure to come before any stop."""
        if not self._stops:
            return piece
        text = self._held + piece
        found = [(at + len(s), at, s) for s in self._stops if (at := text.find(s)) >= 0]
        if found:
            _, start, self.matched = min(found)
            self._held = ""
            return text[:start]
        tails = range(max(0, len(text) - self._longest + 1), len(text))
        start = next((at for at in tails if self._begins_a_stop(text[at:])), len(text))
        self._held = text[start:]
        return text[:start]

    def release(self) -> str:
        """No more text follows, so what was held back begins no stop after all."""
        held, self._held = self._held, ""
        return held

    def _begins_a_stop(self, tail: str) -> bool:
        index = bisect.bisect_left(self._stops, tail)
        return index < len(self._stops) and self._stops[index].startswith(tail)
