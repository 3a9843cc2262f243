"""How much one request may hold, on every API. docs/limits.md lists these."""

from collections.abc import Iterable
from itertools import accumulate

import msgspec

from shunter import ChatRequest, Image, InvalidRequest, Tool

DEEPEST_JSON = 128
MOST_CONTAINERS = 500_000
MOST_VALUES = 4_000_000
MOST_MESSAGES = 20_000
"""Or members of any other list of objects."""
MOST_IMAGES = 1024
MOST_TOOLS = 1024
LARGEST_SCHEMA = 2**20
LARGEST_TOOLS = 8 * 2**20
LARGEST_RECALL = 64 * 2**20
"""What a request may bring back from stored responses."""
MOST_CHOICES = 128
WIDEST_BEAM = 16
MOST_ALTERNATIVES = 20
MOST_STOPS = 256
LONGEST_STOP = 1024
MOST_INPUTS = 2048

_NO_PUNCTUATION = bytes(set(range(256)) - set(b'"[]{},'))
_STEPS = {"[": 1, "{": 1, "]": -1, "}": -1}


def json_excess(text: bytes) -> str | None:
    """Told from the punctuation alone: once parsed, `[{},{},…]` takes 30 times the memory."""
    if len(text) < MOST_VALUES and text.count(b"[") + text.count(b"{") <= DEEPEST_JSON:
        return None
    marks = text.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NO_PUNCTUATION)
    too_many = f"holds more than {MOST_VALUES:,} values"
    if marks.count(b'"') > 4 * MOST_VALUES:  # a key and a string for each
        return too_many
    outside_strings = "".join(marks.replace(b'""', b"").decode().split('"')[::2])
    if outside_strings.count(",") >= MOST_VALUES:
        return too_many
    if len(brackets := outside_strings.replace(",", "")) > 2 * MOST_CONTAINERS:
        return f"holds more than {MOST_CONTAINERS:,} objects and lists"
    if max(accumulate(map(_STEPS.__getitem__, brackets)), default=0) > DEEPEST_JSON:
        return f"is nested too deeply: more than {DEEPEST_JSON} levels"
    return None


def check_request(request: ChatRequest, format_field: str | None = None) -> None:
    parts = (part for message in request.messages for part in message.parts)
    if sum(isinstance(part, Image) for part in parts) > MOST_IMAGES:
        raise InvalidRequest(f"A request may hold at most {MOST_IMAGES:,} images.")
    if request.output_format and size_of(request.output_format.spec) > LARGEST_SCHEMA:
        message = f"`{format_field}` is larger than {LARGEST_SCHEMA >> 20} MiB."
        raise InvalidRequest(message, field=format_field)
    ToolTally().add(request.tools)


class ToolTally:
    def __init__(self) -> None:
        self._count = self._size = 0

    def add(self, tools: Iterable[Tool]) -> None:
        for tool in tools:
            schema = size_of(tool.parameters)
            self._count += 1
            self._size += size_of(tool.name) + size_of(tool.description) + schema
            if self._count > MOST_TOOLS:
                problem = f"A request may hold at most {MOST_TOOLS:,} tools."
            elif schema > LARGEST_SCHEMA:
                problem = f"The schema of {tool.name[:100]!r} is over {LARGEST_SCHEMA >> 20} MiB."
            elif self._size > LARGEST_TOOLS:
                problem = f"The tools are larger than {LARGEST_TOOLS >> 20} MiB in all."
            else:
                continue
            raise InvalidRequest(problem, field="tools")


def size_of(value: object) -> int:
    """Bytes of a text, or else of compact JSON."""
    if value is None:
        return 0
    return len(value.encode() if isinstance(value, str) else msgspec.json.encode(value))
