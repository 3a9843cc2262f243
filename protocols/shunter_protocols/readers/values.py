"""Reads JSON text and values as clients spell them, where they have only one reading."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

import msgspec

from shunter import InvalidRequest
from shunter_protocols.readers.json_pieces import decode_json
from shunter_protocols.readers.limits import json_limit_exceeded

# The escape of a high surrogate with no low one after it, or of a low one with no high one before.
_LONE_SURROGATE = re.compile(
    rb"\\u[dD](?:[89abAB]HH(?!\\u[dD][c-fC-F])|(?<!\\u[dD][89abAB]HH\\u[dD])[c-fC-F]HH)".replace(
        b"H", b"[0-9a-fA-F]"
    )
)
_MAX_REPLACEMENTS = 100_000  # one substitution holds the interpreter's lock throughout
_MAX_WORD_LENGTH = 64


def parse_json(body: bytes) -> tuple[Any, bool]:
    """Return a body's value, and whether invalid Unicode in it was replaced."""
    if problem := json_limit_exceeded(body):
        raise InvalidRequest(f"The request body {problem}.")
    body = body.removeprefix(b"\xef\xbb\xbf")
    with contextlib.suppress(ValueError):
        return decode_json(body), False
    try:
        return decode_json(replace_invalid_unicode(body)), True
    except ValueError as error:
        raise InvalidRequest(f"The request body is not valid JSON in UTF-8: {error}.") from None


def replace_invalid_unicode(text: bytes) -> bytes:
    """Put U+FFFD in place of each broken character in JSON text, such as half an emoji."""
    # UTF-8 has no byte 0xFF, which can thus hide the escaped backslashes from the pattern.
    hidden = text.decode(errors="replace").encode().replace(b"\\\\", b"\xff")
    replaced = _LONE_SURROGATE.sub("\ufffd".encode(), hidden, _MAX_REPLACEMENTS)
    return replaced.replace(b"\xff", b"\\\\")


def convert(value: Any, kind: Any) -> Any:
    """Convert the first reading of a value that fits `kind`, or raise `msgspec.ValidationError`.

    An empty value that does not fit is `None`. PHP and Lua write an empty object as a list or the
    reverse, and forms send "" or false for whatever is not set.
    """
    if type(value) is kind:  # msgspec would analyse `kind` anew for each of a body's values
        return value
    try:
        return _convert_as_given(value, kind)
    except msgspec.ValidationError:
        if value is False or value in ("", [], {}):
            return None
        for reading in _other_readings(value):
            with contextlib.suppress(msgspec.ValidationError):
                return _convert_as_given(reading, kind)
        raise


def _convert_as_given(value: Any, kind: Any) -> Any:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return msgspec.convert(value, kind, str_keys=True)


def _other_readings(value: Any) -> Iterator[Any]:
    match value:
        case str():
            yield from _text_readings(value)
        case 0 | 1:
            yield bool(value)
        case dict():
            yield [value]
        case list():
            yield [item for item in value if item is not None]


def _text_readings(value: str) -> Iterator[Any]:
    text = value.strip()
    if len(text) <= _MAX_WORD_LENGTH and not text.startswith(("[", "{")):
        yield (text := text.lower())
    if not (problem := json_limit_exceeded(text.encode())):
        try:  # a number, a boolean or an object in quotes
            yield decode_json(replace_invalid_unicode(text.encode()))
        except ValueError as error:
            problem = f"cannot be parsed: {error}"
    yield [value]
    if problem and text.startswith("{"):
        raise msgspec.ValidationError(f"The JSON in it {problem}")
