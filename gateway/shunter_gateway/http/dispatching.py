"""What every route that uses a model does first: find it, and hold the key to its limits."""

from starlette.requests import Request

from shunter_gateway.config import Config
from shunter_gateway.http.requests import bearer_token, is_strict
from shunter_gateway.models.catalog import Catalog
from shunter_gateway.pipeline import Generation
from shunter_gateway.pipeline.dispatch import Dispatch
from shunter_gateway.state import State
from shunter_gateway.telemetry.recent import Recent
from shunter_gateway.telemetry.trace import Trace
from shunter_protocols.exchange import Call


class Dispatcher:
    def __init__(self, catalog: Catalog, config: Config, state: State, recent: Recent) -> None:
        self._catalog = catalog
        self._config = config
        self._state = state
        self._recent = recent

    async def model_name(self, request: Request, in_body: str | None) -> str | None:
        """With no keys, a bearer token that is a model's name selects it. No pattern does."""
        token = None if self._config.keys else bearer_token(request.headers)
        return token if token and await self._catalog.local(token) else in_body

    async def dispatch(
        self, request: Request, name: str | None, *, fallbacks: bool = True
    ) -> Dispatch:
        trace: Trace = request.state.trace
        self._recent.begin(trace)
        model = await self._catalog.find(name, trace.caller)
        others = model.entry.config.fallbacks if fallbacks else ()
        dispatch = Dispatch(self._catalog, model, trace, others)
        await self._state.quotas.admit(trace.caller)
        await dispatch.avoid_trouble()
        return dispatch

    def generation(self, request: Request, call: Call, dispatch: Dispatch) -> Generation:
        return Generation(call, dispatch, self._config, strict=self.is_strict(request))

    def is_strict(self, request: Request) -> bool:
        return is_strict(request, self._config.strict)
