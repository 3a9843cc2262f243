"""Every route, in one table."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from msgspec.structs import replace
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from shunter_gateway.config import Config
from shunter_gateway.http.encoding import encoding_route
from shunter_gateway.http.generation import GenerationResponse
from shunter_gateway.http.requests import is_strict, model_name, read_body
from shunter_gateway.http.responses import ignored_header, json_response
from shunter_gateway.http.tokenizing import Tokenizing
from shunter_gateway.models.cards import card_of, digest_of
from shunter_gateway.models.catalog import Catalog
from shunter_gateway.models.digests import Digests
from shunter_gateway.models.warmup import Warmup
from shunter_gateway.pipeline.generation import Generation, refuse_in_strict_mode
from shunter_protocols import ollama, openai
from shunter_protocols.card import ModelCard
from shunter_protocols.exchange import Exchange

_QUICK_BODY = 2**18  # bytes; decoding more would hold up every stream


class Routes:
    def __init__(self, catalog: Catalog, warmup: Warmup, config: Config) -> None:
        self._catalog = catalog
        self._warmup = warmup
        self._strict = config.strict
        self._image_links = config.image_links
        self._digests = Digests(catalog.resolver.home)

    def table(self) -> list[Route]:
        encode = partial(encoding_route, catalog=self._catalog, strict=self._strict)
        tokenizing = Tokenizing(self._catalog, strict=self._strict)
        return [
            Route("/health", self._health),
            Route("/ready", self._ready),
            # OpenAI
            Route("/v1/chat/completions", self._answer(openai.ChatCompletion), methods=["POST"]),
            Route("/v1/completions", self._answer(openai.TextCompletion), methods=["POST"]),
            Route("/v1/embeddings", encode(openai.Embed), methods=["POST"]),
            Route("/v1/rerank", encode(openai.Rerank), methods=["POST"]),
            Route("/v1/models", self._list_models),
            Route("/v1/models/{name:path}", self._get_model),
            # vLLM and llama-server
            Route("/tokenize", tokenizing.tokenize, methods=["POST"]),
            Route("/detokenize", tokenizing.detokenize, methods=["POST"]),
            # Ollama
            Route("/", self._banner),
            Route("/api/version", self._version),
            Route("/api/chat", self._answer(ollama.Chat), methods=["POST"]),
            Route("/api/generate", self._answer(ollama.Generate), methods=["POST"]),
            Route("/api/embed", encode(ollama.Embed), methods=["POST"]),
            Route("/api/embeddings", encode(ollama.RawEmbed), methods=["POST"]),
            Route("/api/tags", self._tags),
            Route("/api/show", self._show, methods=["POST"]),
        ]

    def _answer(self, decode: Callable[[bytes], Exchange]) -> Callable[..., Awaitable[Response]]:
        async def answer(request: Request) -> Response:
            body = await read_body(request)
            quick = len(body) <= _QUICK_BODY
            exchange = decode(body) if quick else await asyncio.to_thread(decode, body)
            name = await model_name(request, self._catalog, exchange.call.model)
            generation = Generation(
                exchange.call,
                await self._catalog.find(name),
                strict=is_strict(request, self._strict),
                image_links=self._image_links,
            )
            return GenerationResponse(exchange, generation, name)

        return answer

    async def _health(self, request: Request) -> Response:
        return json_response({"status": "ok"})

    async def _ready(self, request: Request) -> Response:
        if waiting := self._warmup.waiting():
            return json_response({"status": "unready", "models": waiting}, status=503)
        return json_response({"status": "ready"})

    async def _list_models(self, request: Request) -> Response:
        cards: Sequence[ModelCard] = await asyncio.gather(
            *map(card_of, await self._catalog.models())
        )
        return json_response(openai.encode_models(cards))

    async def _get_model(self, request: Request) -> Response:
        if not (name := request.path_params["name"]):
            return await self._list_models(request)
        card = await card_of(await self._catalog.find(name))
        return json_response(openai.encode_model(replace(card, name=name)))

    async def _banner(self, request: Request) -> Response:
        return PlainTextResponse(ollama.BANNER)

    async def _version(self, request: Request) -> Response:
        return json_response({"version": ollama.VERSION})

    async def _tags(self, request: Request) -> Response:
        models = await self._catalog.models()
        cards = await asyncio.gather(*map(card_of, models))
        pairs = zip(models, cards, strict=True)
        rows = [(card, await digest_of(model, card, self._digests)) for model, card in pairs]
        return json_response(ollama.encode_tags(rows))

    async def _show(self, request: Request) -> Response:
        name, ignored = ollama.read_show(await read_body(request))
        if is_strict(request, self._strict):
            refuse_in_strict_mode(ignored)
        card = await card_of(await self._catalog.find(name))
        return json_response(ollama.encode_show(card), ignored_header(ignored))
