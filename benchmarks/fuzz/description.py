"""Every route, as an OpenAPI document."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from benchmarks.fuzz import bodies
from benchmarks.fuzz.shapes import (
    FEW,
    FLAG,
    OBJECT,
    PROSE,
    SAMPLING,
    TEXT,
    TOKEN,
    Schema,
    either,
    listing,
    one_of,
    record,
    whole,
)

PULLABLE = "fuzz-pulled"
_ANY_NAME = {"type": "string", "pattern": r"^[a-z0-9._-]{1,3}(:[a-z]{1,2})?$"}
_HEADERS = {
    "x-shunter-strict": one_of("false", "true"),
    "anthropic-version": one_of("2023-06-01"),
    "x-request-id": {"type": "string"},
}


class Known(NamedTuple):
    """What a gateway has, so that requests can refer to it."""

    writers: Sequence[str]
    encoders: Sequence[str] = ()
    responses: Sequence[str] = ()
    items: Sequence[str] = ()
    blobs: Sequence[str] = ()


class Takes(NamedTuple):
    body: Schema | None = None
    path: Schema = TEXT
    query: dict[str, Schema] | None = None
    headers: bool = False
    """On every route, they would take half of the faults away from the bodies."""


def routes(known: Known) -> dict[str, Takes]:
    model, encoder, stored, item, blob = (one_of(*each) if each else TEXT for each in known)
    made = one_of("fuzz-made", "fuzz/copy:v2", PULLABLE)
    named = either(model, encoder, made)
    chat, message = bodies.chat(model), bodies.message(model)
    response = bodies.response(model, stored, item)
    inputs = either(PROSE, listing(PROSE), listing(TOKEN), listing(listing(TOKEN)))
    embedding = {"dimensions": whole(1, 400), "truncate": FLAG}
    documents = listing(either(PROSE, record({"text": PROSE}, id={})), 0)
    recipe = {
        "system": PROSE,
        "template": bodies.TEMPLATE,
        "license": TEXT,
        "parameters": record(num_ctx=whole(0, 4096), **SAMPLING),
        "messages": listing(record({"role": one_of("user", "assistant"), "content": PROSE}), 0),
        "stream": FLAG,
    }
    files = record({"model.gguf": blob})
    return {
        "GET /": Takes(),
        "GET /health": Takes(),
        "GET /ready": Takes(),
        "GET /metrics": Takes(),
        "GET /shunter/status": Takes(),
        "GET /shunter/requests": Takes(),
        "GET /shunter/requests/{id}": Takes(),
        "POST /shunter/explain": Takes(
            either(
                record({"path": one_of("/v1/chat/completions"), "body": chat}),
                record({"path": one_of("/v1/responses"), "body": response}),
                record({"path": one_of("/v1/messages"), "body": message}),
                record({"path": one_of("/api/generate"), "body": bodies.ollama_generate(model)}),
            )
        ),
        "GET /ui": Takes(),
        "GET /ui/{name}": Takes(path=either(one_of("page.css"), TEXT)),
        # OpenAI
        "POST /v1/chat/completions": Takes(chat),
        "POST /v1/completions": Takes(bodies.completion(model)),
        "POST /v1/embeddings": Takes(
            record(
                {"model": encoder, "input": inputs},
                encoding_format=one_of("float", "base64"),
                **embedding,
            )
        ),
        "POST /v1/rerank": Takes(
            record(
                {"model": encoder, "query": PROSE, "documents": documents},
                top_n=FEW,
                return_documents=FLAG,
                truncate=FLAG,
            )
        ),
        "GET /v1/models": Takes(headers=True),
        "GET /v1/models/{name}": Takes(path=named, headers=True),
        "POST /v1/responses": Takes(response),
        "POST /v1/responses/input_tokens": Takes(response),
        "GET /v1/responses/{id}": Takes(path=stored, query={"stream": FLAG}),
        "GET /v1/responses/{id}/input_items": Takes(
            path=stored,
            query={"limit": whole(1, 100), "order": one_of("asc", "desc"), "after": TEXT},
        ),
        "DELETE /v1/responses/{id}": Takes(path=stored),
        # Anthropic
        "POST /v1/messages": Takes(message),
        "POST /v1/messages/count_tokens": Takes(message),
        # vLLM and llama-server
        "POST /tokenize": Takes(
            either(
                record({"model": model, "prompt": PROSE}, return_token_strs=FLAG),
                record({"model": model, "content": PROSE}, with_pieces=FLAG, parse_special=FLAG),
                record({"model": model, "messages": bodies.MESSAGES}),
            )
        ),
        "POST /detokenize": Takes(
            record({"model": model, "tokens": listing(TOKEN, 0)}), headers=True
        ),
        # Ollama
        "POST /api/chat": Takes(bodies.ollama_chat(model)),
        "POST /api/generate": Takes(bodies.ollama_generate(model)),
        "POST /api/embed": Takes(
            record(
                {"model": encoder, "input": either(PROSE, listing(PROSE, 0))},
                keep_alive=bodies.KEEP_ALIVE,
                **embedding,
            )
        ),
        "POST /api/embeddings": Takes(record({"model": encoder, "prompt": PROSE}, options=OBJECT)),
        "POST /api/pull": Takes(
            record(
                {"model": either(made, model, one_of("fuzz/absent"), _ANY_NAME)},
                stream=FLAG,
                insecure=FLAG,
            )
        ),
        "HEAD /api/blobs/{digest}": Takes(path=either(blob, TEXT)),
        "POST /api/blobs/{digest}": Takes(OBJECT, path=either(blob, one_of("sha256:" + "0" * 64))),
        "POST /api/create": Takes(
            either(
                record({"model": made, "from": named}, **recipe),
                record({"model": made, "files": files}, adapters=files, quantize=TEXT),
            )
        ),
        "POST /api/copy": Takes(record({"source": named, "destination": either(made, _ANY_NAME)})),
        "POST /api/show": Takes(record({"model": named}, verbose=FLAG)),
        "GET /api/version": Takes(),
        "GET /api/tags": Takes(),
        "GET /api/ps": Takes(),
        "DELETE /api/delete": Takes(record({"model": either(made, _ANY_NAME)})),
        "POST /api/push": Takes(record({"model": named})),
        "POST /api/me": Takes(),
    }


def openapi(table: dict[str, Takes]) -> Schema:
    paths: Schema = {}
    for route, takes in table.items():
        method, path = route.split()
        places = {
            "path": dict.fromkeys(re.findall(r"\{(\w+)\}", path), takes.path),
            "query": takes.query or {},
            "header": _HEADERS if takes.headers else {},
        }
        operation: Schema = {"responses": {"default": {"description": "Anything but a 5xx"}}}
        operation["parameters"] = [
            {"in": place, "name": name, "schema": schema, "required": place == "path"}
            for place, schemas in places.items()
            for name, schema in schemas.items()
        ]
        if takes.body:
            content = {"application/json": {"schema": takes.body}}
            operation["requestBody"] = {"required": True, "content": content}
        paths.setdefault(path, {})[method.lower()] = operation
    return {"openapi": "3.1.0", "info": {"title": "Shunter", "version": "1"}, "paths": paths}
