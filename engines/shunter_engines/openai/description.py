"""What a server says of its models. Only the ids are standard; the rest is taken where found."""

from contextlib import suppress
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from shunter import Busy, ModelInfo, ModelSpec, ShunterError, Unsupported
from shunter_engines.openai import flavours
from shunter_engines.openai.flavours import Flavour
from shunter_engines.remote.upstream import LOOKUP_TIMEOUT, Unreachable, Upstream

_CONTEXT_KEYS = ("max_model_len", "context_length", "context_window", "max_context_length")


class _Listing(Struct):
    data: list[dict[str, Any]]


class _Properties(Struct):
    """llama-server's `/props`."""

    default_generation_settings: dict[str, Any] = {}
    chat_template: str | None = None
    chat_template_caps: dict[str, Any] = {}
    modalities: dict[str, Any] = {}
    build_info: str = ""


async def list_models(server: Upstream) -> list[dict[str, Any]]:
    shape: Any = _Listing | list[dict[str, Any]]
    listing = await server.ask("/models", shape, patience=LOOKUP_TIMEOUT)
    entries = listing.data if isinstance(listing, _Listing) else listing
    return [entry for entry in entries if isinstance(entry.get("id"), str)]


async def inspect(server: Upstream, spec: ModelSpec) -> tuple[ModelInfo, Flavour]:
    try:
        entries = await list_models(server)
    except (Unreachable, Busy):
        raise
    except ShunterError:
        entries = []  # a server may have no list, and a key may not be allowed to read it
    # A server of one model answers to any name.
    sole = entries[0] if len(entries) == 1 else {}
    entry = next((entry for entry in entries if entry["id"] == spec.model), sole)
    flavour = flavours.recognise(spec.options, str(entry.get("owned_by")))
    meta = entry["meta"] if isinstance(entry.get("meta"), dict) else {}
    info = ModelInfo(
        capabilities=flavour.capabilities,
        context=_count(*map(entry.get, _CONTEXT_KEYS), meta.get("n_ctx")),
        size=_count(meta.get("size")),
        parameters=_count(meta.get("n_params")),
        # These two give the time of the question.
        modified=None if flavour.name in ("llama-server", "vllm") else _count(entry.get("created")),
    )
    if flavour is flavours.LLAMA_SERVER and len(entries) == 1:  # a router would load the model
        with suppress(ShunterError):
            info = await _ask_llama_server(server, info)
    context = min(filter(None, (info.context, spec.context)), default=None)
    return replace(info, context=context), flavour


async def _ask_llama_server(server: Upstream, info: ModelInfo) -> ModelInfo:
    """It drops tools without a word when the chat template has no place for them."""
    url = f"{server.url.removesuffix('/v1')}/props"
    properties = await server.ask(url, _Properties, patience=LOOKUP_TIMEOUT)
    capabilities = info.capabilities
    if properties.chat_template_caps.get("supports_tool_calls") is False:
        capabilities -= flavours.TOOLS
    if properties.modalities.get("vision") is False:
        capabilities -= {"images"}
    # Nothing says whether embeddings are on, but the refusal of an empty request does.
    with suppress(ShunterError):
        try:
            await server.ask("/embeddings", dict, {}, patience=LOOKUP_TIMEOUT)
        except Unsupported:
            capabilities -= {"embed"}
    return replace(
        info,
        capabilities=capabilities,
        context=_count(properties.default_generation_settings.get("n_ctx"), info.context),
        format="gguf",
        chat_template=properties.chat_template,
        runtime=f"llama-server {properties.build_info}".strip(),
    )


def _count(*values: object) -> int | None:
    return next((value for value in values if isinstance(value, int) and value > 0), None)
