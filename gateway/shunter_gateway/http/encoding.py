"""The response to a request for embeddings or a ranking, on any API."""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable
from typing import Any

from msgspec.structs import replace
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from shunter import Embeddings, EmbedRequest, EngineFailure, ModelInfo, Scores, Unsupported
from shunter_gateway.http.requests import disconnection, is_strict, model_name, read_body
from shunter_gateway.http.responses import (
    error_response,
    ignored_header,
    json_response,
    log_note,
    model_headers,
    reportable,
)
from shunter_gateway.models.catalog import Catalog
from shunter_gateway.models.model import Model
from shunter_gateway.pipeline.generation import refuse_in_strict_mode
from shunter_protocols.encoding import Encoding, EncodingCall
from shunter_protocols.exchange import Stamp


def encoding_route(
    decode: Callable[[bytes], Encoding[Any]], catalog: Catalog, *, strict: bool
) -> Callable[[Request], Awaitable[Response]]:
    async def answer(request: Request) -> Response:
        encoding = await asyncio.to_thread(decode, await read_body(request))
        name = await model_name(request, catalog, encoding.call.model)
        encoding.call, model = replace(encoding.call, model=name), await catalog.find(name)
        notes: list[str] = request.state.notes
        notes.append(f"model {model.entry.name}")
        work = asyncio.create_task(_respond(request, encoding, model, is_strict(request, strict)))
        tasks = [work, asyncio.create_task(disconnection(request.receive))]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
        if work.cancelled():
            notes.append("the client left")
            raise ClientDisconnect
        return work.result()

    return answer


async def _respond(
    request: Request, encoding: Encoding[Any], model: Model, strict: bool
) -> Response:
    call, entry = encoding.call, model.entry
    received, began = time.time(), time.perf_counter()
    pinned = call.keep_alive is not None and entry.config.preload
    ignored = (*call.ignored, *(["keep_alive"] if pinned else []))
    headers = ignored_header(ignored) | model_headers(entry)
    try:
        if strict:
            refuse_in_strict_mode(ignored)
        result, load_seconds = await _encode(call, model)
        if result.truncated:
            headers["x-shunter-truncated"] = str(result.truncated)
        stamp = Stamp(
            reply_id=secrets.token_hex(12),
            received=received,
            elapsed=time.perf_counter() - began,
            load_seconds=load_seconds,
            fingerprint=model.fingerprint,
        )
        # Scaling and writing a million numbers would hold up every stream.
        return await asyncio.to_thread(
            lambda: json_response(encoding.whole(call.model or entry.name, result, stamp), headers)
        )
    except Exception as unknown:
        error = reportable(unknown)
        request.state.notes.append(log_note(error))
        return error_response(request.scope["path"], error, headers)


async def _encode(call: EncodingCall, model: Model) -> tuple[Embeddings | Scores, float]:
    """The result, and the seconds that it took to get the model ready."""
    by_config = model.entry.config.overflow == "truncate"
    request = replace(call.request, truncate=by_config if call.truncate is None else call.truncate)
    result: Embeddings | Scores
    if isinstance(request, EmbedRequest):
        wanted, result = len(request.inputs), Embeddings(vectors=(), prompt_tokens=0)
    else:
        wanted, result = len(request.documents), Scores(scores=(), prompt_tokens=0)
    if not wanted and call.keep_alive == 0:
        await model.expire()
        return result, 0
    began = time.perf_counter()
    _admit(call, model, await model.prepare())
    async with model.lease(call.keep_alive) as engine:
        load_seconds = time.perf_counter() - began
        if not wanted:
            return result, load_seconds
        if isinstance(request, EmbedRequest):
            result = await engine.embed(request)
        else:
            result = await engine.rerank(request)
    count = len(result.vectors if isinstance(result, Embeddings) else result.scores)
    if count != wanted:
        raise EngineFailure(f"The engine gave {count} results for {wanted} inputs.")
    return result, load_seconds


def _admit(call: EncodingCall, model: Model, info: ModelInfo) -> None:
    subject = f"The model {model.entry.name!r} (engine {model.entry.engine})"
    if not isinstance(call.request, EmbedRequest):
        if "rerank" not in info.capabilities:
            raise Unsupported(f"{subject} does not rerank. Use a reranker.", field="model")
    elif "embed" not in info.capabilities:
        raise Unsupported(
            f"{subject} does not make embeddings. Use an embedding model.", field="model"
        )
    elif "prompt_tokens" not in info.capabilities and tuple in map(type, call.request.inputs):
        raise Unsupported(
            f"{subject} takes no token ids in `input`. Send text; LangChain does with "
            "`check_embedding_ctx_length=False`.",
            field="input",
        )
