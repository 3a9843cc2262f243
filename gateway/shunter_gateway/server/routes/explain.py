"""Handles `/shunter/explain`, and serves the explanations of recent requests."""

import asyncio
from collections.abc import Mapping
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from shunter import InvalidRequest, ShunterError
from shunter_gateway.pipeline.explain.dry_run import dry_run
from shunter_gateway.server.cancel_scope import CancelOnDisconnect
from shunter_gateway.server.lifecycle import Service
from shunter_gateway.server.request_body import decode_body, read_and_decode
from shunter_gateway.server.responses import json_response
from shunter_gateway.server.routes.generation import Decode
from shunter_gateway.server.routes.model_requests import (
    HandlerContext,
    attach_explanation,
    charge_for_tokenizing,
    route_to_model,
)
from shunter_protocols.errors import status_of
from shunter_protocols.exchange import Exchange
from shunter_protocols.readers.fields import Fields
from shunter_protocols.readers.values import parse_json
from shunter_protocols.serialization import Json, dump


async def handle_explain(
    context: HandlerContext, endpoints: Mapping[str, Decode[Exchange]], http: Request
) -> Response:
    path, body = await read_and_decode(http, _read_path_and_body)
    if path not in endpoints:
        raise InvalidRequest(f"`path` must be one of {', '.join(endpoints)}.", field="path")
    request = (await endpoints[path](http, body)).request
    if not request.prompts:
        raise InvalidRequest("With no prompt, `body` only loads or unloads.", field="body")
    route = await route_to_model(context, http, request)
    await charge_for_tokenizing(context, request.prompts, route)
    explanation = attach_explanation(context, request, route)
    with CancelOnDisconnect(http.scope):
        error = await dry_run(request, route, explanation)
    return await asyncio.to_thread(json_response, explanation.json | _outcome(error))


async def handle_kept_request(service: Service, http: Request) -> Response:
    if not service.settings.config.keep_bodies:
        raise HTTPException(
            404, "Requests are not kept. Put `keep_bodies: true` in the config to keep them."
        )
    if not (kept := service.bodies.find(http.path_params["id"], http.state.caller)):
        raise HTTPException(404, "This request is not kept: only recent ones for a reply are.")
    answer = {
        "path": kept.trace.path,
        "body": (await decode_body(http, kept.body, parse_json))[0],
        "explanation": kept.explanation | _outcome(kept.trace.error),
    }
    return await asyncio.to_thread(json_response, answer)


def _read_path_and_body(data: bytes) -> tuple[str, bytes]:
    fields = Fields.parse(data)
    path, body = fields.require("path", str), fields.require("body", dict[str, Any])
    return "/" + path.strip().strip("/"), dump(body)


def _outcome(error: ShunterError | None) -> Json:
    return {"error": error and {"status": status_of(error), "message": error.message}}
