"""Declares the keys of the config file. `shunter schema` shows these docstrings in editors."""

import ipaddress
import re
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from shunter import Sampling
from shunter_gateway.config.quantities import Duration, Size

_Name = Annotated[str, Meta(min_length=1)]
_Positive = Annotated[int, Meta(ge=1)]
_Context = Annotated[int, Meta(ge=16, le=2**31 - 1)]
_Money = Annotated[float, Meta(ge=0, le=1e12)]
_HangSeconds = Annotated[float, Meta(gt=0, le=86400)]


class Templates(Struct, frozen=True, kw_only=True):
    """Prompt templates. Each is a Go template, or the name of a .tmpl file that holds one."""

    chat: str = ""
    completion: str = ""


class Roles(Struct, frozen=True, kw_only=True):
    """The prefix of each role's messages in a Go template's `.Input`."""

    system: str = ""
    user: str = ""
    assistant: str = ""


class TransformsConfig(Struct, frozen=True, kw_only=True):
    """The keys that transform prompts and replies, which a models folder's YAML files share."""

    template: Templates = Templates()
    """Go templates for chat and for completion, in place of the model's own."""
    roles: Roles = Roles()
    stopwords: tuple[str, ...] = ()
    cutstrings: tuple[str, ...] = ()
    trimspace: tuple[str, ...] = ()
    echo: bool = False


class Resources(Struct, frozen=True, kw_only=True):
    """The resources that Ray reserves for each replica."""

    cpus: Annotated[float, Meta(ge=0, le=4096)] = 1
    gpus: Annotated[float, Meta(ge=0, le=4096)] = 0
    custom: dict[str, Annotated[float, Meta(gt=0)]] = {}


class RequestDefaults(Sampling, frozen=True, kw_only=True):
    """The values for requests that give none."""

    thinking: bool | None = None
    """Whether a model that can reason does so."""
    reasoning_effort: _Name | None = None
    """Such as `low` or `high`. It turns `thinking` on, unless that is set."""
    chat_template_kwargs: dict[str, Any] | None = None
    """Variables for the chat template. A request's own are laid over them."""
    extra: dict[str, Any] | None = None
    """Request fields that only some engines have, such as `mirostat`. Others do not get them."""

    def __post_init__(self) -> None:
        if not isinstance((self.chat_template_kwargs or {}).get("enable_thinking", True), bool):
            raise ValueError("`enable_thinking` must be true or false, without quotes")


class Price(Struct, frozen=True, kw_only=True):
    """What a million tokens cost, or speech, in a currency of your choice."""

    input: _Money = 0
    cached_input: _Money | None = None
    """For prompt tokens that were read from a cache. By default, the price of `input`."""
    cache_write: _Money | None = None
    """For prompt tokens that a provider wrote to its cache. By default, the price of `input`."""
    output: _Money = 0
    audio_minute: _Money = 0
    """For a minute of audio that is transcribed."""
    characters: _Money = 0
    """For a million characters that are spoken."""


class ModelDefaults(Struct, frozen=True, kw_only=True):
    """The settings under `model_defaults:`, for every model that does not set them itself."""

    context: _Context | None = None
    """A model that was trained for less gets less, and one that only embeds keeps its own."""
    system: str | None = None
    defaults: RequestDefaults = RequestDefaults()
    options: dict[str, Any] = {}
    """Each goes to the engines that have an option of that name."""
    overflow: Literal["error", "truncate"] = "error"
    keep_alive: Duration | None = None
    concurrency: _Positive | None = None
    queue: Annotated[int, Meta(ge=0)] = 512
    hang_seconds: _HangSeconds = 1800
    price: Price | None = None


