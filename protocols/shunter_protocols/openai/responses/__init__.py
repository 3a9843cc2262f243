"""OpenAI's Responses API. What it stores is fetched and kept by the gateway."""

from shunter_protocols.openai.responses.exchange import Respond
from shunter_protocols.openai.responses.stored import (
    Earlier,
    Record,
    encode_count,
    encode_deletion,
    encode_items,
    encode_record,
    references,
)

__all__ = [
    "Earlier",
    "Record",
    "Respond",
    "encode_count",
    "encode_deletion",
    "encode_items",
    "encode_record",
    "references",
]
