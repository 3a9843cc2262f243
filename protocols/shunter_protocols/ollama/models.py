"""Discovery: the banner, the version, `/api/tags` and `/api/show`."""

import json
import math
from collections.abc import Iterable

import msgspec

from shunter import ModelInfo
from shunter_protocols.card import ModelCard
from shunter_protocols.exchange import Json
from shunter_protocols.ollama.times import timestamp
from shunter_protocols.wire import Fields

BANNER = "Ollama is running"
# The version of the API that is spoken. Clients refuse a low one, and cannot parse a suffix.
VERSION = "0.24.0"

_CAPABILITIES = {
    "tools": "tools",
    "suffix": "insert",
    "images": "vision",
    "embed": "embedding",
    "thinking": "thinking",
}


def encode_tags(cards_and_digests: Iterable[tuple[ModelCard, str]]) -> Json:
    return {
        "models": [
            {
                "name": _tagged(card.name),
                "model": _tagged(card.name),
                "modified_at": timestamp(card.modified),
                "size": card.size,
                "digest": digest,
                "details": _details(card.info),
            }
            for card, digest in cards_and_digests
        ]
    }


def read_show(body: bytes) -> tuple[str, tuple[str, ...]]:
    """The model's name, and the fields that are passed over."""
    fields = Fields.parse(body)
    old_name = fields.take("name", str)
    if not (model := fields.take("model", str) or old_name):
        raise fields.invalid("model", "is required")
    return model, tuple(key for key, value in fields.take_rest().items() if value)


def encode_show(card: ModelCard) -> Json:
    info = card.info
    family = info.family or "unknown"
    facts = {key: value for key, value in info.metadata.items() if _fits_json(value)}
    facts["general.architecture"] = family
    if info.parameters:
        facts["general.parameter_count"] = info.parameters
    if info.context:  # clients size their prompts by this, so it is the window really served
        facts[f"{family}.context_length"] = info.context
    return {
        "parameters": _parameters(card),
        "template": info.chat_template or "",
        "details": _details(info),
        "model_info": facts,
        "capabilities": [
            *(["completion"] if info.generates else []),
            *(theirs for ours, theirs in _CAPABILITIES.items() if ours in info.capabilities),
        ],
        "modified_at": timestamp(card.modified),
    }


def _tagged(name: str) -> str:
    return name if ":" in name.rpartition("/")[2] else f"{name}:latest"


def _details(info: ModelInfo) -> Json:
    return {
        "parent_model": "",
        "format": info.format or "",
        "family": info.family or "",
        "families": [info.family] if info.family else [],
        "parameter_size": _parameter_size(info.parameters) if info.parameters else "",
        "quantization_level": info.quantization or "",
    }


def _parameter_size(count: int) -> str:
    if count >= 1e9:
        return f"{count / 1e9:.1f}B"
    return f"{count / 1e6:.2f}M" if count >= 1e6 else f"{count / 1e3:.0f}K"


def _parameters(card: ModelCard) -> str:
    values = msgspec.structs.asdict(card.defaults)
    stops = values.pop("stop")
    values["num_predict"] = values.pop("max_tokens")
    rows = [("num_ctx", card.info.context), *values.items(), *(("stop", stop) for stop in stops)]
    return "\n".join(f"{key:<30} {json.dumps(value)}" for key, value in rows if value is not None)


def _fits_json(value: object) -> bool:
    values = value if isinstance(value, list | tuple) else [value]
    return all(math.isfinite(item) for item in values if isinstance(item, float))