class ModelConfig(TransformsConfig, frozen=True, kw_only=True):
    """The settings of one model under `models:`."""

    engine: _Name = "auto"
    """An engine's name, `auto`, or `module:Class` for a file beside the config."""
    model: _Name | None = None
    """A hub id, a file, a folder, or another source's name for it. By default, the entry's."""
    context: _Context | None = None
    """Tokens that one request may use, prompt and reply together."""
    aliases: tuple[_Name, ...] = ()
    """More names. `*` and `?` make a pattern."""
    voices: dict[_Name, _Name | int] = {}
    """More names for the voices of a model that speaks, such as OpenAI's `alloy`."""
    preload: bool = False
    """Load it at start, and keep it loaded."""
    system: str | None = None
    """The system prompt of conversations that have none."""
    defaults: RequestDefaults = RequestDefaults()
    """Sampling and reasoning values for requests that give none."""
    options: dict[str, Any] = {}
    """Checked against the engine's own schema, once the engine is known."""
    capabilities: tuple[str, ...] | dict[str, bool] | None = None
    """A list replaces the engine's; a mapping switches some on or off."""
    overflow: Literal["error", "truncate"] = "error"
    """`truncate` drops the oldest turns of a conversation that does not fit."""
    placement: Literal["process", "inline", "ray"] | None = None
    """Where the engine runs: in a worker, in the gateway, or on a Ray cluster."""
    python: _Name | None = None
    """Another interpreter for the worker."""
    adapters: dict[str, _Name] = {}
    """LoRA adapters: each key is a model name of its own, and each value a file or a folder."""
    chat_template: _Name | None = None
    """A Jinja file."""
    dialect: _Name | None = None
    """How the model writes tool calls and reasoning."""
    memory: Size | None = None
    """What it takes once loaded, in place of the engine's estimate."""
    keep_alive: Duration | None = None
    """How long it stays loaded while idle, where a request does not say."""
    concurrency: _Positive | None = None
    """Requests that each replica is given at once."""
    queue: Annotated[int, Meta(ge=0)] = 512
    """Further requests that may wait."""
    hang_seconds: _HangSeconds = 1800
    """A worker that sends nothing for this long during a request is restarted."""
    fallbacks: tuple[_Name, ...] = ()
    """Models to fail over to, in order, if this one fails before its first output."""
    context_fallbacks: tuple[_Name, ...] = ()
    """Models with a larger context, tried in order for a prompt that does not fit."""
    replicas: (
        Annotated[int, Meta(ge=1, le=1024)]
        | Annotated[tuple[dict[str, Any], ...], Meta(min_length=1)]
    ) = 1
    """The number of replicas, or a list of the `options` and upstream `model` of each one."""
    resources: Resources | None = None
    price: Price | None = None
    local: bool | None = None
    """Whether keys with `local_only` may use it. By default, if Shunter runs it itself."""

    def __post_init__(self) -> None:
        if self.python and self.placement == "inline":
            raise ValueError("`python` needs a worker, which `placement: inline` rules out")
        if self.resources and self.placement != "ray":
            raise ValueError("`resources` are Ray's to set aside, so they need `placement: ray`")


class ImageLinksConfig(Struct, frozen=True, kw_only=True):
    """The limits on fetching the images that requests give as URLs."""

    max_bytes: _Positive = 20 * 2**20
    max_pixels: _Positive = 40_000_000
    seconds: Annotated[float, Meta(gt=0, le=3600)] = 10
    private: tuple[_Name, ...] = ()
    """Host names, addresses and networks that may be fetched from though they are not public."""

    def __post_init__(self) -> None:
        for entry in map(str.strip, self.private):
            try:
                if not re.fullmatch(r"(?![\d.]+$)[\w.-]+", entry):
                    ipaddress.ip_network(entry, strict=False)
            except ValueError:
                raise ValueError(
                    f"{entry!r} in `private` is no host name, address or network (as 10.1.0.0/16)"
                ) from None


class ResponsesConfig(Struct, frozen=True, kw_only=True):
    """The bounds on stored responses. With either at 0, none is stored."""

    days: Annotated[float, Meta(ge=0)] = 30
    max_mib: Annotated[int, Meta(ge=0)] = 1024


class UsageConfig(Struct, frozen=True, kw_only=True):
    """The settings of the usage ledger."""

    user_header: Annotated[str, Meta(pattern="^[A-Za-z0-9_.-]+$")] | None = None
    """A request header that names the end user, such as X-OpenWebUI-User-Email."""
    days: Annotated[int, Meta(ge=0, le=36500)] = 90
    max_requests: Annotated[int, Meta(ge=0, le=10**12)] = 1_000_000
    """How many single requests are kept, for at most `days`. Older ones remain in daily sums."""
    summary_days: Annotated[int, Meta(ge=31, le=36500)] = 1100
    """How long the daily sums are kept."""


