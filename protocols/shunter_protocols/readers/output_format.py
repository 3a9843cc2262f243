"""Reads the output format from an API's own field, or from vLLM's or llama-server's fields."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any

from msgspec import Meta

from shunter import OutputFormat, Unsupported
from shunter_protocols.readers.fields import Fields

_Choices = Annotated[tuple[str, ...], Meta(min_length=1)]
_SPEC_TYPES = {"json": dict[str, Any], "choice": _Choices}
_TYPES = {
    **{name: name for name in ("text", "json_object", "json_schema")},
    "json": "json_object",
}
_KINDS = ("json", "regex", "choice", "grammar")
_NEEDS = ("output_format", *(f"output_format.{kind}" for kind in _KINDS[1:]))


def read_format(
    body: Fields, own: Mapping[str, OutputFormat | None]
) -> tuple[OutputFormat | None, dict[str, str]]:
    """Return the requested output format, and the client's name for it."""
    asked = [(name, each) for name, each in (*own.items(), *_extension_formats(body)) if each]
    if not asked:
        return None, {}
    name, wanted = asked[0]
    for other, each in asked[1:]:
        if wanted == OutputFormat(kind="json") and each.kind == "json":
            name, wanted = other, each  # a schema narrows a request for any JSON
        elif each != wanted:
            raise body.invalid(other, f"cannot be given with `{name}`: a reply has one format")
    return wanted, dict.fromkeys(_NEEDS, name)


def read_response_format(parent: Fields, key: str) -> OutputFormat | None:
    """Read OpenAI's format object. Its schema may be nested as in either API, or not at all."""
    if isinstance(word := parent.peek(key), str) and word.lower() in _TYPES:
        parent.put(key, {"type": word})
    fields = parent.child(key)
    kind = fields.take_word("type", _TYPES)
    match fields.peek("json_schema"):
        case {"type": _} | {"properties": _} as schema if "schema" not in schema:
            fields.put("json_schema", {"schema": schema})
    named = fields.child_or_self("json_schema")
    named.take("name", str)
    named.take("strict", bool)  # a schema is always enforced as far as it can be
    schema = named.take("schema", dict[str, Any])
    if schema is not None and kind == "text":
        raise fields.invalid("type", 'must be "json_schema" if there is a schema')
    if schema is None and kind == "json_schema":
        raise named.invalid("schema", 'is required. For any JSON, use the type "json_object"')
    is_json = schema is not None or kind == "json_object"
    return OutputFormat(kind="json", spec=schema) if is_json else None


def _extension_formats(body: Fields) -> Iterator[tuple[str, OutputFormat | None]]:
    structured = body.child("structured_outputs")
    if structured.peek("structural_tag"):
        field = "structured_outputs.structural_tag"
        raise Unsupported(f"`{field}` is not supported. Use `tools` or a grammar.", field=field)
    if structured.take("json_object", bool):
        yield "structured_outputs.json_object", OutputFormat(kind="json")
    for kind in _KINDS:
        yield f"structured_outputs.{kind}", _read(structured, kind, kind)
        yield f"guided_{kind}", _read(body, f"guided_{kind}", kind)
    for key, kind in (("json_schema", "json"), ("grammar", "grammar")):
        if body.peek(key) in ("", []):  # how llama-server's clients ask for none
            body.take(key, Any)
        yield key, _read(body, key, kind)


def _read(fields: Fields, key: str, kind: Any) -> OutputFormat | None:
    if fields.peek(key) in ("", []):
        raise fields.invalid(key, "is empty. Leave it out for a reply in free text")
    spec = fields.take(key, _SPEC_TYPES.get(kind, str))
    return None if spec is None else OutputFormat(kind=kind, spec=spec)
