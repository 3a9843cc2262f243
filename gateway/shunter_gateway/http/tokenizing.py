"""`/tokenize`, `/detokenize`, and the routes that count a request's tokens."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import aclosing

from msgspec.structs import replace
from starlette.requests import Request
from starlette.responses import Response

from shunter import ChatRequest, Engine, Finish, InvalidRequest, ModelInfo, Start, Unsupported
from shunter_gateway.capabilities import SAMPLING
from shunter_gateway.conversation import images_in
from shunter_gateway.http.generation import Generating
from shunter_gateway.http.requests import is_strict, model_name, read_body
from shunter_gateway.http.responses import ignored_header, json_response, model_headers
from shunter_gateway.models.catalog import Catalog
from shunter_gateway.models.model import Model
from shunter_gateway.pipeline.admission import admit, client_name
from shunter_gateway.pipeline.generation import Generation, refuse_in_strict_mode
from shunter_protocols.exchange import Call, Json
from shunter_protocols.tokenizing import Detokenize, Tokenize


class Tokenizing:
    def __init__(self, catalog: Catalog, generating: Generating, *, strict: bool) -> None:
        self._generating = generating
        self._catalog = catalog
        self._strict = strict

    async def tokenize(self, request: Request) -> Response:
        asked = await asyncio.to_thread(Tokenize, await read_body(request))
        model, info = await self._find(request, asked.call)
        text, ignored = _admit(asked.call, model, info)
        headers = self._head(request, model, [*asked.call.ignored, *ignored])
        async with model.lease() as engine:
            tokens = await _tokens(engine, text)
            distinct = set(tokens) if asked.wants_pieces else ()
            pieces = {token: await engine.detokenize([token]) for token in distinct}
        return json_response(asked.whole(tokens, pieces, info.context), headers)

    async def detokenize(self, request: Request) -> Response:
        asked = await asyncio.to_thread(Detokenize, await read_body(request))
        model, _ = await self._find(request, asked.call)
        headers = self._head(request, model, asked.call.ignored)
        async with model.lease() as engine:
            return json_response(asked.whole(await engine.detokenize(asked.tokens)), headers)

    async def count(self, request: Request, call: Call, encode: Callable[[int], Json]) -> Response:
        """Where a tokenizer cannot tell, the engine is asked for a reply of no tokens."""
        [asked] = call.requests
        name = await model_name(request, self._catalog, call.model)
        nothing = replace(asked, sampling=replace(asked.sampling, max_tokens=0))
        generation = await self._generating.generation(
            request, replace(call, requests=(nothing,)), name
        )
        model = generation.model
        request.state.notes.append(f"model {model.entry.name}")
        info = await model.prepare()
        if "tokenize" in info.capabilities and not images_in(asked.messages):
            text, ignored = _admit(call, model, info)
            headers = self._head(request, model, [*call.ignored, *ignored])
            async with model.lease() as engine:
                return json_response(encode(len(await _tokens(engine, text))), headers)
        size = await _prompt_size(generation)
        return json_response(encode(size), self._head(request, model, list(generation.ignored)))

    async def _find(self, request: Request, call: Call) -> tuple[Model, ModelInfo]:
        model = await self._catalog.find(await model_name(request, self._catalog, call.model))
        request.state.notes.append(f"model {model.entry.name}")
        info = await model.prepare()
        if "tokenize" not in info.capabilities:
            raise Unsupported(
                f"The model {model.entry.name!r} (engine {model.entry.engine}) gives no access to "
                "its tokenizer. For a count, ask for a reply with `max_tokens: 0`.",
                field="model",
            )
        return model, info

    def _head(self, request: Request, model: Model, ignored: Sequence[str]) -> dict[str, str]:
        if is_strict(request, self._strict):
            refuse_in_strict_mode(ignored)
        return ignored_header(ignored) | model_headers(model.entry)


def _admit(call: Call, model: Model, info: ModelInfo) -> tuple[ChatRequest, list[str]]:
    """A conversation is treated as if it were to be answered, so that the two counts agree."""
    [request] = call.requests
    if request.prompt:
        if request.prompt.plain_spans and "tokens" not in info.capabilities:
            return request, ["parse_special"]
        return request, []
    admitted = admit(request, call, model.entry, info)
    if "images" in admitted.fates:
        raise Unsupported("An image has no token ids. Leave it out.", field="image_url")
    return admitted.request, [client_name(n, call) for n in admitted.ignored if n not in SAMPLING]


async def _tokens(engine: Engine, request: ChatRequest) -> tuple[int, ...]:
    try:
        return (await engine.tokenize(request)).tokens
    except InvalidRequest:
        if request.prompt and not request.prompt.content:  # no prompt to an engine, but a text
            return ()
        raise


async def _prompt_size(generation: Generation) -> int:
    async with aclosing(generation.events()) as events:
        async for _, event in events:
            if isinstance(event, Start) and event.prompt_tokens:
                return event.prompt_tokens
            if isinstance(event, Finish) and event.usage and event.usage.prompt_tokens:
                return event.usage.prompt_tokens
    name = generation.model.entry.name
    raise Unsupported(f"The engine of the model {name!r} counts no tokens.", field="model")
