"""Routes an HTTP request to its model, and builds the response's `x-shunter-*` headers."""

import asyncio
from collections.abc import Coroutine
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from shunter_gateway.config import Config
from shunter_gateway.pipeline.charges import TOKENIZED_PER_TOKEN, estimate_tokens
from shunter_gateway.pipeline.explain.explanation import Explanation
from shunter_gateway.pipeline.report import Report
from shunter_gateway.pipeline.routing import ModelRoute
from shunter_gateway.server.cancel_scope import CancelOnDisconnect
from shunter_gateway.server.lifecycle import Service
from shunter_gateway.server.requests import bearer_token, is_strict
from shunter_gateway.server.responses import (
    error_response,
    header_text,
    ignored_header,
    reportable,
)
from shunter_gateway.telemetry.trace import Trace
from shunter_protocols.exchange import ResponseMeta
from shunter_protocols.requests import ClientRequest, ModelRequest


@dataclass(frozen=True)
class HandlerContext:
    """Gives a handler the running gateway, and the config from when the routes were built."""

    service: Service
    config: Config


async def route_to_model(
    context: HandlerContext,
    http: Request,
    request: ModelRequest,
    *,
    use_fallbacks: bool = True,
    metered: bool = False,
) -> ModelRoute:
    """Find the request's model, and check the key's limits.

    A `metered` request, which is one that may use tokens, counts in the ledger and the budget.
    """
    service, config, catalog = context.service, context.config, context.service.catalog
    trace: Trace = http.state.trace
    # Without keys, a bearer token that is exactly a model's name selects that model.
    token = None if config.keys else bearer_token(http.headers)
    name = token if token and await catalog.find_local(token) else request.model
    trace.requested = name and name[:200]
    ledger, caller = service.state.ledger, trace.caller
    trace.user, trace.is_metered = _end_user(http, request, ledger.config.user_header), metered
    service.recent.begin(trace)
    model = await catalog.find(name, caller)
    report = Report(strict=is_strict(http, config.strict))
    route = ModelRoute(
        name, model, catalog, config, trace, report, service.signatures, use_fallbacks=use_fallbacks
    )
    if metered:
        await meter(context, trace)
    await service.state.rate_limiter.check(caller, trace.quotas)
    await route.skip_unhealthy()
    return route


async def meter(context: HandlerContext, trace: Trace) -> None:
    """Have the ledger record the request, and refuse it if its key's budget is used up."""
    trace.is_metered = True
    if budget := trace.caller.budget:
        await context.service.state.ledger.budgets.check(trace.caller.name, budget, trace.quotas)


def _end_user(http: Request, request: ModelRequest, header: str | None) -> str | None:
    """Prefer the header, since an application may pass on a body that its user wrote."""
    named = header and unquote(http.headers.get(header, "").encode("latin-1")).strip()
    return (named or request.user or "")[:200] or None


async def charge_for_tokenizing(
    context: HandlerContext, content: object, route: ModelRoute
) -> None:
    """Charge `tpm` for a request that runs no model, in advance, so that leaving saves nothing."""
    if (caller := route.trace.caller).tpm:
        tokens = await asyncio.to_thread(estimate_tokens, content)
        await context.service.state.rate_limiter.charge_tokens(
            caller, tokens // TOKENIZED_PER_TOKEN
        )


def attach_explanation(
    context: HandlerContext, request: ClientRequest, route: ModelRoute
) -> Explanation:
    """Make the route record each of its steps."""
    reason = context.service.catalog.explain_choice(route.requested_name, route.requested)
    route.report = explanation = Explanation(request, route, reason)
    return explanation


async def respond(
    http: Request, route: ModelRoute, work: Coroutine[Any, Any, Response]
) -> Response:
    """Await an unstreamed response, and add the reporting headers to it or to its error."""
    try:
        with CancelOnDisconnect(http.scope):
            response = await work
    except ClientDisconnect:
        raise
    except Exception as error:
        response = error_response(http.scope, reportable(error))
    finally:
        record_report(route)
    response.headers.update(reporting_headers(route))
    return response


def reporting_headers(route: ModelRoute) -> dict[str, str]:
    entry, report = route.model.entry, route.report
    headers = ignored_header(report.ignored)
    headers["x-shunter-model"] = header_text(entry.name)
    headers["x-shunter-engine"] = header_text(entry.engine)
    if report.truncated:
        headers["x-shunter-truncated"] = str(report.truncated)
    if route.trace.stopped:
        headers["x-shunter-stopped"] = route.trace.stopped
    return headers


def record_report(route: ModelRoute) -> None:
    """Put what was ignored and dropped into the trace, for the log and the console."""
    route.trace.ignored = ignored_header(route.report.ignored).get("x-shunter-ignored", "")
    route.trace.truncated = route.report.truncated


def response_meta(route: ModelRoute) -> ResponseMeta:
    trace, check = route.trace, route.cache_check
    return ResponseMeta(
        model=route.name,
        reply_id=route.reply_id,
        received=trace.received,
        elapsed=trace.elapsed,
        load_seconds=trace.load,
        fingerprint=route.model.fingerprint,
        sampling=route.sampling,
        cache=check.diagnosis() if check else None,
    )