class Budget(Struct, frozen=True, kw_only=True):
    """What a key may use in each day, week or month, by the calendar in UTC."""

    tokens: Annotated[int, Meta(ge=0, le=10**14)] | None = None
    """Prompt and completion tokens together."""
    cost: _Money | None = None
    """In the currency of the models' `price`."""
    per: Literal["day", "week", "month"] = "month"

    def __post_init__(self) -> None:
        if self.tokens is None and self.cost is None:
            raise ValueError("A budget needs `tokens`, `cost` or both")


class Caller(Struct, frozen=True, kw_only=True):
    """The holder of an API key, with their permissions and rate limits."""

    name: _Name
    models: tuple[_Name, ...] | None = None
    """The names and patterns of the models that they may use. By default, all."""
    rpm: _Positive | None = None
    """Requests per minute."""
    tpm: _Positive | None = None
    """Tokens per minute."""
    budget: Budget | None = None
    local_only: bool = False
    """Whether they are kept to local models, fallbacks included."""
    priority: int = 0
    """A higher priority goes first in a queue, and pauses lower ones if the engine can."""
    manage: bool = False
    """Whether they may pull, create, delete and unload models."""
    see_all: bool = False
    """Whether they may see others' requests, stored responses and usage."""


class KeyConfig(Caller, frozen=True, kw_only=True):
    """One API key under `keys:`."""

    key: str | None = None
    sha256: str | None = None
    """The key's digest, in place of the key."""

    def __post_init__(self) -> None:
        if (self.key is None) == (self.sha256 is None):
            raise ValueError("Give either `key` or its `sha256`")
        if self.key is not None and not re.fullmatch("[!-~]+", self.key.strip()):
            raise ValueError("`key` is empty, or holds a space or a character that is not ASCII")
        if self.sha256 is not None and not re.fullmatch("[0-9a-fA-F]{64}", self.sha256.strip()):
            raise ValueError("`sha256` must be 64 hex digits. `shunter key NAME` makes one")

    def __repr__(self) -> str:
        return f"KeyConfig({self.name!r})"


class TlsConfig(Struct, frozen=True, kw_only=True):
    """The PEM files with which to serve HTTPS."""

    certificate: _Name
    private_key: _Name


class Config(Struct, frozen=True, kw_only=True):
    """The top level of shunter.yaml."""

    models: dict[str, ModelConfig] = {}
    model_defaults: ModelDefaults = ModelDefaults()
    """Settings for every model, wherever it comes from."""
    models_dir: _Name | None = None
    """A folder of GGUF and YAML files."""
    default_model: _Name | None = None
    """Serves requests that name none."""
    strict: bool = False
    """Whether a field that would be ignored is a 400."""
    allowed_hosts: tuple[_Name, ...] = ()
    """More `Host` names to accept, such as a reverse proxy's."""
    allowed_origins: tuple[_Name, ...] = ()
    """More web origins that may call."""
    image_links: bool | ImageLinksConfig = False
    responses: ResponsesConfig = ResponsesConfig()
    usage: bool | UsageConfig = True
    """Whether, or how, each request's tokens and cost are recorded."""
    keys: tuple[KeyConfig, ...] = ()
    separate_caches: bool = False
    """Whether each key has prompt caches of its own."""
    tls: TlsConfig | None = None
    memory: Size | None = None
    """The budget for loaded models, such as 16GiB."""
    gpu_memory: Size | None = None
    """The budget for loaded models on all GPUs together."""
    state: _Name | None = None
    """A redis:// URL, where several gateways share rate limits, usage and stored responses."""
    ray: _Name = "auto"
    """The address of the Ray cluster."""
    keep_bodies: bool = False
    """Whether recent requests are kept in memory, so that the console can explain them."""
    drain_seconds: Annotated[float, Meta(ge=0, le=86400)] = 60
    """How long running requests may go on after SIGTERM."""

    def __post_init__(self) -> None:
        if not self.usage and any(key.budget for key in self.keys):
            raise ValueError("A key's `budget` needs the ledger, which `usage: false` turns off")
