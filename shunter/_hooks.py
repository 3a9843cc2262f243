"""Plugin hooks. They only register things; the entry-point group is `shunter`."""

from collections.abc import Iterable

import pluggy

from shunter._dialects import Dialect
from shunter._provider import Provider

hookimpl = pluggy.HookimplMarker("shunter")
_hookspec = pluggy.HookspecMarker("shunter")


class Hooks:
    @_hookspec
    def shunter_engines(self) -> Iterable[Provider]:
        """Return a provider for each engine that the plugin adds."""
        raise NotImplementedError

    @_hookspec
    def shunter_dialects(self) -> Iterable[Dialect]:
        """Return the dialects that the plugin adds. They go before the built-in ones."""
        raise NotImplementedError
